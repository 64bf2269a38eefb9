//! A validating and mutating webhook for ConfigMaps, with certkeel as a library.
//!
//! It denies a ConfigMap that has a `password` key, and labels the others. `config/base` installs it.
//! `WEBHOOK_ADDR` is where it listens, and `WEBHOOK_KEEP_ALIVE=false` makes every request shake hands anew.

use std::{
    env,
    error::Error,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

type AnyError = Box<dyn Error + Send + Sync>;

static CLOSING: AtomicBool = AtomicBool::new(false);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).init();
    run().await.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run() -> Result<(), AnyError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(env::var("WEBHOOK_ADDR").unwrap_or("0.0.0.0:8443".into())).await?;

    // This is all that certkeel needs. Its settings come from the CERTKEEL_* variables.
    let keel = certkeel::Settings::from_env()?.start().await?;
    let result = tokio::select! {
        result = serve(listener, TlsAcceptor::from(Arc::new(keel.server_config()))) => result,
        result = keel.stopped() => result.map_err(Into::into),
        _ = terminate.recv() => Ok(()),
    };
    keel.shutdown().await;

    // An open connection brings requests after the Service has forgotten the Pod, until an answer ends it.
    CLOSING.store(true, Relaxed);
    sleep(Duration::from_secs(1)).await;
    result
}

async fn serve(listener: TcpListener, tls: TlsAcceptor) -> Result<(), AnyError> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).keep_alive(env::var("WEBHOOK_KEEP_ALIVE").as_deref() != Ok("false"));
    // API servers close idle connections after 90 s. Closing first would race with their next request.
    http.header_read_timeout(Duration::from_secs(120));
    loop {
        let (stream, _) = listener.accept().await?;
        let (tls, http) = (tls.clone(), http.clone());
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let stream = timeout(Duration::from_secs(10), tls.accept(stream)).await??;
            Ok::<_, AnyError>(http.serve_connection(TokioIo::new(stream), service_fn(review)).await?)
        });
    }
}

async fn review(request: Request<Incoming>) -> Result<Response<String>, AnyError> {
    let mutating = request.uri().path() == "/mutate";
    let review: Value =
        serde_json::from_slice(&Limited::new(request.into_body(), 8 << 20).collect().await?.to_bytes())?;
    let object = &review["request"]["object"];
    let mut response = json!({"uid": review["request"]["uid"], "allowed": true});
    if mutating {
        let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.insert("example.com/checked".into(), "true".into());
        let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
    } else if object["data"].get("password").is_some() {
        response["allowed"] = false.into();
        response["status"] = json!({"message": "a password belongs in a Secret"});
    }
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let mut response = Response::builder().header("content-type", "application/json");
    if CLOSING.load(Relaxed) {
        response = response.header("connection", "close");
    }
    Ok(response.body(answer.to_string())?)
}
