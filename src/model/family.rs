//! What a Certificate's rotation needs to know about the other Certificates under the same root.

use std::sync::Arc;

use super::{forced_out::ForcedOut, name::NamespacedName};
use crate::pki::Cert;

/// A root CA and all the Certificates that chain up to it, as seen from one namespace.
///
/// The members may verify each other through their `ca.crt`, and no handshake shows whom a peer
/// trusts. So a new CA signs only when the members have it, and an old CA stays until their leaves
/// have expired. A webhook that is not a Certificate has the empty default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Family {
    pub in_namespace: Members,
    /// The members in all namespaces. Those of another namespace may delay this one only so long.
    pub everywhere: Arc<Members>,
    /// The record on the Secret at the top of the chain.
    pub forced_out: ForcedOut,
}

/// A summary of some members. A renewal does not change it, and so wakes no other member's task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// There are two or more.
    pub are_several: bool,
    /// The longest lifetime among their leaves, in seconds.
    pub longest_leaf: i64,
    /// Each different `ca.crt` among them.
    pub trust: Vec<MemberTrust>,
}

/// The contents of a `ca.crt`, and the first Certificate that has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberTrust {
    pub certificate: NamespacedName,
    pub cas: Vec<Cert>,
}

impl Members {
    /// A Certificate whose `ca.crt` lacks `ca`.
    pub fn first_without(&self, ca: &Cert) -> Option<&NamespacedName> {
        let lacking = self.trust.iter().find(|trust| !trust.cas.contains(ca))?;
        Some(&lacking.certificate)
    }

    /// The CAs that every one of them has in its `ca.crt`.
    pub fn common_cas(&self) -> impl Iterator<Item = &Cert> {
        let of_first = self.trust.iter().take(1).flat_map(|trust| &trust.cas);
        of_first.filter(|ca| self.first_without(ca).is_none())
    }
}
