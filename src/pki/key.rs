//! Private keys: generating them, reading and writing them, and changing their encoding.

use std::{fmt, sync::Arc};

use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der},
    rand::SystemRandom,
    rsa,
    signature::{EcdsaKeyPair, Ed25519KeyPair},
};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type, pki_types::PrivateKeyDer, sign::SigningKey,
};
use x509_parser::{asn1_rs::FromDer, x509::SubjectPublicKeyInfo};
use zeroize::Zeroizing;

use super::{
    algorithm::{Algorithm, KeyEncoding},
    cert::Cert,
    der,
    error::PkiError,
    pem,
};

/// A private key that can sign. It is wiped when its last clone is dropped, and `Debug` shows none
/// of it.
#[derive(Clone)]
pub struct Key {
    der: Arc<Zeroizing<PrivateKeyDer<'static>>>,
    signer: Arc<dyn SigningKey>,
}

impl Key {
    /// Reads the first private key in the text.
    pub fn from_pem(text: &[u8]) -> Result<Self, PkiError> {
        for block in pem::blocks(text)? {
            if block.is_private_key() {
                return Self::from_der(&block.der);
            }
        }
        Err(PkiError::NoKey)
    }

    /// Every usable private key in the text. There are none if any PEM block is broken.
    pub fn all_from_pem(text: &[u8]) -> Vec<Self> {
        let blocks = pem::blocks(text).unwrap_or_default();
        blocks
            .iter()
            .filter(|block| block.is_private_key())
            .filter_map(|block| Self::from_der(&block.der).ok())
            .collect()
    }

