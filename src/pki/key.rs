//! Private keys.

use std::{fmt, sync::Arc};

use rcgen::KeyPair;
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{PrivateKeyDer, pem::SectionKind},
    sign::SigningKey,
};
use zeroize::Zeroizing;

use super::{Cert, KeyEncoding, PkiError, pem};

/// The algorithm of the keys that certkeel makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyType {
    /// ECDSA on P-256.
    #[default]
    EcdsaP256,
    /// ECDSA on P-384.
    EcdsaP384,
    /// RSA with 2048 bits.
    Rsa2048,
    /// RSA with 4096 bits.
    Rsa4096,
}

/// A private key that can sign. It is wiped when dropped, and `Debug` shows none of it.
#[derive(Clone)]
pub struct Key {
    der: Arc<Zeroizing<PrivateKeyDer<'static>>>,
    signer: Arc<dyn SigningKey>,
}

impl Key {
    pub fn from_pem(text: &[u8]) -> Result<Self, PkiError> {
        use SectionKind::{EcPrivateKey, PrivateKey, RsaPrivateKey};
        let blocks = pem::blocks(text)?;
        let block = blocks
            .iter()
            .find(|(kind, _)| matches!(kind, PrivateKey | RsaPrivateKey | EcPrivateKey));
        Self::from_der(&block.ok_or(PkiError::NoKey)?.1)
    }

    /// Every key that can be read from the text.
    pub fn all_from_pem(text: &[u8]) -> Vec<Self> {
        pem::blocks(text)
            .unwrap_or_default()
            .iter()
            .filter_map(|(_, der)| Self::from_der(der).ok())
            .collect()
    }

    /// The content tells the format, since some tools put PKCS#1 under the PKCS#8 label.
    pub(super) fn from_der(der: &[u8]) -> Result<Self, PkiError> {
        let der = Zeroizing::new(
            PrivateKeyDer::try_from(der)
                .map_err(|_| PkiError::BadKey)?
                .clone_key(),
        );
        let signer = any_supported_type(&der).map_err(|_| PkiError::BadKey)?;
        Ok(Self {
            der: Arc::new(der),
            signer,
        })
    }

    pub fn to_pem(&self) -> Zeroizing<String> {
        let label = match **self.der {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Zeroizing::new(pem::encode(label, self.der.secret_der()))
    }

    pub fn encoding(&self) -> KeyEncoding {
        if matches!(self.der(), PrivateKeyDer::Pkcs8(_)) {
            KeyEncoding::Pkcs8
        } else {
            KeyEncoding::Pkcs1
        }
    }

    pub fn matches(&self, cert: &Cert) -> bool {
        self.signer
            .public_key()
            .is_some_and(|public| *public == *cert.public_key)
    }

    pub fn signer(&self) -> Arc<dyn SigningKey> {
        self.signer.clone()
    }

    pub(super) fn der(&self) -> &PrivateKeyDer<'static> {
        &self.der
    }

    pub(super) fn for_rcgen(&self) -> Result<Zeroizing<KeyPair>, PkiError> {
        KeyPair::try_from(&**self.der)
            .map(Zeroizing::new)
            .map_err(|_| PkiError::BadKey)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Key(hidden)")
    }
}
