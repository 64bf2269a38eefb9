//! The object identifiers of key types, curves, hashes and signature algorithms, in dotted form.

// Key types. `ED25519` also identifies the signature algorithm.
pub const RSA: &str = "1.2.840.113549.1.1.1";
pub const EC: &str = "1.2.840.10045.2.1";
pub const ED25519: &str = "1.3.101.112";

// Curves.
pub const P256: &str = "1.2.840.10045.3.1.7";
pub const P384: &str = "1.3.132.0.34";
pub const P521: &str = "1.3.132.0.35";

// Hashes.
pub const SHA256: &str = "2.16.840.1.101.3.4.2.1";
pub const SHA384: &str = "2.16.840.1.101.3.4.2.2";
pub const SHA512: &str = "2.16.840.1.101.3.4.2.3";

// Signature algorithms.
pub const RSA_WITH_MD5: &str = "1.2.840.113549.1.1.4";
pub const RSA_WITH_SHA1: &str = "1.2.840.113549.1.1.5";
pub const RSA_WITH_SHA256: &str = "1.2.840.113549.1.1.11";
pub const RSA_WITH_SHA384: &str = "1.2.840.113549.1.1.12";
pub const RSA_WITH_SHA512: &str = "1.2.840.113549.1.1.13";
pub const RSA_PSS: &str = "1.2.840.113549.1.1.10";
pub const ECDSA_WITH_SHA1: &str = "1.2.840.10045.4.1";
pub const ECDSA_WITH_SHA256: &str = "1.2.840.10045.4.3.2";
pub const ECDSA_WITH_SHA384: &str = "1.2.840.10045.4.3.3";
pub const ECDSA_WITH_SHA512: &str = "1.2.840.10045.4.3.4";
