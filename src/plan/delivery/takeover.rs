//! Rule 8: a replica takes the Lease from a leader of another revision that leaves it without a usable leaf.

use std::time::Duration;

use crate::{
    clock::{NextWake, Now, backoff},
    model::snapshot::{Origin, Snapshot},
    settings::{Adoption, WebhookSpec},
};

/// How long the leader gets to mend the Secret.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Challenger {
    wanting_since: Option<Duration>,
    attempts: u32,
    next_attempt: Duration,
}

impl Challenger {
    /// Whether to take the Lease now. `leader` is the spec that its holder has posted, if that is someone else.
    pub fn is_due(
        &mut self,
        snapshot: &Snapshot,
        spec: &WebhookSpec,
        leader: Option<&WebhookSpec>,
        now: Now,
        next_wake: &mut NextWake,
    ) -> bool {
        if !is_wanting(snapshot, spec, next_wake) {
            self.wanting_since = None;
            return false;
        }
        let since = *self.wanting_since.get_or_insert(now.mono);
        // A leader with our own settings would do just what we would.
        let might_do_better =
            leader.is_some_and(|leader| leader != spec) && could_write(snapshot, spec);
        might_do_better && next_wake.has_passed((since + GRACE).max(self.next_attempt))
    }

    /// Two replicas that both fail take the Lease from each other ever more rarely.
    pub fn attempted(&mut self, now: Duration) {
        self.next_attempt = now
            + backoff(
                Duration::from_secs(15),
                self.attempts,
                Duration::from_secs(600),
            );
        self.attempts += 1;
    }
}

fn is_wanting(snapshot: &Snapshot, spec: &WebhookSpec, next_wake: &mut NextWake) -> bool {
    if !snapshot.serving.is_read() || snapshot.uninstalling {
        return false;
    }
    let Some(leaf) = snapshot.leaf() else {
        return true;
    };
    snapshot
        .serving
        .get()
        .is_some_and(|secret| secret.lacks_our_keys)
        || spec.unmet_by(leaf).is_some()
        || next_wake.has_reached(leaf.last_sixth_starts_at(snapshot.author()))
}

fn could_write(snapshot: &Snapshot, spec: &WebhookSpec) -> bool {
    let Some(secret) = snapshot.serving.get() else {
        return !spec.signer.is_other_issuer();
    };
    let is_strangers = secret.origin == Origin::Foreign && secret.holds_foreign_data;
    !spec.signer.is_other_issuer()
        && secret.meta.unwritable.is_none()
        && (!is_strangers || spec.rules().adoption != Adoption::Never)
}
