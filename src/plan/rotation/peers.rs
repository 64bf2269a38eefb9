//! The waits that protect peers, which are leaves under one root that verify each other through
//! `ca.crt`.
//!
//! No handshake shows whom a peer trusts. So time takes the place of reports, both before a new CA
//! signs and before an old one goes.

use std::time::Duration;

use super::{awaited::Awaited, ca_state::CaState, planner::Planner};
use crate::{
    clock::{Unix, seconds},
    model::snapshot::{CaList, Linger},
    pki::Cert,
    settings::CaRetirement,
};

/// Peers get this many times `--settle` to read a CA once it is in their `ca.crt`.
const SETTLES_FOR_PEERS: u32 = 3;
/// How long an urgent switch still waits for a peer whose Secret does not get the new CA.
const URGENT_WAIT: Duration = Duration::from_secs(60);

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
        if let Some(end) = self.end_of_notice(next, state)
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
        let every_peer_has_it = self.snapshot.family.common.contains(&anchor);
        let wait_is_over = if every_peer_has_it {
            let since = self.history.common_since(&anchor).unwrap_or(self.now.mono);
            let read_at = since + SETTLES_FOR_PEERS * self.spec.settle;
            self.next_wake.has_passed(read_at)
        } else {
            let since = self.history.held_up_since().unwrap_or(self.now.mono);
            self.is_urgent(state) && self.next_wake.has_passed(since + URGENT_WAIT)
        };
        if wait_is_over {
            None
        } else {
            Some(Awaited::Peers(anchor))
        }
    }

    /// How long the old CAs stay, for a list whose `next` begins to sign now.
    pub(super) fn linger_after_promotion(&self, list: &CaList) -> Linger {
        if self.rules.ca_retirement == CaRetirement::AfterPodReports {
            return list.linger;
        }
        let last_leaf_expiry = self.now.wall + self.snapshot.family.longest_leaf;
        match list.linger {
            Linger::Until(end) => Linger::Until(end.max(last_leaf_expiry)),
            Linger::No | Linger::AfterReports => Linger::Until(last_leaf_expiry),
        }
    }

    /// Whether the peers' leaves of `ca` have all expired, and no Pod serves a valid one.
    pub(super) fn has_outlived_its_leaves(&mut self, ca: &Cert, state: &CaState<'_>) -> bool {
        let Linger::Until(end) = state.list.linger else {
            return false;
        };
        let is_served = self.snapshot.served_chains().any(|chain| {
            chain.leaf().is_valid_at(self.now.wall)
                && Some(chain.leaf()) != self.snapshot.leaf()
                && chain.is_anchored_by(ca)
        });
        self.next_wake.has_reached(end) && state.has_switched() && !is_served
    }

    /// Until when a scheduled CA sits in `ca.crt` before it signs. `None` if it gets no notice.
    ///
    /// The notice lasts half of the old CA's renewal window, which runs from its due time to its
    /// expiry. It never takes more than half of the new CA's time in use, and leaves the last
    /// quarter of the window for the switch.
    fn end_of_notice(&self, next: &Cert, state: &CaState<'_>) -> Option<Unix> {
        let signer = state.signer?;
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
