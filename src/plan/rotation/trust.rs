//! "Trust first" and "Blocked targets": whether the targets have held a CA for long enough that it
//! may sign.

use super::{awaited::Awaited, ca_state::CaState, planner::Planner};
use crate::{
    model::{
        entry::{Entry, Since},
        known::Known,
        target::{Target, TargetSlot},
    },
    pki::{Author, Cert, verify},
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

/// What one target means for a CA that is to sign, from the shortest wait to the longest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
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
            let mut trust = self.target_trust(id, slot, &anchor, skip, is_urgent);
            let entries = slot.known.get().into_iter().flat_map(Target::verifying);
            for entry in entries.filter(|entry| entry.is_read_only) {
                trust = trust.max(self.read_only_trust(entry, [ca, &anchor], is_urgent));
            }
            match trust {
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
        if self.is_under_forced_out_ca()
            && self
                .next_wake
                .has_reached(self.snapshot.forced_out.urgent_at())
        {
            return true;
        }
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
        let target = slot.known.get().map(Target::writable);
        let target = target.as_ref();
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

    /// "One writer": waits for whoever writes the entry. A user may have put the signing CA there
    /// or its root, so either of `signer_and_root` will do.
    fn read_only_trust(
        &mut self,
        entry: &Entry,
        signer_and_root: [&Cert; 2],
        is_urgent: bool,
    ) -> TargetTrust {
        let vouches = |held: &&Cert| {
            signer_and_root
                .iter()
                .any(|ca| ca == held || ca.is_signed_by(held))
        };
        let times = entry
            .cas
            .iter()
            .filter(vouches)
            .filter_map(|held| entry.since(held));
        if let Some(since) = times.min_by_key(|since| since.moment()) {
            return self.trust_after_settling(since);
        }
        // An entry that refuses the present leaf has nothing to lose.
        let pair = self.snapshot.pair();
        let works_now = pair
            .is_some_and(|pair| verify(pair.chain(), None, &entry.cas, self.now.wall).may_work());
        if works_now && !is_urgent {
            TargetTrust::Lacking
        } else {
            TargetTrust::NoWait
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
