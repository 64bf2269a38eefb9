//! A validating and mutating webhook for ConfigMaps, with certkeel as a library.
//!
//! It denies a ConfigMap that has a `password` key, and labels the others. It is built on axum and
//! kube's admission types, and `config/base` installs it. `WEBHOOK_ADDR` is where it listens, and
//! certkeel's settings come from the `CERTKEEL_*` variables.

use std::{
    error::Error,
    io,
    net::SocketAddr,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response,
    response::Response,
    routing::post,
    serve::Listener,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

/// An AdmissionReview holds both the old and the new object, which may exceed axum's default limit.
const MAX_REQUEST_BYTES: usize = 8 * 1024 * 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the webhook goes on answering after SIGTERM. See `close_when_stopping`.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// Whether SIGTERM has arrived.
static STOPPING: AtomicBool = AtomicBool::new(false);

type ReviewRequest = Json<AdmissionReview<ConfigMap>>;
type ReviewResponse = Json<AdmissionReview<DynamicObject>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).init();
    if let Err(error) = run().await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run() -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let address = std::env::var("WEBHOOK_ADDR").unwrap_or("0.0.0.0:8443".into());
    let tcp = TcpListener::bind(address).await?;

    // These two lines are all that certkeel needs.
    let keel = certkeel::Settings::from_env()?.start().await?;
    let tls = TlsAcceptor::from(Arc::new(keel.server_config()));

    let listener = TlsListener {
        tcp,
        tls,
        handshakes: JoinSet::new(),
    };
    let drained = async move {
        terminate.recv().await;
        STOPPING.store(true, Relaxed);
        sleep(DRAIN_TIME).await;
    };
    let serving = axum::serve(listener, routes()).with_graceful_shutdown(drained);
    tokio::select! {
        result = serving => result?,
        result = keel.stopped() => result?,
    }
    keel.shutdown().await;
    Ok(())
}

fn routes() -> Router {
    let validating = async |Json(review): ReviewRequest| answer(review, validate);
    let mutating = async |Json(review): ReviewRequest| answer(review, mutate);
    Router::new()
        .route("/validate", post(validating))
        .route("/mutate", post(mutating))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(map_response(close_when_stopping))
}

fn validate(
    response: AdmissionResponse,
    config_map: &ConfigMap,
) -> Result<AdmissionResponse, Box<dyn Error>> {
    if let Some(data) = &config_map.data
        && data.contains_key("password")
    {
        return Ok(response.deny("a password belongs in a Secret"));
    }
    Ok(response)
}

fn mutate(
    response: AdmissionResponse,
    config_map: &ConfigMap,
) -> Result<AdmissionResponse, Box<dyn Error>> {
    let mut labels = config_map.labels().clone();
    labels.insert("example.com/checked".into(), "true".into());
    let operations = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
    let patch: json_patch::Patch = serde_json::from_value(operations)?;
    Ok(response.with_patch(patch)?)
}

/// Answers a review with what `decide` makes of its ConfigMap. An error denies the request, and a
/// request with no object, such as a deletion, is allowed.
fn answer(
    review: AdmissionReview<ConfigMap>,
    decide: impl Fn(AdmissionResponse, &ConfigMap) -> Result<AdmissionResponse, Box<dyn Error>>,
) -> ReviewResponse {
    let request: AdmissionRequest<ConfigMap> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    let allowed = AdmissionResponse::from(&request);
    let response = match &request.object {
        Some(config_map) => {
            decide(allowed.clone(), config_map).unwrap_or_else(|error| allowed.deny(error))
        }
        None => allowed,
    };
    Json(response.into_review())
}

/// Adds `Connection: close` to each response after SIGTERM.
///
/// The API server goes on using an open connection after the Pod has left the Service's endpoints.
/// This header makes it connect to another Pod before this one exits.
async fn close_when_stopping(mut response: Response) -> Response {
    if STOPPING.load(Relaxed) {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Gives axum connections whose TLS handshake is done. Each handshake runs in a task of its own,
/// so that a slow client does not hold up the others.
struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    self.handshakes.spawn(handshake(self.tls.clone(), stream, peer));
                }
                Some(finished) = self.handshakes.join_next() => {
                    // A failed handshake concerns only its own client, so the loop goes on.
                    if let Ok(Ok(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn handshake(
    tls: TlsAcceptor,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<(TlsStream<TcpStream>, SocketAddr)> {
    stream.set_nodelay(true)?;
    let tls_stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    Ok((tls_stream, peer))
}
