//! The loops.

pub mod channel;
pub mod context;
#[cfg(feature = "cli")]
pub mod controller;
pub mod election;
pub mod health;
pub mod leader;
pub mod replica;
pub mod restart;
pub mod supervisor;
