//! How the Secret's leaf relates to the CA list, and which CAs of that list can sign.

use super::planner::Planner;
use crate::{
    clock::Unix,
    model::snapshot::{Ca, CaList},
    pki::{Cert, Chain, Pair},
};

/// The CA list, and where the signer of the Secret's leaf stands in it.
pub(super) struct CaState<'a> {
    pub list: &'a CaList,
    /// The CA of the list that the leaf chains to.
    pub signer: Option<&'a Ca>,
    /// There is a leaf, and the list lacks its signer. The CA Secret was lost, or the leaf is
    /// foreign.
    pub lacks_signer: bool,
}

impl CaState<'_> {
    pub fn leaf_is_on_current(&self) -> bool {
        let current = self.list.current.as_ref();
        current.is_some_and(|current| self.is_signer(&current.cert))
    }

    pub fn is_signer(&self, ca: &Cert) -> bool {
        self.signer.is_some_and(|signer| signer.cert == *ca)
    }

    /// Whether the leaf is under the current CA, and no newer CA is on its way in.
    pub fn has_switched(&self) -> bool {
        self.list.next.is_none() && self.leaf_is_on_current()
    }
}

impl Planner<'_> {
    pub(super) fn ca_state<'l>(&self, list: &'l CaList) -> CaState<'l> {
        let signer = self.signer_in(list);
        CaState {
            list,
            signer,
            lacks_signer: self.snapshot.pair().is_some() && signer.is_none(),
        }
    }

    /// `ca` with its key, if it can sign now.
    pub(super) fn issuer(&self, ca: &Ca) -> Option<Pair> {
        let issuer = match self.user_ca() {
            Some(user_ca) if *user_ca.cert() == ca.cert => user_ca.clone(),
            _ => Pair::new(Chain::of(ca.cert.clone()), ca.key.clone()?).ok()?,
        };
        issuer.cert().is_valid_at(self.now.wall).then_some(issuer)
    }

    /// When a CA that certkeel created or adopted is replaced. A root follows the leaf's schedule.
    pub(super) fn ca_due_at(&self, ca: &Cert) -> Unix {
        if self.leaf_is_root() {
            self.snapshot.renewal_due_at(ca)
        } else {
            ca.renewal_due_at(ca.author())
        }
    }

    /// When certkeel created a CA.
    pub(super) fn ca_created_at(&self, ca: &Cert) -> Unix {
        if self.leaf_is_root() {
            self.snapshot.issued_at(ca)
        } else {
            ca.issued_at(ca.author())
        }
    }

    fn signer_in<'l>(&self, list: &'l CaList) -> Option<&'l Ca> {
        let pair = self.snapshot.pair()?;
        // A root that is renewed with its old key also verifies its predecessor. It must not count
        // as the signer before it is in the Secret, so an exact match comes first.
        if self.leaf_is_root() {
            let mut in_use = list.current.iter().chain(&list.old);
            if let Some(itself) = in_use.find(|ca| ca.cert == *pair.cert()) {
                return Some(itself);
            }
        }
        list.signer_of(pair.chain())
    }
}
