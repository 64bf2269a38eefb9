//! Helpers that the cluster tests, the soak test and the benchmark share.
//!
//! All three run against the lab: a real API server and kubelet that `tests/lab/with-cluster`
//! starts. Most helpers are methods of `TestWebhook`, which is one test's webhook in a namespace of
//! its own. Helpers panic when something goes wrong, unless they return a `Result` or an `Option`.

// Each of the three test programs uses only some of these helpers.
#![allow(dead_code, unused_imports)]

mod api;
mod certificates;
mod certs;
mod controller;
mod faults;
mod hook;
mod install;
mod local;
mod net;
mod observe;
mod process;
mod tenant;
mod traffic;
mod unmanaged;

pub use api::*;
pub use certificates::*;
pub use certs::*;
pub use controller::*;
pub use hook::*;
pub use install::*;
pub use local::*;
pub use net::*;
pub use observe::*;
pub use process::*;
pub use serde_json::{Value, json};
pub use tenant::*;
pub use traffic::*;
