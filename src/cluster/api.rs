//! Single requests about any object in any namespace: get, list, create, patch and delete.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, header};
use hyper::body::Bytes;
use prometheus_client::metrics::{counter::Counter, family::Family};
#[cfg(feature = "cli")]
use serde::de::IgnoredAny;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
#[cfg(feature = "cli")]
use serde_json::value::RawValue;

use super::{
    connect::{endpoint::Endpoint, kubeconfig},
    connection::Connection,
    transport::{ResponseBody, Transport, smaller_page},
};
#[cfg(feature = "cli")]
use crate::model::watched::Watched;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::Now,
    error::Error,
    model::{
        kind::{Kind, ObjectRef, Query, escape},
        meta::{Head, ResourceVersion},
    },
};

const JSON: &str = "application/json";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// With these in `Accept`, the API server sends only the `metadata` of each object.
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
#[cfg(feature = "cli")]
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The client for one cluster, and that cluster's clock.
pub struct Api {
    /// The number of failed requests, by operation.
    pub errors: Family<[(&'static str, String); 1], Counter>,
    pub(super) transport: Arc<Transport>,
}

impl Api {
    /// Returns the client and its default namespace. Sends no request.
    pub async fn connect(connection: &Connection) -> Result<(Arc<Self>, String), Error> {
        let config = match connection {
            Connection::Client(client) => {
                let namespace = client.default_namespace().trim().to_owned();
                return Ok((Self::with_client(client.0.clone()), namespace));
            }
            Connection::Config(config) => config.0.clone(),
            Connection::Infer { context } => kubeconfig::load(context.as_deref()).await?,
        };
        let namespace = config.default_namespace.trim().to_owned();
        let transport = Transport::with_endpoint(Endpoint::new(config)?)?;
        Ok((Self::new(transport), namespace))
    }

    /// Sends every request through `client`, and opens no connection of its own.
    pub fn with_client(client: kube::Client) -> Arc<Self> {
        Self::new(Transport::with_client(client))
    }

    /// The API server's wall time, and the monotonic time since this client was created.
    pub fn now(&self) -> Now {
        self.transport.clock.now()
    }

    /// Sleeps until the monotonic time of [`now`](Self::now) is `mono`.
    pub async fn sleep_until(&self, mono: Duration) {
        tokio::time::sleep(mono.saturating_sub(self.now().mono)).await;
    }

    /// Reads `readable` whenever the clock needs a new `Date` header. Never returns.
    ///
    /// A follower sends no other requests, so its time would stay wrong after a suspend.
    pub async fn keep_time(self: Arc<Self>, readable: ObjectRef) {
        loop {
            tokio::time::sleep(CLOCK_CHECK_INTERVAL).await;
            if self.transport.clock.is_in_doubt() {
                // Any response sets the clock, and without one the next round tries again.
                let _ = self.version(&readable).await;
            }
        }
    }

    /// Returns `None` only when the API server says that there is no such object.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        let response = self
            .send(object.kind, Method::GET, object.path(), JSON, None)
            .await;
        parse_if_found(response)
    }

    /// Like [`get`](Self::get), within the limits that a watch has.
    #[cfg(feature = "cli")]
    pub(super) async fn get_within_limits<T: Watched>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        let Some(json) = self.get::<Box<RawValue>>(object).await? else {
            return Ok(None);
        };
        let past_limit = |why: String| {
            ApiError::past_limit(object.kind.name, &object.namespace, &object.name, &why)
        };
        T::read(json.get()).map(Some).map_err(past_limit)
    }

    /// The object's present version, or `None` if there is no such object.
    pub(super) async fn version(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<ResourceVersion>, ApiError> {
        let response = self
            .send(object.kind, Method::GET, object.path(), METADATA, None)
            .await;
        let head: Option<Head> = parse_if_found(response)?;
        Ok(head.map(|head| head.metadata.resource_version))
    }

    /// Lists page by page, and keeps only what `keep` returns for each object.
    pub(super) async fn list<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        self.list_as(JSON, query, keep).await
    }

