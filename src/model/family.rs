//! The Certificates under one root.

use crate::pki::Cert;

/// The Certificates under one root, that root included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Family {
    /// The CAs that each of them has in `ca.crt`.
    pub common: Vec<Cert>,
    /// In seconds.
    pub longest_leaf: i64,
}
