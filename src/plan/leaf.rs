//! The leaf: when it is issued, and by which CA.

use super::{Action, Awaited, Change, Milestone, Origin, Planner, Proof, Step, authority::Authority, trust::Proven};
use crate::{clock::Unix, pki::Pair};

impl Planner<'_> {
    pub(super) fn plan_leaf(&mut self, authority: &Authority<'_>) -> Step {
        let is_strangers = self.world.pair().is_some() && self.world.origin() == Origin::Stranger;
        if authority.is_lost || is_strangers {
            return Step::default();
        }
        let switch = self.switch_to_current(authority);
        if switch.write.is_some() {
            return switch;
        }
        // Rule 8: a rotation that has to wait does not stop renewals under the leaf's own CA.
        Step { write: self.renew(authority), awaited: switch.awaited }
    }

    /// Why the Secret's leaf should be replaced, given a CA that lasts until `ca_expiry`.
    pub(super) fn why_renew(&mut self, ca_expiry: Unix) -> Option<String> {
        let leaf = self.world.pair()?.cert();
        if self.world.serving.get()?.renewal_requested {
            return Some("a renewal was requested".into());
        }
        if self.now.wall < leaf.not_before {
            return Some(format!("leaf {leaf} is not valid yet"));
        }
        // Other tools leave out the short forms of the Service's name, which no API server asks for.
        let origin = self.world.origin();
        let wanted = if origin == Origin::Issued { self.spec.names() } else { self.spec.needed_names() };
        if let Some(name) = wanted.iter().find(|name| !leaf.covers(name)) {
            return Some(format!("leaf {leaf} lacks the name {name}"));
        }
        if self.spec.client_auth && !leaf.client_auth {
            return Some(format!("leaf {leaf} is no client certificate"));
        }
        if self.alarm.reached(leaf.due(origin.author())) && ca_expiry > leaf.not_after {
            return Some(format!("leaf {leaf} has passed two thirds of its lifetime"));
        }
        None
    }

    fn switch_to_current(&mut self, authority: &Authority<'_>) -> Step {
        if authority.leaf_is_on_current() {
            return Step::default();
        }
        let Some(issuer) = authority.list.current.as_ref().and_then(|ca| self.issuer(ca)) else {
            return Step::default();
        };
        let (proven, reason) = match self.world.pair() {
            None => (Proven::IfAlreadyThere, "the Secret holds no usable pair"),
            Some(_) => (Proven::Never, "the leaf moves to the new CA"),
        };
        match self.awaited_for_trust(issuer.cert(), authority, proven) {
            Some(awaited) => Step::wait(awaited),
            None => Step::write(self.issue(issuer, authority, Proof::Everything, reason), Awaited::LeafWritten),
        }
    }

    fn renew(&mut self, authority: &Authority<'_>) -> Option<Action> {
        let pair = self.world.pair()?;
        let issuer = self.issuer(authority.signer?)?;
        let chain_changed = !issuer.chain().without_root().eq(&pair.chain().certs()[1..]);
        let reason = match self.why_renew(issuer.cert().not_after) {
            Some(reason) => reason,
            None if chain_changed && self.world.origin() == Origin::Issued => "the CA's chain has changed".into(),
            None => return None,
        };
        Some(self.issue(issuer, authority, Proof::Secrets, &reason))
    }

    fn issue(&self, issuer: Pair, authority: &Authority<'_>, proof: Proof, reason: &str) -> Action {
        let mut spec = self.spec.leaf_spec();
        let before = self.world.pair().map(Pair::cert);
        if let Some(leaf) = before
            && self.world.origin() == Origin::Issued
        {
            // Rule 9: Pods of the other revision may still need what they asked for.
            let grows = spec.names.iter().any(|name| !leaf.covers(name)) || spec.client_auth && !leaf.client_auth;
            if grows {
                spec.names.extend(leaf.names.iter().cloned());
                spec.client_auth |= leaf.client_auth;
            }
        }
        let milestone = if before.is_some() { Milestone::Renewed } else { Milestone::Issued };
        Action::new(Change::Issue { spec, issuer, cas: authority.list.certs() }, proof, reason).marking(milestone)
    }
}
