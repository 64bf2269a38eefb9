//! Checks whether one certificate's key signed another certificate.
//!
//! x509-parser has such a check too, but it lacks P-521, and ECDSA with SHA-512.

use aws_lc_rs::signature::{self as algorithms, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::{
    certificate::X509Certificate, parse_x509_certificate, public_key::PublicKey,
    signature_algorithm::RsaSsaPssParams,
};

use super::{der, oid};

/// The result of checking a certificate's signature with a CA's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// The CA made it.
    Valid,
    /// The CA did not make it.
    Invalid,
    /// It uses MD5 or SHA-1. API servers refuse those whoever signed, so it was not checked.
    Weak,
    /// It uses an algorithm, or a size of key, that certkeel cannot check.
    Unchecked,
}

#[derive(Clone, Copy)]
enum HashFunction {
    Sha256,
    Sha384,
    Sha512,
}

/// Checks the signature of `cert` with the public key of `issuer`. Both are certificates in DER.
pub fn check(cert: &[u8], issuer: &[u8]) -> Signature {
    let Ok((_, cert)) = parse_x509_certificate(cert) else {
        return Signature::Invalid;
    };
    let Ok((_, issuer)) = parse_x509_certificate(issuer) else {
        return Signature::Invalid;
    };
    let algorithm = match choose_algorithm(&cert, &issuer) {
        Ok(algorithm) => algorithm,
        Err(result) => return result,
    };
    let key = UnparsedPublicKey::new(algorithm, &issuer.public_key().subject_public_key.data);
    match key.verify(cert.tbs_certificate.as_ref(), &cert.signature_value.data) {
        Ok(()) => Signature::Valid,
        Err(_) => Signature::Invalid,
    }
}

/// The algorithm with which to check the signature. If there is none, `Err` holds the result of
/// the whole check.
fn choose_algorithm(
    cert: &X509Certificate,
    issuer: &X509Certificate,
) -> Result<&'static dyn VerificationAlgorithm, Signature> {
    use HashFunction::{Sha256, Sha384, Sha512};

    let signature_type = cert.signature_algorithm.algorithm.to_id_string();
    let key_type = issuer.public_key().algorithm.algorithm.to_id_string();
    let algorithm = match (signature_type.as_str(), key_type.as_str()) {
        (oid::RSA_WITH_MD5 | oid::RSA_WITH_SHA1 | oid::ECDSA_WITH_SHA1, _) => {
            return Err(Signature::Weak);
        }
        (oid::RSA_WITH_SHA256, oid::RSA) => rsa_pkcs1(Sha256, issuer),
        (oid::RSA_WITH_SHA384, oid::RSA) => rsa_pkcs1(Sha384, issuer),
        (oid::RSA_WITH_SHA512, oid::RSA) => rsa_pkcs1(Sha512, issuer),
        (oid::RSA_PSS, oid::RSA) if rsa_bits(issuer) >= 2048 => rsa_pss(cert),
        (oid::ECDSA_WITH_SHA256, oid::EC) => ecdsa(Sha256, issuer),
        (oid::ECDSA_WITH_SHA384, oid::EC) => ecdsa(Sha384, issuer),
        (oid::ECDSA_WITH_SHA512, oid::EC) => ecdsa(Sha512, issuer),
        (oid::ED25519, oid::ED25519) => return Ok(&algorithms::ED25519),
        // The issuer's type of key cannot make this type of signature.
        (
            oid::RSA_WITH_SHA256
            | oid::RSA_WITH_SHA384
            | oid::RSA_WITH_SHA512
            | oid::ECDSA_WITH_SHA256
            | oid::ECDSA_WITH_SHA384
            | oid::ECDSA_WITH_SHA512
            | oid::ED25519,
            _,
        ) => return Err(Signature::Invalid),
        _ => None,
    };
    algorithm.ok_or(Signature::Unchecked)
}

fn rsa_pkcs1(
    hash: HashFunction,
    issuer: &X509Certificate,
) -> Option<&'static dyn VerificationAlgorithm> {
    use HashFunction::{Sha256, Sha384, Sha512};

    match (hash, rsa_bits(issuer)) {
        (Sha256, 1024..=8192) => Some(&algorithms::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY),
        (Sha384, 2048..=8192) => Some(&algorithms::RSA_PKCS1_2048_8192_SHA384),
        (Sha512, 1024..=8192) => Some(&algorithms::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY),
        _ => None,
    }
}

/// aws-lc checks RSA-PSS only with a salt that is as long as the hash.
fn rsa_pss(cert: &X509Certificate) -> Option<&'static dyn VerificationAlgorithm> {
    let parameters = cert.signature_algorithm.parameters.as_ref()?;
    let parameters = RsaSsaPssParams::try_from(parameters).ok()?;
    let hash = parameters.hash_algorithm_oid().to_id_string();
    match (hash.as_str(), parameters.salt_length()) {
        (oid::SHA256, 32) => Some(&algorithms::RSA_PSS_2048_8192_SHA256),
        (oid::SHA384, 48) => Some(&algorithms::RSA_PSS_2048_8192_SHA384),
        (oid::SHA512, 64) => Some(&algorithms::RSA_PSS_2048_8192_SHA512),
        _ => None,
    }
}

fn ecdsa(
    hash: HashFunction,
    issuer: &X509Certificate,
) -> Option<&'static dyn VerificationAlgorithm> {
    use HashFunction::{Sha256, Sha384, Sha512};

    let parameters = issuer.public_key().algorithm.parameters.as_ref()?;
    let curve = parameters.as_oid().ok()?.to_id_string();
    match (curve.as_str(), hash) {
        (oid::P256, Sha256) => Some(&algorithms::ECDSA_P256_SHA256_ASN1),
        (oid::P256, Sha384) => Some(&algorithms::ECDSA_P256_SHA384_ASN1),
        (oid::P256, Sha512) => Some(&algorithms::ECDSA_P256_SHA512_ASN1),
        (oid::P384, Sha256) => Some(&algorithms::ECDSA_P384_SHA256_ASN1),
        (oid::P384, Sha384) => Some(&algorithms::ECDSA_P384_SHA384_ASN1),
        (oid::P384, Sha512) => Some(&algorithms::ECDSA_P384_SHA512_ASN1),
        (oid::P521, Sha256) => Some(&algorithms::ECDSA_P521_SHA256_ASN1),
        (oid::P521, Sha384) => Some(&algorithms::ECDSA_P521_SHA384_ASN1),
        (oid::P521, Sha512) => Some(&algorithms::ECDSA_P521_SHA512_ASN1),
        _ => None,
    }
}

/// The size of the issuer's RSA key, or 0 if it has no such key.
fn rsa_bits(issuer: &X509Certificate) -> usize {
    match issuer.public_key().parsed() {
        Ok(PublicKey::RSA(key)) => der::bit_length(key.modulus),
        _ => 0,
    }
}
