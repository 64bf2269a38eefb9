//! The rustls resolver, the handshake that finds out what is served, and the front.

#[cfg(feature = "cli")]
pub mod front;
mod probe;
mod provider;
mod resolver;
mod verifier;

pub use probe::probe_addresses;
#[cfg(feature = "cli")]
pub use probe::probe_stream;
pub use resolver::Resolver;

pub use verifier::{trusting, trusting_anyone, trusting_the_system};
