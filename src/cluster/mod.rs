//! Every API request. `Api` sends none for another module, so the compiler keeps them all here.
//!
//! Objects are read into small structs of our own, so that no CRD schema or Pod spec stays in memory.

pub mod api;
pub mod apply;
pub mod catalog;
pub mod connect;
pub mod connection;
pub mod events;
#[cfg(feature = "cli")]
pub mod forward;
pub mod leases;
pub mod lookup;
mod mutex;
pub mod owners;
pub mod permissions;
pub mod pods;
pub mod refusal;
pub mod reports;
#[cfg(test)]
pub mod tests;
pub mod time;
pub mod transport;
#[cfg(feature = "cli")]
pub mod uninstall;
pub mod watch;
pub mod watch_cache;
pub mod webhook_watcher;
pub mod write;
