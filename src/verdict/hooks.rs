//! Targets of any shape: their entries, their injectors, and webhooks that block their own repair.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    model::{
        entry::Entry,
        json::{Json, matches, rule_covers},
        kind::Kind,
        lease,
        target_object::TargetObject,
    },
    settings::{TargetKind, WebhookSpec},
};

/// Annotations that ask another controller to write an object's `caBundle`.
pub const INJECTORS: [&str; 5] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
    "service.alpha.openshift.io/inject-cabundle",
];

/// A fail-closed hook that is called for an object without which the webhook cannot come back.
pub struct SelfBlock {
    pub hook: String,
    /// `Pods`, `Secrets` or `Lease`.
    pub objects: Vec<&'static str>,
    /// It has match conditions, which may exempt them.
    pub conditional: bool,
}

pub fn target_kind(object: &Value) -> Option<TargetKind> {
    let is = |kind: &TargetKind| {
        object.kind() == kind.kind()
            && object["apiVersion"]
                .text()
                .starts_with(Kind::from(*kind).group)
    };
    TargetKind::ALL.into_iter().find(is)
}

/// Every entry of a target, in order. A malformed target has none.
pub fn entries(target: &Value) -> Vec<Arc<Entry>> {
    parse_entries(target).unwrap_or_default()
}

pub fn parse_entries(target: &Value) -> serde_json::Result<Vec<Arc<Entry>>> {
    let mut spec = json!({});
    for key in ["conversion", "service", "caBundle", "insecureSkipTLSVerify"] {
        if !target["spec"][key].is_null() {
            spec[key] = target["spec"][key].clone();
        }
    }
    let hooks: Vec<Value> = target["webhooks"]
        .items()
        .iter()
        .map(|hook| json!({"clientConfig": hook["clientConfig"]}))
        .collect();
    let slim = json!({"webhooks": hooks, "spec": spec}).to_string();
    serde_json::from_str::<TargetObject>(&slim).map(|target| target.target.entries)
}

pub fn self_blocks(
    target: &Value,
    spec: &WebhookSpec,
    namespace_labels: &Value,
    secret_labels: &Value,
    templates: &[&Value],
) -> Vec<SelfBlock> {
    let ours = json!({"app.kubernetes.io/managed-by": "certkeel", "certkeel.io/service": spec.owner.name()});
    let mut secret_labels = secret_labels.clone();
    for (key, value) in ours.as_object().into_iter().flatten() {
        if secret_labels[key].is_null() {
            *secret_labels.at(key) = value.clone();
        }
    }
    let mut needed = vec![("Secrets", Kind::SECRET, &secret_labels)];
    needed.extend((!spec.runner.is_controller()).then_some(("Lease", Kind::LEASE, &ours)));
    needed.extend(
        templates
            .iter()
            .map(|template| ("Pods", Kind::POD, &template["metadata"]["labels"])),
    );
    blocks_in(target, spec, &spec.namespace, namespace_labels, &needed)
}

/// The webhook's hooks that are called for what the controller in the namespace `home` cannot work without.
pub fn controller_blocks(
    target: &Value,
    spec: &WebhookSpec,
    home: &str,
    home_labels: &Value,
) -> Vec<SelfBlock> {
    let lease = json!({"app.kubernetes.io/managed-by": "certkeel", "certkeel.io/service": lease::CONTROLLER});
    let pods = json!({"app.kubernetes.io/name": lease::CONTROLLER});
    blocks_in(
        target,
        spec,
        home,
        home_labels,
        &[("Lease", Kind::LEASE, &lease), ("Pods", Kind::POD, &pods)],
    )
}

pub fn exempt_namespace(namespace: &str) -> String {
    let term =
        format!("{{key: kubernetes.io/metadata.name, operator: NotIn, values: [{namespace}]}}");
    format!("add to the hook's namespaceSelector.matchExpressions: {term}")
}

/// `needed` has each object's name for people, its kind and its labels.
fn blocks_in(
    target: &Value,
    spec: &WebhookSpec,
    namespace: &str,
    namespace_labels: &Value,
    needed: &[(&'static str, Kind, &Value)],
) -> Vec<SelfBlock> {
    let mut namespace_labels = namespace_labels.clone();
    *namespace_labels.at("kubernetes.io/metadata.name") = namespace.into();
    let hooks = entries(target)
        .into_iter()
        .map(|entry| (&target["webhooks"][entry.index], entry))
        .filter(|(hook, entry)| {
            entry.destination.is(spec)
                && hook["failurePolicy"] != "Ignore"
                && matches(&hook["namespaceSelector"], &namespace_labels)
        });
    let blocks = hooks.map(|(hook, _)| {
        let called = needed.iter().filter(|(_, kind, labels)| {
            matches(&hook["objectSelector"], labels)
                && hook["rules"]
                    .items()
                    .iter()
                    .any(|rule| rule_covers(rule, *kind, &["CREATE", "UPDATE"]))
        });
        let mut objects: Vec<&str> = called.map(|(name, ..)| *name).collect();
        objects.dedup();
        SelfBlock {
            hook: hook["name"].text().into(),
            objects,
            conditional: !hook["matchConditions"].items().is_empty(),
        }
    });
    blocks.filter(|block| !block.objects.is_empty()).collect()
}

impl SelfBlock {
    pub fn cause(&self) -> String {
        let unless = if self.conditional {
            ", unless its matchConditions exempt them"
        } else {
            ""
        };
        let objects = self.objects.join(" and ");
        format!(
            "hook {} fails closed on the webhook's own {objects}{unless}, so an outage cannot repair itself",
            self.hook
        )
    }

    pub fn fix(&self, namespace: &str) -> String {
        if !self.objects.contains(&"Pods") {
            return "add to the hook's objectSelector.matchExpressions: {key: certkeel.io/service, operator: DoesNotExist}".into();
        }
        exempt_namespace(namespace)
    }
}
