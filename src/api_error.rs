//! A failed request to the API server.
//!
//! It has no kube type in it, so that the pure modules can decide on it too.

use std::fmt::Display;

use crate::text::sanitize;

/// Why a request failed. Decisions go by `kind`; `message` is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ApiErrorKind,
    pub message: String,
}

/// The failures that callers treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiErrorKind {
    /// The object has changed since it was read.
    Conflict,
    /// The object does not exist.
    NotFound,
    /// RBAC denied the request.
    Forbidden,
    /// Validation, an admission policy or a webhook rejected the request.
    Refused,
    /// The object cannot be parsed, or is past one of certkeel's limits.
    PastLimit,
    /// A page of a list is too large to hold. A page with fewer objects may do.
    PageTooLarge,
    /// There was no response, or the response says to try again later.
    Unavailable,
}

impl ApiError {
    /// Sanitizes the message, because it can quote text from the cluster.
    pub fn new(kind: ApiErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: sanitize(&message.to_string()),
        }
    }

    /// An error of the kind [`ApiErrorKind::Unavailable`].
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ApiErrorKind::Unavailable, message)
    }

    /// The error for an object that certkeel does not read. `why` follows the object's name.
    pub fn past_limit(kind: &str, namespace: &str, name: &str, why: &str) -> Self {
        let message = format!(
            "{kind} {namespace}/{name} {why}, so certkeel does not read it: make it smaller"
        );
        Self::new(ApiErrorKind::PastLimit, message)
    }

    /// The error for a request that timed out.
    pub fn no_answer() -> Self {
        Self::unavailable("the API server did not answer in time")
    }

    /// Whether the request or its object was denied or rejected, so that a retry alone will not help.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self.kind,
            ApiErrorKind::Forbidden | ApiErrorKind::Refused | ApiErrorKind::PastLimit
        )
    }

    /// Whether the write was based on an outdated view. The watch will bring the current one.
    pub fn is_stale_read(&self) -> bool {
        matches!(self.kind, ApiErrorKind::Conflict | ApiErrorKind::NotFound)
    }
}
