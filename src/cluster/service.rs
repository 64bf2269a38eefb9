//! The webhook's Service: it selects the Pods, and owns what certkeel stores.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kind, Query, meta::Meta, store::Object};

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
}

impl Service {
    /// Selects its Pods. A Service with no selector has none.
    pub fn pod_query(&self) -> Option<Query> {
        if self.spec.selector.is_empty() {
            return None;
        }
        let terms: Vec<String> = self.spec.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Some(Kind::POD.within(&self.metadata.namespace).labelled(terms.join(",")))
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
