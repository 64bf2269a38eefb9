//! Decides what the controller does for each labelled Service of one namespace.

use std::collections::BTreeMap;

use super::{
    annotations::published_flags,
    labelled::LabelledService,
    spec::{SpecWithWarning, spec_for},
};
use crate::{
    model::{
        problem::{Cause, Problem},
        secret::Secret,
    },
    pki::Name,
    settings::{Flags, WebhookSpec, flags},
};

/// What the controller does for one labelled Service.
#[derive(Clone, Debug, PartialEq)]
pub enum Assignment {
    /// It keeps a leaf with this spec. The problem is a warning about the Service's annotations.
    Serve(Box<WebhookSpec>, Option<Problem>),
    /// Another Service's leaf covers this one, which is in that Service's `shared_with`.
    Shared,
    /// A sidecar does the work.
    StandBack,
    /// Another controller does the work, and has the Service's report. This one only warns.
    LeaveToOther(Problem),
    /// It does nothing but report this problem.
    Wait(Problem),
}

/// One Service's claim to the Secret that its spec names.
struct SecretClaim<'a> {
    labelled: &'a LabelledService,
    spec: WebhookSpec,
    warning: Option<Problem>,
}

/// The assignment of each Service, by its name. `defaults` are the controller's.
pub fn assign(services: &[LabelledService], defaults: &Flags) -> BTreeMap<String, Assignment> {
    let mut assignments = BTreeMap::new();
    let mut claims_by_secret = BTreeMap::<String, Vec<SecretClaim<'_>>>::new();
    for labelled in services {
        let name = labelled.name().to_owned();
        let built = spec_for(labelled, defaults);
        let secret = built.as_ref().ok().map(|built| built.spec.secret.as_str());
        if labelled.has_sidecar(secret) {
            assignments.insert(name, Assignment::StandBack);
            continue;
        }
        match built {
            Ok(SpecWithWarning { spec, warning }) => {
                let claims = claims_by_secret.entry(spec.secret.clone()).or_default();
                claims.push(SecretClaim {
                    labelled,
                    spec,
                    warning,
                });
            }
            Err(problem) => {
                assignments.insert(name, Assignment::Wait(problem));
            }
        }
    }
    for claims in claims_by_secret.into_values() {
        assign_one_secret(claims, &mut assignments);
    }
    assignments
}

/// The Service with the best claim is the primary one, and only that Service's annotations count. Each other Service
/// shares the leaf or waits for consent. `claims` must not be empty.
fn assign_one_secret(
    mut claims: Vec<SecretClaim<'_>>,
    assignments: &mut BTreeMap<String, Assignment>,
) {
    claims.sort_by_key(SecretClaim::rank);
    let mut primary = claims.remove(0);
    for claim in claims {
        let name = claim.labelled.name().to_owned();
        match claim.why_not_share_with(&primary) {
            None => {
                primary.spec.shared_with.push(name.clone());
                assignments.insert(name, Assignment::Shared);
            }
            Some(problem) => {
                assignments.insert(name, Assignment::Wait(problem));
            }
        }
    }
    primary.spec.shared_with.sort();
    let name = primary.labelled.name().to_owned();
    assignments.insert(
        name,
        Assignment::Serve(Box::new(primary.spec), primary.warning),
    );
}

impl SecretClaim<'_> {
    /// A sort key that puts the best claim first. What a Service's editor cannot forge ranks highest,
    /// so that editing one Service cannot take a Secret from its present user.
    fn rank(&self) -> impl Ord + use<> {
        let name = self.labelled.name();
        // While the Secret is lost, its CA Secret still says whom it was made for.
        let ca_secret = self.labelled.secret(&self.spec.ca_secret_name());
        let made_for = self
            .secret()
            .and_then(Secret::made_for)
            .or(ca_secret.and_then(Secret::made_for));
        let published = published_flags(&self.labelled.service);
        let has_used_it = published.text(flags::SECRET.name) == Some(&self.spec.secret);
        let created = self.labelled.service.metadata.creation_timestamp.clone();
        (
            made_for != Some(name),
            !self.has_consent(),
            !self.labelled.is_called,
            !has_used_it,
            created,
            name.to_owned(),
        )
    }

    /// A Service shares the primary Service's leaf only if the leaf can have its name too. Otherwise it would
    /// stop the primary Service's renewals.
    fn why_not_share_with(&self, primary: &Self) -> Option<Problem> {
        if !self.may_share_with(primary.labelled) {
            return Some(self.missing_consent(primary.labelled));
        }
        let name = self.labelled.name();
        if let Some(ca_name) = primary.spec.signer.user_ca_secret()
            && let Some(user_ca) = primary.labelled.secret(ca_name)
            && !user_ca.lists(name)
        {
            return Some(user_ca.ask_for(name));
        }
        if primary.spec.signer.is_other_issuer()
            && !self.has_consent()
            && let Some(secret) = self.secret()
            && !secret.has_certificate_for(&Name::Dns(self.spec.host()))
        {
            return Some(secret.ask_for(name));
        }
        None
    }

    /// Two Services need no consent if targets call both and the same Pods serve both.
    fn may_share_with(&self, primary: &LabelledService) -> bool {
        let are_both_called = self.labelled.is_called && primary.is_called;
        self.has_consent() || (are_both_called && have_same_pods(self.labelled, primary))
    }

    fn missing_consent(&self, primary: &LabelledService) -> Problem {
        if let Some(secret) = self.secret() {
            return secret.ask_for(self.labelled.name());
        }
        let message = format!(
            "Secret {} is being made for Service {}",
            self.spec.secret,
            primary.name()
        );
        Problem::new(Cause::ConsentMissing, "unmade", message)
    }

    fn has_consent(&self) -> bool {
        self.secret()
            .is_some_and(|secret| secret.consents_to(self.labelled.name()))
    }

    fn secret(&self) -> Option<&Secret> {
        self.labelled.secret(&self.spec.secret)
    }
}

fn have_same_pods(left: &LabelledService, right: &LabelledService) -> bool {
    left.service.has_selector_of(&right.service)
        || (selects_all_pods_of(left, right) && selects_all_pods_of(right, left))
}

/// False if `other` has no Pods, since nothing then shows that the two belong together.
fn selects_all_pods_of(labelled: &LabelledService, other: &LabelledService) -> bool {
    !other.pods.is_empty() && other.pods.iter().all(|pod| labelled.service.selects(pod))
}
