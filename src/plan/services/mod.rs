//! Labelled Services.

pub mod assign;
pub mod settings;
#[cfg(test)]
mod tests;
