//! The RBAC rules that certkeel needs for one webhook. `controller_rbac` has the controller's.
//!
//! This is their one source: `inject` prints them, and tests compare `config/` and the docs with
//! them.

use serde_json::{Value, json};

use super::{json::Json, kind::Kind};
use crate::settings::{Runner, TargetKind, WebhookSpec};

/// The verbs that a watch needs.
pub const WATCH: &[&str] = &["list", "watch"];
pub(super) const WATCH_AND_PATCH: &[&str] = &["list", "watch", "patch"];
const READ: &[&str] = &["get", "list", "watch"];
pub(super) const READ_AND_PATCH: &[&str] = &["get", "list", "watch", "patch"];
pub(super) const CREATE: &[&str] = &["create"];

/// One RBAC rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RbacRule {
    pub kind: Kind,
    /// The `resourceNames`. Empty for every object, and for verbs that RBAC cannot limit by name.
    pub names: Vec<String>,
    pub verbs: Vec<&'static str>,
    /// certkeel cannot work without it.
    pub is_required: bool,
}

impl RbacRule {
    /// A rule for all objects of a kind, without which certkeel cannot work.
    pub fn required(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            kind,
            names: Vec::new(),
            verbs: verbs.to_vec(),
            is_required: true,
        }
    }

    /// A rule for all objects of a kind, without which only a feature is lost.
    pub fn optional(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            is_required: false,
            ..Self::required(kind, verbs)
        }
    }

    /// Limits the rule to the objects with these names.
    pub fn only<'a>(self, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self {
            names: names.into_iter().cloned().collect(),
            ..self
        }
    }

    /// Advice for a user whose service account lacks this rule.
    pub fn how_to_grant(&self, namespace: &str) -> String {
        let role = if self.kind.namespaced {
            format!("its Role in namespace {namespace}")
        } else {
            "its ClusterRole".into()
        };
        format!(
            "add to {role} the rule {}, or bind a role that has it",
            self.to_json()
        )
    }

    /// Advice for a user whose `role` has this rule but is not bound to the service account.
    #[cfg(feature = "cli")]
    pub fn how_to_bind(&self, role: &str, namespace: &str, account: &str) -> String {
        let namespaced = self.kind.namespaced;
        let kind = if namespaced { "role" } else { "clusterrole" };
        let scope = if namespaced {
            format!(" -n {namespace}")
        } else {
            String::new()
        };
        format!(
            "{kind} {role} has the rule and is not bound: \
             kubectl create {kind}binding {role}{scope} --{kind} {role} \
             --serviceaccount {namespace}:{account}"
        )
    }

    /// The rule as an item of a Role's `rules`.
    pub fn to_json(&self) -> Value {
        let mut rule = json!({"apiGroups": [self.kind.group], "resources": [self.kind.plural]});
        if !self.names.is_empty() {
            rule["resourceNames"] = json!(self.names);
        }
        rule["verbs"] = json!(self.verbs);
        rule
    }
}

/// The least that a sidecar, the library or `ensure` needs for one webhook.
pub fn for_replica(spec: &WebhookSpec) -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::required(Kind::LEASE, READ_AND_PATCH).only([&spec.secret]),
        RbacRule::required(Kind::LEASE, CREATE),
    ];
    if spec.signer.is_other_issuer() {
        rules.push(RbacRule::required(Kind::SECRET, READ).only([&spec.secret]));
    } else {
        let ca_secret = spec.ca_secret_name();
        let secrets = [&spec.secret, &ca_secret];
        rules.push(RbacRule::required(Kind::SECRET, READ_AND_PATCH).only(secrets));
        rules.push(RbacRule::required(Kind::SECRET, CREATE));
    }
    if let Some(name) = spec.signer.user_ca_secret() {
        rules.push(RbacRule::required(Kind::SECRET, READ).only([name]));
    }
    for kind in TargetKind::ALL {
        let names: Vec<&String> = spec
            .targets
            .iter()
            .filter(|id| id.kind == kind)
            .map(|id| &id.name)
            .collect();
        if !names.is_empty() {
            rules.push(RbacRule::required(kind.into(), READ_AND_PATCH).only(names));
        }
    }
    rules.push(RbacRule::optional(Kind::SERVICE, WATCH).only(spec.services()));
    let pod_verbs = if spec.runner == Runner::Ensure {
        WATCH
    } else {
        WATCH_AND_PATCH
    };
    rules.push(RbacRule::optional(Kind::POD, pod_verbs));
    rules.push(RbacRule::optional(Kind::EVENT, CREATE));
    rules
}

/// Lets `Ready` follow the rollout of this workload, and with `may_restart` lets certkeel restart
/// it.
#[cfg(feature = "cli")]
pub fn for_workload(kind: Kind, name: &String, may_restart: bool) -> RbacRule {
    let verbs = if may_restart { WATCH_AND_PATCH } else { WATCH };
    RbacRule::optional(kind, verbs).only([name])
}

/// One line for each missing rule, with its verbs, its resource and the JSON to paste.
pub fn explain(missing: &[RbacRule], namespace: &str) -> String {
    let line = |rule: &RbacRule| {
        format!(
            "cannot {} {}: {}",
            rule.verbs.join(", "),
            rule.kind.plural,
            rule.how_to_grant(namespace)
        )
    };
    missing.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Whether an RBAC rule allows `verb` on the object `name`, or on all objects if that is empty.
pub fn allows(rule: &Value, kind: Kind, verb: &str, name: &str) -> bool {
    let grants = |field: &str, wanted: &str| {
        let mut items = rule[field].items().iter();
        items.any(|item| item == wanted || item == "*")
    };
    let names = rule["resourceNames"].items();
    let grants_name = names.is_empty() || names.iter().any(|listed| listed == name);
    grants("apiGroups", kind.group)
        && grants("resources", kind.plural)
        && grants("verbs", verb)
        && grants_name
}
