//! Declares every flag once, with its name, type, default and help text.
//!
//! The command line, the `CERTKEEL_` variables, the library's defaults, a Service's annotations and
//! the settings on the Lease all use these declarations. `cli` says which command takes which flag.
//! A flag's help text is also its documentation, so most constants here have no comment.

#[cfg(feature = "cli")]
mod commands;
mod webhook;

#[cfg(feature = "cli")]
pub use commands::*;
pub use webhook::*;
