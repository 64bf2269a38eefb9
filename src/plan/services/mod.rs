//! Labelled Services.

pub mod assign;
pub mod labelled;
#[cfg(test)]
mod tests;
