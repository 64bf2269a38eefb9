//! The webhook's Service: it selects the Pods, and owns what certkeel stores.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

use super::{
    kind::{Kind, Query},
    lease::SETTINGS,
    meta::Meta,
    pod::PodInfo,
    watched::Watched,
};
use crate::settings::{Flags, flags};

/// With the value `true`, this label hands the Service to the controller.
pub const MANAGED: &str = "certkeel.io/managed";

#[derive(Debug, Deserialize)]
pub struct Service {
    pub metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: BTreeMap<String, String>,
    ports: Box<[Port]>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    port: u16,
    /// A number or a name.
    target_port: Value,
}

impl Service {
    /// The `targetPort` behind each of the `called` ports, or behind every port if none of them is called.
    pub fn target_ports(&self, called: &[u16]) -> Vec<&Value> {
        let is_called = |port: &Port| called.contains(&port.port);
        let takes_all = !self.spec.ports.iter().any(is_called);
        self.spec
            .ports
            .iter()
            .filter(|port| takes_all || is_called(port))
            .map(|port| &port.target_port)
            .collect()
    }

    /// Selects its Pods. A Service with no selector has none.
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
        Some(
            Kind::POD
                .within(&self.metadata.namespace)
                .labelled(terms.join(",")),
        )
    }

    pub fn selects(&self, pod: &PodInfo) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty()
            && selector
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    pub fn has_selector_of(&self, other: &Self) -> bool {
        !self.spec.selector.is_empty() && self.spec.selector == other.spec.selector
    }

    /// The `targetPort` behind one port.
    pub fn target_port(&self, called: u16) -> Option<&Value> {
        self.spec
            .ports
            .iter()
            .find(|port| port.port == called)
            .map(|port| &port.target_port)
    }

    pub fn is_managed(&self) -> bool {
        self.metadata
            .labels
            .get(MANAGED)
            .is_some_and(|value| value == "true")
    }

    /// The settings that the controller runs it with. Whoever may edit the Service can change them.
    pub fn published_flags(&self) -> Option<Flags> {
        if !self.is_managed() {
            return None;
        }
        let posted: Flags = serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()?;
        // A copy of another Service brings that one's posting along.
        let lists = [flags::SERVICE.name, flags::SHARED_WITH.name]
            .map(|flag| posted.text(flag).unwrap_or_default());
        let is_about_it = lists
            .iter()
            .flat_map(|list| list.split(','))
            .any(|name| name == self.metadata.name);
        is_about_it.then_some(posted)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The Service outlives every rollout and goes with an uninstall, so the garbage collector does the right thing.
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
    fn after(self, _: Option<&Self>, _: std::time::Duration) -> Self {
        Self {
            metadata: self.metadata.slimmed(),
            ..self
        }
    }
}
