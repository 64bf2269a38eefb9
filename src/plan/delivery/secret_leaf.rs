//! Since when the serving Secret has held its leaf.

use std::time::Duration;

use crate::pki::{Cert, Fingerprint};

/// The last leaf that was seen in the serving Secret.
#[derive(Clone, Debug, Default)]
pub struct SecretLeaf {
    fingerprint: Option<Fingerprint>,
    seen_at: Duration,
}

impl SecretLeaf {
    /// When `leaf` was first seen in the Secret. `None` unless it is the last leaf seen there.
    pub fn first_seen(&self, leaf: &Cert) -> Option<Duration> {
        let is_last_seen = self.fingerprint == Some(leaf.fingerprint);
        is_last_seen.then_some(self.seen_at)
    }

    /// Records that the Secret holds `leaf`. Returns whether that is a change.
    pub(super) fn observe(&mut self, leaf: &Cert, now: Duration) -> bool {
        if self.first_seen(leaf).is_some() {
            return false;
        }
        self.fingerprint = Some(leaf.fingerprint);
        self.seen_at = now;
        true
    }
}
