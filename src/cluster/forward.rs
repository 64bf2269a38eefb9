//! Probes a Pod through the API server's port-forward, for commands that run outside the cluster.

use std::time::Duration;

use http::{Request, header};
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use tower::{BoxError, ServiceExt};

use super::{api::Api, refusal};
use crate::{api_error::ApiError, pki::Chain, tls};

const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// The chain that a Pod presents for `host`. Nothing but the handshake is sent.
pub async fn served_by(
    api: &Api,
    namespace: &str,
    pod: &str,
    port: u16,
    host: &str,
) -> Result<Chain, ApiError> {
    let pods = kube::Api::<Pod>::namespaced(websocket_client(api).await?, namespace);
    match tokio::time::timeout(PROBE_TIMEOUT, probe(&pods, pod, port, host)).await {
        Ok(result) => result,
        Err(_) => Err(ApiError::no_answer()),
    }
}

/// A port-forward needs a WebSocket, which the transport's HTTP/2 connections cannot carry. This
/// client bypasses the transport, so it has to add the `Authorization` header itself.
async fn websocket_client(api: &Api) -> Result<kube::Client, ApiError> {
    let Some(endpoint) = &api.transport.endpoint else {
        return Err(ApiError::no_answer());
    };
    let authorization = endpoint.credentials.header().await?;
    let client = endpoint.http1_client().map_err(ApiError::unavailable)?;
    let service = tower::service_fn(move |mut request: Request<Body>| {
        if let Some(authorization) = &authorization {
            request
                .headers_mut()
                .insert(header::AUTHORIZATION, authorization.clone());
        }
        let client = client.clone();
        async move { client.send(request).await }
    });
    Ok(kube::Client::new(service.map_err(BoxError::from), ""))
}

async fn probe(pods: &kube::Api<Pod>, pod: &str, port: u16, host: &str) -> Result<Chain, ApiError> {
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
}
