//! Every API request. `Api` sends none for another module, so the compiler keeps them all here.
//!
//! Objects are read into small structs of our own, so that no CRD schema or Pod spec stays in memory.

pub mod api;
pub mod apply;
pub mod catalog;
pub mod chore;
pub mod connect;
pub mod consent;
pub mod events;
pub mod feed;
#[cfg(feature = "cli")]
pub mod forward;
pub mod kind;
pub mod labels;
pub mod lease;
pub mod lookup;
pub mod meta;
pub mod owners;
pub mod permissions;
pub mod pods;
pub mod refusal;
pub mod report;
pub mod resource;
pub mod secrets;
pub mod service;
pub mod store;
pub mod targets;
#[cfg(test)]
pub mod tests;
pub mod time;
pub mod transport;
#[cfg(feature = "cli")]
pub mod uninstall;
pub mod view;
pub mod watch;
pub mod workload;
pub mod write;
