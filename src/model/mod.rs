//! Parsed Kubernetes objects, the stored format, and one webhook's view of them.

pub mod counted_pod;
pub mod entry;
pub mod family;
pub mod json;
pub mod problem;
pub mod snapshot;
pub mod target;
