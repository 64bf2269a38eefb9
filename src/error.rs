//! The errors that reach a user.

use crate::{api_error::ApiError, text::sanitize};

/// Why certkeel could not start or go on. Each message names the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong. Nothing was written.
    #[error("{0}")]
    #[non_exhaustive]
    Settings(String),
    /// The service account lacks permissions. The message lists the RBAC rules to add.
    #[error("{0}")]
    #[non_exhaustive]
    Permissions(String),
    /// No cluster is configured, or it did not do what was asked.
    #[error("{0}")]
    #[non_exhaustive]
    Cluster(String),
    /// Something failed in this process, such as opening a port.
    #[error("{0}")]
    #[non_exhaustive]
    Local(String),
}

/// The variant of an [`Error`], as a value to compare and to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// [`Error::Settings`].
    Settings,
    /// [`Error::Permissions`].
    Permissions,
    /// [`Error::Cluster`].
    Cluster,
    /// [`Error::Local`].
    Local,
}

impl Error {
    /// What kind of thing went wrong.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Settings(_) => ErrorKind::Settings,
            Self::Permissions(_) => ErrorKind::Permissions,
            Self::Cluster(_) => ErrorKind::Cluster,
            Self::Local(_) => ErrorKind::Local,
        }
    }

    /// The error for a flag with a wrong value. `flag` has no dashes in front, and `fix` says what
    /// to use.
    pub(crate) fn flag(flag: &str, value: &str, fix: &str) -> Self {
        Self::Settings(format!(
            "invalid value '{}' for --{flag}: {fix}",
            sanitize(value)
        ))
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Cluster(error.message)
    }
}
