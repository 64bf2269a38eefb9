//! Single requests about any object in any namespace.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, header};
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{
    connect,
    connect::Endpoint,
    connection::Connection,
    transport::{Answer, Transport},
};
use crate::{
    Error,
    api_error::{ApiError, ApiErrorKind},
    clock::Now,
    model::{
        kind::{Kind, ObjectRef, Query, escape},
        meta::Head,
        snapshot::ResourceVersion,
    },
};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// One cluster.
pub struct Api {
    /// Failed requests by operation.
    pub errors: Family<[(&'static str, String); 1], Counter>,
    pub(super) transport: Arc<Transport>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMeta,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMeta {
    #[serde(default, rename = "continue")]
    next: String,
}

/// A request's content type and body.
type Content = (&'static str, Value);

impl Api {
    /// Also returns the default namespace. Sends no request.
    pub async fn connect(connection: &Connection) -> Result<(Arc<Self>, String), Error> {
        let config = match connection {
            Connection::Client(client) => {
                return Ok((
                    Self::with_client(client.0.clone()),
                    client.default_namespace().trim().to_owned(),
                ));
            }
            Connection::Config(config) => config.0.clone(),
            Connection::Infer { context } => connect::load(context.as_deref()).await?,
        };
        let namespace = config.default_namespace.trim().to_owned();
        let endpoint = Endpoint::new(config)?;
        let first = endpoint.client()?;
        Ok((Self::over(Transport::to(endpoint, first)), namespace))
    }

    pub fn with_client(client: kube::Client) -> Arc<Self> {
        Self::over(Transport::through(client))
    }

    pub fn now(&self) -> Now {
        self.transport.clock.now()
    }

    pub async fn sleep_until(&self, mono: Duration) {
        tokio::time::sleep(mono.saturating_sub(self.now().mono)).await;
    }

    /// A follower sends no requests, so after a suspend it has to ask for the time. It never ends.
    pub async fn keep_time(self: Arc<Self>, readable: ObjectRef) {
        loop {
            tokio::time::sleep(Duration::from_secs(10)).await;
            if self.transport.clock.is_in_doubt() {
                drop(self.version(&readable).await);
            }
        }
    }

    /// `None` only when the API server says that there is no such object.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        found(
            self.call(object.kind, Method::GET, object.path(), JSON, None)
                .await,
        )
    }

    pub(super) async fn version(
        &self,
        object: &ObjectRef,
    ) -> Result<Option<ResourceVersion>, ApiError> {
        let head: Option<Head> = found(
            self.call(object.kind, Method::GET, object.path(), METADATA, None)
                .await,
        )?;
        Ok(head.map(|head| head.metadata.resource_version))
    }

    /// Reads page by page, and keeps what `pick` makes of each object.
    pub(super) async fn list<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        pick: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        self.list_as(JSON, query, pick).await
    }

    /// The same, where each object has only its `metadata`.
    pub(super) async fn list_metadata<T: DeserializeOwned, Kept>(
        &self,
        query: &Query,
        pick: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        self.list_as(METADATA_LIST, query, pick).await
    }

    async fn list_as<T: DeserializeOwned, Kept>(
        &self,
        accept: &str,
        query: &Query,
        pick: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, ApiError> {
        let first_page = query.path();
        let mut path = first_page.clone();
        let mut kept = Vec::new();
        loop {
            let page: Page<T> = parse(
                &self
                    .call(query.kind, Method::GET, path, accept, None)
                    .await?,
            )?;
            kept.extend(page.items.into_iter().flatten().filter_map(&pick));
            if page.metadata.next.is_empty() {
                return Ok(kept);
            }
            path = format!("{first_page}&continue={}", escape(&page.metadata.next));
        }
    }

    pub(super) async fn create<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        mut object: Value,
    ) -> Result<T, ApiError> {
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
        let path = format!("{}?fieldManager=certkeel", kind.path(Some(namespace)));
        parse(
            &self
                .call(kind, Method::POST, path, JSON, Some((JSON, object)))
                .await?,
        )
    }

    /// An array is a JSON patch, and an object a merge patch. Returns the new version.
    pub(super) async fn patch(
        &self,
        object: &ObjectRef,
        patch: Value,
    ) -> Result<ResourceVersion, ApiError> {
        self.patch_part(object, "", patch).await
    }

    /// `part` is empty, or a subresource with its slash.
    pub(super) async fn patch_part(
        &self,
        object: &ObjectRef,
        part: &str,
        patch: Value,
    ) -> Result<ResourceVersion, ApiError> {
        let format = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        let path = format!("{}{part}?fieldManager=certkeel", object.path());
        let head: Head = parse(
            &self
                .call(
                    object.kind,
                    Method::PATCH,
                    path,
                    METADATA,
                    Some((format, patch)),
                )
                .await?,
        )?;
        Ok(head.metadata.resource_version)
    }

    /// Returns whether it was there.
    pub(super) async fn delete(&self, object: &ObjectRef) -> Result<bool, ApiError> {
        let answer = found::<IgnoredAny>(
            self.call(object.kind, Method::DELETE, object.path(), JSON, None)
                .await,
        )?;
        Ok(answer.is_some())
    }

    pub(super) fn count_error(&self, verb: &str, kind: Kind) {
        self.errors
            .get_or_create(&[("operation", format!("{verb}_{}", kind.plural))])
            .inc();
    }

    fn over(transport: Transport) -> Arc<Self> {
        Arc::new(Self {
            errors: Family::default(),
            transport: Arc::new(transport),
        })
    }

    async fn call(
        &self,
        kind: Kind,
        method: Method,
        path: String,
        accept: &str,
        content: Option<Content>,
    ) -> Result<hyper::body::Bytes, ApiError> {
        let verb = if content.is_some() { "write" } else { "read" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept);
        let request = match content {
            Some((format, body)) => request
                .header(header::CONTENT_TYPE, format)
                .body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        match Box::pin(self.transport.send(request.map_err(ApiError::unavailable)?)).await {
            Ok(Answer::Whole(body)) => Ok(body),
            Ok(Answer::Stream(..)) => Err(ApiError::unavailable(
                "a single request was answered by a stream",
            )),
            Err(fault) => {
                if !fault.is_stale_read() {
                    self.count_error(verb, kind);
                }
                Err(fault)
            }
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    // The parser's message may quote a value, which may be a key.
    serde_json::from_slice(body).map_err(|error| {
        ApiError::unavailable(format!(
            "the API server's answer is unreadable at byte {}",
            error.column()
        ))
    })
}

fn found<T: DeserializeOwned>(
    body: Result<hyper::body::Bytes, ApiError>,
) -> Result<Option<T>, ApiError> {
    match body {
        Err(fault) if fault.kind == ApiErrorKind::NotFound => Ok(None),
        body => parse(&body?).map(Some),
    }
}