    /// Like [`list`](Self::list), but each object has only its `metadata`.
    #[cfg(feature = "cli")]
    pub(super) async fn list_metadata<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        self.list_as(METADATA_LIST, query, keep).await
    }

    /// Fills in `apiVersion` and `kind`, creates the object, and returns the API server's copy.
    pub(super) async fn create<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        mut object: Value,
    ) -> Result<T, ApiError> {
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
        let path = format!("{}?fieldManager=certkeel", kind.path(Some(namespace)));
        let body = RequestBody {
            content_type: JSON,
            json: object,
        };
        let response = self
            .send(kind, Method::POST, path, JSON, Some(body))
            .await?;
        parse(&response)
    }

    /// Sends an array as a JSON patch, and an object as a merge patch. Returns the new version.
    pub(super) async fn patch(
        &self,
        object: &ObjectRef,
        patch: Value,
    ) -> Result<ResourceVersion, ApiError> {
        self.patch_at(object.kind, object.path(), patch).await
    }

    /// Like [`patch`](Self::patch), for the `status` subresource.
    pub(super) async fn patch_status(
        &self,
        object: &ObjectRef,
        patch: Value,
    ) -> Result<ResourceVersion, ApiError> {
        let path = format!("{}/status", object.path());
        self.patch_at(object.kind, path, patch).await
    }

    /// Returns whether the object existed.
    #[cfg(feature = "cli")]
    pub(super) async fn delete(&self, object: &ObjectRef) -> Result<bool, ApiError> {
        let response = self
            .send(object.kind, Method::DELETE, object.path(), JSON, None)
            .await;
        let deleted: Option<IgnoredAny> = parse_if_found(response)?;
        Ok(deleted.is_some())
    }

    /// Counts one failure in [`errors`](Self::errors). `verb` is `read` or `write`.
    pub(super) fn count_error(&self, verb: &str, kind: Kind) {
        let labels = [("operation", format!("{verb}_{}", kind.plural))];
        self.errors.get_or_create(&labels).inc();
    }

    fn new(transport: Transport) -> Arc<Self> {
        Arc::new(Self {
            errors: Family::default(),
            transport: Arc::new(transport),
        })
    }

    async fn list_as<T: DeserializeOwned, Kept>(
        &self,
        accept: &str,
        query: &Query,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        let mut page_size = query.page_size();
        let mut continuation = String::new();
        let mut kept = Vec::new();
        loop {
            let path = query.path(page_size) + &continuation;
            let response = match self.send(query.kind, Method::GET, path, accept, None).await {
                Err(error) if error.kind == ApiErrorKind::PageTooLarge => {
                    page_size = smaller_page(page_size);
                    continue;
                }
                result => result?,
            };
            let page: ListJson<T> = parse(&response)?;
            // A page can be megabytes, so its text is freed before its objects are looked at.
            drop(response);
            kept.extend(page.items.into_iter().flatten().filter_map(&keep));
            let token = page.metadata.continue_token;
            if token.is_empty() {
                return Ok(kept);
            }
            continuation = format!("&continue={}", escape(&token));
        }
    }

    async fn patch_at(
        &self,
        kind: Kind,
        path: String,
        patch: Value,
    ) -> Result<ResourceVersion, ApiError> {
        let content_type = if patch.is_array() {
            JSON_PATCH
        } else {
            MERGE_PATCH
        };
        let body = RequestBody {
            content_type,
            json: patch,
        };
        let path = format!("{path}?fieldManager=certkeel");
        let response = self
            .send(kind, Method::PATCH, path, METADATA, Some(body))
            .await?;
        let head: Head = parse(&response)?;
        Ok(head.metadata.resource_version)
    }

    async fn send(
        &self,
        kind: Kind,
        method: Method,
        path: String,
        accept: &str,
        body: Option<RequestBody>,
    ) -> Result<Bytes, ApiError> {
        let verb = if body.is_some() { "write" } else { "read" };
        let builder = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept);
        let request = match body {
            Some(body) => builder
                .header(header::CONTENT_TYPE, body.content_type)
                .body(body.json.to_string().into_bytes()),
            None => builder.body(Vec::new()),
        };
        let request = request.map_err(ApiError::unavailable)?;
        // The transport's future is large, and unboxed it would be part of every caller's.
        match Box::pin(self.transport.send(request)).await {
            Ok(ResponseBody::Complete(bytes)) => Ok(bytes),
            Ok(ResponseBody::Watch { .. }) => Err(ApiError::unavailable(
                "a single request was answered by a stream",
            )),
            Err(error) => {
                if !error.is_stale_read() {
                    self.count_error(verb, kind);
                }
                Err(error)
            }
        }
    }
}

/// Parses JSON from the API server. The error never quotes the input, which may hold a private key.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| {
        ApiError::unavailable(format!(
            "the API server's answer is unreadable at byte {}",
            error.column()
        ))
    })
}

fn parse_if_found<T: DeserializeOwned>(
    response: Result<Bytes, ApiError>,
) -> Result<Option<T>, ApiError> {
    match response {
        Ok(body) => parse(&body).map(Some),
        Err(error) if error.kind == ApiErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

struct RequestBody {
    content_type: &'static str,
    json: Value,
}

/// One page of a list.
#[derive(Deserialize)]
struct ListJson<T> {
    metadata: ListMetaJson,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct ListMetaJson {
    /// Empty on the last page.
    #[serde(default, rename = "continue")]
    continue_token: String,
}
