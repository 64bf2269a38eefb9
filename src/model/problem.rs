//! What is wrong.

use serde::{Deserialize, Serialize};

use crate::{
    api_error::{ApiError, ApiErrorKind},
    text::sanitize,
};

/// One cause of the `Degraded` condition. It is stored in the Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    #[serde(rename = "reason")]
    pub cause: Cause,
    /// What it is about. With `cause`, this tells one occurrence from another.
    pub subject: String,
    pub message: String,
}

/// The reasons of `Degraded`, which are also the reasons of Warning Events.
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
    /// One that a later release has stored.
    Unknown(String),
}

impl Cause {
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
    ];

    /// It is stored, and is a metric's label, so it never changes.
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

impl Problem {
    pub fn new(
        cause: Cause,
        subject: impl std::fmt::Display,
        message: impl std::fmt::Display,
    ) -> Self {
        Self {
            cause,
            subject: subject.to_string(),
            message: sanitize(&message.to_string()),
        }
    }

    /// A refused request about `subject`. A refusal by RBAC is always a lost permission.
    pub fn refused(cause: Cause, subject: impl std::fmt::Display, fault: &ApiError) -> Self {
        if fault.kind == ApiErrorKind::Forbidden {
            let message =
                format!("{subject}: {fault}. Run `certkeel doctor` for the RBAC rule to add");
            return Self::new(Cause::PermissionsLost, subject, message);
        }
        let message = format!("{subject} cannot be updated: {fault}");
        Self::new(cause, subject, message)
    }

    pub fn is_among(&self, others: &[Self]) -> bool {
        others
            .iter()
            .any(|other| self.cause == other.cause && self.subject == other.subject)
    }
}
