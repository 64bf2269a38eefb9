//! The error of reading, checking or issuing keys and certificates.

/// Why a key or a certificate was refused, or could not be issued. No message quotes the input,
/// which may be a private key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PkiError {
    /// Holds the size of the input, in bytes.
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
    /// A CA is unfit to sign. Holds the text of the [`Rejection`](super::Rejection).
    #[error("an API server would refuse its leaves, since {0}")]
    Rejected(String),
    /// Making a certificate failed. Holds the cause.
    #[error("it cannot sign a certificate of this kind: {0}")]
    CannotIssue(String),
    #[error("its key is that of a CA that was forced out after a leak")]
    ForcedOut,
}
