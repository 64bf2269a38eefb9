//! A handshake with a Pod through the API server's port-forward, for a command that runs outside the cluster.

use std::time::Duration;

use http::{Request, header};
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use tower::{BoxError, ServiceExt};

use super::{api::Api, refusal};
use crate::{api_error::ApiError, pki::Chain, tls};

/// The chain that a Pod presents for `host`. Nothing but the handshake is sent.
pub async fn served_by(
    api: &Api,
    namespace: &str,
    pod: &str,
    port: u16,
    host: &str,
) -> Result<Chain, ApiError> {
    let endpoint = api
        .transport
        .endpoint
        .as_ref()
        .ok_or_else(ApiError::no_answer)?;
    let login = endpoint.credentials.header().await?;
    let inner = endpoint
        .upgradable_client()
        .map_err(ApiError::unavailable)?;
    let logged_in = tower::service_fn(move |mut request: Request<Body>| {
        request
            .headers_mut()
            .extend(login.clone().map(|login| (header::AUTHORIZATION, login)));
        let inner = inner.clone();
        async move { inner.send(request).await }
    });
    let pods = kube::Api::<Pod>::namespaced(
        kube::Client::new(logged_in.map_err(BoxError::from), ""),
        namespace,
    );
    let handshake = async {
        let mut forwarder = pods
            .portforward(pod, &[port])
            .await
            .map_err(|error| refusal::unreachable(&error, None))?;
        let stream = forwarder
            .take_stream(port)
            .ok_or_else(ApiError::no_answer)?;
        let chain = tls::probe_stream(async { Ok(stream) }, host).await;
        forwarder.abort();
        chain.map_err(ApiError::unavailable)
    };
    tokio::time::timeout(Duration::from_secs(8), handshake)
        .await
        .unwrap_or_else(|_| Err(ApiError::no_answer()))
}
