//! "Force a CA out", for Certificates: what follows once a root is on record as forced out.
//!
//! The root is replaced by the staged path, but with a new key and with no notice. Each task then
//! revokes it in its own CA list, and from there it leaves `ca.crt` and the bundles.

use super::{
    action::{Action, RequiredReads},
    ca_state::CaState,
    planner::Planner,
};
use crate::{
    model::{problem::Cause, snapshot::Linger},
    pki::{Cert, Key},
};

/// A new leader first gets this many times `--settle` to switch, even after the deadline.
const SETTLES_FOR_NEW_LEADER: u32 = 6;
/// Another task that writes the bundle gets this long to remove a forced-out CA.
const SECONDS_FOR_OTHER_WRITER: i64 = 60;

impl Planner<'_> {
    /// Whether the Secret's leaf is still under a forced-out root.
    pub(super) fn is_under_forced_out_ca(&self) -> bool {
        let pair = self.snapshot.pair();
        pair.is_some_and(|pair| {
            self.forced_out_cas()
                .any(|ca| pair.chain().is_anchored_by(ca))
        })
    }

    /// Whether the CA that signs next is forced out, or has the key of one that is.
    pub(super) fn newest_ca_is_forced_out(&self, state: &CaState<'_>) -> bool {
        let Some(newest) = state.list.newest() else {
            return self.is_under_forced_out_ca();
        };
        let has_leaked_key = newest.key.as_ref().is_some_and(|key| self.has_leaked(key));
        self.snapshot.forced_out.contains(&newest.cert) || has_leaked_key
    }

    /// Whether `key` is that of a forced-out CA.
    pub(super) fn has_leaked(&self, key: &Key) -> bool {
        self.forced_out_cas().any(|ca| key.matches(ca))
    }

    /// Whether the forced-out CAs leave the bundles now, whatever the Secrets hold.
    pub(super) fn is_past_forced_deadline(&mut self) -> bool {
        let record = &self.snapshot.forced_out;
        let had_its_chance_at = self.history.start + SETTLES_FOR_NEW_LEADER * self.spec.settle;
        !record.cas.is_empty()
            && self.next_wake.has_reached(record.deadline())
            && self.next_wake.has_passed(had_its_chance_at)
    }

    /// The write that revokes the forced-out CAs and all other old ones, one `--settle` after the leaf has switched.
    pub(super) fn revoke_forced_out_cas(&mut self, state: &CaState<'_>) -> Option<Action> {
        let is_revoked = |ca: &Cert| state.list.revoked.contains(&ca.fingerprint);
        if self.forced_out_cas().all(is_revoked)
            || self.is_under_forced_out_ca()
            || !state.leaf_is_on_current()
        {
            return None;
        }
        if !self
            .next_wake
            .has_passed(self.history.issued_at + self.spec.settle)
        {
            return None;
        }
        // An old intermediate goes too. Without its root it would enter the bundles itself.
        let mut list = state.list.clone();
        let old_cas = std::mem::take(&mut list.old);
        for ca in self
            .forced_out_cas()
            .chain(old_cas.iter().map(|old| &old.cert))
        {
            if !list.revoked.contains(&ca.fingerprint) {
                list.revoked.push(ca.fingerprint);
            }
        }
        list.linger = Linger::No;
        let reason = "recording the CAs that --force removes, so that they never come back";
        Some(Action::store(list, RequiredReads::Secrets, reason))
    }

    /// Reports each forced-out CA that stays in a bundle which this task may not write.
    pub(super) fn note_forced_out_cas_in_bundles(&mut self) {
        let snapshot = self.snapshot;
        let record = &snapshot.forced_out;
        if record.cas.is_empty()
            || !self
                .next_wake
                .has_reached(record.at.saturating_add(SECONDS_FOR_OTHER_WRITER))
        {
            return;
        }
        for (id, target) in snapshot.present_targets() {
            let read_only = target.entries.iter().filter(|entry| entry.is_read_only);
            let mut cas = read_only.flat_map(|entry| entry.cas.iter());
            if let Some(ca) = cas.find(|ca| record.contains(ca) && self.is_revoked(ca)) {
                let message = format!(
                    "CA {ca} was forced out, and {id} still trusts it: remove it from that caBundle"
                );
                self.note(Cause::TargetBlocked, id, message);
            }
        }
    }

    /// Those of the forced-out CAs that this task has met.
    fn forced_out_cas(&self) -> impl Iterator<Item = &Cert> {
        let snapshot = self.snapshot;
        let listed = self.stored_list().into_iter().flat_map(|list| list.all());
        let known = listed.map(|ca| &ca.cert).chain(snapshot.ca_crt());
        known.filter(|ca| snapshot.forced_out.contains(ca))
    }
}
