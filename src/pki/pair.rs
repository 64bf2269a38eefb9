//! A certificate chain with its key.

use super::{Cert, Chain, Key, PkiError, certs_from_pem};

/// A chain and the key of its first certificate. The two always match.
#[derive(Clone, Debug)]
pub struct Pair {
    chain: Chain,
    key: Key,
}

impl Pair {
    pub fn new(chain: Chain, key: Key) -> Result<Self, PkiError> {
        if key.matches(chain.leaf()) {
            Ok(Self { chain, key })
        } else {
            Err(PkiError::Mismatch)
        }
    }

    pub fn from_pem(certs: &[u8], key: &[u8]) -> Result<Self, PkiError> {
        Self::new(Chain::new(certs_from_pem(certs)?)?, Key::from_pem(key)?)
    }

    pub fn cert(&self) -> &Cert {
        self.chain.leaf()
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    pub fn key(&self) -> &Key {
        &self.key
    }
}

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}
