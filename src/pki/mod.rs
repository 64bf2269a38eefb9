//! Keys, CAs, leaves, bundles and PEM. No Kubernetes, no clock, no I/O.

mod algorithm;
mod cert;
mod der;
mod issue;
mod issuer;
mod key;
mod limits;
mod name;
mod pair;
mod pem;
mod profile;
mod shape;
mod shims;
mod signature;
mod subject;
#[cfg(test)]
pub mod tests;
mod verify;

pub use algorithm::{Algorithm, KeyEncoding};
pub use cert::{Author, Cert, Chain, Fingerprint};
pub use issue::rotator_ca;
pub use issuer::{check_issuer, check_issuer_for};
pub use key::{Key, KeyType};
pub use name::Name;
pub use pair::Pair;
pub use pem::{MAX_PEM, bundle_from_pem, certs_from_pem, certs_to_pem};
pub use profile::{Profile, Strictness};
pub use shape::{ANY_PURPOSE, CLIENT_AUTH, SERVER_AUTH, Shape};
pub use shims::{LeafSpec, new_ca, new_leaf};
pub use subject::Attribute;
pub use verify::{Rejection, verify};

/// Why key material was refused. No message quotes the material.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PkiError {
    #[error("the PEM is {0} bytes, over the limit of 1 MiB: remove what does not belong in it")]
    TooLarge(u64),
    #[error("a PEM block is cut short or is not base64")]
    BrokenPem,
    #[error("there is no PEM block with a certificate")]
    NoCertificate,
    #[error("a certificate is not valid X.509")]
    BadCertificate,
    #[error("there is no PEM block with an unencrypted private key")]
    NoKey,
    #[error(
        "the private key is not RSA (2048 bits or more), ECDSA or Ed25519 in PKCS#8, PKCS#1 or SEC1"
    )]
    BadKey,
    #[error("the certificate does not match the private key")]
    Mismatch,
    #[error("an API server would refuse its leaves, since {0}")]
    Rejected(Rejection),
    #[error("it cannot sign a certificate of this kind: {0}")]
    CannotIssue(String),
}
