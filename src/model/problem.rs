//! The problems that make a webhook `Degraded`.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{
    api_error::{ApiError, ApiErrorKind},
    text::sanitize,
};

/// One cause of the `Degraded` condition. It is stored in the leader's report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    #[serde(rename = "reason")]
    pub cause: Cause,
    /// What it is about, such as an object's name. With `cause`, this identifies the problem.
    pub subject: String,
    pub message: String,
}

impl Problem {
    /// Sanitizes `message`, which may quote text from the cluster.
    pub fn new(cause: Cause, subject: impl Display, message: impl Display) -> Self {
        Self {
            cause,
            subject: subject.to_string(),
            message: sanitize(&message.to_string()),
        }
    }

    /// The problem for a refused request about `subject`. A refusal by RBAC is always
    /// `PermissionsLost`, whatever `cause` is.
    pub fn refused(cause: Cause, subject: impl Display, error: &ApiError) -> Self {
        if error.kind == ApiErrorKind::Forbidden {
            let message =
                format!("{subject}: {error}. Run `certkeel doctor` for the RBAC rule to add");
            return Self::new(Cause::PermissionsLost, subject, message);
        }
        let message = format!("{subject} cannot be updated: {error}");
        Self::new(cause, subject, message)
    }

    /// Whether one of `others` has the same cause and subject. The messages may differ.
    pub fn is_among(&self, others: &[Self]) -> bool {
        others
            .iter()
            .any(|other| self.cause == other.cause && self.subject == other.subject)
    }
}

/// The reasons of `Degraded`, which are also the reasons of Warning Events. `docs/operations.md`
/// says what each one means and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Cause {
    TargetBlocked,
    RivalInjector,
    PermissionsLost,
    SecretNotWritable,
    InvalidCaSecret,
    StaleCertificate,
    ForeignCertificateExpiring,
    LeaseNotRenewed,
    RivalIssuer,
    ForeignSecret,
    RotationStalled,
    InvalidAnnotation,
    SecretUnknown,
    ConsentMissing,
    PodUnreachable,
    RestartImpossible,
    RestartDeferred,
    RestartFailed,
    OtherWriter,
    ServiceUnknown,
    StaleSecretKey,
    VerificationOff,
    LimitExceeded,
    OtherController,
    /// A reason that a later release has stored.
    Unknown(String),
}

impl Cause {
    /// Every cause but `Unknown`. A cause that is missing here is read back as `Unknown`.
    pub const ALL: &[Self] = &[
        Self::TargetBlocked,
        Self::RivalInjector,
        Self::PermissionsLost,
        Self::SecretNotWritable,
        Self::InvalidCaSecret,
        Self::StaleCertificate,
        Self::ForeignCertificateExpiring,
        Self::LeaseNotRenewed,
        Self::RivalIssuer,
        Self::ForeignSecret,
        Self::RotationStalled,
        Self::InvalidAnnotation,
        Self::SecretUnknown,
        Self::ConsentMissing,
        Self::PodUnreachable,
        Self::RestartImpossible,
        Self::RestartDeferred,
        Self::RestartFailed,
        Self::OtherWriter,
        Self::ServiceUnknown,
        Self::StaleSecretKey,
        Self::VerificationOff,
        Self::LimitExceeded,
        Self::OtherController,
    ];

    /// The name is stored and is a metric's label, so it never changes.
    pub fn name(&self) -> &str {
        match self {
            Self::TargetBlocked => "TargetBlocked",
            Self::RivalInjector => "RivalInjector",
            Self::PermissionsLost => "PermissionsLost",
            Self::SecretNotWritable => "SecretNotWritable",
            Self::InvalidCaSecret => "InvalidCaSecret",
            Self::StaleCertificate => "StaleCertificate",
            Self::ForeignCertificateExpiring => "ForeignCertificateExpiring",
            Self::LeaseNotRenewed => "LeaseNotRenewed",
            Self::RivalIssuer => "RivalIssuer",
            Self::ForeignSecret => "ForeignSecret",
            Self::RotationStalled => "RotationStalled",
            Self::InvalidAnnotation => "InvalidAnnotation",
            Self::SecretUnknown => "SecretUnknown",
            Self::ConsentMissing => "ConsentMissing",
            Self::PodUnreachable => "PodUnreachable",
            Self::RestartImpossible => "RestartImpossible",
            Self::RestartDeferred => "RestartDeferred",
            Self::RestartFailed => "RestartFailed",
            Self::OtherWriter => "OtherWriter",
            Self::ServiceUnknown => "ServiceUnknown",
            Self::StaleSecretKey => "StaleSecretKey",
            Self::VerificationOff => "VerificationOff",
            Self::LimitExceeded => "LimitExceeded",
            Self::OtherController => "OtherController",
            Self::Unknown(name) => name,
        }
    }
}

impl From<String> for Cause {
    fn from(name: String) -> Self {
        Self::ALL
            .iter()
            .find(|cause| cause.name() == name)
            .cloned()
            .unwrap_or_else(|| Self::Unknown(sanitize(&name)))
    }
}

impl From<Cause> for String {
    fn from(cause: Cause) -> Self {
        cause.name().to_owned()
    }
}
