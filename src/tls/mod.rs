//! certkeel's uses of TLS.
//!
//! - `resolver` gives a rustls server the current certificate.
//! - `probe` is a handshake that finds out which certificate a webhook serves.
//! - `front` is a TLS proxy before a webhook that speaks plain HTTP.
//! - `verifier` checks a server's certificate, and `provider` picks the cryptography.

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
