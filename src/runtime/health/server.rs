//! The HTTP server for the probes, `/metrics` and `/status`.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::Health;
use crate::{clock::rfc3339, cluster::api::Api, net};

const MOST_CONNECTIONS: usize = 64;
/// Covers both a slow request and an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends a client that never reads its answers.
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
/// Just under the kubelet's default probe timeout. Holding the probe saves a Pod a whole probe period.
const STARTUP_HOLD: Duration = Duration::from_millis(800);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// What a health port shows.
pub trait HealthEndpoints: Send + Sync + 'static {
    fn live(&self) -> Result<(), String>;
    fn ready(&self) -> Result<(), String>;
    /// It may wait a moment for a start that is about to happen.
    fn started(&self) -> impl Future<Output = Result<(), String>> + Send;
    fn metrics(&self) -> Vec<Registry>;
    fn status(&self) -> Value;
}

/// That of a replica.
pub struct Endpoints {
    pub health: Arc<Health>,
    pub api: Arc<Api>,
    pub identity: String,
}

/// It never ends.
pub async fn serve(listener: TcpListener, site: Arc<impl HealthEndpoints>) {
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let stream = net::accept(&listener).await;
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        // The oldest connection makes room, so that slow clients cannot lock a probe out.
        if open.len() >= MOST_CONNECTIONS {
            open.pop_front().iter().for_each(AbortHandle::abort);
        }
        open.push_back(tasks.spawn(converse(stream, site.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, site: Arc<impl HealthEndpoints>) {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(answer(request, &*site).await) });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(16 << 10);
    drop(
        timeout(
            LONGEST_CONNECTION,
            builder.serve_connection(TokioIo::new(stream), service),
        )
        .await,
    );
}

async fn answer(request: Request<Incoming>, site: &impl HealthEndpoints) -> Response<String> {
    let probe = match request.uri().path() {
        "/livez" => site.live(),
        "/readyz" => site.ready(),
        "/startupz" => site.started().await,
        "/metrics" => match crate::runtime::health::encode_together(site.metrics()) {
            Ok(page) => return respond(StatusCode::OK, OPEN_METRICS, page),
            Err(error) => Err(error.to_string()),
        },
        "/status" => {
            return respond(
                StatusCode::OK,
                "application/json",
                format!("{:#}\n", site.status()),
            );
        }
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

impl HealthEndpoints for Endpoints {
    fn live(&self) -> Result<(), String> {
        self.health.live()
    }

    fn ready(&self) -> Result<(), String> {
        self.health.ready(self.api.now().wall)
    }

    async fn started(&self) -> Result<(), String> {
        drop(
            timeout(
                STARTUP_HOLD,
                self.health
                    .replica
                    .subscribe()
                    .wait_for(|state| state.started),
            )
            .await,
        );
        self.health.started()
    }

    fn metrics(&self) -> Vec<Registry> {
        let mut registry = Registry::default();
        self.health.metrics.register(&mut registry);
        vec![registry]
    }

    fn status(&self) -> Value {
        let (replica, lead) = (
            self.health.replica.borrow().clone(),
            self.health.lead.borrow().clone(),
        );
        let report = self.health.report.borrow().clone();
        let leaf = |leaf: crate::pki::Cert| json!({"fingerprint": leaf.fingerprint.to_string(), "notAfter": rfc3339(leaf.not_after)});
        json!({
            "conditions": report.conditions,
            "problems": report.problems,
            "identity": self.identity,
            "leading": lead.is_some(),
            "stage": lead.map(|lead| lead.stage()),
            "started": replica.started,
            "waitingFor": replica.awaited,
            "served": replica.served.map(leaf),
        })
    }
}

fn respond(status: StatusCode, format: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, http::HeaderValue::from_static(format));
    response
}
