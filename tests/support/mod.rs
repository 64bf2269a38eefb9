//! What the cluster tests, the soak and the benchmark share.

// Each of the three uses a part.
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
mod traffic;

pub use api::*;
pub use certificates::*;
pub use certs::*;
pub use controller::*;
pub use hook::*;
pub use install::*;
pub use net::*;
pub use observe::*;
pub use process::*;
pub use serde_json::{Value, json};
pub use traffic::*;
