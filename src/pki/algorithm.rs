//! The algorithms that a key can have, and the two ways to write a private key.

use std::fmt;

use aws_lc_rs::{
    rsa::KeySize,
    signature::{self, EcdsaSigningAlgorithm},
};
use x509_parser::{public_key::PublicKey, x509::SubjectPublicKeyInfo};

use super::{der, oid};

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

/// The algorithm and size of a key. [`KeyType`] lists the few that the settings offer, while this
/// also covers what a Certificate may ask for and what a foreign certificate may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// RSA with a modulus of this many bits.
    Rsa(usize),
    /// ECDSA on the NIST curve with this many bits.
    Ecdsa(usize),
    /// Ed25519, which has only one size.
    Ed25519,
}

impl Algorithm {
    /// Whether certkeel can generate a key of this algorithm and size.
    #[cfg(feature = "cli")]
    pub fn can_be_generated(self) -> bool {
        self == Self::Ed25519 || self.rsa_size().is_some() || self.curve().is_some()
    }

    /// The algorithm of a public key, or `None` if certkeel does not know it.
    pub(super) fn of(key: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        if let Ok(PublicKey::RSA(key)) = key.parsed() {
            return Some(Self::Rsa(der::bit_length(key.modulus)));
        }
        // An ECDSA key names its curve in the parameters. An Ed25519 key has no parameters.
        let parameters = key.algorithm.parameters.as_ref();
        let curve = parameters.and_then(|parameters| parameters.as_oid().ok());
        let identifier = curve.as_ref().unwrap_or(&key.algorithm.algorithm);
        match identifier.to_id_string().as_str() {
            oid::P256 => Some(Self::Ecdsa(256)),
            oid::P384 => Some(Self::Ecdsa(384)),
            oid::P521 => Some(Self::Ecdsa(521)),
            oid::ED25519 => Some(Self::Ed25519),
            _ => None,
        }
    }

    /// `None` unless this is RSA of a size that aws-lc can generate.
    pub(super) fn rsa_size(self) -> Option<KeySize> {
        match self {
            Self::Rsa(2048) => Some(KeySize::Rsa2048),
            Self::Rsa(3072) => Some(KeySize::Rsa3072),
            Self::Rsa(4096) => Some(KeySize::Rsa4096),
            Self::Rsa(8192) => Some(KeySize::Rsa8192),
            _ => None,
        }
    }

    /// `None` unless this is ECDSA on a curve that certkeel supports.
    pub(super) fn curve(self) -> Option<&'static EcdsaSigningAlgorithm> {
        match self {
            Self::Ecdsa(256) => Some(&signature::ECDSA_P256_SHA256_ASN1_SIGNING),
            Self::Ecdsa(384) => Some(&signature::ECDSA_P384_SHA384_ASN1_SIGNING),
            Self::Ecdsa(521) => Some(&signature::ECDSA_P521_SHA512_ASN1_SIGNING),
            _ => None,
        }
    }
}

impl From<KeyType> for Algorithm {
    fn from(key_type: KeyType) -> Self {
        match key_type {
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
