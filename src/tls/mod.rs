//! The rustls resolver, the handshake that finds out what is served, and the front.

#[cfg(feature = "cli")]
pub mod front;
mod probe;
mod resolver;
mod verifier;

use std::sync::Arc;

pub use probe::{served_on, served_over};
pub use resolver::Resolver;
use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub use verifier::{trusting, trusting_anyone, trusting_the_system};

/// Always passed by hand: the process's default provider is the application's to choose.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
