//! The lab's API server, as its admin.

use std::{
    sync::{LazyLock, OnceLock},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::runtime::Runtime;

pub const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| admin_client(None));

/// `server` is the URL of another API server of the lab.
pub fn admin_client(server: Option<String>) -> kube::Client {
    let kubeconfig =
        kube::config::Kubeconfig::read_from(format!("{}/admin.conf", lab_dir())).unwrap();
    RUNTIME.block_on(async {
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
            .await
            .unwrap();
        if let Some(server) = server {
            config.cluster_url = server.parse().unwrap();
        }
        // A retry would hide a failed admission.
        config.default_retry = false;
        // The lab's certificate is its own CA, which kube refuses.
        config.accept_invalid_certs = true;
        config.try_into().unwrap()
    })
}

pub fn lab_dir() -> String {
    assert!(
        std::env::var("LAB_BIN").is_ok(),
        "no cluster: run `make test`, or tests/lab/with-cluster COMMAND"
    );
    std::env::var("LAB_DIR").unwrap()
}

pub fn call(method: &str, path: &str, body: Option<&Value>) -> Result<Value, String> {
    call_as(None, method, path, body)
}

pub fn call_as(
    user: Option<&str>,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, String> {
    call_through(&CLIENT, user, method, path, body)
}

pub fn call_through(
    client: &kube::Client,
    user: Option<&str>,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, String> {
    let format = match (method, body) {
        ("PATCH", Some(Value::Array(_))) => "application/json-patch+json",
        ("PATCH", _) => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", format);
    let request = user.into_iter().fold(request, |request, user| {
        request.header("impersonate-user", user)
    });
    let request = request
        .body(
            body.map(|body| body.to_string().into_bytes())
                .unwrap_or_default(),
        )
        .unwrap();
    let text = RUNTIME
        .block_on(client.request_text(request))
        .map_err(|error| error.to_string())?;
    Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

/// `Null` if there is no such object.
pub fn get(path: &str) -> Value {
    match call("GET", path, None) {
        Err(error) if error.contains("NotFound") => Value::Null,
        object => object.unwrap(),
    }
}

pub fn list(path: &str) -> Vec<Value> {
    items(&get(path)["items"]).to_vec()
}

#[track_caller]
pub fn create(path: &str, object: &Value) -> Value {
    call("POST", path, Some(object)).unwrap()
}

#[track_caller]
pub fn patch(path: &str, patch: Value) -> Value {
    call(
        "PATCH",
        &format!("{path}?fieldManager=tester"),
        Some(&patch),
    )
    .unwrap()
}

#[track_caller]
pub fn delete(path: &str) {
    call("DELETE", path, None).unwrap();
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// How `until` waits. The soak sets its own.
pub static WAITING: OnceLock<Waiting> = OnceLock::new();

#[derive(Debug)]
pub struct Waiting {
    /// Between two looks.
    pub pause: Duration,
    pub limit: Duration,
}

/// Waits for a condition. The limit is generous: it only keeps a broken test from hanging.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = WAITING.get_or_init(|| Waiting {
        pause: Duration::from_millis(100),
        limit: Duration::from_secs(180),
    });
    let deadline = Instant::now() + waiting.limit;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(waiting.pause);
    }
}
