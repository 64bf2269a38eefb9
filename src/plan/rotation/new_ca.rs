//! When a CA rotation starts, and the write that stores the new CA as `next`.

use super::{
    action::{Action, Change, Milestone, RequiredReads, Write},
    awaited::Awaited,
    ca_state::CaState,
    planner::{Decision, Planner},
};
use crate::{
    model::snapshot::{Ca, CaList, CaRequest, Linger, Origin},
    pki::{Author, Cert, Profile, Strictness},
    settings::{CaRetirement, LeafRule},
};

const FIRST_CA_REASON: &str = "needed for the first certificate";

impl Planner<'_> {
    /// `None` if no new CA is needed and no request is pending.
    pub(super) fn start_rotation(&mut self, state: &CaState<'_>) -> Option<Decision> {
        let request = self.ca_request(state);
        let list = self.list_for_rotation(state, request);
        match self.user_ca_secret() {
            Some(secret) => self.rotate_to_user_ca(secret, list, request, state),
            None => self.rotate_to_own_ca(list, request, state),
        }
    }

    fn ca_request(&self, state: &CaState<'_>) -> Option<CaRequest> {
        // A restore of etcd can bring back a CA that was forced out. It is then forced out again.
        let newest = state.list.newest();
        if self.user_ca_secret().is_none() && newest.is_some_and(|ca| self.is_revoked(&ca.cert)) {
            return Some(CaRequest::Forced);
        }
        self.snapshot.ca_secret.get()?.request
    }

    /// The list as a new rotation stores it, still without the new CA.
    fn list_for_rotation(&self, state: &CaState<'_>, request: Option<CaRequest>) -> CaList {
        let mut list = state.list.clone();
        let interrupts_forced_rotation = list.forced && !state.has_switched();
        list.forced = request == Some(CaRequest::Forced) || interrupts_forced_rotation;
        if self.rules.ca_retirement == CaRetirement::AfterPodReports {
            list.linger = Linger::No;
        }
        list.forget_oldest_revoked();
        list
    }

    fn rotate_to_user_ca(
        &self,
        secret: &str,
        mut list: CaList,
        request: Option<CaRequest>,
        state: &CaState<'_>,
    ) -> Option<Decision> {
        let user_ca = self.user_ca()?.cert();
        let is_newest = list.newest().is_some_and(|ca| ca.cert == *user_ca);
        if is_newest {
            // There is nothing to rotate to, but a pending request must still be cleared.
            request?;
            let reason =
                format!("a CA rotation was requested, but Secret {secret} holds no new CA");
            return Some(Decision {
                write: Some(store_and_clear_request(list, reason)),
                awaited: None,
            });
        }
        self.keep_displaced_next(&mut list);
        // The user may have gone back to a CA that is still in the list.
        list.old
            .retain(|ca| ca.cert != *user_ca || state.is_signer(user_ca));
        let is_current = list.current.as_ref().is_some_and(|ca| ca.cert == *user_ca);
        list.next = if is_current {
            None
        } else {
            Some(Ca::keyless(user_ca))
        };
        let reason = format!("moving to CA {user_ca} from Secret {secret}");
        Some(self.store_new_ca(store_and_clear_request(list, reason), state))
    }

    /// A CA that is replaced while it is still `next` has signed nothing here. But each member of a
    /// family switches on its own, and a peer may already serve a leaf of it.
    fn keep_displaced_next(&self, list: &mut CaList) {
        let has_peers = self.rules.waits_for_peers && self.snapshot.family.everywhere.are_several;
        let Some(mut displaced) = list.next.take() else {
            return;
        };
        let is_old_already = list.old.iter().any(|old| old.cert == displaced.cert);
        if has_peers && !is_old_already && !self.is_revoked(&displaced.cert) {
            displaced.end = Some(self.end_of_last_leaf());
            list.old.push(displaced);
            list.set_linger_to_latest_end();
        }
    }

    fn rotate_to_own_ca(
        &mut self,
        mut list: CaList,
        request: Option<CaRequest>,
        state: &CaState<'_>,
    ) -> Option<Decision> {
        let is_forced_out = self.newest_ca_is_forced_out(state);
        let reason = match request {
            Some(_) => "a CA rotation was requested".into(),
            None if is_forced_out => "the CA was forced out".into(),
            None => self.why_new_ca(state)?,
        };
        if request.is_none()
            && self.rules.ca_retirement == CaRetirement::AfterPodReports
            && self.is_scheduled_rotation(state)
        {
            list.linger = Linger::AfterReports;
        }
        list.is_next_requested = (request.is_some() || is_forced_out) && self.rules.waits_for_peers;
        // `--force` brings a new key, whatever the Certificate's `rotationPolicy` says.
        let key_to_keep = self
            .snapshot
            .key()
            .filter(|key| !list.forced && !self.has_leaked(key));
        let change = Change::NewCa {
            list,
            profile: self.ca_profile(),
            present: key_to_keep.cloned(),
        };
        let action = Action::new(change, RequiredReads::Secrets, reason);
        Some(self.store_new_ca(action, state))
    }

    /// Announces the write as the start of a CA rotation, unless there is no CA to replace.
    fn store_new_ca(&self, mut action: Action, state: &CaState<'_>) -> Decision {
        let list_has_ca = state.list.all().next().is_some();
        let bundle_has_ca = self.snapshot.cas_in_bundles().next().is_some();
        if list_has_ca || bundle_has_ca {
            action = action.marking(Milestone::CaRotationStarted);
        }
        Decision::write(action, Awaited::NewCaStored)
    }

    fn ca_profile(&self) -> Profile {
        match self.rules.leaf {
            LeafRule::MatchesProfile(profile) if self.leaf_is_root() => profile.clone(),
            _ => Profile::for_ca(self.spec.key_type, self.spec.ca_lifetime),
        }
    }

    /// Whether time alone calls for a new CA.
    fn is_scheduled_rotation(&self, state: &CaState<'_>) -> bool {
        let is_due = |cert: &Cert| cert.renewal_due_at(cert.author()) <= self.now.wall;
        match state.list.newest() {
            Some(ca) => is_due(&ca.cert),
            None => {
                let signer_is_due = state.signer.is_some_and(|ca| is_due(&ca.cert));
                signer_is_due || self.snapshot.leaf().is_some_and(is_due)
            }
        }
    }

    /// Why a new CA is needed although nobody asked for one.
    fn why_new_ca(&mut self, state: &CaState<'_>) -> Option<String> {
        match state.list.newest() {
            Some(newest) if self.leaf_is_root() => self.why_replace_root(newest, state),
            Some(newest) => self.why_replace_ca(newest),
            None => match self.rules.leaf {
                LeafRule::CoversNames => self.why_first_ca_for_names(state),
                LeafRule::MatchesProfile(_) => self.why_first_ca_for_profile(state),
            },
        }
    }

    fn why_replace_ca(&mut self, newest: &Ca) -> Option<String> {
        let ca = &newest.cert;
        if self.next_wake.has_reached(self.ca_due_at(ca)) {
            return Some(format!("CA {ca} has passed two thirds of its lifetime"));
        }
        if self.issuer(newest).is_none() {
            return Some(cannot_sign_reason(ca));
        }
        None
    }

    /// A root is its own leaf, so each renewal of it is a CA rotation.
    fn why_replace_root(&mut self, newest: &Ca, state: &CaState<'_>) -> Option<String> {
        let ca = &newest.cert;
        let Some(pair) = self.issuer(newest) else {
            return Some(cannot_sign_reason(ca));
        };
        if let LeafRule::MatchesProfile(profile) = self.rules.leaf
            && let Some(field) = profile.first_unmet_field(&pair, Strictness::Everything)
        {
            return Some(format!("CA {ca} does not match the Certificate's {field}"));
        }
        if self.holds_users_key_alone(state) {
            return Some("the Secret holds a key with no certificate, and that key is kept".into());
        }
        if state.list.next.is_some() {
            return None;
        }
        // With cert-manager, deleting the Secret is a way to ask for a new CA. The old CA is put
        // back until the new one is trusted.
        if self.snapshot.pair().is_none() && self.history.last_leaf == Some(ca.fingerprint) {
            return Some(format!("the Secret that held CA {ca} was deleted"));
        }
        if state.leaf_is_on_current() {
            self.why_renew_for_profile()
        } else {
            None
        }
    }

    /// Whether the Secret has a key that must be kept, and that belongs to no CA of the list. It
    /// must reach the CA Secret before the old CA is put back over it.
    fn holds_users_key_alone(&self, state: &CaState<'_>) -> bool {
        let (LeafRule::MatchesProfile(profile), Some(key)) = (self.rules.leaf, self.snapshot.key())
        else {
            return false;
        };
        let is_listed = state.list.all().any(|ca| key.matches(&ca.cert));
        profile.keeps_key && profile.fits(key) && self.snapshot.pair().is_none() && !is_listed
    }

    /// For a list with no CA that certkeel can sign with, and a leaf that must cover names.
    fn why_first_ca_for_names(&mut self, state: &CaState<'_>) -> Option<String> {
        let Some(signer) = state.signer else {
            return Some(FIRST_CA_REASON.into());
        };
        let ca = &signer.cert;
        if self.snapshot.origin() == Origin::Issued {
            return Some(format!("the key of CA {ca} is no longer available"));
        }
        // An adopted leaf stays for as long as it would have with its old issuer.
        if self.next_wake.has_reached(ca.renewal_due_at(Author::Other)) {
            return Some(adopted_ca_due_reason(ca));
        }
        self.why_unusable().or_else(|| self.why_renew(None))
    }

    /// For a list with no CA that certkeel can sign with, and a leaf that must match a profile.
    /// What cert-manager left stays until it is due.
    fn why_first_ca_for_profile(&mut self, state: &CaState<'_>) -> Option<String> {
        let (Some(leaf), Some(signer)) = (self.snapshot.leaf(), state.signer) else {
            return Some(FIRST_CA_REASON.into());
        };
        let ca = &signer.cert;
        if ca != leaf && self.next_wake.has_reached(ca.renewal_due_at(ca.author())) {
            return Some(adopted_ca_due_reason(ca));
        }
        self.why_renew_for_profile()
    }
}

fn store_and_clear_request(list: CaList, reason: String) -> Action {
    let write = Write::CaList {
        list,
        answers_request: true,
    };
    Action::new(write, RequiredReads::Secrets, reason)
}

fn cannot_sign_reason(ca: &Cert) -> String {
    format!("CA {ca} cannot sign, because its key is missing or it is outside its validity period")
}

fn adopted_ca_due_reason(ca: &Cert) -> String {
    format!("adopted CA {ca} is due for renewal")
}
