//! Rules 1 and 8: whether a CA may sign yet.

use super::{CaList, Known, Origin, Planner, Since, Stage};
use crate::{pki::Cert, text::some_of};

impl Planner<'_> {
    /// Whether every target has held `ca` for long enough. If not, the plan says what it waits for.
    ///
    /// With `settled_before`, a CA that was already in a bundle at first sight needs no new wait.
    pub(super) fn everyone_trusts(&mut self, ca: &Cert, list: &CaList, settled_before: bool) -> bool {
        let urgent = self.cannot_wait(list);
        let (mut lacking, mut settling) = (Vec::new(), false);
        for (index, slot) in self.world.targets.iter().enumerate() {
            let target = slot.known.get();
            let contested = target.and_then(|target| target.contested_until(ca));
            let contested = contested.is_some_and(|until| !self.alarm.passed(until));
            let since = match &slot.known {
                _ if slot.fault.is_some() || contested => None,
                Known::Unread => None,
                Known::Absent => continue,
                Known::Present(target) => target.since(ca),
            };
            match since {
                Some(Since::Found(_)) if settled_before => {}
                Some(since) => {
                    settling |= !self.alarm.passed(since.settled_at(self.settings.settle, self.ledger.start))
                }
                None if urgent && (contested || self.ledger.blockage(index, slot).is_some()) => {}
                None => lacking.push(slot.id.to_string()),
            }
        }
        if !lacking.is_empty() {
            self.wait(Stage::AddingTrust, format!("CA {ca} to be in {}", some_of(&lacking)));
        } else if settling {
            self.wait(Stage::Settling, format!("API servers to pick up CA {ca}"));
        }
        lacking.is_empty() && !settling
    }

    /// Waiting for a blocked target would take all the others down with it.
    fn cannot_wait(&mut self, list: &CaList) -> bool {
        let Some(pair) = self.valid_pair() else { return true };
        let Some(signer) = list.signer_of(pair.chain()) else { return false };
        let (leaf, by_us) = (pair.cert(), self.origin() == Origin::Issued);
        let extendable = signer.cert.not_after > leaf.not_after && self.issuer(signer).is_some();
        let signer_ends_first = signer.cert.not_after < leaf.not_after;
        let deadline = if signer_ends_first { signer.cert.last_sixth(false) } else { leaf.last_sixth(by_us) };
        !extendable && self.alarm.reached(deadline)
    }
}
