//! Single requests, each with a deadline and no retry.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use http::{Method, Request, Response, StatusCode, header};
use kube::{Client, Config, client::Body};
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{Kind, connect, kind::escape, meta::Meta, time::Clock};
use crate::{
    Error, Settings,
    clock::Now,
    plan::{Fault, FaultKind, Version},
};

/// Longer than the 10 s that an API server gives a webhook by default, so that its verdict is heard.
const DEADLINE: Duration = Duration::from_secs(12);
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// The cluster, as seen from one namespace.
pub struct Api {
    pub namespace: String,
    /// Failed requests by operation.
    pub errors: Family<[(&'static str, String); 1], Counter>,
    config: Arc<Config>,
    client: Arc<Client>,
    more_clients: Mutex<Vec<Arc<Client>>>,
    pub(super) clock: Clock,
}

#[derive(Deserialize)]
pub(super) struct List<T> {
    pub metadata: Meta,
    pub items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Head {
    metadata: Meta,
}

/// The API's error object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    pub message: String,
}

impl Api {
    /// Fills in the settings' namespace if it is not set. Sends no request.
    pub async fn connect(settings: &mut Settings) -> Result<Arc<Self>, Error> {
        let config = Arc::new(connect::load_config(settings.context.as_deref()).await?);
        if settings.namespace.is_empty() {
            settings.namespace = config.default_namespace.trim().to_owned();
        }
        Ok(Arc::new(Self {
            namespace: settings.namespace.clone(),
            errors: Family::default(),
            client: Arc::new(connect::client(&config)?),
            config,
            more_clients: Mutex::default(),
            clock: Clock::new(),
        }))
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub async fn sleep_until(&self, mono: Duration) {
        tokio::time::sleep(mono.saturating_sub(self.now().mono)).await;
    }

    /// A follower sends no requests, so after a suspend it has to ask for the time. It never ends.
    pub async fn keep_time(self: Arc<Self>, lease: String) {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            if self.clock.is_in_doubt() {
                drop(self.version(Kind::LEASE, &lease).await);
            }
        }
    }

    /// `None` only when the API server says that there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Result<Option<T>, Fault> {
        found(self.call(kind, Method::GET, &format!("/{}", escape(name)), JSON, None).await)
    }

    pub async fn version(&self, kind: Kind, name: &str) -> Result<Option<Version>, Fault> {
        let head: Option<Head> =
            found(self.call(kind, Method::GET, &format!("/{}", escape(name)), METADATA, None).await)?;
        Ok(head.map(|head| head.metadata.resource_version))
    }

    /// `query` is empty or made by [`by_name`] or [`by_labels`].
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, query: &str) -> Result<Vec<T>, Fault> {
        Ok(self.list_with_version(kind, query).await?.items.unwrap_or_default())
    }

    pub async fn create<T: DeserializeOwned>(&self, kind: Kind, mut object: Value) -> Result<T, Fault> {
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
        parse(&self.call(kind, Method::POST, "?fieldManager=certkeel", JSON, Some((JSON, object))).await?)
    }

