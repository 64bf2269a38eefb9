//! The webhook's Service: it selects the Pods, and owns what certkeel stores.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kind, Query, meta::Meta, pods::Member, store::Object};

#[derive(Debug, Deserialize)]
pub struct Service {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: BTreeMap<String, String>,
    ports: Vec<Port>,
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
        self.spec.ports.iter().filter(|port| takes_all || is_called(port)).map(|port| &port.target_port).collect()
    }

    /// Selects its Pods. A Service with no selector has none.
    pub fn pod_query(&self) -> Option<Query> {
        if self.spec.selector.is_empty() {
            return None;
        }
        let terms: Vec<String> = self.spec.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Some(Kind::POD.within(&self.metadata.namespace).labelled(terms.join(",")))
    }

    pub fn selects(&self, pod: &Member) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty() && selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The Service outlives every rollout and goes with an uninstall, so the garbage collector does the right thing.
    pub fn as_owner(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "name": self.metadata.name, "uid": self.metadata.uid})
    }
}

impl Object for Service {}
