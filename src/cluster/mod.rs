//! Every API request. `Api` sends none for another module, so the compiler keeps them all here.
//!
//! Objects are read into small structs of our own, so that no CRD schema or Pod spec stays in memory.

mod api;
mod apply;
mod catalog;
mod chore;
mod connect;
mod consent;
mod events;
mod feed;
#[cfg(feature = "cli")]
pub mod forward;
mod kind;
mod labels;
pub mod lease;
pub mod lookup;
mod meta;
pub mod owners;
pub mod permissions;
pub mod pods;
mod refusal;
pub mod report;
pub mod resource;
pub mod secrets;
pub mod service;
mod store;
pub mod targets;
#[cfg(test)]
pub mod tests;
mod time;
mod transport;
#[cfg(feature = "cli")]
pub mod uninstall;
mod view;
mod watch;
pub mod workload;
mod write;

pub use api::Api;
pub use apply::{PlanExecutor, Written};
pub use catalog::{AssignedObjects, Catalog, Targets};
pub use chore::PendingWrite;
pub use events::{EventSubject, NewEvent, Recorder};
pub use feed::WebhookWatcher;
pub use kind::{Kind, ObjectRef, Query};
pub use meta::{FORMAT, FORMAT_KEY};
pub use service::Service;
pub use store::{WatchCache, WatchCaches, Watched};
pub use view::View;
#[cfg(test)]
pub use view::{WatchedObjects, project};
pub use workload::WorkloadId;
