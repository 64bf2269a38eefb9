//! The error type for a Certificate or an issuer, which becomes its `Ready=False` condition.

use crate::text::sanitize;

/// Why a Certificate, an Issuer or a ClusterIssuer is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The reason of its `Ready` condition.
    pub reason: &'static str,
    /// The cause and the fix.
    pub message: String,
}

impl Refusal {
    /// The reason for a spec that cert-manager would accept and certkeel does not.
    pub const UNSUPPORTED: &str = "Unsupported";
    /// The reason for an `issuerRef` that names no issuer.
    pub const NO_ISSUER: &str = "IssuerNotFound";
    /// The reason for a keystore whose password cannot be had.
    pub const NO_PASSWORD: &str = "PasswordNotFound";

    /// The reason for an object that is past one of certkeel's limits.
    pub const PAST_LIMIT: &str = "LimitExceeded";

    /// The reason for a Certificate in a namespace where cert-manager seems to run.
    pub const STANDING_BACK: &str = "StandingBack";

    /// The message is sanitized, because it may quote the user's object.
    pub fn new(reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: sanitize(message.as_ref()),
        }
    }

    /// The spec has a wrong value.
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new("InvalidSpec", message)
    }

    /// The spec asks for `what`, which certkeel does not implement.
    pub fn unsupported(what: &str) -> Self {
        Self::new(
            Self::UNSUPPORTED,
            format!("certkeel does not support {what}: remove that, or use cert-manager"),
        )
    }

    /// `why` names the limit.
    pub fn past_limit(why: &str) -> Self {
        Self::new(Self::PAST_LIMIT, format!("{why}: make it smaller"))
    }

    /// Whether it ends as soon as another object exists.
    pub fn waits_for_an_object(&self) -> bool {
        [Self::NO_ISSUER, Self::NO_PASSWORD].contains(&self.reason)
    }

    /// Whether cert-manager may issue the Certificate, although certkeel does not.
    pub fn leaves_it_to_cert_manager(&self) -> bool {
        self.is_unsupported() || self.reason == Self::STANDING_BACK
    }

    pub fn is_unsupported(&self) -> bool {
        self.reason == Self::UNSUPPORTED
    }
}
