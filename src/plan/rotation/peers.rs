//! The leaves under one CA may verify each other through `ca.crt`, and no handshake shows whom a peer trusts.
//!
//! So for a `Certificate`, time takes the place of reports: before a CA signs, and before an old one goes.

use std::time::Duration;

use super::{Planner, awaited::Awaited, ca_list::Authority};
use crate::{
    clock::{Unix, seconds},
    model::snapshot::{CaList, Linger},
    pki::Cert,
    settings::CaRetirement,
};

/// Peers get this many times `--settle` to read a CA that comes without notice.
const SETTLES_FOR_PEERS: u32 = 3;
/// How long a leaf that cannot wait still does, for a peer whose Secret does not get the CA.
const PATIENCE: Duration = Duration::from_secs(60);

impl Planner<'_> {
    /// `None` once the peers have had their time with `next`, or there is no working leaf to protect.
    pub(super) fn awaited_for_peers(
        &mut self,
        next: &Cert,
        authority: &Authority<'_>,
    ) -> Option<Awaited> {
        if !self.rules.waits_for_peers {
            return None;
        }
        let (leaf, signer) = (self.snapshot.leaf()?, &authority.signer?.cert);
        if let Some(end) = self
            .end_of_notice(next, authority)
            .filter(|end| !self.next_wake.has_reached(*end))
        {
            return Some(Awaited::Notice(next.clone(), end));
        }
        if self
            .next_wake
            .has_reached(leaf.not_after.min(signer.not_after) - 2 * seconds(self.spec.settle))
        {
            return None;
        }
        let anchor = self.anchor_of(next);
        let is_over = if self.snapshot.family.common.contains(&anchor) {
            let since = self.ledger.common_since(&anchor).unwrap_or(self.now.mono);
            self.next_wake
                .has_passed(since + SETTLES_FOR_PEERS * self.spec.settle)
        } else {
            let since = self.ledger.waiting_since().unwrap_or(self.now.mono);
            self.cannot_wait(authority) && self.next_wake.has_passed(since + PATIENCE)
        };
        (!is_over).then_some(Awaited::Peers(anchor))
    }

    /// How long the old CAs stay, for a list whose `next` begins to sign now.
    pub(super) fn linger_for_peers(&self, list: &CaList) -> Linger {
        let end = self.now.wall + self.snapshot.family.longest_leaf;
        match list.linger {
            unchanged if self.rules.ca_retirement == CaRetirement::AfterPodReports => unchanged,
            Linger::Until(later) if later > end => Linger::Until(later),
            _ => Linger::Until(end),
        }
    }

    /// Whether every leaf that `ca` signed for the family has expired.
    pub(super) fn has_outlived_its_leaves(&mut self, ca: &Cert, authority: &Authority<'_>) -> bool {
        let Linger::Until(end) = authority.list.linger else {
            return false;
        };
        let served = self
            .snapshot
            .pods
            .iter()
            .flatten()
            .filter_map(|pod| pod.serves.as_ref());
        let is_served = served
            .filter(|chain| {
                chain.leaf().is_valid_at(self.now.wall)
                    && Some(chain.leaf()) != self.snapshot.leaf()
            })
            .any(|chain| chain.is_anchored_by(ca));
        self.next_wake.has_reached(end) && authority.has_switched() && !is_served
    }

    /// A scheduled CA sits in `ca.crt` for half of its predecessor's renewal window.
    fn end_of_notice(&self, next: &Cert, authority: &Authority<'_>) -> Option<Unix> {
        let signer = authority.signer?;
        let can_wait = if self.is_root() {
            self.why_renew_early().is_none()
        } else {
            // It renews the leaf meanwhile. An Issuer's CA has had its notice before it gets here.
            self.spec.signer.user_ca_secret().is_none() && self.issuer(signer).is_some()
        };
        let (due, end) = (self.due_as_ca(&signer.cert), signer.cert.not_after);
        if !can_wait || self.now.wall < due {
            return None;
        }
        let (window, made) = (end - due, next.issued_at(next.author()));
        let half_of_its_use = (self.due_as_ca(next) - made) / 2;
        Some((made + half_of_its_use.min(window / 2)).min(end - window / 4))
    }
}
