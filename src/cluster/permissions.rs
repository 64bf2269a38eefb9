//! The permissions that certkeel needs, and which of them are missing.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use serde_json::{Value, json};

use super::api::Api;
use crate::{
    Error,
    api_error::ApiError,
    clock::backoff,
    model::{
        kind::Kind,
        rbac::{RbacRule, WATCH, allows, explain},
    },
    settings::{TargetKind, WebhookSpec},
};

/// An install may create the Pod a moment before its RoleBinding.
const RBAC_GRACE: Duration = Duration::from_secs(3);
/// A review lists a Role's rules on cluster-wide objects too, which grant nothing. No Role can be in this namespace.
const NO_NAMESPACE: &str = "no.namespace";

/// Waits for the API server's answer. Returns the kinds that we lack optional access to.
///
/// If `reads_work` while no answer comes, it is the review that hangs, perhaps in our own fail-closed hook.
pub async fn check_at_start(
    api: &Api,
    namespace: &str,
    rules: Vec<RbacRule>,
    reads_work: impl Fn() -> bool,
) -> Result<BTreeSet<Kind>, Error> {
    for attempt in 0.. {
        match missing_for_us(api, namespace, rules.clone()).await {
            Ok(missing) => {
                let explained = explain(&missing, namespace);
                if !missing.iter().any(|rule| rule.is_required) {
                    explained.lines().for_each(|line| {
                        tracing::warn!("certkeel works less well, since it {line}")
                    });
                    return Ok(missing.iter().map(|rule| rule.kind).collect());
                }
                if api.now().mono > RBAC_GRACE {
                    return Err(Error::Permissions(format!(
                        "the service account lacks permissions:\n{explained}"
                    )));
                }
            }
            Err(fault)
                if fault.is_refusal() || fault.is_stale_read() || attempt > 0 && reads_work() =>
            {
                tracing::warn!("going on without checking our permissions: {fault}");
                break;
            }
            Err(fault) if attempt % 10 == 0 => {
                tracing::warn!("waiting for the API server: {fault}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(backoff(
            Duration::from_millis(100),
            attempt,
            Duration::from_secs(2),
        ))
        .await;
    }
    Ok(BTreeSet::new())
}

/// The parts of `rules` that we lack.
pub async fn missing_for_us(
    api: &Api,
    namespace: &str,
    rules: Vec<RbacRule>,
) -> Result<Vec<RbacRule>, ApiError> {
    // Two requests settle the usual case. Authorizers other than RBAC answer only single questions.
    let (local, everywhere) =
        futures::try_join!(own_rules(api, namespace), own_rules(api, NO_NAMESPACE))?;
    let asker = Asker {
        api,
        namespace,
        review: Kind::OWN_ACCESS_REVIEW,
        who: json!({}),
        local,
        everywhere,
    };
    asker.missing(rules).await
}

/// The kinds of target of which we may follow every object.
pub async fn listable_targets(api: &Api) -> Result<Vec<TargetKind>, ApiError> {
    let granted = own_rules(api, NO_NAMESPACE).await?;
    let may = |kind: TargetKind, verb: &str| {
        granted
            .iter()
            .any(|grant| allows(grant, kind.into(), verb, ""))
    };
    Ok(TargetKind::ALL
        .into_iter()
        .filter(|kind| WATCH.iter().all(|verb| may(*kind, verb)))
        .collect())
}

async fn own_rules(api: &Api, namespace: &str) -> Result<Vec<Value>, ApiError> {
    let review: Value = api
        .create(
            Kind::RULES_REVIEW,
            "",
            json!({"spec": {"namespace": namespace}}),
        )
        .await?;
    Ok(review["status"]["resourceRules"]
        .as_array()
        .cloned()
        .unwrap_or_default())
}

/// The role that was made for this rule and has it, so that only its binding can be missing.
async fn unbound_role(api: &Api, spec: &WebhookSpec, rule: &RbacRule) -> Option<String> {
    let roles = if rule.kind.namespaced {
        Kind::of::<Role>()
    } else {
        Kind::of::<ClusterRole>().cluster_wide()
    };
    let names = if rule.names.is_empty() {
        &[String::new()][..]
    } else {
        &rule.names
    };
    let has_rule = |role: Value| {
        let name = role["metadata"]["name"].as_str()?;
        let grants = role["rules"].as_array()?;
        // A role such as cluster-admin has every rule, and is not the one to bind.
        let is_ours =
            |grant: &&Value| name.contains(spec.owner.name()) || grant["resourceNames"].is_array();
        let grants_it = |verb: &str, name: &str| {
            grants
                .iter()
                .filter(is_ours)
                .any(|it| allows(it, rule.kind, verb, name))
        };
        rule.verbs
            .iter()
            .all(|verb| names.iter().all(|name| grants_it(verb, name)))
            .then(|| name.to_owned())
    };
    api.list(&roles.within(&spec.namespace), has_rule)
        .await
        .ok()?
        .pop()
}

/// The parts of `rules` that a service account lacks.
pub async fn missing_for(
    api: &Api,
    namespace: &str,
    account: &str,
    rules: Vec<RbacRule>,
) -> Result<Vec<RbacRule>, ApiError> {
    let who = json!({
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
    });
    Asker {
        api,
        namespace,
        review: Kind::ACCESS_REVIEW,
        who,
        local: Vec::new(),
        everywhere: Vec::new(),
    }
    .missing(rules)
    .await
}

/// How to give `account` a rule that it lacks.
pub async fn advice(api: &Api, spec: &WebhookSpec, account: &str, rule: &RbacRule) -> String {
    match unbound_role(api, spec, rule).await {
        Some(role) => rule.how_to_bind(&role, &spec.namespace, account),
        None => rule.how_to_grant(&spec.namespace),
    }
}

/// Asks the API server what someone may do.
struct Asker<'a> {
    api: &'a Api,
    namespace: &'a str,
    review: Kind,
    who: Value,
    /// RBAC rules that are known to apply, and so need no question.
    local: Vec<Value>,
    /// Those that come from a ClusterRoleBinding.
    everywhere: Vec<Value>,
}

