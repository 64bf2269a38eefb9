//! Probes a Pod through the API server's port-forward, for commands that run outside the cluster.

use std::{io, time::Duration};

use http::{Request, header};
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt};

use super::api::Api;
use crate::{api_error::ApiError, model::call::Call, tls, verdict::evidence::Observation};

const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes the call's handshake, and sends nothing else. A port-forward passes through several
/// programs, so one that shows nothing is tried once more.
pub async fn handshake(api: &Api, namespace: &str, call: &Call) -> Observation {
    let pods = match websocket_client(api).await {
        Ok(client) => kube::Api::<Pod>::namespaced(client, namespace),
        Err(error) => return Observation::ProbeFailed(error.to_string()),
    };
    let attempt = async || match timeout(PROBE_TIMEOUT, probe(&pods, call)).await {
        Ok(observation) => observation,
        Err(_) => Observation::ProbeFailed("the port-forward timed out".into()),
    };
    match attempt().await {
        Observation::ProbeFailed(_) => attempt().await,
        observation => observation,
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

async fn probe(pods: &kube::Api<Pod>, call: &Call) -> Observation {
    let port = call.to.port;
    let mut forwarder = match pods.portforward(&call.pod, &[port]).await {
        Ok(forwarder) => forwarder,
        Err(error) => {
            return Observation::ProbeFailed(format!("no port-forward was opened ({error})"));
        }
    };
    let stream = forwarder.take_stream(port);
    let connect = async { stream.ok_or(io::ErrorKind::NotConnected.into()) };
    let result = tls::probe_stream(connect, &call.to.host.to_string()).await;
    forwarder.abort();
    match result {
        Ok(chain) => Observation::Served(chain),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Observation::BadHandshake(error.to_string())
        }
        // A port-forward reaches the Pod's loopback address, on which the webhook need not listen.
        Err(error) => Observation::ProbeFailed(format!(
            "a port-forward to its loopback address got no handshake ({error})"
        )),
    }
}
