//! From a kubeconfig or a service account to an HTTP client.

use std::{sync::Arc, time::Duration};

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{AuthInfo, KubeConfigOptions},
};
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::{Error, text::plain};

pub async fn load_config(context: Option<&str>) -> Result<Config, Error> {
    let config = match context {
        None => Config::infer().await.map_err(|error| error.to_string()),
        Some(context) => {
            let options = KubeConfigOptions { context: Some(context.into()), ..KubeConfigOptions::default() };
            Config::from_kubeconfig(&options).await.map_err(|error| error.to_string())
        }
    };
    let config = config.map_err(|cause| {
        // A YAML error goes on to quote the kubeconfig, which may hold a key.
        let cause = plain(cause.lines().next().unwrap_or_default());
        Error::Cluster(format!("found no cluster: {cause}. Set KUBECONFIG, or mount a service account token"))
    })?;
    tls(&config).map_err(|cause| Error::Cluster(format!("the cluster's TLS settings cannot be used: {cause}")))?;
    Ok(config)
}

/// A client with a connection of its own.
pub fn client(config: &Arc<Config>) -> Result<Client, Error> {
    let unusable = |cause: kube::Error| Error::Cluster(format!("the cluster's credentials cannot be used: {cause}"));
    let shared = config.clone();
    // TLS is set up anew for each connection, so that a rotated cluster CA is picked up.
    let connector = tower::service_fn(move |uri: Uri| {
        let config = shared.clone();
        Box::pin(async move {
            let mut https = HttpsConnectorBuilder::new().with_tls_config(tls(&config)?).https_or_http();
            if let Some(name) = &config.tls_server_name {
                https =
                    https.with_server_name_resolver(FixedServerNameResolver::new(ServerName::try_from(name.clone())?));
            }
            let https = https.enable_all_versions();
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            tcp.set_connect_timeout(Some(Duration::from_secs(5)));
            tcp.set_keepalive(Some(Duration::from_secs(30)));
            match config.proxy_url.clone().filter(|_| !matches!(uri.host(), Some("localhost" | "127.0.0.1"))) {
                Some(proxy) => https.wrap_connector(Tunnel::new(proxy, tcp)).oneshot(uri).await,
                None => https.wrap_connector(tcp).oneshot(uri).await,
            }
        })
    });
    // Watches are silent for hours. Pings find a dead connection without an API request.
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(30))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(128 << 10)
        .http2_initial_connection_window_size(1 << 20)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

/// kube's own TLS setup installs a process-wide crypto provider, so it is used only where there is one already.
fn tls(config: &Config) -> Result<ClientConfig, BoxError> {
    let pem = config.root_cert_file.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let mut roots: Vec<CertificateDer<'static>> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    if roots.is_empty() {
        roots.extend(config.root_cert.iter().flatten().map(|der| der.clone().into()));
    }
    let unusual = roots.is_empty() || config.accept_invalid_certs || config.auth_info.exec.is_some();
    if unusual && CryptoProvider::get_default().is_some() {
        return Ok(config.rustls_client_config()?);
    }
    if roots.is_empty() && config.cluster_url.scheme_str() == Some("https") {
        return Err("name the cluster's CA in the kubeconfig, or install a default rustls crypto provider".into());
    }
    let builder = crate::tls::trusting(roots)?;
    Ok(match identity(&config.auth_info)? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    })
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(user: &AuthInfo) -> Result<Option<Identity>, BoxError> {
    let read = |inline: Option<&str>, path: &Option<String>| match (inline, path) {
        (Some(text), _) => Ok(super::meta::unbase64(text).into()),
        (None, path) => path.as_ref().map(std::fs::read).transpose(),
    };
    let certs = read(user.client_certificate_data.as_deref(), &user.client_certificate)?;
    let key = read(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
    let (Some(certs), Some(key)) = (certs, key) else { return Ok(None) };
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "the client key is not PEM")?;
    Ok(Some((CertificateDer::pem_slice_iter(&certs).flatten().collect(), key)))
}
