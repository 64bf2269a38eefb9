//! The CA list: when a CA is made, and when it is put to use.

use super::{
    Decision, Planner, SecretsPlan,
    action::{Action, Milestone, RequiredReads, Write},
    awaited::Awaited,
    trust::SettleSkip,
};
use crate::{
    model::snapshot::{Ca, CaList, CaRequest, Linger, Origin},
    pki::{Author, Cert, Chain, Pair},
    settings::{CaRetirement, LeafRule},
};

/// The CA list, and how the Secret's leaf stands to it.
pub(super) struct Authority<'a> {
    pub list: &'a CaList,
    /// The CA of the list that vouches for the leaf.
    pub signer: Option<&'a Ca>,
    /// There is a leaf and the list lacks its signer, so the list says nothing about it.
    pub is_lost: bool,
}

impl Authority<'_> {
    pub fn leaf_is_on_current(&self) -> bool {
        self.list
            .current
            .as_ref()
            .is_some_and(|current| self.is_signer(&current.cert))
    }

    pub fn is_signer(&self, ca: &Cert) -> bool {
        self.signer.is_some_and(|signer| signer.cert == *ca)
    }

    /// No CA is on its way in.
    pub fn has_switched(&self) -> bool {
        self.list.next.is_none() && self.leaf_is_on_current()
    }
}

