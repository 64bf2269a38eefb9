//! The API client: every watch, read and write that certkeel sends to the API server.
//!
//! [`crate::plan`] decides what to write, and [`crate::runtime`] runs the loops. The request
//! methods of [`api::Api`] are visible only in this module, so the compiler keeps every request
//! here. Responses are parsed into the small structs of [`crate::model`], so that no CRD schema or
//! Pod spec stays in memory.
//!
//! # Sending a request
//!
//! - [`connection`] is the user's choice of cluster, and [`connect`] opens connections to it.
//! - [`transport`] adds the deadline and `Retry-After`, and picks a healthy connection. It feeds
//!   the API server's clock to [`time`], and failures to [`refusal`].
//! - [`api`] has get, list, create, patch and delete for any kind.
//!
//! # Watching
//!
//! - [`watch`] keeps one list and watch going.
//! - [`watch_cache`] holds what a watch has seen, for everyone with the same query.
//! - [`catalog`] is the set of caches that the controller shares between all webhooks.
//! - [`webhook_watcher`] combines the caches of one webhook into its view.
//!
//! # Reading and writing
//!
//! - [`apply`] carries out a rotation plan, and [`mod@write`] sends single writes.
//! - [`leases`], [`pods`], [`reports`] and [`events`] each write one kind of thing.
//! - [`permissions`] asks which permissions are missing.
//! - [`secrets`] reads one Secret.
//! - [`lookup`], `forward`, `proxy` and `uninstall` have the requests of the commands.

pub mod api;
pub mod apply;
#[cfg(feature = "cli")]
pub mod catalog;
#[cfg(feature = "cli")]
pub mod certificates;
pub mod connect;
pub mod connection;
pub mod events;
#[cfg(feature = "cli")]
pub mod forward;
mod keys;
pub mod leases;
#[cfg(feature = "cli")]
pub mod lookup;
mod mutex;
pub mod permissions;
pub mod pods;
#[cfg(feature = "cli")]
pub mod proxy;
pub mod refusal;
#[cfg(feature = "cli")]
pub mod reports;
pub mod secrets;
mod shared_objects;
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
