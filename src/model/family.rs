//! What a Certificate's rotation needs to know about the other Certificates under the same root.

use crate::pki::Cert;

/// A summary of one family, which is a root CA and all the Certificates that chain up to it.
///
/// The members may verify each other through their `ca.crt`, and no handshake shows whom a peer
/// trusts. So a new CA signs only when every member has it, and an old CA stays until every
/// member's leaf has expired. A webhook that is not a Certificate has the empty default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Family {
    /// The CAs that every member has in its `ca.crt`.
    pub common: Vec<Cert>,
    /// The longest lifetime among the members' leaves, in seconds.
    pub longest_leaf: i64,
}
