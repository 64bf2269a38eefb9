//! "Trust first" and "Blocked targets": whether the targets have held a CA for long enough that it
//! may sign.

use super::{awaited::Awaited, ca_state::CaState, planner::Planner};
use crate::{
    model::{entry::Since, known::Known, target::TargetSlot},
    pki::{Author, Cert},
    settings::TargetId,
};

/// When a CA counts as known to every API server without a wait of `--settle`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SettleSkip {
    Never,
    /// When the bundle held the CA at first sight. This is for a CA that has been in use before,
    /// which such a bundle has held for long.
    IfAlreadyThere,
}

/// What one target means for a CA that is to sign.
enum TargetTrust {
    /// The target has held the CA for long enough, does not exist, or is left behind.
    NoWait,
    /// The target holds the CA, but API servers may not have seen that yet.
    Settling,
    /// The target is not known to hold the CA.
    Lacking,
}

impl Planner<'_> {
    /// `None` once every target has held `ca` for long enough.
    pub(super) fn awaited_for_trust(
        &mut self,
        ca: &Cert,
        state: &CaState<'_>,
        skip: SettleSkip,
    ) -> Option<Awaited> {
        let anchor = self.anchor_of(ca);
        let is_urgent = self.is_urgent(state);
        let mut lacking = Vec::new();
        let mut is_settling = false;
        for (id, slot) in &self.snapshot.targets {
            match self.target_trust(id, slot, &anchor, skip, is_urgent) {
                TargetTrust::NoWait => {}
                TargetTrust::Settling => is_settling = true,
                TargetTrust::Lacking => lacking.push(id.clone()),
            }
        }
        if !lacking.is_empty() {
            Some(Awaited::Trust {
                ca: anchor,
                targets: lacking,
            })
        } else if is_settling {
            Some(Awaited::ApiServers(anchor))
        } else {
            None
        }
    }

    /// Whether there is no valid leaf, or one that is about to expire and cannot be extended. To
    /// wait for a blocked target would then make all the other targets fail too.
    pub(super) fn is_urgent(&mut self, state: &CaState<'_>) -> bool {
        let leaf = match self.snapshot.leaf() {
            Some(leaf) if leaf.is_valid_at(self.now.wall) => leaf,
            _ => return true,
        };
        let Some(signer) = state.signer else {
            return false;
        };
        let can_extend = signer.cert.not_after > leaf.not_after && self.issuer(signer).is_some();
        if can_extend {
            return false;
        }
        let urgent_at = if signer.cert.not_after < leaf.not_after {
            signer.cert.last_sixth_starts_at(Author::Other)
        } else {
            leaf.last_sixth_starts_at(self.snapshot.author())
        };
        self.next_wake.has_reached(urgent_at)
    }

    fn target_trust(
        &mut self,
        id: &TargetId,
        slot: &TargetSlot,
        ca: &Cert,
        skip: SettleSkip,
        is_urgent: bool,
    ) -> TargetTrust {
        let target = slot.known.get();
        let held_since = target.and_then(|target| target.since(ca));
        let contested_until = target.and_then(|target| target.contested_until(ca));
        let is_contested = contested_until.is_some_and(|until| !self.next_wake.has_passed(until));

        // What was last seen proves nothing if it cannot be confirmed, or if a rival reverts it.
        let is_reliable = slot.watch_error.is_none()
            && !is_contested
            && self.history.why_unreadable(id).is_none();
        if is_reliable {
            if matches!(slot.known, Known::Absent) {
                return TargetTrust::NoWait;
            }
            match held_since {
                Some(Since::Found(_)) if skip == SettleSkip::IfAlreadyThere => {
                    return TargetTrust::NoWait;
                }
                Some(since) => return self.trust_after_settling(since),
                None => {}
            }
        }

        // Only an urgent switch leaves a contested or a blocked target behind.
        if !is_urgent {
            return TargetTrust::Lacking;
        }
        if is_contested {
            return TargetTrust::NoWait;
        }
        if self.history.blockage(id, slot).is_none() {
            return TargetTrust::Lacking;
        }
        match held_since {
            // The blocked target has taken the CA all the same, so a short wait saves it.
            Some(since @ Since::Added(_)) => self.trust_after_settling(since),
            _ => TargetTrust::NoWait,
        }
    }

    fn trust_after_settling(&mut self, since: Since) -> TargetTrust {
        let settled_at = since.settled_at(self.spec.settle, self.history.start);
        if self.next_wake.has_passed(settled_at) {
            TargetTrust::NoWait
        } else {
            TargetTrust::Settling
        }
    }
}
