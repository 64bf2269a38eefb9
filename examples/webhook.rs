//! A validating and mutating webhook for ConfigMaps, on kube's admission types and axum, with certkeel as a library.
//!
//! It denies a ConfigMap that has a `password` key, and labels the others. `config/base` installs it.
//! `WEBHOOK_ADDR` is where it listens, and certkeel's settings come from the `CERTKEEL_*` variables.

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

type Review = Json<AdmissionReview<ConfigMap>>;
type Answer = Json<AdmissionReview<DynamicObject>>;

static STOPPING: AtomicBool = AtomicBool::new(false);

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
    let tcp =
        TcpListener::bind(std::env::var("WEBHOOK_ADDR").unwrap_or("0.0.0.0:8443".into())).await?;

    // These two lines are all that certkeel needs.
    let keel = certkeel::Settings::from_env()?.start().await?;
    let tls = TlsAcceptor::from(Arc::new(keel.server_config()));

    let routes = Router::new()
        .route(
            "/validate",
            post(async |Json(review): Review| answer(review, validate)),
        )
        .route(
            "/mutate",
            post(async |Json(review): Review| answer(review, mutate)),
        )
        .layer(DefaultBodyLimit::max(8 << 20))
        .layer(map_response(close_when_stopping));
    let stop = async move {
        terminate.recv().await;
        STOPPING.store(true, Relaxed);
        sleep(Duration::from_secs(1)).await;
    };
    let serving = axum::serve(
        TlsListener {
            tcp,
            tls,
            handshakes: JoinSet::new(),
        },
        routes,
    )
    .with_graceful_shutdown(stop);
    tokio::select! {
        result = serving => result?,
        result = keel.stopped() => result?,
    }
    keel.shutdown().await;
    Ok(())
}

fn validate(
    response: AdmissionResponse,
    config_map: &ConfigMap,
) -> Result<AdmissionResponse, Box<dyn Error>> {
    if config_map
        .data
        .as_ref()
        .is_some_and(|data| data.contains_key("password"))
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
    let patch: json_patch::Patch = serde_json::from_value(
        json!([{"op": "add", "path": "/metadata/labels", "value": labels}]),
    )?;
    Ok(response.with_patch(patch)?)
}

fn answer(
    review: AdmissionReview<ConfigMap>,
    decide: impl Fn(AdmissionResponse, &ConfigMap) -> Result<AdmissionResponse, Box<dyn Error>>,
) -> Answer {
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

/// An API server goes on using an open connection after the Service has forgotten the Pod, until an answer ends it.
async fn close_when_stopping(mut response: Response) -> Response {
    if STOPPING.load(Relaxed) {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Gives axum connections whose handshake is done. Handshakes run side by side, so a slow one holds up no other.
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
                    let tls = self.tls.clone();
                    self.handshakes.spawn(async move {
                        stream.set_nodelay(true)?;
                        Ok((timeout(Duration::from_secs(10), tls.accept(stream)).await??, peer))
                    });
                }
                Some(finished) = self.handshakes.join_next() => if let Ok(Ok(connection)) = finished {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
