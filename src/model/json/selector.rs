//! Evaluates the selectors of Services, label selectors, and the rules of webhooks.

use serde_json::Value;

use super::value::Json;
use crate::model::kind::Kind;

/// Whether a Service selects a Pod or a Pod template. A Service with no selector selects nothing.
#[cfg(feature = "cli")]
pub fn selects(service: &Value, pod: &Value) -> bool {
    let Some(selector) = service["spec"]["selector"].as_object() else {
        return false;
    };
    let labels = &pod["metadata"]["labels"];
    !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value)
}

/// Whether a label selector matches. An absent or empty one matches everything.
pub fn matches(selector: &Value, labels: &Value) -> bool {
    let mut match_labels = selector["matchLabels"].as_object().into_iter().flatten();
    let mut match_expressions = selector["matchExpressions"].items().iter();
    match_labels.all(|(key, value)| labels[key] == *value)
        && match_expressions.all(|expression| matches_expression(expression, labels))
}

/// Whether one of a webhook's `rules` covers any of `operations` on a namespaced kind of version
/// `v1`.
pub fn rule_covers(rule: &Value, kind: Kind, operations: &[&str]) -> bool {
    let has = |list: &str, wanted: &[&str]| {
        let mut items = rule[list].items().iter();
        items.any(|item| item == "*" || wanted.contains(&item.text()))
    };
    has("apiGroups", &[kind.group])
        && has("apiVersions", &["v1"])
        && has("resources", &[kind.plural, "*/*"])
        && has("operations", operations)
        && rule["scope"] != "Cluster"
}

fn matches_expression(expression: &Value, labels: &Value) -> bool {
    let label = &labels[expression["key"].text()];
    let values = expression["values"].items();
    match expression["operator"].text() {
        "In" => values.contains(label),
        "NotIn" => !values.contains(label),
        "Exists" => !label.is_null(),
        // The only other valid operator is `DoesNotExist`.
        _ => label.is_null(),
    }
}
