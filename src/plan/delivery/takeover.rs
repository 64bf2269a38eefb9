//! The rule "Take over the Lease".
//!
//! A replica takes the Lease from a leader that has other settings and leaves it without a usable
//! leaf. So a bad revision never blocks its own replacement.

use std::time::Duration;

use super::context::DeliveryContext;
use crate::{
    clock::backoff,
    model::snapshot::{Origin, Snapshot},
    settings::{Adoption, WebhookSpec},
};

/// How long the leader gets to repair the Secret.
const GRACE: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

/// Decides when a replica tries to take the Lease.
#[derive(Clone, Debug, Default)]
pub struct Takeover {
    /// Since when the Secret has had no leaf that this replica can use.
    unusable_since: Option<Duration>,
    attempts: u32,
    next_attempt: Duration,
}

impl Takeover {
    /// Whether to take the Lease now.
    pub(super) fn is_due(&mut self, context: &mut DeliveryContext<'_>) -> bool {
        if !lacks_usable_leaf(context) {
            self.unusable_since = None;
            return false;
        }
        let unusable_since = *self.unusable_since.get_or_insert(context.now.mono);

        // A leader with the same settings would do just what this replica would.
        let leader_differs = context.leader.is_some_and(|leader| leader != context.spec);
        if !leader_differs || !could_write_secret(context.snapshot, context.spec) {
            return false;
        }
        let due_at = self.next_attempt.max(unusable_since + GRACE);
        context.next_wake.has_passed(due_at)
    }

    /// Records an attempt. Attempts back off, because two replicas that both fail would otherwise
    /// keep taking the Lease from each other.
    pub fn attempted(&mut self, now: Duration) {
        self.next_attempt = now + backoff(FIRST_BACKOFF, self.attempts, LONGEST_BACKOFF);
        self.attempts += 1;
    }
}

/// Whether the Secret's leaf is missing, does not suit this replica, or is about to expire.
fn lacks_usable_leaf(context: &mut DeliveryContext<'_>) -> bool {
    let snapshot = context.snapshot;
    if !snapshot.serving.is_read() || snapshot.uninstalling {
        return false;
    }
    let Some(leaf) = snapshot.leaf() else {
        return true;
    };
    let secret = snapshot.serving.get();
    let lacks_our_keys = secret.is_some_and(|secret| secret.lacks_our_keys);
    if lacks_our_keys || context.spec.unmet_by(leaf).is_some() {
        return true;
    }
    let last_sixth = leaf.last_sixth_starts_at(snapshot.author());
    context.next_wake.has_reached(last_sixth)
}

/// Whether this replica would be allowed to write a leaf into the Secret, if it were the leader.
fn could_write_secret(snapshot: &Snapshot, spec: &WebhookSpec) -> bool {
    if spec.signer.is_other_issuer() {
        return false;
    }
    let Some(secret) = snapshot.serving.get() else {
        return true;
    };
    if secret.meta.unwritable.is_some() {
        return false;
    }
    let is_foreign = secret.origin == Origin::Foreign && secret.holds_foreign_data;
    !is_foreign || spec.rules().adoption != Adoption::Never
}
