//! Rule 7: a certificate that certkeel did not issue.

use std::time::Duration;

use super::{Planner, SecretsPlan, awaited::Awaited};
use crate::{
    clock::rfc3339,
    model::problem::{Cause, Problem},
    pki::Author,
    settings::Adoption,
    text::list_first_few,
};

/// Keeps an issuer that is still alive from drawing us into a fight over the Secret.
const BETWEEN_ADOPTIONS: Duration = Duration::from_secs(30);

/// How long a rival is named after its certificate has been adopted in turn.
const RIVAL_REMEMBERED: Duration = Duration::from_secs(600);

/// Why a stranger's certificate is not taken over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftAlone {
    NotAsked,
    /// Its issuer wrote it again right after an adoption.
    Rewritten,
    Overwritten,
    PodsUnknown,
    /// These Pods do not run certkeel, and so may run a rotator.
    OtherPods(Vec<String>),
}

impl LeftAlone {
    pub fn explain(&self, secret: &str) -> String {
        let why = match self {
            Self::NotAsked => "pass --adopt to take it over, or --inject-only to leave it".into(),
            Self::Rewritten => "it was replaced right after adoption: stop the tool that writes it".into(),
            Self::Overwritten => {
                "stop the tool that replaced certkeel's, then remove the Secret's annotation certkeel.io/leaf".into()
            }
            Self::PodsUnknown => "adoption waits until the Pods can be listed".into(),
            Self::OtherPods(pods) => format!("adoption waits for Pods that do not run certkeel: {}", list_first_few(pods)),
        };
        format!("Secret {secret} holds a certificate that certkeel did not issue; {why}")
    }
}

impl Planner<'_> {
    pub(super) fn why_left_alone(&mut self) -> Option<LeftAlone> {
        if self.spec.signer.is_other_issuer() || !self.snapshot.serving.get()?.holds_foreign_data {
            return None;
        }
        if self.rules.adoption == Adoption::Never {
            return Some(LeftAlone::NotAsked);
        }
        if self.rules.adoption == Adoption::OnlyOnce && self.snapshot.serving.get()?.was_ours {
            return Some(LeftAlone::Overwritten);
        }
        if self
            .ledger
            .adopted_at
            .is_some_and(|at| !self.next_wake.has_passed(at + BETWEEN_ADOPTIONS))
        {
            return Some(LeftAlone::Rewritten);
        }
        // New Pods cannot start on a leaf that does not work, so the old ones would never go.
        let has_ended = self
            .snapshot
            .leaf()
            .is_none_or(|leaf| self.next_wake.has_reached(leaf.not_after));
        if self.rules.adoption != Adoption::WhenEveryPodRunsCertkeel
            || has_ended
            || self.why_unusable().is_some()
        {
            return None;
        }
        let Some(pods) = &self.snapshot.pods else {
            return Some(LeftAlone::PodsUnknown);
        };
        let others: Vec<String> = pods
            .iter()
            .filter(|pod| !pod.runs_certkeel)
            .map(|pod| pod.name.clone())
            .collect();
        if others.is_empty() {
            None
        } else {
            Some(LeftAlone::OtherPods(others))
        }
    }

    pub(super) fn note_rival_issuer(&mut self, left_alone: Option<&LeftAlone>) {
        let had_own_ca = self
            .snapshot
            .ca_secret
            .get()
            .is_some_and(|secret| secret.list.current.is_some());
        let just_overwritten = self
            .ledger
            .overwritten_at
            .is_some_and(|at| !self.next_wake.has_passed(at + RIVAL_REMEMBERED));
        if let Some(why @ LeftAlone::Overwritten) = left_alone {
            self.problems.push(Problem::new(
                Cause::RivalIssuer,
                &self.spec.secret,
                why.explain(&self.spec.secret),
            ));
        } else if !self.spec.signer.is_other_issuer()
            && (just_overwritten || left_alone.is_some() && had_own_ca)
        {
            let secret = &self.spec.secret;
            let message = format!(
                "something else has replaced certkeel's certificate in Secret {secret}: stop it"
            );
            self.problems
                .push(Problem::new(Cause::RivalIssuer, secret, message));
        }
    }

    /// Writes no Secret, and has the bundles trust whatever is in it.
    pub(super) fn follow_stranger(&mut self) -> SecretsPlan {
        let secret = &self.spec.secret;
        let Some(pair) = self.snapshot.pair() else {
            let flaw = self
                .snapshot
                .serving
                .get()
                .and_then(|secret| secret.parse_error.clone());
            if !self.spec.signer.is_other_issuer() {
                let flaw = flaw
                    .as_ref()
                    .map_or("it has only a CA".into(), ToString::to_string);
                let message = format!(
                    "Secret {secret} holds data that certkeel did not write and cannot use ({flaw}), and is left \
                     untouched: mend it, or pass --adopt to have it overwritten"
                );
                self.problems
                    .push(Problem::new(Cause::ForeignSecret, secret, message));
            }
            return SecretsPlan {
                awaited: Some(Awaited::OtherIssuer {
                    secret: secret.clone(),
                    flaw,
                }),
                ..SecretsPlan::default()
            };
        };
        if self
            .next_wake
            .has_reached(pair.cert().last_sixth_starts_at(Author::Other))
        {
            let expiry = rfc3339(pair.cert().not_after);
            let message = format!(
                "the certificate in Secret {secret} ends at {expiry} and is not certkeel's: renew it, or pass --adopt"
            );
            self.problems.push(Problem::new(
                Cause::ForeignCertificateExpiring,
                pair.cert(),
                message,
            ));
        }
        let mut cas = self.snapshot.cas_of_secret(self.now.wall);
        let signer = cas
            .iter()
            .find(|ca| pair.chain().is_anchored_by(ca))
            .cloned();
        cas.extend(self.cas_in_use_besides(&cas));
        SecretsPlan {
            cas,
            signer,
            ..SecretsPlan::default()
        }
    }
}
