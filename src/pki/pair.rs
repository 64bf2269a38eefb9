//! A certificate chain with its private key, as in the `tls.crt` and `tls.key` of a Secret.

use super::{cert::Cert, chain::Chain, error::PkiError, key::Key, pem::certs_from_pem};

/// A chain and the private key of its first certificate. The two always match.
#[derive(Clone, Debug)]
pub struct Pair {
    chain: Chain,
    key: Key,
}

impl Pair {
    /// Fails if `key` does not belong to the first certificate of `chain`.
    pub fn new(chain: Chain, key: Key) -> Result<Self, PkiError> {
        if !key.matches(chain.leaf()) {
            return Err(PkiError::Mismatch);
        }
        Ok(Self { chain, key })
    }

    /// Reads all certificates in `certs` and the first key in `key`, which may be the same text.
    pub fn from_pem(certs: &[u8], key: &[u8]) -> Result<Self, PkiError> {
        let chain = Chain::new(certs_from_pem(certs)?)?;
        let key = Key::from_pem(key)?;
        Self::new(chain, key)
    }

    /// The certificate that the key belongs to.
    pub fn cert(&self) -> &Cert {
        self.chain.leaf()
    }

    /// That certificate, and those that are sent along with it.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The private key.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

/// Equal chains imply the same key, so only the chains are compared. The key's encoding may differ.
impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}
