//! Rules 1 and 8: whether a CA may sign yet.

use super::{Planner, awaited::Awaited, ca_list::Authority};
use crate::{
    model::{entry::Since, snapshot::Known},
    pki::{Author, Cert},
};

/// When a CA counts as known to every API server without a new wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SettleSkip {
    Never,
    /// It has been in use before, so a bundle that held it at first sight has held it for long.
    IfAlreadyThere,
}

impl Planner<'_> {
    /// `None` once every target has held `ca` for long enough.
    pub(super) fn awaited_for_trust(
        &mut self,
        ca: &Cert,
        authority: &Authority<'_>,
        proven: SettleSkip,
    ) -> Option<Awaited> {
        let ca = &self.anchor_of(ca);
        let urgent = self.cannot_wait(authority);
        let mut lacking = Vec::new();
        let mut settling = false;
        for (id, slot) in &self.snapshot.targets {
            let contested_until = slot
                .known
                .get()
                .and_then(|target| target.contested_until(ca));
            let contested = contested_until.is_some_and(|until| !self.next_wake.has_passed(until));
            let since = match &slot.known {
                _ if slot.watch_error.is_some()
                    || contested
                    || self.ledger.why_unreadable(id).is_some() =>
                {
                    None
                }
                Known::Unread => None,
                Known::Absent => continue,
                Known::Present(target) => target.since(ca),
            };
            match since {
                Some(Since::Found(_)) if proven == SettleSkip::IfAlreadyThere => {}
                Some(since) => {
                    settling |= !self
                        .next_wake
                        .has_passed(since.settled_at(self.spec.settle, self.ledger.start))
                }
                None if urgent && contested => {}
                None if urgent && self.ledger.blockage(id, slot).is_some() => {
                    // It may have taken the CA all the same, and then its wait is a short one.
                    if let Some(since @ Since::Added(_)) =
                        slot.known.get().and_then(|target| target.since(ca))
                    {
                        settling |= !self
                            .next_wake
                            .has_passed(since.settled_at(self.spec.settle, self.ledger.start));
                    }
                }
                None => lacking.push(id.clone()),
            }
        }
        if !lacking.is_empty() {
            Some(Awaited::Trust {
                ca: ca.clone(),
                targets: lacking,
            })
        } else if settling {
            Some(Awaited::ApiServers(ca.clone()))
        } else {
            None
        }
    }

    /// Waiting for a blocked target would take all the others down with it.
    pub(super) fn cannot_wait(&mut self, authority: &Authority<'_>) -> bool {
        let Some(leaf) = self
            .snapshot
            .leaf()
            .filter(|leaf| leaf.is_valid_at(self.now.wall))
        else {
            return true;
        };
        let Some(signer) = authority.signer else {
            return false;
        };
        if signer.cert.not_after > leaf.not_after && self.issuer(signer).is_some() {
            return false;
        }
        let deadline = if signer.cert.not_after < leaf.not_after {
            signer.cert.last_sixth_starts_at(Author::Other)
        } else {
            leaf.last_sixth_starts_at(self.snapshot.author())
        };
        self.next_wake.has_reached(deadline)
    }
}
