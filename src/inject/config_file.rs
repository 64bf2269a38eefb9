//! Finds a program's configuration files, as controller-runtime operators keep them in ConfigMaps.

use serde_json::Value;

use super::{manifests::Manifests, yaml};
use crate::model::json::Json;

/// The sections in which operators configure a rotator of their own.
pub const ROTATOR_SECTIONS: [&str; 2] = ["internalCertManagement", "certManagement"];

/// A YAML file in a ConfigMap that is of kind `Configuration`, or that configures a rotator.
pub struct ConfigFile {
    pub config_map_index: usize,
    /// The file's key in the ConfigMap's `data`.
    pub key: String,
    pub content: Value,
}

impl ConfigFile {
    /// Returns the files in the ConfigMaps that a workload has as volumes.
    pub fn mounted_by(
        manifests: &Manifests<'_>,
        workload_index: usize,
        namespace: &str,
    ) -> Vec<Self> {
        let mut files = Vec::new();
        for config_map_index in mounted_config_maps(manifests, workload_index, namespace) {
            let data = manifests[config_map_index]["data"].as_object();
            for (key, text) in data.into_iter().flatten() {
                if let Ok(content) = yaml::parse(text.text())
                    && is_configuration(&content)
                {
                    files.push(Self {
                        config_map_index,
                        key: key.clone(),
                        content,
                    });
                }
            }
        }
        files
    }

    /// Whether the section has `enable: false`.
    pub fn disables(&self, section: &str) -> bool {
        self.content[section]["enable"] == false
    }
}

/// Returns the indexes of the ConfigMaps in the input that a workload has as volumes.
pub fn mounted_config_maps(
    manifests: &Manifests<'_>,
    workload_index: usize,
    namespace: &str,
) -> Vec<usize> {
    let volumes = manifests.template(workload_index)["spec"]["volumes"].items();
    let names = volumes
        .iter()
        .map(|volume| volume["configMap"]["name"].text());
    names
        .filter_map(|name| manifests.find("ConfigMap", namespace, name))
        .collect()
}

fn is_configuration(content: &Value) -> bool {
    let is_present = |section: &&str| content[section].is_object();
    content.kind() == "Configuration" || ROTATOR_SECTIONS.iter().any(is_present)
}
