//! "Foreign certificates": whether one is adopted, and how it is served for as long as it is not.

use std::time::Duration;

use super::{
    awaited::Awaited,
    left_alone::LeftAlone,
    planner::{Planner, SecretsPlan},
};
use crate::{
    clock::rfc3339,
    model::{problem::Cause, snapshot::Origin},
    pki::{Author, Cert},
    settings::{Adoption, flags},
    text::list_first_few,
};

/// Keeps an issuer that still runs from drawing certkeel into a fight over the Secret.
const PAUSE_BETWEEN_ADOPTIONS: Duration = Duration::from_secs(30);
/// How long a rival issuer is reported after it has replaced our leaf, even if its certificate is
/// then adopted.
const RIVAL_REPORTED_FOR: Duration = Duration::from_secs(600);

impl Planner<'_> {
    /// `None` if the Secret holds nothing foreign, if that may be adopted now, or if the settings
    /// leave the Secret to another issuer.
    pub(super) fn why_left_alone(&mut self) -> Option<LeftAlone> {
        let secret = self.snapshot.serving.get()?;
        if self.follows_other_issuer() || !secret.holds_foreign_data {
            return None;
        }
        // A cert-manager that still runs renews its leaf before the last sixth.
        if secret.was_rewritten_by_cert_manager
            && let Some(leaf) = self.snapshot.leaf()
            && !self
                .next_wake
                .has_reached(leaf.last_sixth_starts_at(Author::Other))
        {
            return Some(LeftAlone::CertManager);
        }
        match self.rules.adoption {
            Adoption::Never => return Some(LeftAlone::NotAsked),
            Adoption::OnlyOnce if secret.was_ours => return Some(LeftAlone::Overwritten),
            _ => {}
        }
        if let Some(adopted_at) = self.history.adopted_at
            && !self
                .next_wake
                .has_passed(adopted_at + PAUSE_BETWEEN_ADOPTIONS)
        {
            return Some(LeftAlone::Rewritten);
        }
        let leaf = self.snapshot.leaf();
        let is_missing_or_expired =
            leaf.is_none_or(|leaf| self.next_wake.has_reached(leaf.not_after));
        if self.rules.adoption != Adoption::WhenEveryPodRunsCertkeel {
            return None;
        }
        // New Pods cannot start on a leaf that does not work, so the old Pods would never go.
        if is_missing_or_expired || self.why_unusable().is_some() {
            return None;
        }
        self.why_pods_delay_adoption()
    }

    /// Writes no Secret, and has the bundles trust whatever the serving Secret holds.
    pub(super) fn follow_foreign_secret(&mut self) -> SecretsPlan {
        let Some(pair) = self.snapshot.pair() else {
            return SecretsPlan {
                awaited: Some(self.wait_for_usable_pair()),
                ..SecretsPlan::default()
            };
        };
        self.note_expiring_foreign_leaf(pair.cert());
        let mut cas = self.snapshot.cas_of_secret(self.now.wall);
        let signer = cas
            .iter()
            .find(|ca| pair.chain().is_anchored_by(ca))
            .cloned();
        cas.extend(self.served_cas_besides(&cas));
        SecretsPlan {
            cas,
            signer,
            ..SecretsPlan::default()
        }
    }

    /// Reports a tool that has replaced certkeel's certificate.
    pub(super) fn note_rival_issuer(&mut self, left_alone: Option<&LeftAlone>) {
        let secret = &self.spec.secret;
        let overwritten_at = self.history.overwritten_at;
        let was_just_overwritten =
            overwritten_at.is_some_and(|at| !self.next_wake.has_passed(at + RIVAL_REPORTED_FOR));
        let is_foreign_despite_own_ca = left_alone.is_some() && self.has_current_ca();
        if let Some(why @ (LeftAlone::Overwritten | LeftAlone::CertManager)) = left_alone {
            self.note(Cause::RivalIssuer, secret, why.explain(self.spec));
        } else if !self.follows_other_issuer()
            && (was_just_overwritten || is_foreign_despite_own_ca)
        {
            let message = format!(
                "something else has replaced certkeel's certificate in Secret {secret}: stop it. \
                 The Secret's managedFields name the writer"
            );
            self.note(Cause::RivalIssuer, secret, message);
        }
    }

    /// Reports what another tool has left in the Secret, and will go stale under certkeel.
    pub(super) fn note_stale_keys(&mut self) {
        let Some(serving) = self.snapshot.serving.get() else {
            return;
        };
        if serving.stale_keys.is_empty()
            || serving.origin == Origin::Foreign
            || self.follows_other_issuer()
        {
            return;
        }
        let secret = &self.spec.secret;
        let message = format!(
            "Secret {secret} also holds {}, which certkeel does not renew, so a webhook that loads \
             it will expire: have the webhook load {} and {}, and remove that key",
            list_first_few(&serving.stale_keys),
            self.spec.keys.cert,
            self.spec.keys.key
        );
        self.note(Cause::StaleSecretKey, secret, message);
    }

    fn why_pods_delay_adoption(&self) -> Option<LeftAlone> {
        let Some(pods) = &self.snapshot.pods else {
            return Some(LeftAlone::PodsUnknown);
        };
        let without_certkeel = pods.iter().filter(|pod| !pod.runs_certkeel);
        let names: Vec<String> = without_certkeel.map(|pod| pod.name.clone()).collect();
        if names.is_empty() {
            None
        } else {
            Some(LeftAlone::OtherPods(names))
        }
    }

    /// The wait for a Secret with no usable pair. It is also reported as a problem, unless the
    /// settings say that another issuer will fill the Secret.
    fn wait_for_usable_pair(&mut self) -> Awaited {
        let secret = &self.spec.secret;
        let serving = self.snapshot.serving.get();
        let parse_error = serving.and_then(|serving| serving.parse_error.clone());
        if !self.follows_other_issuer() {
            let why = match &parse_error {
                Some(error) => error.to_string(),
                None => "it has only a CA".into(),
            };
            let message = format!(
                "Secret {secret} holds data that certkeel did not write and cannot use ({why}), \
                 and is left untouched: put a valid pair into it, or set {} to have it overwritten",
                self.spec.setting(flags::ADOPT.name)
            );
            self.note(Cause::ForeignSecret, secret, message);
        }
        Awaited::OtherIssuer {
            secret: secret.clone(),
            flaw: parse_error,
        }
    }

    fn note_expiring_foreign_leaf(&mut self, leaf: &Cert) {
        let warn_at = leaf.last_sixth_starts_at(Author::Other);
        if self.next_wake.has_reached(warn_at) {
            let secret = &self.spec.secret;
            let expiry = rfc3339(leaf.not_after);
            let mut message = format!(
                "the certificate in Secret {secret} ends at {expiry}, and certkeel does not renew \
                 it: have its issuer renew it"
            );
            if self.rules.adoption == Adoption::Never && !self.follows_other_issuer() {
                message += &format!(", or set {}", self.spec.setting(flags::ADOPT.name));
            }
            self.note(Cause::ForeignCertificateExpiring, leaf, message);
        }
    }
}
