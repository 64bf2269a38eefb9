//! The trust anchors: which certificates stand for the CA list in `ca.crt` and in the bundles.

use super::planner::Planner;
use crate::{
    model::snapshot::CaList,
    pki::{Cert, Chain},
};

impl Planner<'_> {
    /// The anchors of all CAs in `list`.
    pub(super) fn anchors(&self, list: &CaList) -> Vec<Cert> {
        if !self.rules.bundles_hold_roots {
            return list.certs();
        }
        let listed_cas = list.current.iter().chain(&list.next).chain(&list.old);
        let listed_roots = listed_cas.map(|ca| self.anchor_of(&ca.cert));
        let issuer_roots = self.snapshot.issuer_roots.iter();
        let unexpired_issuer_roots = issuer_roots.filter(|root| root.not_after > self.now.wall);
        // A user may leave a forced-out root in their Secret, and it must not spread from there.
        let wanted_issuer_roots = unexpired_issuer_roots.filter(|root| {
            !self.snapshot.forced_out.contains(root) || self.snapshot.ca_crt().contains(root)
        });

        let mut anchors = Vec::new();
        for root in listed_roots.chain(wanted_issuer_roots.cloned()) {
            if !anchors.contains(&root) && !self.is_revoked(&root) {
                anchors.push(root);
            }
        }
        anchors
    }

    /// The contents of `ca.crt`. The anchor of the leaf's `signer` comes first, because some
    /// programs read only the first certificate.
    pub(super) fn ca_crt_for(&self, list: &CaList, signer: &Cert) -> Vec<Cert> {
        let first = self.anchor_of(signer);
        let mut others = self.anchors(list);
        others.retain(|anchor| *anchor != first);
        [vec![first], others].concat()
    }

    /// What stands for `ca` in a bundle: its root if bundles hold roots and one is known, and
    /// otherwise `ca` itself.
    pub(super) fn anchor_of(&self, ca: &Cert) -> Cert {
        if !self.rules.bundles_hold_roots || ca.is_signed_by(ca) {
            return ca.clone();
        }
        let chain = match self.user_ca() {
            Some(user_ca) if user_ca.cert() == ca => user_ca.chain().clone(),
            _ => Chain::of(ca.clone()),
        };
        let snapshot = self.snapshot;
        let mut known_roots = snapshot.issuer_roots.iter().chain(snapshot.ca_crt());
        let root = known_roots.find(|root| {
            *root != ca && root.not_after > self.now.wall && chain.is_anchored_by(root)
        });
        root.unwrap_or(ca).clone()
    }
}
