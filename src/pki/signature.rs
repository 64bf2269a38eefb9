//! Whether one certificate signed another. x509-parser's own check lacks P-521, and ECDSA with SHA-512.

use aws_lc_rs::signature::{self as algorithms, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::{
    certificate::X509Certificate, parse_x509_certificate, public_key::PublicKey,
    signature_algorithm::RsaSsaPssParams,
};

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const EC: &str = "1.2.840.10045.2.1";
pub const ED25519: &str = "1.3.101.112";
pub const P256: &str = "1.2.840.10045.3.1.7";
pub const P384: &str = "1.3.132.0.34";
pub const P521: &str = "1.3.132.0.35";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    Valid,
    Invalid,
    /// MD5 or SHA-1, which API servers refuse whoever made it.
    Weak,
    /// certkeel lacks the algorithm.
    Unchecked,
}

#[derive(Clone, Copy, PartialEq)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

pub fn check(cert: &[u8], issuer: &[u8]) -> Signature {
    let (Ok((_, cert)), Ok((_, issuer))) =
        (parse_x509_certificate(cert), parse_x509_certificate(issuer))
    else {
        return Signature::Invalid;
    };
    let key = &issuer.public_key().subject_public_key.data;
    match algorithm(&cert, &issuer) {
        Ok(algorithm) => {
            let verifier = UnparsedPublicKey::new(algorithm, key);
            match verifier.verify(cert.tbs_certificate.as_ref(), &cert.signature_value.data) {
                Ok(()) => Signature::Valid,
                Err(_) => Signature::Invalid,
            }
        }
        Err(verdict) => verdict,
    }
}

/// The error is the answer, where no computation can give another.
fn algorithm(
    cert: &X509Certificate,
    issuer: &X509Certificate,
) -> Result<&'static dyn VerificationAlgorithm, Signature> {
    let key_type = issuer.public_key().algorithm.algorithm.to_id_string();
    let (needs, hash) = match cert.signature_algorithm.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.4" | "1.2.840.113549.1.1.5" | "1.2.840.10045.4.1" => {
            return Err(Signature::Weak);
        }
        "1.2.840.113549.1.1.11" => (RSA, Hash::Sha256),
        "1.2.840.113549.1.1.12" => (RSA, Hash::Sha384),
        "1.2.840.113549.1.1.13" => (RSA, Hash::Sha512),
        "1.2.840.10045.4.3.2" => (EC, Hash::Sha256),
        "1.2.840.10045.4.3.3" => (EC, Hash::Sha384),
        "1.2.840.10045.4.3.4" => (EC, Hash::Sha512),
        ED25519 if key_type == ED25519 => return Ok(&algorithms::ED25519),
        ED25519 => return Err(Signature::Invalid),
        RSA_PSS if key_type == RSA && rsa_bits(issuer) >= 2048 => {
            return pss(cert).ok_or(Signature::Unchecked);
        }
        _ => return Err(Signature::Unchecked),
    };
    if key_type != needs {
        return Err(Signature::Invalid);
    }
    if needs == RSA {
        return match (hash, rsa_bits(issuer)) {
            (Hash::Sha256, 1024..=8192) => {
                Ok(&algorithms::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY)
            }
            (Hash::Sha384, 2048..=8192) => Ok(&algorithms::RSA_PKCS1_2048_8192_SHA384),
            (Hash::Sha512, 1024..=8192) => {
                Ok(&algorithms::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY)
            }
            _ => Err(Signature::Unchecked),
        };
    }
    let curve = issuer
        .public_key()
        .algorithm
        .parameters
        .as_ref()
        .and_then(|curve| curve.as_oid().ok());
    match (curve.map(|curve| curve.to_id_string()).as_deref(), hash) {
        (Some(P256), Hash::Sha256) => Ok(&algorithms::ECDSA_P256_SHA256_ASN1),
        (Some(P256), Hash::Sha384) => Ok(&algorithms::ECDSA_P256_SHA384_ASN1),
        (Some(P256), Hash::Sha512) => Ok(&algorithms::ECDSA_P256_SHA512_ASN1),
        (Some(P384), Hash::Sha256) => Ok(&algorithms::ECDSA_P384_SHA256_ASN1),
        (Some(P384), Hash::Sha384) => Ok(&algorithms::ECDSA_P384_SHA384_ASN1),
        (Some(P384), Hash::Sha512) => Ok(&algorithms::ECDSA_P384_SHA512_ASN1),
        (Some(P521), Hash::Sha256) => Ok(&algorithms::ECDSA_P521_SHA256_ASN1),
        (Some(P521), Hash::Sha384) => Ok(&algorithms::ECDSA_P521_SHA384_ASN1),
        (Some(P521), Hash::Sha512) => Ok(&algorithms::ECDSA_P521_SHA512_ASN1),
        _ => Err(Signature::Unchecked),
    }
}

/// Only with a salt as long as the hash.
fn pss(cert: &X509Certificate) -> Option<&'static dyn VerificationAlgorithm> {
    let parameters =
        RsaSsaPssParams::try_from(cert.signature_algorithm.parameters.as_ref()?).ok()?;
    match (
        parameters.hash_algorithm_oid().to_id_string().as_str(),
        parameters.salt_length(),
    ) {
        ("2.16.840.1.101.3.4.2.1", 32) => Some(&algorithms::RSA_PSS_2048_8192_SHA256),
        ("2.16.840.1.101.3.4.2.2", 48) => Some(&algorithms::RSA_PSS_2048_8192_SHA384),
        ("2.16.840.1.101.3.4.2.3", 64) => Some(&algorithms::RSA_PSS_2048_8192_SHA512),
        _ => None,
    }
}

fn rsa_bits(issuer: &X509Certificate) -> usize {
    let Ok(PublicKey::RSA(key)) = issuer.public_key().parsed() else {
        return 0;
    };
    bits(key.modulus)
}

/// The length of a big-endian number.
pub fn bits(number: &[u8]) -> usize {
    let digits: Vec<&u8> = number.iter().skip_while(|byte| **byte == 0).collect();
    digits
        .first()
        .map_or(0, |first| digits.len() * 8 - first.leading_zeros() as usize)
}
