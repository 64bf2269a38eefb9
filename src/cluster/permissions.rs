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
    model::kind::Kind,
    settings::{Runner, TargetKind, WebhookSpec},
};

/// An install may create the Pod a moment before its RoleBinding.
const RBAC_GRACE: Duration = Duration::from_secs(3);
/// A review lists a Role's rules on cluster-wide objects too, which grant nothing. No Role can be in this namespace.
const NO_NAMESPACE: &str = "no.namespace";
const WATCH: &[&str] = &["list", "watch"];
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
    pub vital: bool,
}

/// The least RBAC for a webhook. It is the one source: `inject` prints it, and tests hold `config/` and the docs to it.
pub fn needed(spec: &WebhookSpec) -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::vital(Kind::LEASE, UPDATE).only([&spec.secret]),
        RbacRule::vital(Kind::LEASE, &["create"]),
    ];
    if spec.inject_only {
        rules.push(RbacRule::vital(Kind::SECRET, READ).only([&spec.secret]));
    } else {
        rules.push(
            RbacRule::vital(Kind::SECRET, UPDATE).only([&spec.secret, &spec.ca_secret_name()]),
        );
        rules.push(RbacRule::vital(Kind::SECRET, &["create"]));
    }
    if let Some(name) = &spec.ca_secret {
        rules.push(RbacRule::vital(Kind::SECRET, READ).only([name]));
    }
    for kind in TargetKind::ALL {
        let names: Vec<&String> = spec
            .targets
            .iter()
            .filter(|id| id.kind == kind)
            .map(|id| &id.name)
            .collect();
        if !names.is_empty() {
            rules.push(RbacRule::vital(kind.into(), UPDATE).only(names));
        }
    }
    rules.push(RbacRule::useful(Kind::SERVICE, WATCH).only(spec.services()));
    rules.push(RbacRule::useful(
        Kind::POD,
        if spec.runner == Runner::Ensure {
            WATCH
        } else {
            FOLLOW_AND_PATCH
        },
    ));
    rules.push(RbacRule::useful(Kind::EVENT, &["create"]));
    rules
}

/// Lets `Ready` go by the rollout of this workload, and perhaps lets certkeel restart it.
pub fn for_workload(kind: Kind, name: &String, may_restart: bool) -> RbacRule {
    RbacRule::useful(kind, if may_restart { FOLLOW_AND_PATCH } else { WATCH }).only([name])
}

/// What the controller needs in its own namespace and in the whole cluster. `config/chart/files` grants it.
pub fn for_controller() -> Vec<RbacRule> {
    let lease = crate::model::lease::CONTROLLER.to_owned();
    let mut rules = vec![
        RbacRule::vital(Kind::LEASE, UPDATE).only([&lease]),
        RbacRule::vital(Kind::LEASE, &["create"]),
    ];
    rules.extend(TargetKind::ALL.map(|kind| RbacRule::vital(kind.into(), UPDATE)));
    rules
}

/// What the controller needs in each namespace that it serves.
pub fn for_served_namespace() -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::vital(Kind::SERVICE, FOLLOW_AND_PATCH),
        RbacRule::vital(Kind::SECRET, &["get", "list", "watch", "patch", "create"]),
        RbacRule::vital(Kind::POD, FOLLOW_AND_PATCH),
        RbacRule::useful(Kind::LEASE, WATCH),
        RbacRule::useful(Kind::EVENT, &["create"]),
    ];
    rules.extend(Kind::WORKLOADS.map(|kind| RbacRule::useful(kind, FOLLOW_AND_PATCH)));
    rules
}

/// What `--certificates` adds in the whole cluster.
pub fn for_certificates() -> Vec<RbacRule> {
    let their_lease = crate::model::lease::CERT_MANAGER.to_owned();
    vec![
        RbacRule::vital(Kind::CLUSTER_ISSUER, WATCH),
        RbacRule::vital(
            Kind {
                plural: "clusterissuers/status",
                ..Kind::CLUSTER_ISSUER
            },
            &["patch"],
        ),
        RbacRule::vital(TargetKind::Crd.into(), &["create"]),
        // Without it the controller touches no Certificate, and serves the labelled Services all the same.
        RbacRule::useful(Kind::LEASE.cluster_wide(), WATCH).only([&their_lease]),
    ]
}

/// What `--certificates` adds in each namespace that the controller serves.
pub fn for_served_certificates() -> Vec<RbacRule> {
    vec![
        RbacRule::vital(Kind::CERTIFICATE, WATCH),
        RbacRule::vital(Kind::ISSUER, WATCH),
        RbacRule::vital(
            Kind {
                plural: "certificates/status",
                ..Kind::CERTIFICATE
            },
            &["patch"],
        ),
        RbacRule::vital(
            Kind {
                plural: "issuers/status",
                ..Kind::ISSUER
            },
            &["patch"],
        ),
    ]
}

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
                if !missing.iter().any(|rule| rule.vital) {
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
            |grant: &&Value| name.contains(&spec.service) || grant["resourceNames"].is_array();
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

impl RbacRule {
    pub fn vital(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            kind,
            names: Vec::new(),
            verbs: verbs.to_vec(),
            vital: true,
        }
    }

    pub fn useful(kind: Kind, verbs: &[&'static str]) -> Self {
        Self {
            vital: false,
            ..Self::vital(kind, verbs)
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

    fn how_to_bind(&self, role: &str, namespace: &str, account: &str) -> String {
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
