//! The certificate that a replica serves, as PEM, for a server that does not use rustls.

use crate::pki::{Cert, Pair, certs_to_pem};

/// A certificate with its key, and the CAs that go with it. `Debug` does not show the key.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub(crate) pair: Pair,
    pub(crate) cas: Vec<Cert>,
}

impl Certificate {
    /// The leaf and then its intermediates, as in `tls.crt`.
    #[must_use]
    pub fn chain_pem(&self) -> String {
        certs_to_pem(self.pair.chain().certs())
    }

    /// The leaf's private key, as in `tls.key`.
    #[must_use]
    pub fn key_pem(&self) -> String {
        self.pair.key().to_pem().to_string()
    }

    /// Every CA in use, as in `ca.crt`. During a rotation there are several.
    #[must_use]
    pub fn ca_bundle_pem(&self) -> String {
        certs_to_pem(&self.cas)
    }
}
