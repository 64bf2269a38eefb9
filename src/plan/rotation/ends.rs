//! When each old CA of a Certificate goes: once the last leaf that it signed has expired.
//!
//! That moment is the CA's *end*. It is set when the CA becomes old. It moves only if that CA renews
//! the leaf while a switch waits, and a later rotation does not move it.
//!
//! A CA that signed nothing here can become old too, when a peer may serve a leaf of it. See
//! `keep_displaced_next` in `new_ca.rs`.

use super::{
    action::{Action, RequiredReads},
    awaited::Awaited,
    ca_state::CaState,
    planner::Planner,
};
use crate::{
    clock::Unix,
    model::{
        snapshot::{Ca, CaList, Linger},
        target::Target,
    },
    pki::Cert,
};

/// The leaves of other namespaces keep an old CA for this many seconds at most.
const LONGEST_FOR_OTHER_NAMESPACES: i64 = 90 * 86_400;

impl Planner<'_> {
    /// The end of a CA that stops signing now.
    pub(super) fn end_of_last_leaf(&self) -> Unix {
        let family = &self.snapshot.family;
        if !family.everywhere.are_several
            && !self.leaf_is_root()
            && let Some(leaf) = self.snapshot.leaf()
        {
            return leaf.not_after;
        }
        // Another member may get a leaf of that CA until it has heard of the new one.
        let elsewhere = family
            .everywhere
            .longest_leaf
            .min(LONGEST_FOR_OTHER_NAMESPACES);
        self.now.wall + family.in_namespace.longest_leaf.max(elsewhere)
    }

    /// An old CA goes on renewing the leaf while a switch waits, and its end follows that leaf.
    pub(super) fn extend_end_of_signer(&self, list: &mut CaList, state: &CaState<'_>) {
        let Some(leaf) = self.snapshot.leaf() else {
            return;
        };
        for old in &mut list.old {
            if state.is_signer(&old.cert) && !self.leaf_is_root() {
                old.end = old.end.map(|end| end.max(leaf.not_after));
            }
        }
        list.set_linger_to_latest_end();
    }

    /// Whether the end of `old` has come, and no Pod serves a valid leaf of it.
    pub(super) fn has_outlived_its_leaves(&mut self, old: &Ca) -> bool {
        let has_ended = old.end.is_some_and(|end| self.next_wake.has_reached(end));
        has_ended && !self.serves_earlier_leaf_of(&old.cert)
    }

    /// The old CA that goes next.
    pub(super) fn awaited_for_next_end(&self) -> Option<Awaited> {
        let old_cas = self.stored_list()?.old.iter();
        let with_ends =
            old_cas.filter_map(|old| Some((old.end?.min(old.cert.not_after), &old.cert)));
        let (end, ca) = with_ends.min_by_key(|(end, _)| *end)?;
        Some(Awaited::Linger(ca.clone(), end))
    }

    /// Records the CAs that are about to leave `ca.crt`, and forgets those that have left every
    /// bundle.
    ///
    /// Without that record they would look like anyone's CAs in the bundles, and stay there for as
    /// long as a Pod has no report.
    pub(super) fn record_ended_cas(&self, state: &CaState<'_>) -> Option<Action> {
        state.signer?;
        state.list.newest()?;
        let anchors = self.anchors(state.list);
        let mut ended = Vec::new();
        let entries = self
            .snapshot
            .present_targets()
            .flat_map(|(_, target)| target.verifying());
        for ca in entries
            .filter(|entry| !entry.is_read_only)
            .flat_map(|entry| &entry.cas)
        {
            let was_ours =
                state.list.ended.contains(&ca.fingerprint) || self.snapshot.ca_crt().contains(ca);
            if was_ours && !anchors.contains(ca) {
                ended.push(ca.fingerprint);
            }
        }
        ended.sort();
        ended.dedup();
        if ended == state.list.ended {
            return None;
        }
        let list = CaList {
            ended,
            ..state.list.clone()
        };
        Some(Action::store(
            list,
            RequiredReads::Secrets,
            "recording which CAs have ended",
        ))
    }

    /// Whether `ca` may leave `target` with no Pod's report, because its end has come.
    ///
    /// That end says nothing of a webhook that serves some other leaf than this Certificate's.
    pub(super) fn has_ended_for(&mut self, ca: &Cert, target: &Target) -> bool {
        let (Some(list), Some(leaf)) = (self.stored_list(), self.snapshot.leaf()) else {
            return false;
        };
        list.ended.contains(&ca.fingerprint)
            && target
                .verifying()
                .all(|entry| leaf.covers(&entry.destination.host()))
            && !self.serves_earlier_leaf_of(ca)
    }

    /// Whether a Pod serves a valid leaf under `ca` that is not the Secret's.
    fn serves_earlier_leaf_of(&mut self, ca: &Cert) -> bool {
        let snapshot = self.snapshot;
        snapshot.served_chains().any(|chain| {
            Some(chain.leaf()) != snapshot.leaf()
                && chain.is_anchored_by(ca)
                && !self.next_wake.has_reached(chain.leaf().not_after)
        })
    }
}

impl CaList {
    /// The earlier release `3704765` can hold the Lease during an upgrade or a rollback. It ignores
    /// the ends and keeps every old CA until `linger`, so `linger` must be the latest end.
    pub(super) fn set_linger_to_latest_end(&mut self) {
        if let Some(latest) = self.old.iter().filter_map(|old| old.end).max() {
            self.linger = Linger::Until(latest);
        }
    }
}
