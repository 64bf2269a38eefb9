//! Parsed Kubernetes objects, the stored format, and one webhook's view of them.

pub mod assigned;
pub mod cert_manager;
pub mod consent;
pub mod counted_pod;
pub mod entry;
pub mod family;
pub mod json;
pub mod kind;
pub mod labels;
pub mod lease;
pub mod meta;
pub mod pending_write;
pub mod pod;
pub mod pod_report;
pub mod problem;
pub mod rbac;
pub mod report;
pub mod secret;
pub mod service;
pub mod snapshot;
pub mod target;
pub mod target_object;
pub mod view;
pub mod watched;
pub mod workload;
