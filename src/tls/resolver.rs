//! The rustls certificate resolver, through which a server picks up a renewed certificate without a
//! restart. Each new handshake gets the pair that was loaded last.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::{
    ServerConfig,
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use crate::pki::Pair;

/// Holds the certificate to serve. Handshakes fail until the first one is loaded.
#[derive(Debug, Default)]
pub struct Resolver {
    current: ArcSwapOption<CertifiedKey>,
    /// Becomes true once a server has been given this resolver. From then on, the pair that was
    /// loaded last is known to be the one that is served.
    pub in_use: watch::Sender<bool>,
}

impl Resolver {
    /// Serves `pair` from the next handshake on. Open connections are not affected.
    pub fn load(&self, pair: &Pair) {
        let certs = pair.chain().certs();
        let chain = certs.iter().map(|cert| cert.der().clone()).collect();
        let certified_key = CertifiedKey::new(chain, pair.key().signer());
        self.current.store(Some(Arc::new(certified_key)));
    }

    /// Returns this resolver for a server to use, and marks it as in use.
    pub fn share_with_server(self: &Arc<Self>) -> Arc<dyn ResolvesServerCert> {
        let was_in_use = *self.in_use.borrow();
        if !was_in_use {
            self.in_use.send_replace(true);
        }
        self.clone()
    }

    /// A server configuration that uses this resolver, and asks for no client certificate.
    pub fn server_config(self: &Arc<Self>) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(crate::tls::provider::provider())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self.share_with_server());
        // Session resumption is turned off. A resumed session presents no certificate, so a client
        // could go on relying on one that has been replaced.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.load_full()
    }
}
