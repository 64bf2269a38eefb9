//! The CA list: when a CA is made, put to use and dropped.

use super::{Action, Ca, CaList, CaRequest, Cause, Change, Milestone, Origin, Planner, Problem, Proof, Stage, Write};
use crate::{
    clock::rfc3339,
    pki::{Chain, Pair},
};

impl<'a> Planner<'a> {
    /// Plans the next write to either Secret. Returns whether old CAs now go by force.
    pub(super) fn manage_secrets(&mut self) -> bool {
        let empty = CaList::default();
        let list = self.world.store.get().map_or(&empty, |secret| &secret.list);
        let signer = self.world.pair().and_then(|pair| list.signer_of(pair.chain()));
        self.plan.signer = signer.map(|ca| ca.cert.clone());
        self.plan.cas = list.certs();
        self.note_unusable_user_ca();

        let switched = list.next.is_none() && self.on_current(list);
        // Even by force, healthy replicas get as long to load the leaf as API servers got to load the CA.
        let forced = list.forced && switched && self.alarm.passed(self.ledger.issued_at + self.settings.settle);
        let steps = [
            self.recover_signer(list),
            self.adopt_leaf(),
            self.start_rotation(list, switched),
            self.promote(list),
            self.plan_leaf(list),
            self.join_cas_in_use(list),
            self.publish(list),
            self.retire(list, forced),
        ];
        // A Secret that refuses writes must not hold up the other one.
        for action in steps.into_iter().flatten() {
            if self.plan.actions.is_empty() && !self.plan.wanted.contains(&action.object()) {
                self.write_secret(action);
            }
        }
        if signer.is_none() {
            // Until the list is whole again, the Secret's own CAs must reach every bundle too.
            let more = self.world.cas_of_secret(self.now.wall);
            self.plan.cas.extend(more.into_iter().filter(|ca| !list.contains(ca)));
        }
        forced
    }

    pub(super) fn on_current(&self, list: &CaList) -> bool {
        list.current.as_ref().is_some_and(|ca| Some(&ca.cert) == self.plan.signer.as_ref())
    }

    /// `ca` with its key, if it can sign now.
    pub(super) fn issuer(&self, ca: &Ca) -> Option<Pair> {
        let user = self.user_ca().filter(|user| *user.cert() == ca.cert).cloned();
        let stored = || Pair::new(Chain::new(vec![ca.cert.clone()]).ok()?, ca.key.clone()?).ok();
        user.or_else(stored).filter(|issuer| issuer.cert().valid_at(self.now.wall))
    }

    /// The list lacks the signer of the Secret's leaf, and so says nothing about it.
    pub(super) fn list_is_lost(&self) -> bool {
        self.world.pair().is_some() && self.plan.signer.is_none()
    }

