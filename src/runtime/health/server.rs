//! The HTTP server of the health port.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use crate::{net, runtime::metrics::encode_together};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// This ends both a slow request and an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// This ends a client that never reads its responses.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// What a health port shows. The error of a probe says why it fails.
pub trait HealthEndpoints: Send + Sync + 'static {
    /// `/livez`
    fn live(&self) -> Result<(), String>;
    /// `/readyz`
    fn ready(&self) -> Result<(), String>;
    /// `/startupz`, which may wait a moment for a start that is about to happen.
    fn started(&self) -> impl Future<Output = Result<(), String>> + Send;
    /// `/metrics`
    fn metrics(&self) -> Vec<Registry>;
    /// `/status`
    fn status(&self) -> Value;
}

/// Serves the health port. It never returns.
pub async fn serve(listener: TcpListener, endpoints: Arc<impl HealthEndpoints>) {
    let mut tasks = JoinSet::new();
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let stream = net::accept(&listener).await;

        // A `JoinSet` keeps the result of each finished task until it is joined.
        while tasks.try_join_next().is_some() {}
        connections.retain(|connection| !connection.is_finished());

        // The oldest connection makes room, so that slow clients cannot lock the kubelet out.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = tasks.spawn(serve_connection(stream, endpoints.clone()));
        connections.push_back(connection);

        // Let this connection be served before a flood of later ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, endpoints: Arc<impl HealthEndpoints>) {
    let service = service_fn(|request| async {
        let response = route(request, &*endpoints).await;
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A connection that fails or times out concerns only its client.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

async fn route(request: Request<Incoming>, endpoints: &impl HealthEndpoints) -> Response<String> {
    match request.uri().path() {
        "/livez" => probe_response(endpoints.live()),
        "/readyz" => probe_response(endpoints.ready()),
        "/startupz" => probe_response(endpoints.started().await),
        "/metrics" => match encode_together(endpoints.metrics()) {
            Ok(page) => response(StatusCode::OK, OPEN_METRICS, page),
            Err(error) => probe_response(Err(error.to_string())),
        },
        "/status" => response(StatusCode::OK, JSON, format!("{:#}\n", endpoints.status())),
        _ => {
            let hint = "try /livez, /startupz, /readyz, /metrics or /status\n";
            response(StatusCode::NOT_FOUND, TEXT, hint.into())
        }
    }
}

fn probe_response(result: Result<(), String>) -> Response<String> {
    match result {
        Ok(()) => response(StatusCode::OK, TEXT, "ok\n".into()),
        Err(reason) => response(StatusCode::SERVICE_UNAVAILABLE, TEXT, reason + "\n"),
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
