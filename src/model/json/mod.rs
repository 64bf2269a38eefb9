//! Reads Kubernetes objects as untyped JSON, mainly for `inject` and `doctor`.
//!
//! Manifests come from users and may have any shape, so nothing here panics on odd input.

pub mod pod;
mod selector;
pub mod tls_files;
mod value;

pub use selector::{matches, selects};
pub use value::Json;
