//! The errors that reach a user.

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

impl From<crate::plan::Fault> for Error {
    fn from(fault: crate::plan::Fault) -> Self {
        Self::Cluster(fault.message)
    }
}

impl Error {
    pub(crate) fn flag(flag: &str, value: &str, fix: &str) -> Self {
        Self::Settings(format!("invalid value '{}' for --{flag}: {fix}", crate::text::plain(value)))
    }
}