    fn user_ca(&self) -> Option<&'a Pair> {
        self.world.user_ca.get()?.as_ref().ok().filter(|ca| ca.cert().valid_at(self.now.wall))
    }

    fn note_unusable_user_ca(&mut self) {
        let Some(name) = &self.settings.ca_secret else { return };
        let why = match self.world.user_ca.get() {
            None => "it does not exist".into(),
            Some(Err(why)) => why.clone(),
            Some(Ok(ca)) if self.alarm.reached(ca.cert().not_after) => {
                format!("its CA expired at {}", rfc3339(ca.cert().not_after))
            }
            Some(Ok(ca)) if !self.alarm.reached(ca.cert().not_before) => {
                format!("its CA is not valid before {}", rfc3339(ca.cert().not_before))
            }
            Some(Ok(ca)) if self.alarm.reached(ca.cert().last_sixth(false)) => {
                let message = format!("the CA in Secret {name} ends at {}: replace it", rfc3339(ca.cert().not_after));
                return self.plan.problems.push(Problem::new(Cause::ForeignCertificateExpiring, ca.cert(), message));
            }
            Some(Ok(_)) => return,
        };
        let message = format!("Secret {name} of --ca-secret is refused: {why}. Put a valid CA in tls.crt and tls.key");
        self.plan.problems.push(Problem::new(Cause::InvalidCaSecret, name, message));
    }

    /// Rule 10, and the first half of adoption: start the list again from what the Secret's leaf needs.
    fn recover_signer(&mut self, list: &CaList) -> Option<Action> {
        let chain = self.world.pair().filter(|_| self.list_is_lost())?.chain();
        let mut certs = self.world.cas_of_secret(self.now.wall);
        if !certs.iter().any(|ca| chain.anchored_by(ca)) {
            certs.push(chain.top().clone());
        }
        let former: Vec<_> = list.certs().into_iter().filter(|ca| !certs.contains(ca)).collect();
        let old = certs.iter().chain(&former).map(Ca::keyless).collect();
        self.wait(Stage::StoringCa, "the CA Secret to be written");
        let reason = format!("the CA Secret lacks the signer of leaf {}", chain.leaf());
        Some(store(CaList { old, ..CaList::default() }, Proof::Secrets, reason))
    }

    fn adopt_leaf(&self) -> Option<Action> {
        let leaf = self.world.pair().filter(|_| self.origin() == Origin::Stranger && !self.list_is_lost())?.cert();
        Some(Action::new(Write::Adopt(leaf.clone()), Proof::Everything, format!("--adopt takes over leaf {leaf}")))
    }

    fn start_rotation(&mut self, list: &CaList, switched: bool) -> Option<Action> {
        if self.list_is_lost() {
            return None;
        }
        let request = self.world.store.get().and_then(|secret| secret.request);
        let newest = list.next.as_ref().or(list.current.as_ref());
        let forced = request == Some(CaRequest::Forced) || list.forced && !switched;
        let mut list = CaList { forced, ..list.clone() };
        let (change, reason) = if let Some(name) = &self.settings.ca_secret {
            let user = self.user_ca()?.cert();
            if newest.is_some_and(|ca| ca.cert == *user) {
                let answer = Write::Store { list, answers: true };
                return request.map(|_| Action::new(answer, Proof::Secrets, "--ca-secret leaves no CA to make"));
            }
            list.old.retain(|ca| ca.cert != *user || Some(user) == self.plan.signer.as_ref());
            list.next = Some(Ca::keyless(user)).filter(|_| list.current.as_ref().is_none_or(|ca| ca.cert != *user));
            (Write::Store { list, answers: true }.into(), format!("Secret {name} holds CA {user}, which is not in use"))
        } else {
            let reason =
                if request.is_some() { "a CA rotation was requested".into() } else { self.why_new_ca(newest)? };
            (Change::NewCa(list), reason)
        };
        self.wait(Stage::StoringCa, "the new CA to be stored");
        let replaces_one = !self.plan.cas.is_empty() || self.world.bundled().next().is_some();
        Some(Action::new(change, Proof::Secrets, reason).marking(replaces_one.then_some(Milestone::CaRotationStarted)))
    }

    fn why_new_ca(&mut self, newest: Option<&Ca>) -> Option<String> {
        let Some(ca) = newest else {
            let Some(signer) = self.plan.signer.clone().filter(|_| self.origin() != Origin::Issued) else {
                return Some("there is no CA to sign with".into());
            };
            // An adopted leaf stays for as long as it would have with its old owner.
            let signer_due = self.alarm.reached(signer.due(false)).then(|| format!("adopted CA {signer} is due"));
            return self.why_renew(i64::MAX).or(signer_due);
        };
        let cert = &ca.cert;
        if self.alarm.reached(cert.due(true)) {
            return Some(format!("CA {cert} has passed two thirds of its lifetime"));
        }
        self.issuer(ca).is_none().then(|| format!("CA {cert} cannot sign: its key is gone or its dates are wrong"))
    }

    /// Rule 1. This write comes before the new leaf, so a lost serving Secret never goes back to the older CA.
    fn promote(&mut self, list: &CaList) -> Option<Action> {
        let next = list.next.as_ref().filter(|_| self.plan.stage == Stage::Steady)?;
        if self.issuer(next).is_none() {
            self.wait(Stage::Waiting, format!("the key of CA {}", next.cert));
            return None;
        }
        if !self.everyone_trusts(&next.cert, list, false) {
            return None;
        }
        self.wait(Stage::Switching, "the new leaf to be written");
        let old = list.current.iter().chain(&list.old).filter(|ca| ca.cert != next.cert).cloned().collect();
        let promoted = CaList { next: None, current: Some(next.clone()), old, forced: list.forced };
        Some(store(promoted, Proof::Everything, format!("CA {} is trusted and now signs", next.cert)))
    }

    fn join_cas_in_use(&self, list: &CaList) -> Option<Action> {
        let found = self.cas_in_use_besides(&list.certs());
        let first = found.first().filter(|_| !list.forced)?;
        let mut list = list.clone();
        list.old.extend(found.iter().map(Ca::keyless));
        Some(store(list, Proof::Secrets, format!("CA {first} signed a leaf that is being served")))
    }

    fn publish(&self, list: &CaList) -> Option<Action> {
        self.plan.signer.as_ref()?;
        // An adopted Secret stays as it is until it has a CA of ours to announce.
        let untouched = self.origin() != Origin::Issued && list.next.is_none() && list.current.is_none();
        let cas = list.certs();
        (!untouched && cas != self.world.published())
            .then(|| Action::new(Write::Publish(cas), Proof::Secrets, "the CA list has changed"))
    }

    /// Rule 2. A CA leaves the list first, then the serving Secret, then the bundles.
    fn retire(&mut self, list: &CaList, forced: bool) -> Option<Action> {
        let signer = self.plan.signer.clone()?;
        let unused = forced || self.world.all_pods_current();
        let mut kept = list.clone();
        kept.old.retain(|ca| ca.cert == signer || !(unused || self.alarm.reached(ca.cert.not_after)));
        let dropped = list.old.iter().find(|ca| !kept.contains(&ca.cert));
        let mut spare_keys = false;
        for ca in kept.old.iter_mut().filter(|ca| ca.cert != signer) {
            spare_keys |= ca.key.take().is_some();
        }
        if let Some(ca) = dropped {
            let why = match (forced, unused) {
                (true, _) => "goes by force",
                (_, true) => "is served by no Pod",
                _ => "has expired",
            };
            return Some(store(kept, Proof::Everything, format!("old CA {} {why}", ca.cert)));
        }
        let clean = self.world.published().iter().chain(self.world.bundled()).all(|ca| list.contains(ca));
        if forced && clean {
            return Some(store(CaList { forced: false, ..kept }, Proof::Everything, "the forced rotation is over"));
        }
        spare_keys.then(|| store(kept, Proof::Secrets, "the old CA's key is no longer needed"))
    }
}

fn store(list: CaList, proof: Proof, reason: impl Into<String>) -> Action {
    Action::new(Write::Store { list, answers: false }, proof, reason)
}
