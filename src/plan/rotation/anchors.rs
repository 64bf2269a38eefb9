//! Where a `Certificate` differs from a webhook: what it asks for is exact, and it may be a root CA itself.

use super::{Planner, action::Change, ca_list::Authority};
use crate::{
    clock::Unix,
    model::snapshot::{Ca, CaList},
    pki::{Cert, Chain, Profile, Strictness},
    settings::{LeafRule, Signer},
};

impl<'a> Planner<'a> {
    /// The CAs for `ca.crt` and the bundles. Some programs read only the first, so that is the leaf's `signer`.
    pub(super) fn listed(&self, list: &CaList, signer: Option<&Cert>) -> Vec<Cert> {
        let (mut listed, first) = (self.anchors_in(list), signer.map(|ca| self.anchor_of(ca)));
        listed.sort_by_key(|ca| Some(ca) != first.as_ref());
        listed
    }

    /// For a Certificate these are roots.
    fn anchors_in(&self, list: &CaList) -> Vec<Cert> {
        if !self.rules.bundles_hold_roots {
            return list.certs();
        }
        let own = list
            .current
            .iter()
            .chain(&list.next)
            .chain(&list.old)
            .map(|ca| self.anchor_of(&ca.cert));
        let announced = self
            .snapshot
            .issuer_roots
            .iter()
            .filter(|ca| ca.not_after > self.now.wall)
            .cloned();
        let mut listed = Vec::new();
        for ca in own.chain(announced) {
            if !listed.contains(&ca) {
                listed.push(ca);
            }
        }
        listed
    }

    /// What stands for `ca` in a bundle.
    pub(super) fn anchor_of(&self, ca: &Cert) -> Cert {
        if !self.rules.bundles_hold_roots || ca.is_signed_by(ca) {
            return ca.clone();
        }
        let chain = match self.user_ca() {
            Some(user) if user.cert() == ca => user.chain().clone(),
            _ => Chain::of(ca.clone()),
        };
        let mut known = self
            .snapshot
            .issuer_roots
            .iter()
            .chain(self.snapshot.ca_crt());
        known
            .find(|root| {
                *root != ca && root.not_after > self.now.wall && chain.is_anchored_by(root)
            })
            .unwrap_or(ca)
            .clone()
    }

    /// A root that is renewed with its old key vouches for its predecessor, and is not yet in the Secret.
    pub(super) fn signer_in<'l>(&self, list: &'l CaList) -> Option<&'l Ca> {
        let pair = self.snapshot.pair()?;
        let itself = list
            .current
            .iter()
            .chain(&list.old)
            .find(|ca| self.is_root() && ca.cert == *pair.cert());
        itself.or_else(|| list.signer_of(pair.chain()))
    }

    pub(super) fn why_renew_certificate(&mut self) -> Option<String> {
        let leaf = self.snapshot.leaf()?;
        if let Some(reason) = self.why_renew_early() {
            return Some(reason);
        }
        self.next_wake
            .has_reached(self.snapshot.renewal_due_at(leaf))
            .then(|| format!("leaf {leaf} has reached its renewalTime"))
    }

    pub(super) fn why_renew_early(&self) -> Option<String> {
        let (secret, leaf) = (self.snapshot.serving.get()?, self.snapshot.leaf()?);
        if secret.renewal_requested {
            return Some("a renewal was requested".into());
        }
        if self.now.wall < leaf.not_before {
            return Some(format!("leaf {leaf} is not valid yet"));
        }
        secret
            .unmet_field
            .map(|field| format!("leaf {leaf} does not follow the Certificate's {field}"))
    }

    /// For a list that has no CA of ours yet. What cert-manager left stays until it is due.
    pub(super) fn why_first_ca(&mut self, authority: &Authority<'_>) -> Option<String> {
        let (Some(leaf), Some(signer)) = (self.snapshot.leaf(), authority.signer) else {
            return Some("there is no CA to sign with".into());
        };
        if signer.cert != *leaf
            && self
                .next_wake
                .has_reached(signer.cert.renewal_due_at(signer.cert.author()))
        {
            return Some(format!("adopted CA {} is due", signer.cert));
        }
        self.why_renew_certificate()
    }

    /// A root is its own leaf, so each renewal of it is a CA rotation.
    pub(super) fn why_new_root(
        &mut self,
        newest: &Ca,
        authority: &Authority<'_>,
    ) -> Option<String> {
        let ca = &newest.cert;
        let Some(pair) = self.issuer(newest) else {
            return Some(format!(
                "CA {ca} cannot sign: its key is gone or its dates are wrong"
            ));
        };
        if let LeafRule::MatchesProfile(profile) = self.rules.leaf
            && let Some(field) = profile.first_unmet_field(&pair, Strictness::Everything)
        {
            return Some(format!("CA {ca} does not follow the Certificate's {field}"));
        }
        if authority.list.next.is_some() {
            return None;
        }
        // With cert-manager this is a way to ask for a new CA. The old one comes back until the new one is trusted.
        if self.snapshot.pair().is_none() && self.ledger.last_leaf == Some(ca.fingerprint) {
            return Some("its Secret was deleted".into());
        }
        if authority.leaf_is_on_current() {
            self.why_renew_certificate()
        } else {
            None
        }
    }

    /// The change that adds a new CA to `list`.
    pub(super) fn new_ca(&self, list: CaList) -> Change {
        let profile = match self.rules.leaf {
            LeafRule::MatchesProfile(profile) if self.is_root() => profile.clone(),
            _ => Profile::for_ca(self.spec.key_type, self.spec.ca_lifetime),
        };
        Change::NewCa {
            list,
            profile,
            present: self.snapshot.pair().cloned(),
        }
    }

    /// Whether the leaf is a root CA that signs itself.
    pub(super) fn is_root(&self) -> bool {
        self.spec.signer == Signer::Itself
    }

    /// When a CA that certkeel made or adopted for a Certificate is replaced.
    pub(super) fn due_as_ca(&self, ca: &Cert) -> Unix {
        if self.is_root() {
            self.snapshot.renewal_due_at(ca)
        } else {
            ca.renewal_due_at(ca.author())
        }
    }
}
