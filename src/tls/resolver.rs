//! Hands each new handshake the pair that is current.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::{
    ServerConfig,
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::pki::Pair;

#[derive(Debug, Default)]
pub struct Resolver {
    current: ArcSwapOption<CertifiedKey>,
    /// Someone ends TLS with it, so what it holds is what is served.
    pub in_use: tokio::sync::watch::Sender<bool>,
}

impl Resolver {
    pub fn load(&self, pair: &Pair) {
        let chain = pair
            .chain()
            .certs()
            .iter()
            .map(|cert| cert.der().clone())
            .collect();
        self.current.store(Some(Arc::new(CertifiedKey::new(
            chain,
            pair.key().signer(),
        ))));
    }

    pub fn hand_out(self: &Arc<Self>) -> Arc<dyn ResolvesServerCert> {
        crate::channel::publish(&self.in_use, true);
        self.clone()
    }

    pub fn server_config(self: &Arc<Self>) -> ServerConfig {
        let builder = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions();
        let builder = builder.expect("the default provider supports the default versions");
        let mut config = builder
            .with_no_client_auth()
            .with_cert_resolver(self.hand_out());
        // A resumed session skips the certificate, and would keep an old one alive unseen.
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
