//! How CAs enter the CA list and move up in it: rebuilding a lost list, promoting `next` to
//! `current`, and adding CAs that Pods still depend on.

use super::{
    action::{Action, RequiredReads},
    awaited::Awaited,
    ca_state::CaState,
    planner::{Decision, Planner},
    trust::SettleSkip,
};
use crate::{
    model::snapshot::{Ca, CaList},
    settings::CaRetirement,
};

impl Planner<'_> {
    /// The next step towards a CA that can sign.
    pub(super) fn plan_ca(&mut self, state: &CaState<'_>) -> Decision {
        if state.lacks_signer {
            return self.rebuild_list(state.list);
        }
        match self.start_rotation(state) {
            Some(decision) => decision,
            None => self.promote_next(state),
        }
    }

    /// "Same CAs everywhere": a CA that signed a served leaf joins the list, and so every bundle.
    pub(super) fn add_served_cas(&self, list: &CaList) -> Option<Action> {
        if list.forced {
            return None;
        }
        let served_cas = self.served_cas_besides(&self.anchors(list));
        let first = served_cas.first()?;
        let reason = format!("a Pod serves a leaf of CA {first}, which must stay trusted");
        let mut list = list.clone();
        for ca in &served_cas {
            let mut old = Ca::keyless(ca);
            if self.rules.ca_retirement == CaRetirement::AfterLeavesExpire {
                let leaves = self
                    .snapshot
                    .served_chains()
                    .filter(|chain| chain.is_anchored_by(ca));
                old.end = leaves.map(|chain| chain.leaf().not_after).max();
            }
            list.old.push(old);
        }
        list.set_linger_to_latest_end();
        Some(Action::store(list, RequiredReads::Secrets, reason))
    }

    /// "Lost Secrets", and the first half of adoption: starts the list again from the CAs that the
    /// Secret's leaf needs. They count as old, so that a new CA replaces them by the usual path.
    fn rebuild_list(&self, list: &CaList) -> Decision {
        let Some(pair) = self.snapshot.pair() else {
            return Decision::default();
        };
        let mut old = self.snapshot.cas_of_secret(self.now.wall);
        if !old.iter().any(|ca| pair.chain().is_anchored_by(ca)) {
            old.push(pair.chain().top().clone());
        }
        for listed in list.certs() {
            if !old.contains(&listed) {
                old.push(listed);
            }
        }
        // A leaf that is already under the user's CA needs no rotation to get there.
        let mut current = None;
        if self.rules.keeps_leaf_of_user_ca
            && let Some(user_ca) = self.user_ca()
            && pair.cert().is_signed_by(user_ca.cert())
        {
            old.retain(|ca| ca != user_ca.cert() && !self.snapshot.issuer_roots.contains(ca));
            current = Some(Ca::keyless(user_ca.cert()));
        }
        let rebuilt = CaList {
            current,
            old: old.iter().map(Ca::keyless).collect(),
            revoked: list.revoked.clone(),
            ..CaList::default()
        };
        let reason = format!(
            "rebuilding the list of CAs, since it lacks the one that signed leaf {}",
            pair.cert()
        );
        let action = Action::store(rebuilt, RequiredReads::Secrets, reason);
        Decision::write(action, Awaited::CaListRebuilt)
    }

    /// "Trust first": makes `next` the current CA once it is trusted everywhere.
    ///
    /// This write comes before the new leaf, so that a lost serving Secret is never filled from the
    /// older CA again.
    fn promote_next(&mut self, state: &CaState<'_>) -> Decision {
        let list = state.list;
        let Some(next) = &list.next else {
            return Decision::default();
        };
        if let Some(awaited) = self.awaited_to_promote(next, state) {
            return Decision::wait(awaited);
        }
        let earlier = list.current.iter().chain(&list.old);
        let mut promoted = CaList {
            next: None,
            current: Some(next.clone()),
            old: earlier.filter(|ca| ca.cert != next.cert).cloned().collect(),
            is_next_requested: false,
            ..list.clone()
        };
        if self.rules.ca_retirement == CaRetirement::AfterLeavesExpire {
            for old in &mut promoted.old {
                old.end.get_or_insert(self.end_of_last_leaf());
            }
            promoted.set_linger_to_latest_end();
        }
        let reason = format!("CA {} is trusted and now signs new leaves", next.cert);
        let action = Action::store(promoted, RequiredReads::Everything, reason);
        Decision::write(action, Awaited::LeafWritten)
    }

    fn awaited_to_promote(&mut self, next: &Ca, state: &CaState<'_>) -> Option<Awaited> {
        if self.issuer(next).is_none() {
            return Some(Awaited::CaKey(next.cert.clone()));
        }
        // "Blocked targets": without a leaf, the new CA would not wait for a blocked target. The
        // current CA can fill the Secret without leaving that target behind, so it goes first.
        let current = state.list.current.as_ref();
        let can_refill =
            current.is_some_and(|ca| self.issuer(ca).is_some() && !self.is_revoked(&ca.cert));
        if self.snapshot.pair().is_none() && can_refill {
            return Some(Awaited::LeafWritten);
        }
        self.awaited_for_trust(&next.cert, state, SettleSkip::Never)
            .or_else(|| self.awaited_for_peers(&next.cert, state))
    }
}
