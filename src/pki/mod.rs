//! Keys and X.509 certificates: parsing, issuing and verifying them.
//!
//! This module is pure. It knows nothing of Kubernetes objects, does no I/O, and is given the time
//! by its caller. Only new keys, serial numbers, CA names and signatures use randomness.
//!
//! - [`Cert`], [`Chain`], [`Key`] and [`Pair`] are the parsed values.
//! - A [`Profile`] describes a certificate, and [`Profile::issue`] issues it.
//! - [`verify()`] decides whether an API server would accept a chain.

mod algorithm;
mod cert;
mod chain;
mod constraints;
mod der;
mod error;
mod fingerprint;
mod issue;
mod issuer;
mod key;
mod name;
mod oid;
mod pair;
mod pem;
#[cfg(feature = "cli")]
mod pkcs12;
mod profile;
mod shape;
mod signature;
mod subject;
#[cfg(test)]
pub mod tests;
mod verify;

pub use algorithm::{Algorithm, KeyEncoding, KeyType};
pub use cert::{Author, Cert};
pub use chain::Chain;
pub use error::PkiError;
pub use fingerprint::Fingerprint;
#[cfg(feature = "cli")]
pub use issue::issue_cert_controller_ca;
pub use issuer::{check_issuer, check_issuer_for};
pub use key::Key;
pub use name::Name;
pub use pair::Pair;
pub use pem::{MAX_PEM, bundle_from_pem, certs_from_pem, certs_to_pem, count_blocks};
#[cfg(feature = "cli")]
pub use pkcs12::{Password, Pkcs12Profile};
pub use profile::{Profile, Strictness};
pub use shape::Shape;
#[cfg(feature = "cli")]
pub use shape::{ANY_PURPOSE, CLIENT_AUTH, SERVER_AUTH};
pub use subject::Attribute;
pub use verify::{Defect, Rejection, Verification, verify};

/// The most names that a certificate may be asked for.
pub const MAX_NAMES: usize = 1000;
