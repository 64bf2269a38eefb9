//! Writes Kubernetes Events from a task of their own, so that they never hold up other work.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{api::Api, webhook_watcher::WebhookWatcher};
use crate::{
    clock::rfc3339,
    model::{json::Json, kind::Kind, service::Service},
    text::sanitize,
};

const QUEUE_LENGTH: usize = 256;

/// An Event that is still to be written.
pub struct NewEvent {
    pub reason: String,
    pub message: String,
    /// Whether its type is `Warning` and not `Normal`.
    pub warning: bool,
    /// Names the occurrence, when several replicas may notice the same one. It becomes part of the
    /// Event's name, so only the first replica creates the Event.
    pub once_for: Option<String>,
}

/// The `involvedObject` of a recorder's Events.
pub enum EventSubject {
    /// The Service that has the webhook's name when the Event is written.
    Watched(Arc<WebhookWatcher>),
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Service(Arc<Service>),
    /// An object reference to another kind.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Other(Value),
}

/// Queues Events about one subject.
pub struct Recorder {
    queue: mpsc::Sender<RecorderMessage>,
}

enum RecorderMessage {
    Write(Box<NewEvent>),
    /// Is answered once the Events ahead of it have been handled.
    Flush(oneshot::Sender<()>),
}

impl Recorder {
    /// Returns the recorder, and the future that writes its Events. The caller must run the future,
    /// which ends after the recorder is dropped.
    pub fn new(
        api: Arc<Api>,
        subject: EventSubject,
        pod_name: Option<String>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, messages) = mpsc::channel(QUEUE_LENGTH);
        (
            Self { queue },
            write_events(api, subject, pod_name, messages),
        )
    }

    /// Queues the Event, or discards it if the queue is full.
    pub fn record(&self, event: NewEvent) {
        // Losing an Event is better than waiting for a slow API server.
        let _ = self.queue.try_send(RecorderMessage::Write(Box::new(event)));
    }

    /// Waits until the queued Events have been handled. Returns at once if the queue is full.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(RecorderMessage::Flush(done)).is_ok() {
            // An error means that the writing task has ended, so there is nothing to wait for.
            let _ = flushed.await;
        }
    }
}

/// The Event object to create for `event`.
pub(super) fn event_json(
    api: &Api,
    involved_object: &Value,
    pod_name: Option<&str>,
    event: NewEvent,
) -> Value {
    let suffix = match event.once_for {
        Some(occurrence) => occurrence,
        None => format!("{:x}", jiff::Timestamp::now().as_nanosecond()),
    };
    let now = rfc3339(api.now().wall);
    json!({
        "metadata": {
            "name": format!("{}.{suffix}", involved_object["name"].text()),
            "labels": {"app.kubernetes.io/managed-by": "certkeel"},
        },
        "involvedObject": involved_object,
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": sanitize(&event.message),
        "source": {"component": "certkeel"},
        "reportingComponent": "certkeel",
        "reportingInstance": pod_name,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

async fn write_events(
    api: Arc<Api>,
    subject: EventSubject,
    pod_name: Option<String>,
    mut messages: mpsc::Receiver<RecorderMessage>,
) {
    let mut is_failing = false;
    while let Some(message) = messages.recv().await {
        let event = match message {
            RecorderMessage::Write(event) => *event,
            RecorderMessage::Flush(done) => {
                // The caller may have stopped waiting.
                let _ = done.send(());
                continue;
            }
        };
        let involved_object = subject.reference();
        let namespace = involved_object["namespace"].text();
        let body = event_json(&api, &involved_object, pod_name.as_deref(), event);
        match Box::pin(api.create::<IgnoredAny>(Kind::EVENT, namespace, body)).await {
            Err(error) if !error.is_stale_read() => {
                if !is_failing {
                    tracing::warn!("Events cannot be written: {error}");
                }
                is_failing = true;
            }
            // A conflict means that another replica has written the same Event.
            _ => is_failing = false,
        }
    }
}

impl EventSubject {
    fn reference(&self) -> Value {
        match self {
            Self::Watched(watcher) => {
                let spec = &watcher.spec;
                let service = match &watcher.view().owner_reference {
                    Some(service) => json!(service),
                    None => {
                        json!({"apiVersion": "v1", "kind": "Service", "name": spec.owner.name()})
                    }
                };
                with_namespace(service, &spec.namespace)
            }
            Self::Service(service) => {
                with_namespace(json!(service.as_owner()), &service.metadata.namespace)
            }
            Self::Other(reference) => reference.clone(),
        }
    }
}

fn with_namespace(mut reference: Value, namespace: &str) -> Value {
    reference["namespace"] = namespace.into();
    reference
}
