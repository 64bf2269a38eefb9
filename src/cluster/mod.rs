//! All API access: Secrets, targets, Pods, the Lease, Events and permissions.
//!
//! Objects are read into small structs of our own, so that no CRD schema or Pod spec stays in memory.

mod api;
mod cache;
mod confirm;
mod connect;
mod events;
mod kind;
pub mod lease;
mod meta;
pub mod permissions;
pub mod pods;
pub mod secrets;
mod service;
pub mod targets;
mod time;
mod watch;
mod workload;
mod write;

pub use api::{Api, by_labels};
pub use cache::{Cache, View};
pub use confirm::confirm;
pub use events::{Notice, Recorder};
pub use kind::Kind;
pub use meta::{FORMAT, FORMAT_KEY};
pub use service::Service;
pub use workload::WorkloadId;
pub use write::write;
