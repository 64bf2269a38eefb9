//! Parsing the spec of cert-manager's Certificate.

pub mod fields;
pub mod refusal;
pub mod spec;
