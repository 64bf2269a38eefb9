//! What the manifests let a service account do, apart from what certkeel has added.

use serde_json::{Value, json};

use super::manifests::Manifests;
use crate::model::{json::Json, kind::Kind, rbac};

pub const CHANGE: &[&str] = &["update", "patch"];
/// Of the names of certkeel's own roles, bindings and policies.
pub const OUR_PREFIX: &str = "certkeel.";

pub struct Rights(Vec<Value>);

impl Rights {
    pub fn of(manifests: &Manifests<'_>, namespace: &str, accounts: &[&str]) -> Self {
        let mut names = vec![
            "system:authenticated".to_owned(),
            "system:serviceaccounts".into(),
        ];
        names.push(format!("system:serviceaccounts:{namespace}"));
        names.extend(
            accounts
                .iter()
                .map(|account| format!("system:serviceaccount:{namespace}:{account}")),
        );
        let is_meant = |subject: &Value| {
            names.iter().any(|name| subject["name"] == *name)
                || accounts.iter().any(|it| is_account(subject, it, namespace))
        };
        let mut rules = Vec::new();
        for (_, binding) in manifests
            .all()
            .filter(|(_, it)| is_binding(it) && !it.name().starts_with(OUR_PREFIX))
        {
            if !binding["subjects"].items().iter().any(is_meant) {
                continue;
            }
            let (kind, name) = (
                binding["roleRef"]["kind"].text(),
                binding["roleRef"]["name"].text(),
            );
            let home = binding["metadata"]["namespace"]
                .as_str()
                .unwrap_or(namespace);
            match manifests
                .find(kind, home, name)
                .map(|index| &manifests[index])
            {
                Some(role) if role["aggregationRule"].is_null() => {
                    rules.extend(role["rules"].items().iter().cloned())
                }
                None if [
                    "view",
                    "system:auth-delegator",
                    "extension-apiserver-authentication-reader",
                ]
                .contains(&name) => {}
                // A role whose rules are not in the input may grant anything.
                _ => rules.push(json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})),
            }
        }
        Self(rules)
    }

    /// For any object of that kind.
    pub fn allow(&self, kind: Kind, verbs: &[&str]) -> bool {
        self.0
            .iter()
            .any(|rule| allows(rule, kind, verbs, rule["resourceNames"][0].text()))
    }

    /// By a rule that names the kind, and so was written for it.
    pub fn are_meant_for(&self, kind: Kind, verbs: &[&str], name: &str) -> bool {
        self.0.iter().any(|rule| {
            rule["resources"].items().contains(&kind.plural.into())
                && allows(rule, kind, verbs, name)
        })
    }

    pub fn allow_for(&self, kind: Kind, verbs: &[&str], name: &str) -> bool {
        self.0.iter().any(|rule| allows(rule, kind, verbs, name))
    }
}

pub fn is_binding(object: &Value) -> bool {
    matches!(object.kind(), "RoleBinding" | "ClusterRoleBinding")
}

pub fn is_account(subject: &Value, account: &str, namespace: &str) -> bool {
    subject["kind"] == "ServiceAccount"
        && subject["name"] == account
        && ["", namespace].contains(&subject["namespace"].text())
}

fn allows(rule: &Value, kind: Kind, verbs: &[&str], name: &str) -> bool {
    verbs
        .iter()
        .any(|verb| rbac::allows(rule, kind, verb, name))
}