impl Planner<'_> {
    pub(super) fn manage_secrets(&mut self) -> SecretsPlan {
        let empty = CaList::default();
        let list = self
            .snapshot
            .ca_secret
            .get()
            .map_or(&empty, |secret| &secret.list);
        let signer = self.signer_in(list);
        let authority = Authority {
            list,
            signer,
            is_lost: self.snapshot.pair().is_some() && signer.is_none(),
        };
        self.note_unusable_user_ca();

        // Even by force, healthy replicas get as long to load the leaf as API servers got to load the CA.
        let by_force = list.forced
            && authority.has_switched()
            && self
                .next_wake
                .has_passed(self.ledger.issued_at + self.spec.settle);
        let ca_step = self.plan_ca(&authority);
        let leaf_step = self.plan_leaf(&authority);
        let writes = [
            self.adopt_leaf(&authority),
            self.copy_to_our_keys(),
            ca_step.write,
            leaf_step.write,
            self.join_cas_in_use(list),
            self.publish(&authority),
            self.retire(&authority, by_force),
        ];

        let mut awaited = leaf_step.awaited.or(ca_step.awaited);
        if awaited.is_none() && self.snapshot.pair().is_none() {
            awaited = Some(Awaited::AnyCa);
        }
        let mut cas = self.listed(list, None);
        if signer.is_none() {
            // Until the list is whole again, the Secret's own CAs must reach every bundle too.
            let mut own = self.snapshot.cas_of_secret(self.now.wall);
            own.retain(|ca| !cas.contains(ca));
            cas.extend(own);
        }
        let signer = signer.map(|ca| self.anchor_of(&ca.cert));
        if let (Some(signer), true) = (&signer, self.rules.shares_bundles) {
            // A leaf below may keep the same bundle, and would take out a CA that it has not heard of.
            cas.retain(|ca| ca == signer || self.snapshot.ca_crt().contains(ca));
        }
        SecretsPlan {
            writes: writes.into_iter().flatten().collect(),
            awaited,
            cas,
            signer,
            by_force,
        }
    }

    /// `ca` with its key, if it can sign now.
    pub(super) fn issuer(&self, ca: &Ca) -> Option<Pair> {
        let issuer = match self.user_ca() {
            Some(user) if *user.cert() == ca.cert => user.clone(),
            _ => Pair::new(Chain::of(ca.cert.clone()), ca.key.clone()?).ok()?,
        };
        issuer.cert().is_valid_at(self.now.wall).then_some(issuer)
    }

    fn plan_ca(&mut self, authority: &Authority<'_>) -> Decision {
        if authority.is_lost {
            return self.rebuild_list(authority.list);
        }
        match self.start_rotation(authority) {
            Some(step) => step,
            None => self.promote(authority),
        }
    }

    /// Rule 10, and the first half of adoption: start the list again from what the Secret's leaf needs.
    fn rebuild_list(&self, list: &CaList) -> Decision {
        let Some(pair) = self.snapshot.pair() else {
            return Decision::default();
        };
        let mut certs = self.snapshot.cas_of_secret(self.now.wall);
        if !certs.iter().any(|ca| pair.chain().is_anchored_by(ca)) {
            certs.push(pair.chain().top().clone());
        }
        for former in list.certs() {
            if !certs.contains(&former) {
                certs.push(former);
            }
        }
        let mut rebuilt = CaList {
            revoked: list.revoked.clone(),
            ..CaList::default()
        };
        // A Certificate that is under its Issuer's CA already needs no rotation to get there.
        if let Some(ca) = self
            .user_ca()
            .filter(|ca| self.rules.keeps_leaf_of_user_ca && pair.cert().is_signed_by(ca.cert()))
        {
            certs.retain(|cert| cert != ca.cert() && !self.snapshot.issuer_roots.contains(cert));
            rebuilt.current = Some(Ca::keyless(ca.cert()));
        }
        rebuilt.old = certs.iter().map(Ca::keyless).collect();
        let reason = format!("the CA Secret lacks the signer of leaf {}", pair.cert());
        Decision::write(
            Action::store(rebuilt, RequiredReads::Secrets, reason),
            Awaited::CaListRebuilt,
        )
    }

    fn adopt_leaf(&self, authority: &Authority<'_>) -> Option<Action> {
        if self.snapshot.origin() != Origin::Foreign || authority.is_lost {
            return None;
        }
        let leaf = self.snapshot.pair()?.cert();
        Some(Action::new(
            Write::Adopt(leaf.clone()),
            RequiredReads::Everything,
            format!("--adopt takes over leaf {leaf}"),
        ))
    }

    fn copy_to_our_keys(&self) -> Option<Action> {
        let secret = self
            .snapshot
            .serving
            .get()
            .filter(|secret| secret.lacks_our_keys)?;
        let write = Write::Copy {
            pair: secret.pair.clone()?,
            cas: secret.cas.clone(),
        };
        Some(Action::new(
            write,
            RequiredReads::Secrets,
            "it holds the pair under other keys than ours",
        ))
    }

    fn start_rotation(&mut self, authority: &Authority<'_>) -> Option<Decision> {
        let mut request = self
            .snapshot
            .ca_secret
            .get()
            .and_then(|secret| secret.request);
        // A restore has brought back a CA that was forced out.
        if self.spec.signer.user_ca_secret().is_none()
            && authority
                .list
                .newest()
                .is_some_and(|ca| self.is_revoked(&ca.cert))
        {
            request = Some(CaRequest::Forced);
        }
        let mut list = authority.list.clone();
        list.forced =
            request == Some(CaRequest::Forced) || list.forced && !authority.has_switched();
        if self.rules.ca_retirement == CaRetirement::AfterPodReports {
            list.linger = Linger::No;
        }
        list.forget_oldest_revoked();

        let action = if let Some(name) = self.spec.signer.user_ca_secret() {
            let user = self.user_ca()?.cert();
            if list.newest().is_some_and(|ca| ca.cert == *user) {
                request?;
                let answer = Write::CaList {
                    list,
                    answers_request: true,
                };
                let action = Action::new(
                    answer,
                    RequiredReads::Secrets,
                    "--ca-secret leaves no CA to make",
                );
                return Some(Decision {
                    write: Some(action),
                    awaited: None,
                });
            }
            list.old
                .retain(|ca| ca.cert != *user || authority.is_signer(user));
            let is_current = list.current.as_ref().is_some_and(|ca| ca.cert == *user);
            list.next = if is_current {
                None
            } else {
                Some(Ca::keyless(user))
            };
            let reason = format!("Secret {name} holds CA {user}, which is not in use");
            Action::new(
                Write::CaList {
                    list,
                    answers_request: true,
                },
                RequiredReads::Secrets,
                reason,
            )
        } else {
            let reason = match request {
                Some(_) => "a CA rotation was requested".into(),
                None => self.why_new_ca(authority)?,
            };
            if request.is_none()
                && self.rules.ca_retirement == CaRetirement::AfterPodReports
                && self.is_on_schedule(authority)
            {
                list.linger = Linger::AfterReports;
            }
            Action::new(self.new_ca(list), RequiredReads::Secrets, reason)
        };
        let replaces_one = authority.list.all().next().is_some()
            || self.snapshot.cas_in_bundles().next().is_some();
        let action = if replaces_one {
            action.marking(Milestone::CaRotationStarted)
        } else {
            action
        };
        Some(Decision::write(action, Awaited::NewCaStored))
    }

    /// Whether it is time alone that calls for a new CA.
    fn is_on_schedule(&self, authority: &Authority<'_>) -> bool {
        let is_due = |cert: &Cert| cert.renewal_due_at(cert.author()) <= self.now.wall;
        match authority.list.newest() {
            Some(ca) => is_due(&ca.cert),
            None => {
                authority.signer.is_some_and(|ca| is_due(&ca.cert))
                    || self.snapshot.leaf().is_some_and(is_due)
            }
        }
    }

    fn why_new_ca(&mut self, authority: &Authority<'_>) -> Option<String> {
        if let Some(ca) = authority.list.newest() {
            if self.is_root() {
                return self.why_new_root(ca, authority);
            }
            if self.next_wake.has_reached(self.due_as_ca(&ca.cert)) {
                return Some(format!(
                    "CA {} has passed two thirds of its lifetime",
                    ca.cert
                ));
            }
            if self.issuer(ca).is_none() {
                return Some(format!(
                    "CA {} cannot sign: its key is gone or its dates are wrong",
                    ca.cert
                ));
            }
            return None;
        }
        if let LeafRule::MatchesProfile(_) = self.rules.leaf {
            return self.why_first_ca(authority);
        }
        match authority.signer {
            // An adopted leaf stays for as long as it would have with its old owner.
            Some(signer) if self.snapshot.origin() != Origin::Issued => {
                if self
                    .next_wake
                    .has_reached(signer.cert.renewal_due_at(Author::Other))
                {
                    return Some(format!("adopted CA {} is due", signer.cert));
                }
                self.why_unusable().or_else(|| self.why_renew(None))
            }
            _ => Some("there is no CA to sign with".into()),
        }
    }

    /// Rule 1. This write comes before the new leaf, so a lost serving Secret never goes back to the older CA.
    fn promote(&mut self, authority: &Authority<'_>) -> Decision {
        let list = authority.list;
        let Some(next) = &list.next else {
            return Decision::default();
        };
        if self.issuer(next).is_none() {
            return Decision::wait(Awaited::CaKey(next.cert.clone()));
        }
        // Rule 8: an empty Secret is in a hurry, and the present CA can fill it without leaving a target behind.
        let can_refill = list
            .current
            .as_ref()
            .is_some_and(|ca| self.issuer(ca).is_some() && !self.is_revoked(&ca.cert));
        if self.snapshot.pair().is_none() && can_refill {
            return Decision::wait(Awaited::LeafWritten);
        }
        let untrusted = self.awaited_for_trust(&next.cert, authority, SettleSkip::Never);
        if let Some(awaited) = untrusted.or_else(|| self.awaited_for_peers(&next.cert, authority)) {
            return Decision::wait(awaited);
        }
        let old = list
            .current
            .iter()
            .chain(&list.old)
            .filter(|ca| ca.cert != next.cert)
            .cloned()
            .collect();
        let linger = self.linger_for_peers(list);
        let promoted = CaList {
            next: None,
            current: Some(next.clone()),
            old,
            linger,
            ..list.clone()
        };
        let reason = format!("CA {} is trusted and now signs", next.cert);
        Decision::write(
            Action::store(promoted, RequiredReads::Everything, reason),
            Awaited::LeafWritten,
        )
    }

    /// Rule 3.
    fn join_cas_in_use(&self, list: &CaList) -> Option<Action> {
        if list.forced {
            return None;
        }
        let found = self.cas_in_use_besides(&self.listed(list, None));
        let reason = format!("CA {} signed a leaf that is being served", found.first()?);
        let mut list = list.clone();
        list.old.extend(found.iter().map(Ca::keyless));
        Some(Action::store(list, RequiredReads::Secrets, reason))
    }

    fn publish(&self, authority: &Authority<'_>) -> Option<Action> {
        let signer = authority.signer?;
        // An adopted Secret stays as it is until it has a CA of ours to announce.
        if self.snapshot.origin() != Origin::Issued && authority.list.newest().is_none() {
            return None;
        }
        let cas = self.listed(authority.list, Some(&signer.cert));
        if cas == self.snapshot.ca_crt() {
            return None;
        }
        Some(Action::new(
            Write::Publish(cas),
            RequiredReads::Secrets,
            "the CA list has changed",
        ))
    }
}
