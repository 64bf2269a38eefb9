//! Keeps one list and watch going with kube-runtime's watcher, over our own transport.

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use kube::{
    Client,
    api::ObjectMeta,
    client::Body,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    api::{Api, parse},
    refusal,
    transport::{DEADLINE, ResponseBody, Transport, smaller_page},
};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::backoff,
    limiter::Limiter,
    model::{
        kind::{Kind, Query, Selector},
        meta::Head,
    },
};

/// A watch is ended after an event of this many bytes, and kube resumes it with a new buffer.
///
/// kube keeps a watch's buffer at the size of its longest event, which for 200 CRDs of 500 KB would
/// add up to over 100 MB.
pub const LARGE_EVENT: usize = 64 << 10;
/// A page of a list can be megabytes, so only this many lists run at once.
const CONCURRENT_LISTS: usize = 6;
const CONCURRENT_LISTS_PER_NAMESPACE: usize = 4;
/// A watch that fails after this long has been healthy, so the backoff starts again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// kube reopens an ended watch at once. Without this limit, a server that ends every watch would be
/// flooded with requests.
const MIN_REOPEN_INTERVAL: Duration = Duration::from_secs(1);

/// An object that is still JSON.
///
/// The caches parse it later. That way kube's generic watcher is compiled only once, and kube has
/// no Secret to log.
#[derive(Clone)]
pub struct UnparsedObject {
    /// Has only the name, namespace and version. It is boxed, because the state of kube's watcher
    /// has room for several objects.
    pub metadata: Box<ObjectMeta>,
    pub json: Box<RawValue>,
}

/// One step of a list and watch.
pub enum WatchUpdate {
    /// A list begins. Changes before it may have been missed.
    ListStarted,
    Listed(UnparsedObject),
    ListEnded,
    AddedOrModified(UnparsedObject),
    Deleted(UnparsedObject),
    /// The list or the watch has failed. A new list follows after a pause.
    Failed(ApiError),
}

/// Receives each update.
pub type UpdateHandler<'a> = &'a mut (dyn FnMut(WatchUpdate) + Send);

/// Runs all the watches of a process.
pub struct WatchClient {
    pub api: Arc<Api>,
    client: Client,
    lists: Limiter,
}

impl WatchClient {
    pub fn new(api: Arc<Api>) -> Self {
        let transport = api.transport.clone();
        let service = tower::service_fn(move |request| relay(transport.clone(), request));
        Self {
            api,
            client: Client::new(service, ""),
            lists: Limiter::new(CONCURRENT_LISTS, CONCURRENT_LISTS_PER_NAMESPACE),
        }
    }

    /// Passes every change to the objects of `query` to `handler`, and reopens the watch each time
    /// that it has lasted for `lifetime`. Never returns.
    pub async fn run(&self, query: &Query, lifetime: Duration, handler: UpdateHandler<'_>) {
        let mut failures = 0;
        let mut page_size = query.page_size();
        loop {
            let started = Instant::now();
            // After a failure, kube's watcher would resume with no event that says so. It is
            // replaced instead, so that a new list shows when the cache is current again.
            let mut has_listed = false;
            let mut note_and_handle = |update| {
                has_listed |= matches!(update, WatchUpdate::ListEnded);
                handler(update);
            };
            let error = self
                .watch_until_error(query, page_size, lifetime, &mut note_and_handle)
                .await;
            if error.kind == ApiErrorKind::PageTooLarge {
                page_size = smaller_page(page_size);
                continue;
            }
            if has_listed {
                page_size = query.page_size();
            } else if started.elapsed() >= DEADLINE {
                // An API server can take seconds for each large object.
                page_size = smaller_page(page_size);
            }
            self.api.count_error("read", query.kind);
            handler(WatchUpdate::Failed(error));
            if started.elapsed() > HEALTHY_AFTER {
                failures = 0;
            } else {
                failures += 1;
            }
            let pause = backoff(Duration::from_millis(100), failures, Duration::from_secs(8));
            let jitter = 0.5 + fastrand::f64() / 2.0;
            tokio::time::sleep(pause.mul_f64(jitter)).await;
        }
    }