    /// An array is a JSON patch, and an object a merge patch. Returns the new version.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Version, Fault> {
        let format = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        let tail = format!("/{}?fieldManager=certkeel", escape(name));
        let head: Head = parse(&self.call(kind, Method::PATCH, &tail, METADATA, Some((format, patch))).await?)?;
        Ok(head.metadata.resource_version)
    }

    pub(super) async fn list_with_version<T: DeserializeOwned>(
        &self,
        kind: Kind,
        query: &str,
    ) -> Result<List<T>, Fault> {
        parse(&self.call(kind, Method::GET, &format!("?{query}"), JSON, None).await?)
    }

    /// A client with room for one more watch: API servers allow a connection 100 streams.
    pub(super) fn watch_client(&self) -> Arc<Client> {
        let mut more = self.more_clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = [&self.client].into_iter().chain(&*more).find(|client| Arc::strong_count(client) < 80) {
            return client.clone();
        }
        more.extend(connect::client(&self.config).map(Arc::new));
        more.last().unwrap_or(&self.client).clone()
    }

    pub(super) async fn open_watch(&self, client: &Client, kind: Kind, query: &str) -> Result<Body, Fault> {
        let opening = self.send(client, kind, Method::GET, query, JSON, None);
        self.within_deadline(kind, "read", async { Ok(opening.await?.into_body()) }).await
    }

    async fn call(
        &self,
        kind: Kind,
        method: Method,
        tail: &str,
        accept: &str,
        body: Option<(&str, Value)>,
    ) -> Result<Bytes, Fault> {
        let verb = if body.is_some() { "write" } else { "read" };
        let call = async {
            let response = self.send(&self.client, kind, method, tail, accept, body).await?;
            response.into_body().collect_bytes().await.map_err(|error| unavailable(&error))
        };
        self.within_deadline(kind, verb, Box::pin(call)).await
    }

    async fn within_deadline<T>(
        &self,
        kind: Kind,
        verb: &str,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let silence = |_| Err(Fault::new(FaultKind::Unavailable, "the API server did not answer in time"));
        let result = tokio::time::timeout(DEADLINE, call).await.unwrap_or_else(silence);
        if result.as_ref().is_err_and(|fault| !fault.is_stale_read()) {
            self.errors.get_or_create(&[("operation", format!("{verb}_{}", kind.plural))]).inc();
        }
        result
    }

    async fn send(
        &self,
        client: &Client,
        kind: Kind,
        method: Method,
        tail: &str,
        accept: &str,
        body: Option<(&str, Value)>,
    ) -> Result<Response<Body>, Fault> {
        let request = Request::builder().method(method).uri(kind.path(&self.namespace) + tail);
        let request = request.header(header::ACCEPT, accept);
        let request = request.header(header::USER_AGENT, concat!("certkeel/", env!("CARGO_PKG_VERSION")));
        let request = match body {
            Some((format, body)) => {
                request.header(header::CONTENT_TYPE, format).body(body.to_string().into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        let sent = Instant::now();
        let response = client.send(request.map_err(|error| unavailable(&error))?).await;
        let response = response.map_err(|error| unavailable(&error))?;
        if sent.elapsed() < Duration::from_secs(2) {
            self.clock.read(response.headers().get(header::DATE).map_or(&[], http::HeaderValue::as_bytes));
        }
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let body = response.into_body().collect_bytes().await.unwrap_or_default();
        let said = serde_json::from_slice::<Status>(&body).ok().map(|status| status.message);
        Err(refusal(code, &said.unwrap_or_else(|| code.to_string())))
    }
}

type Bytes = hyper::body::Bytes;

pub fn by_name(name: &str) -> String {
    format!("fieldSelector={}", escape(&format!("metadata.name={name}")))
}

pub fn by_labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let terms: Vec<String> = labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("labelSelector={}", escape(&terms.join(",")))
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Fault> {
    // The parser's message may quote a value, which may be a key.
    let unreadable =
        |error: serde_json::Error| format!("the API server's answer is unreadable at byte {}", error.column());
    serde_json::from_slice(body).map_err(|error| Fault::new(FaultKind::Unavailable, unreadable(error)))
}

pub(super) fn unavailable(error: &dyn std::error::Error) -> Fault {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Fault::new(FaultKind::Unavailable, format!("the API server cannot be reached: {root}"))
}

fn found<T: DeserializeOwned>(body: Result<Bytes, Fault>) -> Result<Option<T>, Fault> {
    match body {
        Err(fault) if fault.kind == FaultKind::NotFound => Ok(None),
        body => parse(&body?).map(Some),
    }
}

fn refusal(code: StatusCode, message: &str) -> Fault {
    let message = without_blobs(message);
    if message.contains("failed calling webhook") {
        let fix = "If that webhook is this one, exempt certkeel's objects from it with objectSelector: \
                   {matchExpressions: [{key: app.kubernetes.io/managed-by, operator: NotIn, values: [certkeel]}]}, \
                   and its Pods and Events with a namespaceSelector";
        let short: String = message.chars().take(400).collect();
        return Fault::new(FaultKind::Refused, format!("{short}. {fix}"));
    }
    let kind = match code.as_u16() {
        _ if message.contains("denied the request") => FaultKind::Refused,
        409 => FaultKind::Conflict,
        404 => FaultKind::NotFound,
        403 if message.contains(" cannot ") && message.contains("User \"") => FaultKind::Forbidden,
        401 | 408 | 410 | 429 | 500.. => FaultKind::Unavailable,
        _ => FaultKind::Refused,
    };
    Fault::new(kind, message)
}

/// A refusal may echo the request, and a request may hold a key.
fn without_blobs(message: &str) -> String {
    let encoded = |character: char| character.is_ascii_alphanumeric() || matches!(character, '+' | '/');
    let words = message.split_inclusive(|character| !encoded(character));
    words.map(|word| if word.len() > 60 { "… " } else { word }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_echoes_a_key_does_not_pass_it_on() {
        let key = super::super::meta::base64(crate::pki::tests::ca().key().to_pem().as_bytes());
        let fault = refusal(StatusCode::UNPROCESSABLE_ENTITY, &format!("Invalid value: map[tls.key:{key}]: bad"));
        assert!(fault.message.starts_with("Invalid value: map[tls.key:…") && fault.message.len() < 50, "{fault}");
    }

    #[test]
    fn only_rbac_counts_as_a_lost_permission_and_only_the_api_server_says_not_found() {
        let kind = |code, message| refusal(StatusCode::from_u16(code).unwrap(), message).kind;
        assert_eq!(kind(403, r#"secrets "a" is forbidden: User "b" cannot patch resource"#), FaultKind::Forbidden);
        assert_eq!(kind(403, "exceeded quota"), FaultKind::Refused);
        assert_eq!(kind(404, r#"admission webhook "x" denied the request"#), FaultKind::Refused);
        assert_eq!(kind(503, "etcd is away"), FaultKind::Unavailable);
    }
}
