//! The webhook's Service, which selects its Pods and owns the objects that certkeel creates.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "cli")]
use super::{json::container::services_named, lease::SETTINGS};
use super::{
    kind::{Kind, Query},
    meta::Meta,
    pod::PodInfo,
    watched::Watched,
};
#[cfg(feature = "cli")]
use crate::settings::Flags;

/// With the value `true`, this label hands the Service to the controller.
#[cfg(feature = "cli")]
pub const MANAGED: &str = "certkeel.io/managed";

/// A parsed Service.
#[derive(Debug, Deserialize)]
pub struct Service {
    pub metadata: Meta,
    #[serde(default)]
    spec: ServiceSpecJson,
}

impl Service {
    /// The `targetPort` behind each of the `called` ports. If the Service has none of those ports,
    /// the `targetPort` behind every port.
    pub fn target_ports(&self, called: &[u16]) -> Vec<&Value> {
        let ports = &self.spec.ports;
        let is_called = |port: &ServicePortJson| called.contains(&port.port);
        let none_is_called = !ports.iter().any(is_called);
        ports
            .iter()
            .filter(|port| none_is_called || is_called(port))
            .map(|port| &port.target_port)
            .collect()
    }

    /// The query for its Pods, or `None` if it has no selector.
    pub fn pod_query(&self) -> Option<Query> {
        if self.spec.selector.is_empty() {
            return None;
        }
        let terms: Vec<String> = self
            .spec
            .selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let pods = Kind::POD.within(&self.metadata.namespace);
        Some(pods.labelled(terms.join(",")))
    }

    /// Whether its selector matches the Pod's labels. A Service with no selector selects nothing.
    pub fn selects(&self, pod: &PodInfo) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty()
            && selector
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// Whether both Services have the same selector, and that is not empty.
    #[cfg(feature = "cli")]
    pub fn has_selector_of(&self, other: &Self) -> bool {
        !self.spec.selector.is_empty() && self.spec.selector == other.spec.selector
    }

    /// The `targetPort` behind one port.
    #[cfg(feature = "cli")]
    pub fn target_port(&self, called: u16) -> Option<&Value> {
        self.spec
            .ports
            .iter()
            .find(|port| port.port == called)
            .map(|port| &port.target_port)
    }

    /// Whether its [`MANAGED`] label hands it to the controller.
    #[cfg(feature = "cli")]
    pub fn is_managed(&self) -> bool {
        self.metadata
            .labels
            .get(MANAGED)
            .is_some_and(|value| value == "true")
    }

    /// The flags that the controller has published on it. Anyone who may edit the Service can
    /// change them.
    #[cfg(feature = "cli")]
    pub fn published_flags(&self) -> Option<Flags> {
        if !self.is_managed() {
            return None;
        }
        let flags: Flags = serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()?;
        // A Service that was copied from another one carries that one's annotation.
        let names_this_service = services_named(&flags).any(|name| name == self.metadata.name);
        names_this_service.then_some(flags)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The owner reference for certkeel's objects. The Service outlives every rollout and is
    /// deleted by an uninstall, which is when the garbage collector should delete them.
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".into(),
            kind: "Service".into(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            ..OwnerReference::default()
        }
    }
}

impl Watched for Service {
    fn after(self, _: Option<&Self>, _: Duration) -> Self {
        Self {
            metadata: self.metadata.slimmed(),
            ..self
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ServiceSpecJson {
    selector: BTreeMap<String, String>,
    ports: Box<[ServicePortJson]>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServicePortJson {
    port: u16,
    /// A number or a name.
    target_port: Value,
}
