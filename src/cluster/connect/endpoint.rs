//! Builds HTTP clients for one cluster, with its TLS settings, credentials and proxy.

use std::{sync::Arc, time::Duration};

use http::{Request, Uri, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use rustls::{
    ClientConfig,
    client::Resumption,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
    sign::SingleCertAndKey,
};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{
    credentials::Credentials,
    gate::GatedClient,
    proxy::Proxy,
    socket::{self, Socket},
};
use crate::{error::Error, text::sanitize, tls};

/// Everything that it takes to open a connection to one cluster.
pub struct Endpoint {
    config: Config,
    /// The clients do not add these credentials' `Authorization` header. Their callers must.
    pub credentials: Credentials,
    proxy: Option<Proxy>,
}

#[derive(Clone, Copy)]
enum HttpVersions {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Http1Only,
    Http1AndHttp2,
}

impl Endpoint {
    /// Fails if the credentials, the proxy or the TLS settings are unusable. Opens no connection.
    pub fn new(mut config: Config) -> Result<Arc<Self>, Error> {
        let credentials =
            Credentials::take_from(&mut config.auth_info).map_err(unusable_credentials)?;
        let proxy = config.proxy_url.as_ref().map(Proxy::new).transpose()?;
        let endpoint = Self {
            config,
            credentials,
            proxy,
        };
        if let Err(cause) = endpoint.tls_config() {
            return Err(Error::Cluster(format!(
                "the cluster's TLS settings cannot be used: {cause}"
            )));
        }
        Ok(Arc::new(endpoint))
    }

    /// The proxy's address, without its login.
    pub fn proxy(&self) -> Option<&Uri> {
        self.proxy.as_ref().map(Proxy::address)
    }

    /// A client with a connection of its own, which it opens on its first request.
    pub fn client(self: &Arc<Self>) -> Result<Client, Error> {
        self.build_client(HttpVersions::Http1AndHttp2)
    }

    /// A client that speaks only HTTP/1.1, which an upgrade to a WebSocket needs.
    #[cfg(feature = "cli")]
    pub fn http1_client(self: &Arc<Self>) -> Result<Client, Error> {
        self.build_client(HttpVersions::Http1Only)
    }

    fn build_client(self: &Arc<Self>, versions: HttpVersions) -> Result<Client, Error> {
        let endpoint = self.clone();
        let connector =
            tower::service_fn(move |uri: Uri| Box::pin(endpoint.clone().connect(uri, versions)));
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
        let http = GatedClient::new(http);

        let config = &self.config;
        let auth_layer = config.auth_layer().map_err(unusable_credentials)?;
        let headers_layer = config.extra_headers_layer().map_err(unusable_credentials)?;
        let proxy_login = match &self.proxy {
            Some(proxy) => proxy.login_for_requests(&config.cluster_url),
            None => None,
        };
        let add_proxy_login = move |mut request: Request<Body>| {
            if let Some(login) = &proxy_login {
                request
                    .headers_mut()
                    .insert(header::PROXY_AUTHORIZATION, login.clone());
            }
            request
        };
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(auth_layer)
            .layer(headers_layer)
            .map_request(add_proxy_login)
            .map_err(BoxError::from)
            .service_fn(move |request| http.clone().send(request));
        Ok(Client::new(service, &config.default_namespace))
    }

    async fn connect(
        self: Arc<Self>,
        uri: Uri,
        versions: HttpVersions,
    ) -> Result<MaybeHttpsStream<Socket>, BoxError> {
        // TLS is set up for each connection, to pick up a rotated cluster CA or client certificate.
        let tls = self.tls_config()?;
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls.clone())
            .https_or_http();
        if let Some(name) = &self.config.tls_server_name {
            let name = ServerName::try_from(name.clone())?;
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let open_socket =
            tower::service_fn(move |uri| socket::open(self.proxy.clone(), tls.clone(), uri));
        let connector = match versions {
            HttpVersions::Http1Only => https.enable_http1().wrap_connector(open_socket),
            HttpVersions::Http1AndHttp2 => https.enable_all_versions().wrap_connector(open_socket),
        };
        connector.oneshot(uri).await
    }

    fn tls_config(&self) -> Result<ClientConfig, BoxError> {
        let roots = self.root_certs();
        let builder = if self.config.accept_invalid_certs {
            tls::trusting_anyone()?
        } else if roots.is_empty() && self.uses_tls() {
            tls::trusting_the_system()?
        } else {
            tls::trusting(roots)?
        };
        let mut config = match self.credentials.client_certificate()? {
            // `with_client_auth_cert` would refuse an X.509 v1 certificate, which is what
            // `openssl x509 -req` makes.
            Some(certificate) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)))
            }
            None => builder.with_no_client_auth(),
        };
        // This configuration serves one connection, so a session cache would only take memory.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    /// The cluster's CAs. Their file comes first, because it may have changed since kube read it.
    fn root_certs(&self) -> Vec<CertificateDer<'static>> {
        if let Some(path) = &self.config.root_cert_file
            && let Ok(pem) = std::fs::read(path)
        {
            let roots: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
            if !roots.is_empty() {
                return roots;
            }
        }
        let loaded = self.config.root_cert.clone().unwrap_or_default();
        loaded.into_iter().map(CertificateDer::from).collect()
    }

    fn uses_tls(&self) -> bool {
        let is_https = |uri: &Uri| uri.scheme_str() == Some("https");
        is_https(&self.config.cluster_url) || self.proxy().is_some_and(is_https)
    }
}

fn unusable_credentials(cause: impl ToString) -> Error {
    let cause = sanitize(&cause.to_string());
    Error::Cluster(format!("the cluster's credentials cannot be used: {cause}"))
}
