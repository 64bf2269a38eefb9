//! Rule 2: when an old CA goes. It leaves the list first, then the serving Secret, then the bundles.

use std::time::Duration;

use super::{
    Planner, SecretsPlan,
    action::{Action, RequiredReads},
    awaited::Awaited,
    ca_list::Authority,
};
use crate::{
    clock::seconds,
    model::snapshot::{CaList, Linger},
    pki::Cert,
    settings::CaRetirement,
};

const LONGEST_LINGER: Duration = Duration::from_secs(3600);
/// The oldest record of a forced rotation gives way beyond this many.
const MOST_REVOKED: usize = 64;

impl Planner<'_> {
    pub fn retire(&mut self, authority: &Authority<'_>, by_force: bool) -> Option<Action> {
        authority.signer?;
        let list = authority.list;
        let mut kept = list.clone();
        if by_force {
            self.revoke_all_but_the_signer(authority, &mut kept);
        }
        let is_lingering = self.is_lingering(list);
        let mut dropped = None;
        kept.old.retain(|ca| {
            let why = if authority.is_signer(&ca.cert) {
                return true;
            } else if by_force || self.is_revoked(&ca.cert) {
                "goes by force"
            } else if self.next_wake.has_reached(ca.cert.not_after) {
                "has expired"
            } else if self.rules.ca_retirement == CaRetirement::AfterLeavesExpire {
                if !self.has_outlived_its_leaves(&ca.cert, authority) {
                    return true;
                }
                "has no leaf left that is valid"
            } else if !is_lingering && self.is_unused(&ca.cert) {
                "is served by no Pod"
            } else {
                return true;
            };
            dropped.get_or_insert(format!("old CA {} {why}", ca.cert));
            false
        });
        let mut had_spare_keys = false;
        for ca in kept
            .old
            .iter_mut()
            .filter(|ca| !authority.is_signer(&ca.cert))
        {
            had_spare_keys |= ca.key.take().is_some();
        }
        if authority.has_switched() && kept.old.is_empty() {
            kept.linger = Linger::No;
        }

        if let Some(reason) = dropped {
            return Some(Action::store(kept, RequiredReads::Everything, reason));
        }
        if kept.revoked != list.revoked {
            return Some(Action::store(
                kept,
                RequiredReads::Secrets,
                "the CAs that go by force must not come back",
            ));
        }
        if by_force
            && self
                .snapshot
                .ca_crt()
                .iter()
                .chain(self.snapshot.cas_in_bundles())
                .all(|ca| list.contains(ca))
        {
            let over = CaList {
                forced: false,
                ..kept
            };
            return Some(Action::store(
                over,
                RequiredReads::Everything,
                "the forced rotation is over",
            ));
        }
        if kept.linger == Linger::AfterReports
            && authority.has_switched()
            && self.has_left_the_newest_old_ca(list)
        {
            kept.linger = Linger::Until(
                self.now.wall + seconds(LONGEST_LINGER.min(self.spec.ca_lifetime / 10)),
            );
            return Some(Action::store(
                kept,
                RequiredReads::Secrets,
                "the Pods have moved, and the old CA stays a while longer",
            ));
        }
        if had_spare_keys {
            return Some(Action::store(
                kept,
                RequiredReads::Secrets,
                "the old CA's key is no longer needed",
            ));
        }
        None
    }

    /// Whether `ca` was ever forced out, as far as the CA Secret or this process remembers.
    pub fn is_revoked(&self, ca: &Cert) -> bool {
        let is_stored = self
            .snapshot
            .ca_secret
            .get()
            .is_some_and(|secret| secret.list.revoked.contains(&ca.fingerprint));
        is_stored || self.ledger.revoked.contains(&ca.fingerprint)
    }

    /// What must happen before the last CA besides the signer is gone.
    pub fn awaited_to_retire(
        &mut self,
        secrets: &SecretsPlan,
        left_alone: bool,
    ) -> Option<Awaited> {
        let snapshot = self.snapshot;
        let signer = secrets.signer.as_ref()?;
        let list = snapshot.ca_secret.get().map(|secret| &secret.list);
        if self.rules.ca_retirement == CaRetirement::AfterLeavesExpire {
            let (old, Linger::Until(end)) = (list?.old.last()?, list?.linger) else {
                return None;
            };
            return Some(Awaited::Linger(
                old.cert.clone(),
                end.min(old.cert.not_after),
            ));
        }
        // Another issuer may publish as many CAs as it likes.
        let has_own_ca = list.is_some_and(|list| list.current.is_some()) && !left_alone;
        let wanted = if has_own_ca { &[] } else { snapshot.ca_crt() };
        let mut everywhere = secrets
            .cas
            .iter()
            .chain(snapshot.ca_crt())
            .chain(snapshot.cas_in_bundles());
        let extra = everywhere
            .find(|ca| *ca != signer && !wanted.contains(ca))?
            .clone();

        let holders = snapshot.pods_holding(&extra, self.spec, self.now.wall);
        if !holders.is_empty() {
            return Some(Awaited::Reports(
                holders.iter().map(|pod| pod.name.clone()).collect(),
            ));
        }
        Some(match list.map(|list| list.linger) {
            _ if !self.is_unused(&extra) => Awaited::Expiry(extra),
            Some(Linger::Until(end)) if end > self.now.wall => Awaited::Linger(extra, end),
            _ => Awaited::Removal(extra),
        })
    }

    fn is_lingering(&mut self, list: &CaList) -> bool {
        match list.linger {
            Linger::No => false,
            Linger::AfterReports => true,
            Linger::Until(end) => !self.next_wake.has_reached(end),
        }
    }

    fn has_left_the_newest_old_ca(&mut self, list: &CaList) -> bool {
        list.old.iter().any(|ca| self.is_unused(&ca.cert))
    }

    fn revoke_all_but_the_signer(&self, authority: &Authority<'_>, list: &mut CaList) {
        let listed = authority.list.certs();
        for ca in listed
            .iter()
            .chain(self.snapshot.ca_crt())
            .chain(self.snapshot.cas_in_bundles())
        {
            if !authority.is_signer(ca)
                && !list.revoked.contains(&ca.fingerprint)
                && list.revoked.len() < 2 * MOST_REVOKED
            {
                list.revoked.push(ca.fingerprint);
            }
        }
    }
}

impl CaList {
    /// Makes room for the CAs that the next forced rotation drops.
    pub fn forget_oldest_revoked(&mut self) {
        self.revoked
            .drain(..self.revoked.len().saturating_sub(MOST_REVOKED));
    }
}
