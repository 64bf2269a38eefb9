//! The HTTP server for the probes, `/metrics` and `/status`.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::Health;
use crate::{
    clock::rfc3339,
    cluster::Api,
    net,
    plan::{Awaited, Stage},
};

const MOST_CONNECTIONS: usize = 64;
/// Covers both a slow request and an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends a client that never reads its answers.
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
/// Just under the kubelet's default probe timeout. Holding the probe saves a Pod a whole probe period.
const STARTUP_HOLD: Duration = Duration::from_millis(800);
const TEXT: &str = "text/plain; charset=utf-8";

/// What a replica's health port shows.
pub struct Endpoints {
    pub health: Arc<Health>,
    pub api: Arc<Api>,
    pub identity: String,
}

/// It never ends.
pub async fn serve(listener: TcpListener, endpoints: Arc<Endpoints>) {
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let stream = net::accept(&listener).await;
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        // The oldest connection makes room, so that slow clients cannot lock a probe out.
        if open.len() >= MOST_CONNECTIONS {
            open.pop_front().iter().for_each(AbortHandle::abort);
        }
        open.push_back(tasks.spawn(converse(stream, endpoints.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, endpoints: Arc<Endpoints>) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request, &endpoints).await) });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(16 << 10);
    drop(timeout(LONGEST_CONNECTION, builder.serve_connection(TokioIo::new(stream), service)).await);
}

async fn answer(request: Request<Incoming>, endpoints: &Endpoints) -> Response<String> {
    let health = &endpoints.health;
    let probe = match request.uri().path() {
        "/livez" => health.live(),
        "/readyz" => health.ready(endpoints.api.now().wall),
        "/startupz" => {
            drop(timeout(STARTUP_HOLD, health.replica.subscribe().wait_for(|state| state.started)).await);
            health.started()
        }
        "/metrics" => return metrics(endpoints),
        "/status" => return respond(StatusCode::OK, "application/json", status(endpoints)),
        _ => {
            return respond(
                StatusCode::NOT_FOUND,
                TEXT,
                "try /livez, /startupz, /readyz, /metrics or /status\n".into(),
            );
        }
    };
    match probe {
        Ok(()) => respond(StatusCode::OK, TEXT, "ok\n".into()),
        Err(why) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n"),
    }
}

fn metrics(endpoints: &Endpoints) -> Response<String> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    endpoints.health.metrics.register(&mut registry);
    let written = prometheus_client::encoding::text::encode(&mut text, &registry);
    let status = if written.is_ok() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    respond(status, "application/openmetrics-text; version=1.0.0; charset=utf-8", text)
}

fn status(endpoints: &Endpoints) -> String {
    let (replica, lead) = (endpoints.health.replica.borrow().clone(), endpoints.health.lead.borrow().clone());
    let report = endpoints.health.report.borrow().clone();
    let leaf = |leaf: crate::pki::Cert| json!({"fingerprint": leaf.fingerprint.to_string(), "notAfter": rfc3339(leaf.not_after)});
    let status = json!({
        "conditions": report.conditions,
        "problems": report.problems,
        "identity": endpoints.identity,
        "leading": lead.is_some(),
        "stage": lead.map(|lead| lead.awaited.as_ref().map_or(Stage::Steady, Awaited::stage)),
        "started": replica.started,
        "waitingFor": replica.awaited,
        "served": replica.served.map(leaf),
    });
    format!("{status:#}\n")
}

fn respond(status: StatusCode, format: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(format));
    response
}
