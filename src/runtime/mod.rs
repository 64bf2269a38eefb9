//! The loops. Each reads the latest *view*, which is all that the watches show of one webhook. It
//! asks `plan` what to do, and does it through `cluster`. Start reading at [`supervisor`].
//!
//! A *replica* is certkeel inside a webhook's Pod, as a sidecar or as the library. [`supervisor`]
//! starts its tasks: the [`election`], the [`leader`], the [`monitor`], the [`replica`] loop and
//! the [`health`] server. The controller starts the same leader and monitor for each of its
//! webhooks. The tasks of one webhook share a [`context::Context`].

pub mod announcer;
pub mod channel;
pub mod context;
#[cfg(feature = "cli")]
pub mod controller;
mod election;
mod health;
mod leader;
mod metrics;
mod monitor;
mod probe;
pub mod replica;
mod requests;
mod rollout_slots;
pub mod state;
pub mod supervisor;
mod watch_log;
