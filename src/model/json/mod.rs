//! Reads Kubernetes objects as untyped JSON, mainly for `inject` and `doctor`.
//!
//! Manifests come from users and may have any shape, so nothing here panics on odd input.

pub mod container;
#[cfg(feature = "cli")]
pub mod pod;
mod selector;
#[cfg(feature = "cli")]
pub mod tls_files;
mod value;
pub mod volume;

#[cfg(feature = "cli")]
pub use selector::selects;
pub use selector::{matches, rule_covers};
pub use value::Json;
