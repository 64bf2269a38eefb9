//! The rustls resolver, the handshake that finds out what is served, and the front.

#[cfg(feature = "cli")]
pub mod front;
mod probe;
mod resolver;
mod verifier;
mod provider;



pub use probe::{served_on, served_over};
pub use provider::provider;
pub use resolver::Resolver;


pub use verifier::{trusting, trusting_anyone, trusting_the_system};
