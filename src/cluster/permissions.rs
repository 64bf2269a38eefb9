//! Asks the API server which permissions are missing.
//!
//! [`crate::model::rbac`] lists the rules that certkeel needs, and [`crate::plan::permissions`]
//! decides what to ask.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
#[cfg(feature = "cli")]
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use serde_json::{Value, json};

use super::api::Api;
#[cfg(feature = "cli")]
use crate::settings::WebhookSpec;
use crate::{
    api_error::ApiError,
    clock::backoff,
    error::Error,
    model::{
        kind::Kind,
        rbac::{RbacRule, explain},
    },
    plan::permissions::{self, AccessCheck, Grants},
    settings::TargetKind,
};

/// How long after the start a required rule may be missing. An install may create the Pod a moment
/// before its RoleBinding.
const RBAC_GRACE: Duration = Duration::from_secs(3);
/// A name that no namespace can have, so that a rules review in it lists only cluster-wide grants.
/// In a real namespace it also lists a Role's rules on cluster-wide kinds, which grant nothing.
const NO_NAMESPACE: &str = "no.namespace";
const CONCURRENT_REVIEWS: usize = 8;

/// Waits until the API server says whether we have `rules`, and fails if a required one is missing.
/// Returns the kinds for which an optional rule is missing.
///
/// The check is skipped if the reviews are refused, or if they get no answer although `reads_work`.
/// A review may then be hanging in our own fail-closed webhook, which has no certificate yet.
pub async fn check_at_start(
    api: &Api,
    namespace: &str,
    rules: Vec<RbacRule>,
    reads_work: impl Fn() -> bool,
) -> Result<BTreeSet<Kind>, Error> {
    let mut attempt = 0;
    loop {
        match missing_for_us(api, namespace, rules.clone()).await {
            Ok(missing) if missing.iter().any(|rule| rule.is_required) => {
                if api.now().mono > RBAC_GRACE {
                    let explanation = explain(&missing, namespace);
                    return Err(Error::Permissions(format!(
                        "the service account lacks permissions:\n{explanation}"
                    )));
                }
            }
            Ok(missing) => {
                for line in explain(&missing, namespace).lines() {
                    tracing::warn!("certkeel works less well, since it {line}");
                }
                return Ok(missing.iter().map(|rule| rule.kind).collect());
            }
            Err(error) => {
                let is_refused = error.is_refusal() || error.is_stale_read();
                if is_refused || (attempt > 0 && reads_work()) {
                    tracing::warn!("going on without checking our permissions: {error}");
                    return Ok(BTreeSet::new());
                }
                if attempt % 10 == 0 {
                    tracing::warn!("waiting for the API server: {error}");
                }
            }
        }
        let pause = backoff(Duration::from_millis(100), attempt, Duration::from_secs(2));
        tokio::time::sleep(pause).await;
        attempt += 1;
    }
}

/// The parts of `rules` that we lack.
pub async fn missing_for_us(
    api: &Api,
    namespace: &str,
    rules: Vec<RbacRule>,
) -> Result<Vec<RbacRule>, ApiError> {
    // Two rules reviews settle the usual case. Authorizers other than RBAC answer only access
    // reviews, so whatever seems to be missing is asked about again.
    let (in_namespace, cluster_wide) =
        futures::try_join!(own_grants(api, namespace), own_grants(api, NO_NAMESPACE))?;
    let reviewer = AccessReviewer {
        api,
        namespace,
        review_kind: Kind::OWN_ACCESS_REVIEW,
        subject: json!({}),
        grants: Grants {
            in_namespace,
            cluster_wide,
        },
    };
    reviewer.missing(rules).await
}

/// The parts of `rules` that the service account `account` lacks.
#[cfg(feature = "cli")]
pub async fn missing_for(
    api: &Api,
    namespace: &str,
    account: &str,
    rules: Vec<RbacRule>,
) -> Result<Vec<RbacRule>, ApiError> {
    let subject = json!({
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": [
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{namespace}"),
        ],
    });
    let reviewer = AccessReviewer {
        api,
        namespace,
        review_kind: Kind::ACCESS_REVIEW,
        subject,
        grants: Grants::default(),
    };
    reviewer.missing(rules).await
}

/// The kinds of target of which we may watch every object.
pub async fn listable_targets(api: &Api) -> Result<Vec<TargetKind>, ApiError> {
    let grants = own_grants(api, NO_NAMESPACE).await?;
    Ok(permissions::listable_targets(&grants))
}

/// Tells a user how to give `account` a rule that it lacks.
#[cfg(feature = "cli")]
pub async fn advice(api: &Api, spec: &WebhookSpec, account: &str, rule: &RbacRule) -> String {
    match find_role_to_bind(api, spec, rule).await {
        Some(role) => rule.how_to_bind(&role, &spec.namespace, account),
        None => rule.how_to_grant(&spec.namespace),
    }
}

async fn own_grants(api: &Api, namespace: &str) -> Result<Vec<Value>, ApiError> {
    let request = json!({"spec": {"namespace": namespace}});
    let review: Value = api.create(Kind::RULES_REVIEW, "", request).await?;
    let grants = review["status"]["resourceRules"].as_array();
    Ok(grants.cloned().unwrap_or_default())
}

#[cfg(feature = "cli")]
async fn find_role_to_bind(api: &Api, spec: &WebhookSpec, rule: &RbacRule) -> Option<String> {
    let kind = if rule.kind.namespaced {
        Kind::of::<Role>()
    } else {
        Kind::of::<ClusterRole>().cluster_wide()
    };
    let name_if_fitting = |role: Value| permissions::role_to_bind(&role, rule, spec);
    let mut names = api
        .list(&kind.within(&spec.namespace), name_if_fitting)
        .await
        .ok()?;
    names.pop()
}

/// Sends access reviews about one user.
struct AccessReviewer<'a> {
    api: &'a Api,
    namespace: &'a str,
    review_kind: Kind,
    /// The fields of a review's `spec` that name the user. A review of our own access has none.
    subject: Value,
    /// What these cover needs no review.
    grants: Grants,
}

impl AccessReviewer<'_> {
    async fn missing(&self, rules: Vec<RbacRule>) -> Result<Vec<RbacRule>, ApiError> {
        let mut missing = Vec::new();
        for rule in rules {
            let kind = rule.kind;
            let checks = permissions::checks_needed(&rule, &self.grants);
            let answers: Vec<Option<AccessCheck>> = stream::iter(checks)
                .map(|check| self.keep_if_denied(kind, check))
                .buffered(CONCURRENT_REVIEWS)
                .try_collect()
                .await?;
            let denied: Vec<AccessCheck> = answers.into_iter().flatten().collect();
            missing.extend(permissions::denied_part(rule, &denied));
        }
        Ok(missing)
    }

    async fn keep_if_denied(
        &self,
        kind: Kind,
        check: AccessCheck,
    ) -> Result<Option<AccessCheck>, ApiError> {
        let mut spec = self.subject.clone();
        spec["resourceAttributes"] = json!({
            "group": kind.group,
            "resource": kind.plural,
            "verb": check.verb,
            "name": check.name,
            "namespace": if kind.namespaced { self.namespace } else { "" },
        });
        let request = json!({"spec": spec});
        let review: Value = self.api.create(self.review_kind, "", request).await?;
        let is_denied = review["status"]["allowed"] != true;
        Ok(is_denied.then_some(check))
    }
}
