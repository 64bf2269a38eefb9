//! What is wrong, and how far a rotation has come.

use serde::{Deserialize, Serialize};

use super::{Fault, FaultKind};

/// One cause of the `Degraded` condition. It is stored in the Lease, so `reason` stays open to new values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: String,
    /// What it is about. With `reason`, this tells one occurrence from another.
    pub subject: String,
    pub message: String,
}

/// The reasons of `Degraded`, which are also the reasons of Warning Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    TargetBlocked,
    RivalInjector,
    PermissionsLost,
    SecretNotWritable,
    InvalidCaSecret,
    StaleCertificate,
    ForeignCertificateExpiring,
    LeaseNotRenewed,
}

/// Where the webhook is on the path that every rotation takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Stage {
    /// Nothing can be decided yet.
    #[default]
    Waiting,
    Steady,
    StoringCa,
    AddingTrust,
    Settling,
    Switching,
    Retiring,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::TargetBlocked,
        Self::RivalInjector,
        Self::PermissionsLost,
        Self::SecretNotWritable,
        Self::InvalidCaSecret,
        Self::StaleCertificate,
        Self::ForeignCertificateExpiring,
        Self::LeaseNotRenewed,
    ];
}

impl Problem {
    pub fn new(cause: Cause, subject: impl std::fmt::Display, message: impl std::fmt::Display) -> Self {
        let (subject, message) = (subject.to_string(), crate::text::plain(&message.to_string()));
        Self { reason: format!("{cause:?}"), subject, message }
    }

    /// A refused request about `subject`. A refusal by RBAC is always a lost permission.
    pub fn refused(cause: Cause, subject: impl std::fmt::Display, fault: &Fault) -> Self {
        if fault.kind == FaultKind::Forbidden {
            let message = format!("{subject}: {fault}. Run `certkeel doctor` for the RBAC rule to add");
            return Self::new(Cause::PermissionsLost, subject, message);
        }
        let message = format!("{subject} cannot be updated: {fault}");
        Self::new(cause, subject, message)
    }

    pub fn is(&self, cause: Cause) -> bool {
        self.reason == format!("{cause:?}")
    }

    pub fn same_occurrence(&self, other: &Self) -> bool {
        self.reason == other.reason && self.subject == other.subject
    }
}
