//! Collects the writes that the two Secrets need, in order of urgency, when certkeel manages them.

use super::{
    action::{Action, RequiredReads, Write},
    awaited::Awaited,
    ca_state::CaState,
    planner::{Planner, SecretsPlan},
};
use crate::{
    model::snapshot::{CaList, Origin},
    pki::Cert,
    settings::CaRetirement,
};

impl Planner<'_> {
    pub(super) fn manage_secrets(&mut self) -> SecretsPlan {
        let empty = CaList::default();
        let state = self.ca_state(self.stored_list().unwrap_or(&empty));
        self.note_user_ca_problems();

        let by_force = self.may_retire_by_force(&state);
        let ca_decision = self.plan_ca(&state);
        let leaf_decision = self.plan_leaf(&state);
        let ended_cas = match self.rules.ca_retirement {
            CaRetirement::AfterLeavesExpire => self.record_ended_cas(&state),
            CaRetirement::AfterPodReports => None,
        };
        let writes = [
            self.adopt_leaf(&state),
            self.copy_to_our_keys(),
            ended_cas,
            ca_decision.write,
            leaf_decision.write,
            self.revoke_forced_out_cas(&state),
            self.add_served_cas(state.list),
            self.update_ca_crt(&state),
            self.update_extra_files(),
            self.retire(&state, by_force),
        ];

        let mut awaited = leaf_decision.awaited.or(ca_decision.awaited);
        if awaited.is_none() && self.snapshot.pair().is_none() {
            awaited = Some(Awaited::AnyCa);
        }
        let signer = state.signer.map(|ca| self.anchor_of(&ca.cert));
        SecretsPlan {
            writes: writes.into_iter().flatten().collect(),
            awaited,
            cas: self.cas_for_bundles(state.list, signer.as_ref()),
            signer,
            by_force,
        }
    }

    /// The CAs that every bundle should hold. `signer` is the anchor of the leaf's signer.
    fn cas_for_bundles(&self, list: &CaList, signer: Option<&Cert>) -> Vec<Cert> {
        let mut cas = self.anchors(list);
        // Until the list is rebuilt, the serving Secret's own CAs must reach every bundle too.
        if signer.is_none() {
            let mut unlisted = self.snapshot.cas_of_secret(self.now.wall);
            unlisted.retain(|ca| !cas.contains(ca));
            cas.extend(unlisted);
        }
        cas
    }

    /// The second half of adoption: marks a foreign leaf as ours once its signer is in the list.
    fn adopt_leaf(&self, state: &CaState<'_>) -> Option<Action> {
        if self.snapshot.origin() != Origin::Foreign || state.lacks_signer {
            return None;
        }
        let leaf = self.snapshot.leaf()?;
        let write = Write::Adopt(leaf.clone());
        let reason = format!("adopting leaf {leaf}, which another tool issued");
        Some(Action::new(write, RequiredReads::Everything, reason))
    }

    /// "Serve every revision": copies a pair that another revision stored under other key names.
    fn copy_to_our_keys(&self) -> Option<Action> {
        let secret = self.snapshot.serving.get()?;
        if !secret.lacks_our_keys {
            return None;
        }
        let write = Write::Copy {
            pair: secret.pair.clone()?,
            cas: secret.cas.clone(),
        };
        let reason = "the certificate and key are missing under the configured key names";
        Some(Action::new(write, RequiredReads::Secrets, reason))
    }

    /// Every write of the pair or of `ca.crt` brings the extra files along, so this is needed only
    /// when those alone are out of date.
    fn update_extra_files(&self) -> Option<Action> {
        let secret = self.snapshot.serving.get()?;
        if !secret.lacks_extra_files || secret.origin == Origin::Foreign {
            return None;
        }
        let reason = "the Secret's further files do not match the Certificate";
        Some(Action::new(
            Write::Publish(secret.cas.clone()),
            RequiredReads::Secrets,
            reason,
        ))
    }

    /// Makes the serving Secret's `ca.crt` follow the CA list.
    fn update_ca_crt(&self, state: &CaState<'_>) -> Option<Action> {
        let signer = state.signer?;
        // An adopted Secret stays as it is until there is a CA of ours to announce.
        if self.snapshot.origin() != Origin::Issued && state.list.newest().is_none() {
            return None;
        }
        let cas = self.ca_crt_for(state.list, &signer.cert);
        if cas == self.snapshot.ca_crt() {
            return None;
        }
        let write = Write::Publish(cas);
        let reason = "the list of trusted CAs has changed";
        Some(Action::new(write, RequiredReads::Secrets, reason))
    }
}
