//! Decides which permissions need an access review, and what the API server's answers mean.
//!
//! A grant is one `PolicyRule` as JSON, from a role or from a SelfSubjectRulesReview.

use serde_json::Value;

#[cfg(feature = "cli")]
use crate::settings::WebhookSpec;
use crate::{
    model::rbac::{RbacRule, WATCH, allows},
    settings::TargetKind,
};

/// The grants that are known to apply to a user.
#[derive(Default)]
pub struct Grants {
    /// Those that apply in the webhook's namespace.
    pub in_namespace: Vec<Value>,
    /// Those that come from a ClusterRoleBinding.
    pub cluster_wide: Vec<Value>,
}

/// One verb of a rule on one of its objects, which is what one access review can ask about.
#[derive(Debug, PartialEq, Eq)]
pub struct AccessCheck {
    pub verb: &'static str,
    /// Empty for every object of the kind.
    pub name: String,
}

/// The parts of `rule` that no known grant covers. Another authorizer may still allow them.
pub fn checks_needed(rule: &RbacRule, grants: &Grants) -> Vec<AccessCheck> {
    let grants = if rule.kind.namespaced {
        &grants.in_namespace
    } else {
        &grants.cluster_wide
    };
    not_granted(rule, grants)
}

/// Narrows `rule` to the verbs and names in `denied`. Returns `None` if nothing was denied.
pub fn denied_part(mut rule: RbacRule, denied: &[AccessCheck]) -> Option<RbacRule> {
    if denied.is_empty() {
        return None;
    }
    rule.verbs
        .retain(|verb| denied.iter().any(|check| check.verb == *verb));
    rule.names
        .retain(|name| denied.iter().any(|check| check.name == *name));
    Some(rule)
}

/// The kinds of target for which cluster-wide `grants` allow a watch of every object.
pub fn listable_targets(grants: &[Value]) -> Vec<TargetKind> {
    let is_granted = |kind: TargetKind, verb: &str| {
        grants
            .iter()
            .any(|grant| allows(grant, kind.into(), verb, ""))
    };
    TargetKind::ALL
        .into_iter()
        .filter(|kind| WATCH.iter().all(|verb| is_granted(*kind, verb)))
        .collect()
}

/// The name of a Role or ClusterRole, if it was made for this webhook and grants all of `rule`.
/// For a user who lacks the rule, only the binding is then missing.
#[cfg(feature = "cli")]
pub fn role_to_bind(role: &Value, rule: &RbacRule, spec: &WebhookSpec) -> Option<String> {
    let name = role["metadata"]["name"].as_str()?;
    let mut grants = role["rules"].as_array()?.clone();
    // A role such as cluster-admin grants every rule, and is not the one to bind. So a role that is
    // not named after the webhook counts only for the grants that name their objects.
    if !name.contains(spec.owner.name()) {
        grants.retain(|grant| grant["resourceNames"].is_array());
    }
    not_granted(rule, &grants)
        .is_empty()
        .then(|| name.to_owned())
}

fn not_granted(rule: &RbacRule, grants: &[Value]) -> Vec<AccessCheck> {
    let every_object = [String::new()];
    let names = if rule.names.is_empty() {
        &every_object[..]
    } else {
        &rule.names
    };
    let mut checks = Vec::new();
    for verb in &rule.verbs {
        for name in names {
            let is_granted = grants
                .iter()
                .any(|grant| allows(grant, rule.kind, verb, name));
            if !is_granted {
                checks.push(AccessCheck {
                    verb,
                    name: name.clone(),
                });
            }
        }
    }
    checks
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{kind::Kind, rbac::for_replica};

    fn spec() -> WebhookSpec {
        WebhookSpec::new("ns", "webhook")
    }

    fn secret_rule(verbs: &[&'static str]) -> RbacRule {
        RbacRule {
            kind: Kind::SECRET,
            verbs: verbs.to_vec(),
            names: vec!["tls".into()],
            ..for_replica(&spec()).remove(0)
        }
    }

    #[test]
    fn only_what_no_grant_covers_is_checked_and_can_be_missing() {
        let rule = secret_rule(&["get", "patch"]);
        let grants = Grants {
            in_namespace: vec![secret_rule(&["get"]).to_json()],
            cluster_wide: Vec::new(),
        };
        let checks = checks_needed(&rule, &grants);
        assert_eq!(
            checks,
            [AccessCheck {
                verb: "patch",
                name: "tls".into()
            }]
        );
        assert!(denied_part(rule.clone(), &[]).is_none());
        assert_eq!(denied_part(rule, &checks).unwrap().verbs, ["patch"]);
    }

    #[test]
    fn a_role_that_grants_everything_is_not_the_one_to_bind() {
        let rule = secret_rule(&["get"]);
        let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
        let admin = json!({"metadata": {"name": "admin"}, "rules": [everything]});
        assert_eq!(role_to_bind(&admin, &rule, &spec()), None);

        let reader = json!({"metadata": {"name": "reader"}, "rules": [rule.to_json()]});
        assert_eq!(role_to_bind(&reader, &rule, &spec()).unwrap(), "reader");
    }
}
