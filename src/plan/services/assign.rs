//! What the controller does for each labelled Service of one namespace. No I/O.

use std::collections::BTreeMap;

use super::labelled::{LabelledService, Settled};
use crate::{
    model::{
        problem::{Cause, Problem},
        snapshot::Known,
    },
    settings::{Flags, WebhookSpec},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Assignment {
    /// With a warning about its annotations, if they need one.
    Serve(Box<WebhookSpec>, Option<Problem>),
    /// It is among another Service's `shared_with`.
    Shared,
    /// A sidecar does the work.
    StandBack,
    Wait(Problem),
}

/// One Service's claim to a Secret.
struct Claim<'a> {
    evidence: &'a LabelledService,
    settled: Settled,
}

/// By the name of the Service. `base` has the controller's defaults.
pub fn assign(services: &[LabelledService], base: &Flags) -> BTreeMap<String, Assignment> {
    let mut assignments = BTreeMap::new();
    let mut by_secret = BTreeMap::<String, Vec<Claim<'_>>>::new();
    for evidence in services {
        let settled = evidence.settle(base);
        let secret = settled.as_ref().ok().map(|(spec, _)| spec.secret.clone());
        let assignment = match settled {
            _ if evidence.has_sidecar(secret.as_deref()) => Assignment::StandBack,
            Err(problem) => Assignment::Wait(problem),
            Ok(settled) => {
                by_secret
                    .entry(settled.0.secret.clone())
                    .or_default()
                    .push(Claim { evidence, settled });
                continue;
            }
        };
        assignments.insert(evidence.name().to_owned(), assignment);
    }
    for mut claims in by_secret.into_values() {
        claims.sort_by_key(Claim::rank);
        let first = claims.remove(0);
        let (mut spec, warning) = first.settled.clone();
        for claim in claims {
            let name = claim.evidence.name().to_owned();
            let assignment = claim
                .refusal_to_join(&first)
                .map_or(Assignment::Shared, Assignment::Wait);
            spec.shared_with
                .extend((assignment == Assignment::Shared).then(|| name.clone()));
            assignments.insert(name, assignment);
        }
        spec.shared_with.sort();
        assignments.insert(
            spec.owner.name().to_owned(),
            Assignment::Serve(Box::new(spec), warning),
        );
    }
    assignments
}

impl Claim<'_> {
    fn secret(&self) -> Option<&crate::model::secret::Secret> {
        self.evidence
            .secrets
            .get(&self.settled.0.secret)
            .and_then(Known::get)
    }

    fn has_consent(&self) -> bool {
        self.secret()
            .is_some_and(|secret| secret.consents_to(self.evidence.name()))
    }

    /// The lowest leads, and only its annotations count.
    fn rank(&self) -> (bool, bool, Option<String>, String) {
        let name = self.evidence.name();
        let is_made_for_it = self
            .secret()
            .is_some_and(|secret| secret.made_for() == Some(name));
        (
            !is_made_for_it,
            !self.has_consent(),
            self.evidence.service.metadata.creation_timestamp.clone(),
            name.into(),
        )
    }

    fn refusal_to_join(&self, first: &Self) -> Option<Problem> {
        let (own, other) = (self.evidence, first.evidence);
        let selects_all = |one: &LabelledService, two: &LabelledService| {
            !two.pods.is_empty() && two.pods.iter().all(|pod| one.service.selects(pod))
        };
        let has_same_pods = own.service.has_selector_of(&other.service)
            || selects_all(own, other) && selects_all(other, own);
        if self.has_consent() || own.is_called && other.is_called && has_same_pods {
            return None;
        }
        let secret = &self.settled.0.secret;
        let unmade = || {
            Problem::new(
                Cause::ConsentMissing,
                "unmade",
                format!("Secret {secret} is being made for Service {}", other.name()),
            )
        };
        Some(
            self.secret()
                .map_or_else(unmade, |secret| secret.ask_for(own.name())),
        )
    }
}
