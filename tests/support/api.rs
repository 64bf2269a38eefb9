//! Blocking requests to the lab's API server as its admin, accessors for the JSON that comes back,
//! and a way to wait for a condition.

use std::{
    sync::{LazyLock, OnceLock},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::runtime::Runtime;

/// The API path of all ValidatingWebhookConfigurations.
pub const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
/// The API path of all MutatingWebhookConfigurations.
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
/// The API path of all CustomResourceDefinitions.
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The API path of all APIServices.
pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// Runs the async calls of the tests, which are synchronous themselves.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The admin's client for the lab's API server.
pub static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| admin_client(None));

/// Builds a client with the admin's credentials. `server` is the URL of another API server of the
/// lab, or `None` for the usual one.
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

/// The directory with the lab's kubeconfig and logs. Panics if the test was started without a lab.
pub fn lab_dir() -> String {
    assert!(
        std::env::var("LAB_BIN").is_ok(),
        "no cluster: run `make test`, or tests/lab/with-cluster COMMAND"
    );
    std::env::var("LAB_DIR").unwrap()
}

/// Sends one request as the admin. An error is returned as its message.
pub fn call(method: &str, path: &str, body: Option<&Value>) -> Result<Value, String> {
    call_as(None, method, path, body)
}

/// Like `call`, but impersonates `user` if one is given.
pub fn call_as(
    user: Option<&str>,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, String> {
    call_through(&CLIENT, user, method, path, body)
}

/// Like `call_as`, but with the given client.
///
/// A PATCH is a JSON patch if its body is an array, and a merge patch otherwise. A response that is
/// not JSON is returned as a string.
pub fn call_through(
    client: &kube::Client,
    user: Option<&str>,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, String> {
    let content_type = match (method, body) {
        ("PATCH", Some(Value::Array(_))) => "application/json-patch+json",
        ("PATCH", _) => "application/merge-patch+json",
        _ => "application/json",
    };
    let mut request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type);
    if let Some(user) = user {
        request = request.header("impersonate-user", user);
    }
    let body = body.map(Value::to_string).unwrap_or_default();
    let request = request.body(body.into_bytes()).unwrap();
    let text = RUNTIME
        .block_on(client.request_text(request))
        .map_err(|error| error.to_string())?;
    Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

/// Returns the object at `path`, or `Null` if there is none.
pub fn get(path: &str) -> Value {
    match call("GET", path, None) {
        Err(error) if error.contains("NotFound") => Value::Null,
        object => object.unwrap(),
    }
}

/// Returns the items of the collection at `path`.
pub fn list(path: &str) -> Vec<Value> {
    items(&get(path)["items"]).to_vec()
}

/// Creates `object` in the collection at `path`, and returns it as stored.
#[track_caller]
pub fn create(path: &str, object: &Value) -> Value {
    call("POST", path, Some(object)).unwrap()
}

/// Patches the object at `path`, and returns the result. An array is sent as a JSON patch, and
/// anything else as a merge patch.
#[track_caller]
pub fn patch(path: &str, patch: Value) -> Value {
    call(
        "PATCH",
        &format!("{path}?fieldManager=tester"),
        Some(&patch),
    )
    .unwrap()
}

/// Deletes the object or the collection at `path`.
#[track_caller]
pub fn delete(path: &str) {
    call("DELETE", path, None).unwrap();
}

/// The elements of a JSON array. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The content of a JSON string. Any other value gives an empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An object's `metadata.name`.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The settings of `wait_until`. The soak test sets its own before the first wait.
pub static WAIT_SETTINGS: OnceLock<WaitSettings> = OnceLock::new();

/// How often and for how long `wait_until` checks its condition.
#[derive(Debug)]
pub struct WaitSettings {
    /// The shortest time between two checks.
    pub pause: Duration,
    /// The time after which the test fails.
    pub limit: Duration,
}

/// Waits until `holds` returns true. `what` completes the message "gave up waiting for ...".
///
/// The time limit is generous, because its only job is to keep a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = WAIT_SETTINGS.get_or_init(|| WaitSettings {
        pause: Duration::from_millis(100),
        limit: Duration::from_secs(180),
    });
    let deadline = Instant::now() + waiting.limit;
    loop {
        let began = Instant::now();
        if holds() {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        // A costly check, such as one that runs a command, must leave the CPU to what it waits for.
        std::thread::sleep(waiting.pause + began.elapsed().min(Duration::from_secs(1)));
    }
}
