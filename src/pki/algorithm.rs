//! The kinds of private key, and their two encodings.

use std::fmt;

use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der},
    rand::SystemRandom,
    rsa::{self, KeySize},
    signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair},
};
use x509_parser::{public_key::PublicKey, x509::SubjectPublicKeyInfo};

use super::{Key, KeyType, PkiError, der, signature as oids};

/// With its size in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Rsa(usize),
    Ecdsa(usize),
    Ed25519,
}

/// How a private key is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyEncoding {
    /// PKCS#1 for RSA and SEC1 for ECDSA. Ed25519 has no such form, and stays PKCS#8.
    Pkcs1,
    /// PKCS#8, with the PEM label `PRIVATE KEY`.
    #[default]
    Pkcs8,
}

impl Algorithm {
    pub fn can_be_made(self) -> bool {
        self == Self::Ed25519 || self.rsa_size().is_some() || self.curve().is_some()
    }

    pub(super) fn of(key: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        if let Ok(PublicKey::RSA(key)) = key.parsed() {
            return Some(Self::Rsa(oids::bits(key.modulus)));
        }
        let curve = key
            .algorithm
            .parameters
            .as_ref()
            .and_then(|curve| curve.as_oid().ok());
        match curve
            .as_ref()
            .unwrap_or(&key.algorithm.algorithm)
            .to_id_string()
            .as_str()
        {
            oids::P256 => Some(Self::Ecdsa(256)),
            oids::P384 => Some(Self::Ecdsa(384)),
            oids::P521 => Some(Self::Ecdsa(521)),
            oids::ED25519 => Some(Self::Ed25519),
            _ => None,
        }
    }

    /// In PKCS#8.
    pub(super) fn generate(self) -> Result<Key, PkiError> {
        if let Some(size) = self.rsa_size() {
            return rsa_as_pkcs8(&rsa::KeyPair::generate(size).map_err(unusable)?);
        }
        let document = match self.curve() {
            Some(curve) => EcdsaKeyPair::generate_pkcs8(curve, &SystemRandom::new()),
            // OpenSSL 3.0 cannot read version 2.
            None if self == Self::Ed25519 => Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new()),
            None => return Err(PkiError::BadKey),
        };
        Key::from_der(document.map_err(unusable)?.as_ref())
    }

    /// Whether `key`, which is of this algorithm, has that encoding.
    pub(super) fn is_encoded(self, key: &Key, encoding: KeyEncoding) -> bool {
        self == Self::Ed25519 || key.encoding() == encoding
    }

    /// The same `key`, which is of this algorithm.
    pub(super) fn encode(self, key: &Key, encoding: KeyEncoding) -> Result<Key, PkiError> {
        const PRIVATE_KEY_FIELD: usize = 2;
        if self.is_encoded(key, encoding) {
            return Ok(key.clone());
        }
        let present = key.der().secret_der();
        match (self.curve(), encoding) {
            (None, KeyEncoding::Pkcs8) => {
                rsa_as_pkcs8(&rsa::KeyPair::from_der(present).map_err(unusable)?)
            }
            (None, KeyEncoding::Pkcs1) => {
                let inner = der::members(present)
                    .and_then(|fields| der::content(fields.get(PRIVATE_KEY_FIELD)?));
                Key::from_der(inner.ok_or(PkiError::BadKey)?)
            }
            (Some(curve), KeyEncoding::Pkcs8) => {
                let pair = EcdsaKeyPair::from_private_key_der(curve, present).map_err(unusable)?;
                Key::from_der(pair.to_pkcs8v1().map_err(unusable)?.as_ref())
            }
            (Some(curve), KeyEncoding::Pkcs1) => {
                let pair = EcdsaKeyPair::from_private_key_der(curve, present).map_err(unusable)?;
                let sec1: EcPrivateKeyRfc5915Der<'_> =
                    pair.private_key().as_der().map_err(unusable)?;
                Key::from_der(sec1.as_ref())
            }
        }
    }

    fn rsa_size(self) -> Option<KeySize> {
        match self {
            Self::Rsa(2048) => Some(KeySize::Rsa2048),
            Self::Rsa(3072) => Some(KeySize::Rsa3072),
            Self::Rsa(4096) => Some(KeySize::Rsa4096),
            Self::Rsa(8192) => Some(KeySize::Rsa8192),
            _ => None,
        }
    }

    fn curve(self) -> Option<&'static EcdsaSigningAlgorithm> {
        match self {
            Self::Ecdsa(256) => Some(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
            Self::Ecdsa(384) => Some(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
            Self::Ecdsa(521) => Some(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
            _ => None,
        }
    }
}

impl From<KeyType> for Algorithm {
    fn from(kind: KeyType) -> Self {
        match kind {
            KeyType::EcdsaP256 => Self::Ecdsa(256),
            KeyType::EcdsaP384 => Self::Ecdsa(384),
            KeyType::Rsa2048 => Self::Rsa(2048),
            KeyType::Rsa4096 => Self::Rsa(4096),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rsa(bits) => write!(out, "RSA {bits}"),
            Self::Ecdsa(bits) => write!(out, "ECDSA {bits}"),
            Self::Ed25519 => write!(out, "Ed25519"),
        }
    }
}

fn rsa_as_pkcs8(pair: &rsa::KeyPair) -> Result<Key, PkiError> {
    let document: Pkcs8V1Der<'_> = pair.as_der().map_err(unusable)?;
    Key::from_der(document.as_ref())
}

fn unusable<Cause>(_: Cause) -> PkiError {
    PkiError::BadKey
}
