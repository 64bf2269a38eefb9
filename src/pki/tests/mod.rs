//! The unit tests of `pki`, and the certificates that other modules' tests borrow from them.

mod fixtures;
mod issued_fields;
mod issuing;
mod parsing;

pub use fixtures::{NOW, ca, leaf, leaf_profile};
