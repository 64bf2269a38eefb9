//! A request that did not succeed, as every layer speaks of it.

/// Why a request failed. Decisions go by `kind`; `message` is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ApiErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiErrorKind {
    /// The object has changed since it was read.
    Conflict,
    NotFound,
    /// RBAC said no.
    Forbidden,
    /// Validation, a policy or a webhook said no.
    Refused,
    /// No answer, or one that says to try later.
    Unavailable,
}

impl ApiError {
    pub fn new(kind: ApiErrorKind, message: impl std::fmt::Display) -> Self {
        Self {
            kind,
            message: crate::text::sanitize(&message.to_string()),
        }
    }

    pub fn unavailable(message: impl std::fmt::Display) -> Self {
        Self::new(ApiErrorKind::Unavailable, message)
    }

    pub fn no_answer() -> Self {
        Self::unavailable("the API server did not answer in time")
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ApiErrorKind::Forbidden | ApiErrorKind::Refused)
    }

    /// The write was based on an old view. The watch will bring the new one.
    pub fn is_stale_read(&self) -> bool {
        matches!(self.kind, ApiErrorKind::Conflict | ApiErrorKind::NotFound)
    }
}
