//! The leaf: when it is issued, and by which CA.

use super::{Action, CaList, Change, Milestone, Origin, Planner, Proof, Stage};
use crate::pki::Pair;

impl Planner<'_> {
    pub(super) fn plan_leaf(&mut self, list: &CaList) -> Option<Action> {
        if self.list_is_lost() || self.world.pair().is_some() && self.origin() == Origin::Stranger {
            return None;
        }
        let current = list.current.as_ref().and_then(|ca| self.issuer(ca));
        if let Some(issuer) = current.filter(|_| !self.on_current(list)) {
            let lost = self.world.pair().is_none();
            if self.everyone_trusts(issuer.cert(), list, lost) {
                self.wait(Stage::Switching, "the new leaf to be written");
                let reason = if lost { "the Secret holds no usable pair" } else { "the leaf moves to the new CA" };
                return Some(self.issue(issuer, list, Proof::Everything, reason));
            }
        }
        let Some(pair) = self.world.pair() else {
            if self.plan.stage == Stage::Steady {
                self.wait(Stage::Waiting, "a CA that can sign");
            }
            return None;
        };
        // Rule 8: a rotation that has to wait does not stop renewals under the leaf's own CA.
        let issuer = self.issuer(list.signer_of(pair.chain())?)?;
        let intermediates = issuer.chain().certs().iter().filter(|cert| !cert.signed_by(cert));
        let chain_changed = !intermediates.eq(&pair.chain().certs()[1..]) && self.origin() == Origin::Issued;
        let reason = self.why_renew(issuer.cert().not_after);
        let reason = reason.or_else(|| chain_changed.then(|| "the CA's chain has changed".into()))?;
        Some(self.issue(issuer, list, Proof::Secrets, &reason))
    }

    /// Why the Secret's leaf should be replaced, given a CA that lasts until `ca_expiry`.
    pub(super) fn why_renew(&mut self, ca_expiry: i64) -> Option<String> {
        let leaf = self.world.pair()?.cert();
        if self.world.serving.get()?.renewal_requested {
            return Some("a renewal was requested".into());
        }
        if self.now.wall < leaf.not_before {
            return Some(format!("leaf {leaf} is not valid yet"));
        }
        // Other tools leave out the short forms of the Service's name, which no API server asks for.
        let by_us = self.origin() == Origin::Issued;
        let wanted = if by_us { self.settings.names() } else { self.settings.needed_names() };
        if let Some(name) = wanted.iter().find(|name| !leaf.covers(name)) {
            return Some(format!("leaf {leaf} lacks the name {name}"));
        }
        if self.settings.client_auth && !leaf.client_auth {
            return Some(format!("leaf {leaf} is no client certificate"));
        }
        (self.alarm.reached(leaf.due(by_us)) && ca_expiry > leaf.not_after)
            .then(|| format!("leaf {leaf} has passed two thirds of its lifetime"))
    }

    fn issue(&self, issuer: Pair, list: &CaList, proof: Proof, reason: &str) -> Action {
        let mut spec = self.settings.leaf_spec();
        let before = self.world.pair().map(Pair::cert);
        // Rule 9: Pods of the other revision may still need what they asked for.
        let lacks = |leaf: &&crate::pki::Cert| {
            spec.names.iter().any(|name| !leaf.covers(name)) || spec.client_auth && !leaf.client_auth
        };
        if let Some(leaf) = before.filter(lacks).filter(|_| self.origin() == Origin::Issued) {
            spec.names.extend(leaf.names.iter().cloned());
            spec.client_auth |= leaf.client_auth;
        }
        let milestone = if before.is_some() { Milestone::Renewed } else { Milestone::Issued };
        Action::new(Change::Issue { spec, issuer, cas: list.certs() }, proof, reason).marking(Some(milestone))
    }
}