struct Question {
    verb: &'static str,
    /// Empty for every object.
    name: String,
}

impl Asker<'_> {
    async fn missing(&self, rules: Vec<RbacRule>) -> Result<Vec<RbacRule>, ApiError> {
        let mut lacking = Vec::new();
        for mut rule in rules {
            let kind = rule.kind;
            let answers = stream::iter(self.open_questions(&rule))
                .map(|question| self.if_denied(kind, question));
            let denied: Vec<Question> = answers
                .buffered(8)
                .try_collect::<Vec<_>>()
                .await?
                .into_iter()
                .flatten()
                .collect();
            if !denied.is_empty() {
                rule.verbs
                    .retain(|verb| denied.iter().any(|question| question.verb == *verb));
                rule.names
                    .retain(|name| denied.iter().any(|question| question.name == *name));
                lacking.push(rule);
            }
        }
        Ok(lacking)
    }

    fn open_questions(&self, rule: &RbacRule) -> Vec<Question> {
        let names = if rule.names.is_empty() {
            vec![String::new()]
        } else {
            rule.names.clone()
        };
        let granted = if rule.kind.namespaced {
            &self.local
        } else {
            &self.everywhere
        };
        let mut questions = Vec::new();
        for verb in &rule.verbs {
            for name in &names {
                if !granted
                    .iter()
                    .any(|grant| allows(grant, rule.kind, verb, name))
                {
                    questions.push(Question {
                        verb,
                        name: name.clone(),
                    });
                }
            }
        }
        questions
    }

    async fn if_denied(
        &self,
        kind: Kind,
        question: Question,
    ) -> Result<Option<Question>, ApiError> {
        let mut spec = self.who.clone();
        spec["resourceAttributes"] = json!({
            "group": kind.group,
            "resource": kind.plural,
            "verb": question.verb,
            "name": question.name,
            "namespace": if kind.namespaced { self.namespace } else { "" },
        });
        let answer: Value = self
            .api
            .create(self.review, "", json!({"spec": spec}))
            .await?;
        Ok(if answer["status"]["allowed"] == true {
            None
        } else {
            Some(question)
        })
    }
}
