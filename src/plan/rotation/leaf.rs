//! The write of a new leaf: a switch to the current CA, or a renewal under the leaf's own CA.

use super::{
    action::{Action, Change, Milestone, RequiredReads, Write},
    awaited::Awaited,
    ca_state::CaState,
    planner::{Decision, Planner},
    trust::SettleSkip,
};
use crate::{model::snapshot::Origin, pki::Pair, settings::LeafRule};

impl Planner<'_> {
    pub(super) fn plan_leaf(&mut self, state: &CaState<'_>) -> Decision {
        // The list must be rebuilt, and a foreign leaf adopted, before a leaf is replaced.
        let is_foreign =
            self.snapshot.pair().is_some() && self.snapshot.origin() == Origin::Foreign;
        if state.lacks_signer || is_foreign {
            return Decision::default();
        }
        let switch = self.switch_to_current(state);
        if switch.write.is_some() {
            return switch;
        }
        // "Blocked targets": a rotation that has to wait does not stop renewals under the old CA.
        Decision {
            write: self.renew(state),
            awaited: switch.awaited,
        }
    }

    /// Issues a leaf under the current CA, if the Secret has none or one of another CA.
    fn switch_to_current(&mut self, state: &CaState<'_>) -> Decision {
        if state.leaf_is_on_current() {
            return Decision::default();
        }
        let current = state.list.current.as_ref();
        let Some(issuer) = current.and_then(|ca| self.issuer(ca)) else {
            return Decision::default();
        };
        let has_pair = self.snapshot.pair().is_some();
        let skip = if has_pair {
            SettleSkip::Never
        } else {
            SettleSkip::IfAlreadyThere
        };
        if let Some(awaited) = self.awaited_for_trust(issuer.cert(), state, skip) {
            return Decision::wait(awaited);
        }
        let reason = if has_pair {
            format!("switching to the new CA {}", issuer.cert())
        } else {
            "the Secret had no usable certificate and key".into()
        };
        let action = self.issue(issuer, state, RequiredReads::Everything, reason);
        Decision::write(action, Awaited::LeafWritten)
    }

    fn renew(&mut self, state: &CaState<'_>) -> Option<Action> {
        // A root is renewed by a CA rotation.
        if self.leaf_is_root() {
            return None;
        }
        let pair = self.snapshot.pair()?;
        let issuer = self.issuer(state.signer?)?;
        let intermediates = &pair.chain().certs()[1..];
        let chain_changed = !issuer.chain().without_root().eq(intermediates);
        let reason = match self.why_renew(Some(&issuer)) {
            Some(reason) => reason,
            None if chain_changed && self.snapshot.origin() == Origin::Issued => {
                "the intermediate certificates of the CA have changed".into()
            }
            None => return None,
        };
        Some(self.issue(issuer, state, RequiredReads::Pods, reason))
    }

    fn issue(
        &self,
        issuer: Pair,
        state: &CaState<'_>,
        required_reads: RequiredReads,
        reason: String,
    ) -> Action {
        let milestone = if self.snapshot.pair().is_some() {
            Milestone::Renewed
        } else {
            Milestone::Issued
        };
        let cas = self.ca_crt_for(state.list, issuer.cert());
        if self.leaf_is_root() {
            // A root is its own leaf, so there is nothing to sign.
            let write = Write::Leaf { pair: issuer, cas };
            return Action::new(write, required_reads, reason).marking(milestone);
        }
        let profile = match self.rules.leaf {
            LeafRule::MatchesProfile(profile) => profile.clone(),
            LeafRule::CoversNames => self.leaf_profile_under(&issuer),
        };
        let change = Change::Issue {
            profile,
            present: self.snapshot.key().cloned(),
            issuer,
            cas,
        };
        Action::new(change, required_reads, reason).marking(milestone)
    }
}
