//! Decisions.

pub mod delivery;
pub mod rotation;
