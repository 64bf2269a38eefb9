//! Decisions.

pub mod delivery;
pub mod election;
pub mod restart;
pub mod rotation;
