//! Tells whether a webhook is called when its own Pods are created.
//!
//! If it also fails closed, no new Pod can be created while calls to it fail.

use serde_json::{Value, json};

use super::{
    json::{Json, matches, rule_covers},
    kind::Kind,
    pod::PodInfo,
};

/// The one label of a namespace that is known without reading it.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The selectors of a webhook whose rules cover the creation of Pods.
#[derive(Debug)]
pub struct PodHook {
    namespace_selector: Value,
    object_selector: Value,
}

impl PodHook {
    /// Returns `None` unless one of `rules` covers the creation of Pods.
    pub fn new(
        rules: &[Value],
        namespace_selector: &Value,
        object_selector: Value,
    ) -> Option<Self> {
        if !rules
            .iter()
            .any(|rule| rule_covers(rule, Kind::POD, &["CREATE"]))
        {
            return None;
        }
        Some(Self {
            namespace_selector: terms_on_name(namespace_selector),
            object_selector,
        })
    }

    /// Whether it may be called for a replacement of `pod`.
    pub fn may_intercept(&self, namespace: &str, pod: &PodInfo) -> bool {
        matches(
            &self.namespace_selector,
            &json!({NAMESPACE_NAME: namespace}),
        ) && matches(&self.object_selector, &json!(pod.labels))
    }
}

/// certkeel may not read namespaces, so a term on any other label is taken to match.
fn terms_on_name(selector: &Value) -> Value {
    let mut expressions = selector["matchExpressions"].items().to_vec();
    expressions.retain(|expression| expression["key"] == NAMESPACE_NAME);
    let mut kept = json!({"matchExpressions": expressions});
    if let Some(name) = selector["matchLabels"][NAMESPACE_NAME].as_str() {
        kept["matchLabels"] = json!({NAMESPACE_NAME: name});
    }
    kept
}