    async fn watch_until_error(
        &self,
        query: &Query,
        page_size: u32,
        lifetime: Duration,
        handler: UpdateHandler<'_>,
    ) -> ApiError {
        let client = self.client.clone();
        let objects: kube::Api<UnparsedObject> = match &query.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &query.kind),
            None => kube::Api::all_with(client, &query.kind),
        };
        let mut events =
            watcher::watcher(objects, watcher_config(query, page_size, lifetime)).boxed();
        let mut list_permit = None;
        while let Some(event) = events.next().await {
            let update = match event {
                Ok(Event::Init) => {
                    let namespace = query.namespace.as_deref().unwrap_or_default();
                    drop(list_permit.take());
                    list_permit = Some(Box::pin(self.lists.acquire(namespace)).await);
                    WatchUpdate::ListStarted
                }
                Ok(Event::InitApply(object)) => WatchUpdate::Listed(object),
                Ok(Event::InitDone) => {
                    drop(list_permit.take());
                    WatchUpdate::ListEnded
                }
                Ok(Event::Apply(object)) => WatchUpdate::AddedOrModified(object),
                Ok(Event::Delete(object)) => WatchUpdate::Deleted(object),
                // Our version is too old to resume from, and kube lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => return to_api_error(&error),
            };
            handler(update);
        }
        ApiError::unavailable("a watch has ended")
    }
}

fn watcher_config(query: &Query, page_size: u32, lifetime: Duration) -> watcher::Config {
    // kube also gives up on a watch that has been silent for this long.
    let timeout = u32::try_from(lifetime.as_secs()).unwrap_or(u32::MAX);
    let config = watcher::Config::default()
        .timeout(timeout)
        .page_size(page_size);
    match &query.selector {
        Selector::All => config,
        Selector::Name(name) => config.fields(&format!("metadata.name={name}")),
        Selector::Labels(labels) => config.labels(labels),
    }
}

/// Finds the error that [`relay`] has returned, inside those that kube has wrapped around it.
fn to_api_error(error: &watcher::Error) -> ApiError {
    let mut next: Option<&dyn std::error::Error> = Some(error);
    while let Some(cause) = next {
        if let Some(api_error) = cause.downcast_ref::<ApiError>() {
            return api_error.clone();
        }
        next = cause.source();
    }
    refusal::unreachable(error, None)
}

/// Sends one of kube's requests through our transport. A failure is returned as an [`ApiError`] and
/// not as a response, so that kube does not log it.
async fn relay(
    transport: Arc<Transport>,
    request: Request<Body>,
) -> Result<Response<UnsyncBoxBody<Bytes, kube::Error>>, ApiError> {
    let request = request.map(|_| Vec::new());
    let body = match transport.send(request).await? {
        ResponseBody::Complete(bytes) => Full::new(bytes)
            .map_err(|never| match never {})
            .boxed_unsync(),
        ResponseBody::Watch { body, connection } => OpenWatch::new(body, connection).into_body(),
    };
    Ok(Response::new(body))
}

/// The body of a watch response, which ends early after a [`LARGE_EVENT`].
struct OpenWatch {
    body: Body,
    /// Makes the watch count towards the connection's load.
    _connection: Arc<Client>,
    opened_at: Instant,
    /// The bytes received since the last frame that ended with a whole event.
    event_size: usize,
    had_large_event: bool,
}

impl OpenWatch {
    fn new(body: Body, connection: Arc<Client>) -> Self {
        Self {
            body,
            _connection: connection,
            opened_at: Instant::now(),
            event_size: 0,
            had_large_event: false,
        }
    }

    fn into_body(self) -> UnsyncBoxBody<Bytes, kube::Error> {
        // kube holds on to the last frame, and with it to the connection's whole buffer. An empty
        // frame after each real one frees that buffer.
        let then_empty = |frame| stream::iter([frame, Ok(Frame::data(Bytes::new()))]);
        let frames = stream::unfold(self, Self::next_frame).flat_map(then_empty);
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next_frame(mut self) -> Option<(Result<Frame<Bytes>, kube::Error>, Self)> {
        if self.had_large_event {
            return None;
        }
        let Some(frame) = self.body.frame().await else {
            tokio::time::sleep_until(self.opened_at + MIN_REOPEN_INTERVAL).await;
            return None;
        };
        if let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref) {
            self.event_size += data.len();
            if data.ends_with(b"\n") {
                self.had_large_event = self.event_size >= LARGE_EVENT;
                self.event_size = 0;
            }
        }
        Some((frame, self))
    }
}

impl UnparsedObject {
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for UnparsedObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = parse(json.get().as_bytes()).map_err(D::Error::custom)?;
        let metadata = ObjectMeta {
            name: Some(head.metadata.name),
            namespace: Some(head.metadata.namespace),
            resource_version: Some(head.metadata.resource_version.to_string()),
            ..ObjectMeta::default()
        };
        Ok(Self {
            metadata: Box::new(metadata),
            json,
        })
    }
}

/// Shows only the name, because the JSON may be a Secret.
impl std::fmt::Debug for UnparsedObject {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.name())
    }
}

impl kube::Resource for UnparsedObject {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.api_version
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
