//! Rule 2: when an old CA goes. It leaves the list first, then the serving Secret, then the bundles.

use super::{Action, Awaited, CaList, Planner, Proof, SecretsPlan, authority::Authority};

impl Planner<'_> {
    pub(super) fn retire(&mut self, authority: &Authority<'_>, by_force: bool) -> Option<Action> {
        authority.signer?;
        let list = authority.list;
        let unused = by_force || self.world.all_pods_current();
        let mut kept = list.clone();
        kept.old.retain(|ca| authority.is_signer(&ca.cert) || !(unused || self.alarm.reached(ca.cert.not_after)));
        let mut had_spare_keys = false;
        for ca in kept.old.iter_mut().filter(|ca| !authority.is_signer(&ca.cert)) {
            had_spare_keys |= ca.key.take().is_some();
        }

        if let Some(dropped) = list.old.iter().find(|ca| !kept.contains(&ca.cert)) {
            let why = if by_force {
                "goes by force"
            } else if unused {
                "is served by no Pod"
            } else {
                "has expired"
            };
            return Some(Action::store(kept, Proof::Everything, format!("old CA {} {why}", dropped.cert)));
        }
        if by_force && self.world.published().iter().chain(self.world.bundled()).all(|ca| list.contains(ca)) {
            let over = CaList { forced: false, ..kept };
            return Some(Action::store(over, Proof::Everything, "the forced rotation is over"));
        }
        if had_spare_keys {
            return Some(Action::store(kept, Proof::Secrets, "the old CA's key is no longer needed"));
        }
        None
    }

    /// What must happen before the last CA besides the signer is gone.
    pub(super) fn awaited_to_retire(&self, secrets: &SecretsPlan, left_alone: bool) -> Option<Awaited> {
        let signer = secrets.signer.as_ref()?;
        let has_own_ca = self.world.store.get().is_some_and(|secret| secret.list.current.is_some());
        // Another issuer may publish as many CAs as it likes.
        let wanted = if has_own_ca && !left_alone { &[] } else { self.world.published() };
        let mut everywhere = secrets.cas.iter().chain(self.world.published()).chain(self.world.bundled());
        let extra = everywhere.find(|ca| *ca != signer && !wanted.contains(ca))?.clone();

        let behind: Vec<String> = self.world.pods_behind().map(|pod| pod.name.clone()).collect();
        if !behind.is_empty() {
            Some(Awaited::Reports(behind))
        } else if self.world.all_pods_current() {
            Some(Awaited::Removal(extra))
        } else {
            Some(Awaited::Expiry(extra))
        }
    }
}
