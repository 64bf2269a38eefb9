//! The RBAC rules that certkeel needs.

use super::kind::Kind;
use crate::settings::{Runner, TargetKind, WebhookSpec};
use serde_json::{Value, json};

pub const WATCH: &[&str] = &["list", "watch"];

const FOLLOW_AND_PATCH: &[&str] = &["list", "watch", "patch"];

const READ: &[&str] = &["get", "list", "watch"];

const UPDATE: &[&str] = &["get", "list", "watch", "patch"];

/// One RBAC rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RbacRule {
    pub kind: Kind,
    /// Empty for every object, or where RBAC cannot limit by name.
    pub names: Vec<String>,
    pub verbs: Vec<&'static str>,
    /// certkeel cannot work without it.
    pub is_required: bool,
}

impl RbacRule {
    pub fn required(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            kind,
            names: Vec::new(),
            verbs: verbs.to_vec(),
            is_required: true,
        }
    }

    pub fn optional(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            is_required: false,
            ..Self::required(kind, verbs)
        }
    }

    pub fn only<'a>(self, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self {
            names: names.into_iter().cloned().collect(),
            ..self
        }
    }

    pub fn how_to_grant(&self, namespace: &str) -> String {
        let place = if self.kind.namespaced {
            format!("its Role in namespace {namespace}")
        } else {
            "its ClusterRole".into()
        };
        format!(
            "add to {place} the rule {}, or bind a role that has it",
            self.to_json()
        )
    }

    pub fn how_to_bind(&self, role: &str, namespace: &str, account: &str) -> String {
        let (kind, scope) = if self.kind.namespaced {
            ("role", format!(" -n {namespace}"))
        } else {
            ("clusterrole", String::new())
        };
        format!(
            "{kind} {role} has the rule and is not bound: kubectl create {kind}binding {role}{scope} --{kind} {role} \
             --serviceaccount {namespace}:{account}"
        )
    }

    pub fn to_json(&self) -> Value {
        let mut rule = json!({"apiGroups": [self.kind.group], "resources": [self.kind.plural]});
        if !self.names.is_empty() {
            rule["resourceNames"] = json!(self.names);
        }
        rule["verbs"] = json!(self.verbs);
        rule
    }
}

/// The least RBAC for a webhook. It is the one source: `inject` prints it, and tests hold `config/` and the docs to it.
pub fn for_replica(spec: &WebhookSpec) -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::required(Kind::LEASE, UPDATE).only([&spec.secret]),
        RbacRule::required(Kind::LEASE, &["create"]),
    ];
    if spec.signer.is_other_issuer() {
        rules.push(RbacRule::required(Kind::SECRET, READ).only([&spec.secret]));
    } else {
        rules.push(
            RbacRule::required(Kind::SECRET, UPDATE).only([&spec.secret, &spec.ca_secret_name()]),
        );
        rules.push(RbacRule::required(Kind::SECRET, &["create"]));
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
            rules.push(RbacRule::required(kind.into(), UPDATE).only(names));
        }
    }
    rules.push(RbacRule::optional(Kind::SERVICE, WATCH).only(spec.services()));
    rules.push(RbacRule::optional(
        Kind::POD,
        if spec.runner == Runner::Ensure {
            WATCH
        } else {
            FOLLOW_AND_PATCH
        },
    ));
    rules.push(RbacRule::optional(Kind::EVENT, &["create"]));
    rules
}

/// Lets `Ready` go by the rollout of this workload, and perhaps lets certkeel restart it.
pub fn for_workload(kind: Kind, name: &String, may_restart: bool) -> RbacRule {
    RbacRule::optional(kind, if may_restart { FOLLOW_AND_PATCH } else { WATCH }).only([name])
}

/// What the controller needs in its own namespace and in the whole cluster. `config/chart/files` grants it.
pub fn for_controller() -> Vec<RbacRule> {
    let lease = crate::model::lease::CONTROLLER.to_owned();
    let mut rules = vec![
        RbacRule::required(Kind::LEASE, UPDATE).only([&lease]),
        RbacRule::required(Kind::LEASE, &["create"]),
    ];
    rules.extend(TargetKind::ALL.map(|kind| RbacRule::required(kind.into(), UPDATE)));
    rules
}

/// What the controller needs in each namespace that it serves.
pub fn for_served_namespace() -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::required(Kind::SERVICE, FOLLOW_AND_PATCH),
        RbacRule::required(Kind::SECRET, &["get", "list", "watch", "patch", "create"]),
        RbacRule::required(Kind::POD, FOLLOW_AND_PATCH),
        RbacRule::optional(Kind::LEASE, WATCH),
        RbacRule::optional(Kind::EVENT, &["create"]),
    ];
    rules.extend(Kind::WORKLOADS.map(|kind| RbacRule::optional(kind, FOLLOW_AND_PATCH)));
    rules
}

/// What `--certificates` adds in the whole cluster.
pub fn for_certificates() -> Vec<RbacRule> {
    let their_lease = crate::model::lease::CERT_MANAGER.to_owned();
    vec![
        RbacRule::required(Kind::CLUSTER_ISSUER, WATCH),
        RbacRule::required(
            Kind {
                plural: "clusterissuers/status",
                ..Kind::CLUSTER_ISSUER
            },
            &["patch"],
        ),
        RbacRule::required(TargetKind::Crd.into(), &["create"]),
        // Without it the controller touches no Certificate, and serves the labelled Services all the same.
        RbacRule::optional(Kind::LEASE.cluster_wide(), WATCH).only([&their_lease]),
    ]
}

/// What `--certificates` adds in each namespace that the controller serves.
pub fn for_served_certificates() -> Vec<RbacRule> {
    vec![
        RbacRule::required(Kind::CERTIFICATE, WATCH),
        RbacRule::required(Kind::ISSUER, WATCH),
        RbacRule::required(
            Kind {
                plural: "certificates/status",
                ..Kind::CERTIFICATE
            },
            &["patch"],
        ),
        RbacRule::required(
            Kind {
                plural: "issuers/status",
                ..Kind::ISSUER
            },
            &["patch"],
        ),
    ]
}

/// Names each missing verb and resource, as rules to paste.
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
    let has = |list: &str, item: &str| {
        rule[list]
            .as_array()
            .is_some_and(|list| list.iter().any(|it| it == item || it == "*"))
    };
    let names = rule["resourceNames"]
        .as_array()
        .filter(|names| !names.is_empty());
    has("apiGroups", kind.group)
        && has("resources", kind.plural)
        && has("verbs", verb)
        && names.is_none_or(|names| names.iter().any(|it| it == name))
}
