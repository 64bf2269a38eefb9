//! "Retire last": when an old CA leaves the CA list.
//!
//! The serving Secret follows the list, and the bundles follow last.

use std::time::Duration;

use super::{
    action::{Action, RequiredReads},
    awaited::Awaited,
    ca_state::CaState,
    planner::{Planner, SecretsPlan},
};
use crate::{
    clock::seconds,
    model::snapshot::{Ca, CaList, Linger},
    pki::Cert,
    settings::CaRetirement,
};

/// The longest that an old CA stays after the Pods have left it in a scheduled rotation.
const MAX_LINGER: Duration = Duration::from_secs(3600);
/// How many forced-out CAs stay on record when a rotation starts. That rotation may add more, up
/// to twice this number in all.
const MAX_REVOKED: usize = 64;

impl Planner<'_> {
    /// Whether old CAs go now, whatever the Pods report.
    ///
    /// Even in a forced rotation, healthy replicas get as long to load the new leaf as API servers
    /// got to load the new CA.
    pub(super) fn may_retire_by_force(&mut self, state: &CaState<'_>) -> bool {
        let loaded_at = self.history.issued_at + self.spec.settle;
        state.list.forced && state.has_switched() && self.next_wake.has_passed(loaded_at)
    }

    /// The write that removes old CAs and keys from the list, or that records progress towards it.
    pub(super) fn retire(&mut self, state: &CaState<'_>, by_force: bool) -> Option<Action> {
        // Without the leaf's signer, nothing says which CAs are safe to remove.
        state.signer?;
        let mut list = state.list.clone();
        if by_force {
            self.revoke_all_but_signer(&mut list, state);
        }
        let removal_reason = self.remove_old_cas(&mut list, state, by_force);
        self.extend_end_of_signer(&mut list, state);
        let removed_keys = remove_unused_keys(&mut list, state);
        if state.has_switched() && list.old.is_empty() {
            list.linger = Linger::No;
        }

        // One write carries all of these changes. The weightiest decides the reads and the reason.
        if let Some(reason) = removal_reason {
            return Some(Action::store(list, RequiredReads::Everything, reason));
        }
        if list.revoked != state.list.revoked {
            let reason = "recording the CAs that --force removes, so that they never come back";
            return Some(Action::store(list, RequiredReads::Secrets, reason));
        }
        if by_force && self.only_listed_cas_remain(state.list) {
            list.forced = false;
            let reason = "the forced CA rotation is complete";
            return Some(Action::store(list, RequiredReads::Everything, reason));
        }
        if list.linger == Linger::AfterReports
            && state.has_switched()
            && state.list.old.iter().any(|ca| self.is_unused(&ca.cert))
        {
            let linger = MAX_LINGER.min(self.spec.ca_lifetime / 10);
            list.linger = Linger::Until(self.now.wall + seconds(linger));
            let reason = "the Pods serve the new leaf, so the old CA's grace period starts";
            return Some(Action::store(list, RequiredReads::Secrets, reason));
        }
        if !list.ends().eq(state.list.ends()) {
            let reason = "the old CA has signed a leaf that lasts longer";
            return Some(Action::store(list, RequiredReads::Secrets, reason));
        }
        if removed_keys {
            let reason = "the old CA's key is no longer needed";
            return Some(Action::store(list, RequiredReads::Secrets, reason));
        }
        None
    }

    /// What must happen before the signer is the only CA left.
    pub(super) fn awaited_to_retire(
        &mut self,
        secrets: &SecretsPlan,
        is_left_alone: bool,
    ) -> Option<Awaited> {
        let signer = secrets.signer.as_ref()?;
        match self.rules.ca_retirement {
            CaRetirement::AfterLeavesExpire => self.awaited_for_next_end(),
            CaRetirement::AfterPodReports => {
                let old_ca = self.first_old_ca(secrets, signer, is_left_alone)?;
                Some(self.awaited_for_reports(old_ca))
            }
        }
    }

    /// A CA that is still in the list, the serving Secret or a bundle, and should go.
    fn first_old_ca(
        &self,
        secrets: &SecretsPlan,
        signer: &Cert,
        is_left_alone: bool,
    ) -> Option<Cert> {
        let ca_crt = self.snapshot.ca_crt();
        // Another issuer may publish as many CAs as it likes.
        let has_own_ca = self.has_current_ca() && !is_left_alone;
        let tolerated = if has_own_ca { &[] } else { ca_crt };
        let in_secrets = secrets.cas.iter().chain(ca_crt);
        let mut everywhere = in_secrets.chain(self.snapshot.cas_of_our_own_in_bundles());
        everywhere
            .find(|ca| *ca != signer && !tolerated.contains(ca))
            .cloned()
    }

    fn awaited_for_reports(&mut self, old_ca: Cert) -> Awaited {
        let holders = self
            .snapshot
            .pods_holding(&old_ca, self.spec, self.now.wall);
        if !holders.is_empty() {
            return Awaited::Reports(holders.iter().map(|pod| pod.name.clone()).collect());
        }
        if !self.is_unused(&old_ca) {
            return Awaited::Expiry(old_ca);
        }
        match self.stored_list().map(|list| list.linger) {
            Some(Linger::Until(end)) if end > self.now.wall => Awaited::Linger(old_ca, end),
            _ => Awaited::Removal(old_ca),
        }
    }

    /// Removes the old CAs that may go now, and returns the reason for the first of them.
    fn remove_old_cas(
        &mut self,
        list: &mut CaList,
        state: &CaState<'_>,
        by_force: bool,
    ) -> Option<String> {
        let is_lingering = match list.linger {
            Linger::No => false,
            Linger::AfterReports => true,
            Linger::Until(end) => !self.next_wake.has_reached(end),
        };
        let mut first_reason = None;
        let mut kept = Vec::new();
        for ca in std::mem::take(&mut list.old) {
            match self.why_remove(&ca, state, by_force, is_lingering) {
                Some(reason) => first_reason = first_reason.or(Some(reason)),
                None => kept.push(ca),
            }
        }
        list.old = kept;
        first_reason
    }

    fn why_remove(
        &mut self,
        old: &Ca,
        state: &CaState<'_>,
        by_force: bool,
        is_lingering: bool,
    ) -> Option<String> {
        let ca = &old.cert;
        if state.is_signer(ca) {
            return None;
        }
        if by_force || self.is_revoked(ca) {
            return Some(format!("old CA {ca} is removed by a forced rotation"));
        }
        if self.next_wake.has_reached(ca.not_after) {
            return Some(format!("old CA {ca} has expired"));
        }
        match self.rules.ca_retirement {
            CaRetirement::AfterLeavesExpire => {
                let may_go = self.has_outlived_its_leaves(old);
                may_go.then(|| format!("every leaf of old CA {ca} has expired"))
            }
            CaRetirement::AfterPodReports => {
                let may_go = !is_lingering && self.is_unused(ca);
                may_go.then(|| format!("no Pod serves a leaf of old CA {ca} any more"))
            }
        }
    }

    fn revoke_all_but_signer(&self, list: &mut CaList, state: &CaState<'_>) {
        let listed = state.list.certs();
        for ca in listed.iter().chain(self.published_cas()) {
            if !state.is_signer(ca)
                && !list.revoked.contains(&ca.fingerprint)
                && list.revoked.len() < 2 * MAX_REVOKED
            {
                list.revoked.push(ca.fingerprint);
            }
        }
    }

    fn only_listed_cas_remain(&self, list: &CaList) -> bool {
        self.published_cas().all(|ca| list.contains(ca))
    }

    /// The CAs in the serving Secret and in the bundles, with repeats.
    fn published_cas(&self) -> impl Iterator<Item = &Cert> {
        let ca_crt = self.snapshot.ca_crt();
        ca_crt
            .iter()
            .chain(self.snapshot.cas_of_our_own_in_bundles())
    }
}

impl CaList {
    /// Makes room for the CAs that the next forced rotation removes.
    pub(super) fn forget_oldest_revoked(&mut self) {
        let surplus = self.revoked.len().saturating_sub(MAX_REVOKED);
        self.revoked.drain(..surplus);
    }
}

/// Removes the keys of the old CAs, except the signer's, which still renews the leaf. Returns
/// whether there were any.
fn remove_unused_keys(list: &mut CaList, state: &CaState<'_>) -> bool {
    let mut removed_any = false;
    for ca in &mut list.old {
        if ca.key.is_some() && !state.is_signer(&ca.cert) {
            ca.key = None;
            removed_any = true;
        }
    }
    removed_any
}
