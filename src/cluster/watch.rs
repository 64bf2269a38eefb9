//! Following objects with kube-runtime's watcher.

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
use tokio::{sync::Semaphore, time::Instant};

use super::{
    api::{Api, parse},
    refusal,
    transport::{Answer, Transport},
};
use crate::{
    api_error::ApiError,
    clock::backoff,
    model::{
        kind::{Kind, Query, Selector},
        meta::Head,
    },
};

/// kube keeps a watch's buffer at the size of its longest event, which for 200 CRDs of 500 KB would be over 100 MB.
/// So a watch ends after an event of this size, and the watcher resumes it with a new buffer.
pub const LARGE_EVENT: usize = 64 << 10;

/// An object that is still JSON. Stores parse it, so the watcher's code exists once, and kube logs no Secret.
#[derive(Clone)]
pub struct Unparsed {
    /// Boxed, since the watcher's state has room for several objects.
    pub metadata: Box<ObjectMeta>,
    pub json: Box<RawValue>,
}

pub enum Update {
    /// A list begins. Changes before it may have been missed.
    ListStarted,
    Listed(Unparsed),
    ListEnded,
    Put(Unparsed),
    Gone(Unparsed),
    Failed(ApiError),
}

/// What all watches of a process share.
pub struct Watcher {
    pub api: Arc<Api>,
    client: Client,
    /// A page can be megabytes, so only a few lists run at once.
    lists: Semaphore,
}

/// Takes each update. An error has the watch start again.
pub type Report<'a> = &'a mut (dyn FnMut(Update) -> Result<(), ApiError> + Send);

impl Watcher {
    pub fn new(api: Arc<Api>) -> Self {
        let transport = api.transport.clone();
        let client = Client::new(
            tower::service_fn(move |request| relay(transport.clone(), request)),
            "",
        );
        Self {
            api,
            client,
            lists: Semaphore::new(6),
        }
    }

    /// Reports every change to what `query` selects, and reopens a watch that has lasted `lifetime`. It never ends.
    pub async fn follow(&self, query: &Query, lifetime: Duration, report: Report<'_>) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            // After a failure the watcher resumes without a word. Only a new list shows that all is well again.
            let fault = self.list_and_watch(query, lifetime, report).await;
            self.api.count_error("read", query.kind);
            drop(report(Update::Failed(fault)));
            failures = if began.elapsed() > Duration::from_secs(30) {
                0
            } else {
                failures + 1
            };
            let pause = backoff(Duration::from_millis(100), failures, Duration::from_secs(8));
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn list_and_watch(
        &self,
        query: &Query,
        lifetime: Duration,
        report: Report<'_>,
    ) -> ApiError {
        let objects = match &query.namespace {
            Some(namespace) => {
                kube::Api::<Unparsed>::namespaced_with(self.client.clone(), namespace, &query.kind)
            }
            None => kube::Api::all_with(self.client.clone(), &query.kind),
        };
        // The watcher also gives a watch up that has been silent for this long.
        let seconds = u32::try_from(lifetime.as_secs()).unwrap_or(u32::MAX);
        let config = watcher::Config::default()
            .timeout(seconds)
            .page_size(query.page_size());
        let config = match &query.selector {
            Selector::All => config,
            Selector::Name(name) => config.fields(&format!("metadata.name={name}")),
            Selector::Labels(labels) => config.labels(labels),
        };
        let mut events = watcher::watcher(objects, config).boxed();
        let mut turn = None;
        while let Some(event) = events.next().await {
            let update = match event {
                Ok(Event::Init) => {
                    turn = self.lists.acquire().await.ok();
                    Update::ListStarted
                }
                Ok(Event::InitApply(object)) => Update::Listed(object),
                Ok(Event::InitDone) => {
                    drop(turn.take());
                    Update::ListEnded
                }
                Ok(Event::Apply(object)) => Update::Put(object),
                Ok(Event::Delete(object)) => Update::Gone(object),
                // Our version is too old to go on from, and the watcher lists again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => return fault_in(&error),
            };
            if let Err(fault) = report(update) {
                return fault;
            }
        }
        ApiError::unavailable("a watch has ended")
    }
}

/// Sends the watcher's requests through our transport. Failures travel as a `ApiError`, which kube does not log.
async fn relay(
    transport: Arc<Transport>,
    request: Request<Body>,
) -> Result<Response<UnsyncBoxBody<Bytes, kube::Error>>, ApiError> {
    let body = match transport.send(request.map(|_| Vec::new())).await? {
        Answer::Whole(bytes) => Full::new(bytes)
            .map_err(|never| match never {})
            .boxed_unsync(),
        Answer::Stream(body, connection) => {
            let open = OpenWatch {
                body,
                _connection: connection,
                opened: Instant::now(),
                event_size: 0,
                over: false,
            };
            // kube holds on to the last frame, and with it to the connection's whole buffer. An empty one frees that.
            let then_empty = |frame| stream::iter([frame, Ok(Frame::data(Bytes::new()))]);
            StreamBody::new(stream::unfold(open, OpenWatch::next_frame).flat_map(then_empty))
                .boxed_unsync()
        }
    };
    Ok(Response::new(body))
}

struct OpenWatch {
    body: Body,
    _connection: Arc<Client>,
    opened: Instant,
    /// Bytes since the last frame that ended with a whole event.
    event_size: usize,
    over: bool,
}

impl OpenWatch {
    async fn next_frame(mut self) -> Option<(Result<Frame<Bytes>, kube::Error>, Self)> {
        if self.over {
            return None;
        }
        let Some(frame) = self.body.frame().await else {
            // The watcher reopens at once, so a server that ends every watch would get a storm.
            tokio::time::sleep_until(self.opened + Duration::from_secs(1)).await;
            return None;
        };
        if let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref) {
            self.event_size += data.len();
            if data.ends_with(b"\n") {
                self.over = std::mem::take(&mut self.event_size) >= LARGE_EVENT;
            }
        }
        Some((frame, self))
    }
}

fn fault_in(error: &watcher::Error) -> ApiError {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    causes
        .find_map(|cause| cause.downcast_ref::<ApiError>().cloned())
        .unwrap_or_else(|| refusal::unreachable(error, None))
}

impl<'de> Deserialize<'de> for Unparsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head = parse::<Head>(json.get().as_bytes())
            .map_err(D::Error::custom)?
            .metadata;
        let metadata = ObjectMeta {
            name: Some(head.name),
            namespace: Some(head.namespace),
            resource_version: Some(head.resource_version.to_string()),
            ..ObjectMeta::default()
        };
        Ok(Self {
            metadata: Box::new(metadata),
            json,
        })
    }
}

impl std::fmt::Debug for Unparsed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.metadata.name.as_deref().unwrap_or_default())
    }
}

impl kube::Resource for Unparsed {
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
