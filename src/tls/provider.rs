//! The crypto provider that certkeel uses.

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use std::sync::Arc;

/// Always passed by hand: the process's default provider is the application's to choose.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
