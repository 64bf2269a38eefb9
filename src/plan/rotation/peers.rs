//! The waits that protect peers, which are leaves under one root that verify each other through
//! `ca.crt`.
//!
//! No handshake shows whom a peer trusts. So time takes the place of reports, both before a new CA
//! signs and before an old one goes. The second half is in `ends.rs`.

use std::time::Duration;

use super::{awaited::Awaited, ca_state::CaState, history::CommonCas, planner::Planner};
use crate::{
    clock::{Unix, seconds},
    model::family::Members,
    pki::Cert,
};

/// Peers get this many times `--settle` to read a CA once it is in their `ca.crt`.
const SETTLES_FOR_PEERS: u32 = 3;
/// How long an urgent switch still waits for a peer whose Secret does not get the new CA.
const URGENT_WAIT: Duration = Duration::from_secs(60);
/// How long the peers in other namespaces may hold a new CA up, after any notice.
const WAIT_FOR_OTHER_NAMESPACES: Duration = Duration::from_secs(600);

impl Planner<'_> {
    /// `None` once the peers have had time to read `next`, or if no working leaf needs protection.
    pub(super) fn awaited_for_peers(
        &mut self,
        next: &Cert,
        state: &CaState<'_>,
    ) -> Option<Awaited> {
        if !self.rules.waits_for_peers {
            return None;
        }
        let leaf = self.snapshot.leaf()?;
        let signer = &state.signer?.cert;
        let end_of_notice = self.end_of_notice(next, state);
        if let Some(end) = end_of_notice
            && !self.next_wake.has_reached(end)
        {
            return Some(Awaited::Notice(next.clone(), end));
        }
        let expiry = leaf.not_after.min(signer.not_after);
        let last_chance = expiry - 2 * seconds(self.spec.settle);
        if self.next_wake.has_reached(last_chance) {
            return None;
        }

        let anchor = self.anchor_of(next);
        let family = &self.snapshot.family;
        let history = self.history;
        let mut awaited =
            self.awaited_for_members(&anchor, &family.in_namespace, &history.common_in_namespace);
        if awaited.is_none() && !self.has_waited_for_other_namespaces(&anchor, end_of_notice) {
            awaited =
                self.awaited_for_members(&anchor, &family.everywhere, &history.common_everywhere);
        }
        let is_peer_stuck = matches!(awaited, Some(Awaited::Peer(..)));
        if is_peer_stuck && (self.is_under_forced_out_ca() || self.is_urgent(state)) {
            let since = history.held_up_since().unwrap_or(self.now.mono);
            if self.next_wake.has_passed(since + URGENT_WAIT) {
                return None;
            }
        }
        awaited
    }

    fn awaited_for_members(
        &mut self,
        anchor: &Cert,
        members: &Members,
        common: &CommonCas,
    ) -> Option<Awaited> {
        if let Some(peer) = members.first_without(anchor) {
            return Some(Awaited::Peer(anchor.clone(), peer.clone()));
        }
        let since = common.since(anchor).unwrap_or(self.now.mono);
        let have_read_it = self
            .next_wake
            .has_passed(since + SETTLES_FOR_PEERS * self.spec.settle);
        (!have_read_it).then(|| Awaited::PeersToRead(anchor.clone()))
    }

    /// The wait counts from when this namespace got the root. So the levels of a chain share one
    /// wait, and do not each begin another.
    fn has_waited_for_other_namespaces(
        &mut self,
        anchor: &Cert,
        end_of_notice: Option<Unix>,
    ) -> bool {
        if let Some(end) = end_of_notice {
            return self
                .next_wake
                .has_reached(end + seconds(WAIT_FOR_OTHER_NAMESPACES));
        }
        let since = self
            .history
            .common_in_namespace
            .since(anchor)
            .unwrap_or(self.now.mono);
        self.next_wake.has_passed(since + WAIT_FOR_OTHER_NAMESPACES)
    }

    /// Until when a scheduled CA sits in `ca.crt` before it signs. `None` if it gets no notice.
    ///
    /// The notice lasts half of the old CA's renewal window, which runs from its due time to its
    /// expiry. It never takes more than half of the new CA's time in use, and leaves the last
    /// quarter of the window for the switch.
    fn end_of_notice(&self, next: &Cert, state: &CaState<'_>) -> Option<Unix> {
        let signer = state.signer?;
        if state.list.is_next_requested || self.is_under_forced_out_ca() {
            return None;
        }
        let can_wait = if self.leaf_is_root() {
            self.why_renew_early_for_profile().is_none()
        } else {
            // A user's CA has had its notice before it gets here. Our own old CA must be able to
            // renew the leaf during the notice.
            self.user_ca_secret().is_none() && self.issuer(signer).is_some()
        };
        let old_due_at = self.ca_due_at(&signer.cert);
        if !can_wait || self.now.wall < old_due_at {
            return None;
        }
        let old_expiry = signer.cert.not_after;
        let renewal_window = old_expiry - old_due_at;
        let created_at = self.ca_created_at(next);
        let time_in_use = self.ca_due_at(next) - created_at;
        let notice = (time_in_use / 2).min(renewal_window / 2);
        let latest_end = old_expiry - renewal_window / 4;
        Some((created_at + notice).min(latest_end))
    }
}
