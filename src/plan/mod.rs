//! Decisions.

pub mod rotation;
