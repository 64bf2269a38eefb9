//! The state that the steps of one plan share, and the values that they hand to each other.

use super::{action::Action, awaited::Awaited, history::WriterHistory};
use crate::{
    clock::{NextWake, Now},
    model::{
        problem::{Cause, Problem},
        snapshot::{CaList, Snapshot},
    },
    pki::Cert,
    settings::{Rules, Signer, WebhookSpec},
};

/// The inputs of one plan, and the deadline and the problems that its steps collect.
///
/// Asking `next_wake` whether a moment has come also schedules a new plan for that moment. That is
/// why many questions take `&mut self`, and why it matters which conditions are short-circuited.
///
/// No write depends on what has been collected. Only `note_stalls` reads `problems`.
pub(super) struct Planner<'a> {
    pub snapshot: &'a Snapshot,
    pub spec: &'a WebhookSpec,
    pub rules: Rules<'a>,
    pub history: &'a WriterHistory,
    pub now: Now,
    pub next_wake: NextWake,
    pub problems: Vec<Problem>,
}

/// What was decided about the Secrets. The bundles follow from it.
#[derive(Default)]
pub(super) struct SecretsPlan {
    /// The most urgent write comes first.
    pub writes: Vec<Action>,
    pub awaited: Option<Awaited>,
    /// The CAs that every bundle should hold.
    pub cas: Vec<Cert>,
    /// The CA among `cas` that the Secret's leaf chains to.
    pub signer: Option<Cert>,
    /// A forced rotation has switched and settled, so old CAs go whatever the Pods report.
    pub by_force: bool,
}

/// The outcome of one step: a write, something to wait for, both or neither.
#[derive(Default)]
pub(super) struct Decision {
    pub write: Option<Action>,
    pub awaited: Option<Awaited>,
}

impl<'a> Planner<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        spec: &'a WebhookSpec,
        history: &'a WriterHistory,
        now: Now,
    ) -> Self {
        Self {
            snapshot,
            spec,
            rules: spec.rules(),
            history,
            now,
            next_wake: NextWake::new(now),
            problems: Vec::new(),
        }
    }

    /// Whether the settings leave the serving Secret to another tool.
    pub fn follows_other_issuer(&self) -> bool {
        self.spec.signer.is_other_issuer()
    }

    /// The name of the Secret with the user's CA, if that CA signs.
    pub fn user_ca_secret(&self) -> Option<&'a String> {
        self.spec.signer.user_ca_secret()
    }

    /// Whether the leaf is a root CA that signs itself.
    pub fn leaf_is_root(&self) -> bool {
        self.spec.signer == Signer::Itself
    }

    /// The list in the CA Secret, if there is such a Secret.
    pub fn stored_list(&self) -> Option<&'a CaList> {
        self.snapshot.ca_secret.get().map(|secret| &secret.list)
    }

    /// Whether the CA Secret has a `current` CA.
    pub fn has_current_ca(&self) -> bool {
        self.stored_list()
            .is_some_and(|list| list.current.is_some())
    }

    /// Whether `ca` was ever forced out, as far as the CA Secret or this leader remembers.
    pub fn is_revoked(&self, ca: &Cert) -> bool {
        let is_stored = self
            .stored_list()
            .is_some_and(|list| list.revoked.contains(&ca.fingerprint));
        is_stored || self.history.revoked.contains(&ca.fingerprint)
    }

    /// Adds a cause of `Degraded` to the plan.
    pub fn note(&mut self, cause: Cause, subject: impl std::fmt::Display, message: String) {
        self.problems.push(Problem::new(cause, subject, message));
    }
}

impl Decision {
    pub fn wait(awaited: Awaited) -> Self {
        Self {
            write: None,
            awaited: Some(awaited),
        }
    }

    pub fn write(action: Action, awaited: Awaited) -> Self {
        Self {
            write: Some(action),
            awaited: Some(awaited),
        }
    }
}
