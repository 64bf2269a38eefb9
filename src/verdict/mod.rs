//! From evidence to conditions and findings, for the replicas, `status` and `doctor`. No I/O.

#[cfg(feature = "cli")]
pub mod advice;
#[cfg(feature = "cli")]
pub mod checks;
#[cfg(feature = "cli")]
pub mod hooks;
pub mod readiness;
#[cfg(feature = "cli")]
pub mod rotation;
#[cfg(feature = "cli")]
pub mod summary;
#[cfg(feature = "cli")]
pub mod survey;
