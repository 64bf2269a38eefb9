//! The leaf: when it is issued, and by which CA.

use super::{
    Decision, Planner,
    action::{Action, Change, Milestone, RequiredReads, Write},
    awaited::Awaited,
    ca_list::Authority,
    trust::SettleSkip,
};
use crate::{
    model::{counted_pod::CountedPod, snapshot::Origin},
    pki::{Cert, KeyEncoding, Name, Pair, Profile, verify},
    settings::{LeafCoverage, LeafRule},
};

impl Planner<'_> {
    pub(super) fn plan_leaf(&mut self, authority: &Authority<'_>) -> Decision {
        let is_strangers =
            self.snapshot.pair().is_some() && self.snapshot.origin() == Origin::Foreign;
        if authority.is_lost || is_strangers {
            return Decision::default();
        }
        let switch = self.switch_to_current(authority);
        if switch.write.is_some() {
            return switch;
        }
        // Rule 8: a rotation that has to wait does not stop renewals under the leaf's own CA.
        Decision {
            write: self.renew(authority),
            awaited: switch.awaited,
        }
    }

    /// Why the Secret's leaf should be replaced. Without an `issuer`, by a CA that is still to be made.
    pub(super) fn why_renew(&mut self, issuer: Option<&Pair>) -> Option<String> {
        if let LeafRule::MatchesProfile(_) = self.rules.leaf {
            return self.why_renew_certificate();
        }
        let leaf = self.snapshot.leaf()?;
        if self.snapshot.serving.get()?.renewal_requested {
            return Some("a renewal was requested".into());
        }
        if self.now.wall < leaf.not_before {
            return Some(format!("leaf {leaf} is not valid yet"));
        }
        if let Some(lack) = self.spec.unmet_by(leaf) {
            return Some(format!("leaf {leaf} lacks {lack}"));
        }
        // Other tools leave out the short forms of the Service's name, which no API server asks for.
        let origin = self.snapshot.origin();
        if let (Some(issuer), Origin::Issued) = (issuer, origin)
            && let Some(name) = self
                .spec
                .names()
                .iter()
                .find(|name| !leaf.covers(name) && is_permitted(name, issuer))
        {
            return Some(format!("leaf {leaf} lacks the name {name}"));
        }
        // A program that needs PKCS#1 cannot start without it. None needs PKCS#8, so revisions do not take turns.
        let needs_pkcs1 = self.spec.key_encoding == KeyEncoding::Pkcs1 && origin == Origin::Issued;
        if needs_pkcs1 && self.snapshot.pair()?.key().encoding() != KeyEncoding::Pkcs1 {
            return Some(format!("the key of leaf {leaf} is not in PKCS#1"));
        }
        let would_last_longer =
            issuer.is_none_or(|issuer| issuer.cert().not_after > leaf.not_after);
        if self
            .next_wake
            .has_reached(self.snapshot.renewal_due_at(leaf))
            && would_last_longer
        {
            return Some(format!("leaf {leaf} has passed two thirds of its lifetime"));
        }
        None
    }

    /// Why no bundle could make a stranger's leaf work for this webhook.
    pub(super) fn why_unusable(&self) -> Option<String> {
        let pair = self.snapshot.pair()?;
        if let Some(lack) = self.spec.unmet_by(pair.cert()) {
            return Some(format!("leaf {} lacks {lack}", pair.cert()));
        }
        let rejection = verify(
            pair.chain(),
            None,
            &self.snapshot.cas_of_secret(self.now.wall),
            self.now.wall,
        )
        .rejection()?;
        Some(format!(
            "API servers refuse leaf {}: {rejection}",
            pair.cert()
        ))
    }

    fn switch_to_current(&mut self, authority: &Authority<'_>) -> Decision {
        if authority.leaf_is_on_current() {
            return Decision::default();
        }
        let Some(issuer) = authority
            .list
            .current
            .as_ref()
            .and_then(|ca| self.issuer(ca))
        else {
            return Decision::default();
        };
        let (proven, reason) = match self.snapshot.pair() {
            None => (
                SettleSkip::IfAlreadyThere,
                "the Secret holds no usable pair",
            ),
            Some(_) => (SettleSkip::Never, "the leaf moves to the new CA"),
        };
        match self.awaited_for_trust(issuer.cert(), authority, proven) {
            Some(awaited) => Decision::wait(awaited),
            None => Decision::write(
                self.issue(issuer, authority, RequiredReads::Everything, reason),
                Awaited::LeafWritten,
            ),
        }
    }

    fn renew(&mut self, authority: &Authority<'_>) -> Option<Action> {
        if self.is_root() {
            return None;
        }
        let pair = self.snapshot.pair()?;
        let issuer = self.issuer(authority.signer?)?;
        let chain_changed = !issuer.chain().without_root().eq(&pair.chain().certs()[1..]);
        let reason = match self.why_renew(Some(&issuer)) {
            Some(reason) => reason,
            None if chain_changed && self.snapshot.origin() == Origin::Issued => {
                "the CA's chain has changed".into()
            }
            None => return None,
        };
        Some(self.issue(issuer, authority, RequiredReads::Pods, &reason))
    }

    fn issue(
        &self,
        issuer: Pair,
        authority: &Authority<'_>,
        proof: RequiredReads,
        reason: &str,
    ) -> Action {
        let milestone = if self.snapshot.pair().is_some() {
            Milestone::Renewed
        } else {
            Milestone::Issued
        };
        let cas = self.listed(authority.list, Some(issuer.cert()));
        if self.is_root() {
            // A root is its own leaf, so there is nothing to issue.
            let write = Write::Leaf { pair: issuer, cas };
            return Action::new(write, proof, reason).marking(milestone);
        }
        let profile = match self.rules.leaf {
            LeafRule::MatchesProfile(profile) => profile.clone(),
            LeafRule::CoversNames => self.profile_under(&issuer),
        };
        let change = Change::Issue {
            profile,
            present: self.snapshot.pair().cloned(),
            issuer,
            cas,
        };
        Action::new(change, proof, reason).marking(milestone)
    }

    /// A webhook's leaf, without the optional names that the constraints of `issuer` forbid.
    fn profile_under(&self, issuer: &Pair) -> Profile {
        let mut coverage = self.leaf_for_every_revision();
        let needed = self.spec.needed_names();
        coverage
            .names
            .retain(|name| needed.contains(name) || is_permitted(name, issuer));
        self.spec.leaf_profile(&coverage)
    }

    /// Rule 9: a name stays for as long as a Pod needs it, or may need it and cannot say.
    fn leaf_for_every_revision(&self) -> LeafCoverage {
        let mut spec = self.spec.coverage();
        // There is one revision, and a name that a user's CA has not allowed must not be carried over to it.
        if !self.rules.has_revisions {
            return spec;
        }
        let present = if self.snapshot.origin() == Origin::Foreign {
            None
        } else {
            self.snapshot.leaf()
        };
        let ours = if self.snapshot.origin() == Origin::Issued {
            present
        } else {
            None
        };
        let mut keeps_all = self.snapshot.pods.is_none()
            || ours.is_some_and(|leaf| self.spec.unmet_by(leaf).is_some());
        for pod in self.snapshot.pods.iter().flatten() {
            let Some(claims) = &pod.details else {
                keeps_all = true;
                continue;
            };
            // A report can keep a name and cannot add one, so the right to annotate a Pod gets nothing signed.
            let vouching = present.or(self.trusted_leaf_of(pod));
            spec.names.extend(
                claims
                    .needs
                    .iter()
                    .filter(|name| vouching.is_some_and(|leaf| leaf.covers(name)))
                    .cloned(),
            );
            spec.client_auth |=
                claims.needs_client_auth && vouching.is_some_and(|leaf| leaf.client_auth);
        }
        let served = self
            .snapshot
            .pods
            .iter()
            .flatten()
            .filter(|pod| pod.details.is_none() && present.is_none());
        let served = served.filter_map(|pod| self.trusted_leaf_of(pod));
        if keeps_all {
            for leaf in ours.into_iter().chain(served) {
                spec.names.extend(leaf.names.iter().cloned());
                spec.client_auth |= leaf.client_auth;
            }
        }
        spec
    }

    /// With the Secret lost, what the Pods serve is the only record of its names.
    fn trusted_leaf_of<'p>(&self, pod: &'p CountedPod) -> Option<&'p Cert> {
        let chain = pod.serves.as_ref()?;
        self.snapshot
            .find_anchor(chain, self.now.wall)
            .map(|_| chain.leaf())
    }
}

fn is_permitted(name: &Name, issuer: &Pair) -> bool {
    issuer.chain().certs().iter().all(|ca| ca.permits(name))
}