    /// Writes the key in the encoding that it has.
    pub fn to_pem(&self) -> Zeroizing<String> {
        let label = match self.der() {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        Zeroizing::new(pem::encode(label, self.der().secret_der()))
    }

    /// Its DER, in the encoding that it has.
    #[cfg(feature = "cli")]
    pub fn secret_der(&self) -> &[u8] {
        self.der().secret_der()
    }

    /// The same key in PKCS#8.
    #[cfg(feature = "cli")]
    pub(super) fn to_pkcs8(&self) -> Result<Self, PkiError> {
        let algorithm = self.algorithm().ok_or(PkiError::BadKey)?;
        self.to_encoding(algorithm, KeyEncoding::Pkcs8)
    }

    /// The encoding that the key was read or generated in.
    pub fn encoding(&self) -> KeyEncoding {
        match self.der() {
            PrivateKeyDer::Pkcs8(_) => KeyEncoding::Pkcs8,
            _ => KeyEncoding::Pkcs1,
        }
    }

    /// Whether this is the private key of `cert`.
    pub fn matches(&self, cert: &Cert) -> bool {
        self.signer
            .public_key()
            .is_some_and(|public_key| *public_key == *cert.public_key)
    }

    /// Its algorithm and size, or `None` if certkeel does not know them.
    pub(super) fn algorithm(&self) -> Option<Algorithm> {
        let public_key = self.signer.public_key()?;
        let (_, parsed) = SubjectPublicKeyInfo::from_der(&public_key).ok()?;
        Algorithm::of(&parsed)
    }

    /// The key as rustls needs it to sign handshakes.
    pub fn signer(&self) -> Arc<dyn SigningKey> {
        self.signer.clone()
    }

    /// Generates a key in PKCS#8.
    pub(super) fn generate(algorithm: Algorithm) -> Result<Self, PkiError> {
        if let Some(size) = algorithm.rsa_size() {
            let key_pair = rsa::KeyPair::generate(size).map_err(bad_key)?;
            return Self::rsa_in_pkcs8(&key_pair);
        }
        let random = SystemRandom::new();
        let document = if let Some(curve) = algorithm.curve() {
            EcdsaKeyPair::generate_pkcs8(curve, &random)
        } else if algorithm == Algorithm::Ed25519 {
            // OpenSSL 3.0 cannot read version 2 of PKCS#8.
            Ed25519KeyPair::generate_pkcs8v1(&random)
        } else {
            return Err(PkiError::BadKey);
        };
        Self::from_der(document.map_err(bad_key)?.as_ref())
    }

    /// Whether this key, which must be of `algorithm`, is written as `encoding` asks. Ed25519 has
    /// only one form, which satisfies both encodings.
    pub(super) fn has_encoding(&self, algorithm: Algorithm, encoding: KeyEncoding) -> bool {
        algorithm == Algorithm::Ed25519 || self.encoding() == encoding
    }

    /// The same key, which must be of `algorithm`, written as `encoding` asks.
    pub(super) fn to_encoding(
        &self,
        algorithm: Algorithm,
        encoding: KeyEncoding,
    ) -> Result<Self, PkiError> {
        if self.has_encoding(algorithm, encoding) {
            return Ok(self.clone());
        }
        let secret = self.der().secret_der();
        let Some(curve) = algorithm.curve() else {
            return Self::convert_rsa(secret, encoding);
        };
        let key_pair = EcdsaKeyPair::from_private_key_der(curve, secret).map_err(bad_key)?;
        match encoding {
            KeyEncoding::Pkcs8 => Self::from_der(key_pair.to_pkcs8v1().map_err(bad_key)?.as_ref()),
            KeyEncoding::Pkcs1 => {
                let sec1: EcPrivateKeyRfc5915Der<'_> =
                    key_pair.private_key().as_der().map_err(bad_key)?;
                Self::from_der(sec1.as_ref())
            }
        }
    }

    /// The key as rcgen needs it to sign certificates.
    pub(super) fn for_rcgen(&self) -> Result<Zeroizing<rcgen::KeyPair>, PkiError> {
        let key_pair = rcgen::KeyPair::try_from(self.der()).map_err(bad_key)?;
        Ok(Zeroizing::new(key_pair))
    }

    /// Detects the encoding from the content and not from a PEM label, since some tools put PKCS#1
    /// under the label of PKCS#8.
    fn from_der(der: &[u8]) -> Result<Self, PkiError> {
        let borrowed = PrivateKeyDer::try_from(der).map_err(bad_key)?;
        let der = Zeroizing::new(borrowed.clone_key());
        let signer = any_supported_type(&der).map_err(bad_key)?;
        Ok(Self {
            der: Arc::new(der),
            signer,
        })
    }

    /// Converts an RSA key to `encoding` from the other one.
    fn convert_rsa(secret: &[u8], encoding: KeyEncoding) -> Result<Self, PkiError> {
        match encoding {
            KeyEncoding::Pkcs8 => {
                let key_pair = rsa::KeyPair::from_der(secret).map_err(bad_key)?;
                Self::rsa_in_pkcs8(&key_pair)
            }
            KeyEncoding::Pkcs1 => {
                let pkcs1 = key_inside_pkcs8(secret).ok_or(PkiError::BadKey)?;
                Self::from_der(pkcs1)
            }
        }
    }

    fn rsa_in_pkcs8(key_pair: &rsa::KeyPair) -> Result<Self, PkiError> {
        let document: Pkcs8V1Der<'_> = key_pair.as_der().map_err(bad_key)?;
        Self::from_der(document.as_ref())
    }

    fn der(&self) -> &PrivateKeyDer<'static> {
        &self.der
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Key(hidden)")
    }
}

/// The `privateKey` field of a PKCS#8 document. For RSA, it holds the key in PKCS#1.
fn key_inside_pkcs8(document: &[u8]) -> Option<&[u8]> {
    const PRIVATE_KEY_FIELD: usize = 2;
    let fields = der::members(document)?;
    der::content(fields.get(PRIVATE_KEY_FIELD)?)
}

/// Discards a library's error, so that no message can quote a key.
fn bad_key<Cause>(_: Cause) -> PkiError {
    PkiError::BadKey
}
