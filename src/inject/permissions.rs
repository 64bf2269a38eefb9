//! What the application's own RBAC lets a service account do.

use serde_json::{Value, json};

use super::manifests::{Manifests, namespace_or};
use crate::model::{json::Json, kind::Kind, rbac};

/// The verbs that change an existing object.
pub const UPDATE_VERBS: &[&str] = &["update", "patch"];
/// The prefix of the names of the roles, bindings and policies that `inject` adds.
pub const CERTKEEL_PREFIX: &str = "certkeel.";

/// Roles that Kubernetes ships, and that can write nothing that matters here.
const HARMLESS_ROLES: [&str; 3] = [
    "view",
    "system:auth-delegator",
    "extension-apiserver-authentication-reader",
];

/// The RBAC rules that are bound to some service accounts, except those that `inject` has added.
///
/// Each method asks whether at least one of `verbs` is allowed.
pub struct AppPermissions {
    rules: Vec<Value>,
}

impl AppPermissions {
    /// Collects the rules that are bound to the accounts or to a group that they are in.
    pub fn of(manifests: &Manifests<'_>, namespace: &str, accounts: &[&str]) -> Self {
        let mut users_and_groups = vec![
            "system:authenticated".to_owned(),
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{namespace}"),
        ];
        users_and_groups.extend(accounts.iter().map(|account| username(namespace, account)));
        let covers_an_account = |subject: &Value| {
            users_and_groups.iter().any(|name| subject["name"] == *name)
                || accounts
                    .iter()
                    .any(|account| is_account(subject, account, namespace))
        };

        let mut rules = Vec::new();
        for (_, object) in manifests.all() {
            if is_binding(object)
                && !object.name().starts_with(CERTKEEL_PREFIX)
                && object["subjects"].items().iter().any(covers_an_account)
            {
                rules.extend(bound_rules(manifests, object, namespace));
            }
        }
        Self { rules }
    }

    /// Whether a verb is allowed on at least one object of the kind.
    pub fn allow_on_some(&self, kind: Kind, verbs: &[&str]) -> bool {
        self.names(kind, verbs).next().is_some()
    }

    /// For each rule that allows a verb on the kind, the name of one object that it covers. The name
    /// is empty if the rule covers all.
    pub fn names(&self, kind: Kind, verbs: &[&str]) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(move |rule| {
            let name = rule["resourceNames"][0].text();
            allows(rule, kind, verbs, name).then_some(name)
        })
    }

    /// Whether a rule lets it read this Secret by naming it.
    pub fn name_secret(&self, secret: &str) -> bool {
        self.rules.iter().any(|rule| {
            rule["resourceNames"].items().contains(&secret.into())
                && allows(rule, Kind::SECRET, &["get", "list", "watch"], secret)
        })
    }

    /// Whether a verb is allowed on the named object.
    pub fn allow(&self, kind: Kind, verbs: &[&str], name: &str) -> bool {
        self.rules
            .iter()
            .any(|rule| allows(rule, kind, verbs, name))
    }

    /// Like `allow`, but by a rule that names the resource. Unlike a wildcard, that shows intent.
    pub fn allow_explicitly(&self, kind: Kind, verbs: &[&str], name: &str) -> bool {
        self.rules
            .iter()
            .filter(|rule| rule["resources"].items().contains(&kind.plural.into()))
            .any(|rule| allows(rule, kind, verbs, name))
    }
}

/// The user name under which a service account reaches the API server.
pub fn username(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

pub fn is_binding(object: &Value) -> bool {
    matches!(object.kind(), "RoleBinding" | "ClusterRoleBinding")
}

/// Whether a binding's subject is this service account.
pub fn is_account(subject: &Value, account: &str, namespace: &str) -> bool {
    subject["kind"] == "ServiceAccount"
        && subject["name"] == account
        && ["", namespace].contains(&subject["namespace"].text())
}

/// Returns the index of the role that a binding refers to.
pub fn find_role(manifests: &Manifests<'_>, binding: &Value, namespace: &str) -> Option<usize> {
    let role_ref = &binding["roleRef"];
    let namespace = namespace_or(binding, namespace);
    manifests.find(role_ref["kind"].text(), namespace, role_ref["name"].text())
}

fn bound_rules(manifests: &Manifests<'_>, binding: &Value, namespace: &str) -> Vec<Value> {
    let role = find_role(manifests, binding, namespace).map(|index| &manifests[index]);
    match role {
        Some(role) if role["aggregationRule"].is_null() => role["rules"].items().to_vec(),
        None if HARMLESS_ROLES.contains(&binding["roleRef"]["name"].text()) => Vec::new(),
        // A role whose rules are not in the input may grant anything.
        _ => vec![json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})],
    }
}

fn allows(rule: &Value, kind: Kind, verbs: &[&str], name: &str) -> bool {
    verbs
        .iter()
        .any(|verb| rbac::allows(rule, kind, verb, name))
}
