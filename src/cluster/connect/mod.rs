//! From a kubeconfig or a service account to a connection, as kubectl makes it.
//!
//! kube's own client builder does not serve here. It installs a process-wide crypto provider, and it speaks only
//! HTTP/1.1, which costs a TLS connection for each watch. `tests/connect` shows where else it differs from kubectl.

mod credentials;
mod kubeconfig;
mod proxy;
mod socket;

use std::{sync::Arc, time::Duration};

pub use credentials::Credentials;
use http::{Request, Uri, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
pub use kubeconfig::load;
use proxy::Proxy;
use rustls::{
    ClientConfig,
    client::Resumption,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    sign::SingleCertAndKey,
};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::{Error, text::sanitize, tls};

/// Everything that it takes to open a connection to one cluster.
pub struct Endpoint {
    pub config: Config,
    pub credentials: Credentials,
    proxy: Option<Proxy>,
}

impl Endpoint {
    pub fn new(mut config: Config) -> Result<Arc<Self>, Error> {
        let credentials =
            Credentials::take_from(&mut config.auth_info).map_err(unusable_credentials)?;
        let proxy = config.proxy_url.as_ref().map(Proxy::new).transpose()?;
        let endpoint = Self {
            config,
            credentials,
            proxy,
        };
        let unusable = |cause| {
            Error::Cluster(format!(
                "the cluster's TLS settings cannot be used: {cause}"
            ))
        };
        endpoint.tls().map_err(unusable)?;
        Ok(Arc::new(endpoint))
    }

    /// The proxy's address, without its login.
    pub fn proxy(&self) -> Option<&Uri> {
        self.proxy.as_ref().map(Proxy::address)
    }

    /// A client with a connection of its own.
    pub fn client(self: &Arc<Self>) -> Result<Client, Error> {
        self.client_with(true)
    }

    /// It speaks HTTP/1.1, without which there is no WebSocket.
    pub fn upgradable_client(self: &Arc<Self>) -> Result<Client, Error> {
        self.client_with(false)
    }

    fn client_with(self: &Arc<Self>, offers_http2: bool) -> Result<Client, Error> {
        let endpoint = self.clone();
        let connector = tower::service_fn(move |uri: Uri| {
            Box::pin(endpoint.clone().connect(uri, offers_http2))
        });
        // Watches are silent for minutes. Pings find a dead connection without an API request.
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(Duration::from_secs(30))
            .http2_keep_alive_timeout(Duration::from_secs(10))
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(128 << 10)
            .http2_initial_connection_window_size(1 << 20)
            .build(connector);
        let proxy_login = self
            .proxy
            .as_ref()
            .and_then(|proxy| proxy.login_for_requests(&self.config.cluster_url));
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.config.auth_layer().map_err(unusable_credentials)?)
            .layer(
                self.config
                    .extra_headers_layer()
                    .map_err(unusable_credentials)?,
            )
            .map_request(move |mut request: Request<Body>| {
                if let Some(login) = &proxy_login {
                    request
                        .headers_mut()
                        .insert(header::PROXY_AUTHORIZATION, login.clone());
                }
                request
            })
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, &self.config.default_namespace))
    }

    /// TLS is set up anew for each connection, so that a rotated cluster CA or client certificate is picked up.
    async fn connect(
        self: Arc<Self>,
        uri: Uri,
        offers_http2: bool,
    ) -> Result<hyper_rustls::MaybeHttpsStream<socket::Socket>, BoxError> {
        let tls = self.tls()?;
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http();
        if let Some(name) = &self.config.tls_server_name {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(
                ServerName::try_from(name.clone())?,
            ));
        }
        let route =
            tower::service_fn(move |uri| socket::open(self.proxy.clone(), tls.clone(), uri));
        let connector = if offers_http2 {
            https.enable_all_versions().wrap_connector(route)
        } else {
            https.enable_http1().wrap_connector(route)
        };
        connector.oneshot(uri).await
    }

    fn tls(&self) -> Result<ClientConfig, BoxError> {
        let pem = self
            .config
            .root_cert_file
            .as_ref()
            .and_then(|path| std::fs::read(path).ok())
            .unwrap_or_default();
        let mut roots: Vec<CertificateDer<'static>> =
            CertificateDer::pem_slice_iter(&pem).flatten().collect();
        if roots.is_empty() {
            roots.extend(
                self.config
                    .root_cert
                    .iter()
                    .flatten()
                    .map(|der| der.clone().into()),
            );
        }
        let uses_tls = [Some(&self.config.cluster_url), self.proxy()]
            .into_iter()
            .flatten()
            .any(|uri| uri.scheme_str() == Some("https"));
        let builder = if self.config.accept_invalid_certs {
            tls::trusting_anyone()?
        } else if roots.is_empty() && uses_tls {
            tls::trusting_the_system()?
        } else {
            tls::trusting(roots)?
        };
        // `with_client_auth_cert` would refuse an X.509 v1 certificate, which `openssl x509 -req` makes.
        let mut config = match self.credentials.identity()? {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        // It serves one connection, so a cache of sessions would only take memory.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

fn unusable_credentials(cause: impl ToString) -> Error {
    Error::Cluster(format!(
        "the cluster's credentials cannot be used: {}",
        sanitize(&cause.to_string())
    ))
}
