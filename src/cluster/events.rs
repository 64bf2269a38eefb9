//! Kubernetes Events on the Service. They are written on the side, and never hold up the work.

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

pub struct NewEvent {
    pub reason: String,
    pub message: String,
    pub warning: bool,
    /// Names the occurrence, when several replicas may notice the same one.
    pub once_for: Option<String>,
}

/// What the Events are about.
pub enum EventSubject {
    /// Whichever has the webhook's name at the time.
    Watched(Arc<WebhookWatcher>),
    Service(Arc<Service>),
    /// A reference to another kind of object.
    Other(Value),
}

pub struct Recorder(mpsc::Sender<Job>);

enum Job {
    Write(Box<NewEvent>),
    Flush(oneshot::Sender<()>),
}

impl Recorder {
    /// The recorder, and the task that does its writing.
    pub fn new(
        api: Arc<Api>,
        subject: EventSubject,
        pod_name: Option<String>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (sender, mut jobs) = mpsc::channel(256);
        let task = async move {
            let mut failing = false;
            while let Some(job) = jobs.recv().await {
                let notice = match job {
                    Job::Write(notice) => *notice,
                    Job::Flush(done) => {
                        done.send(()).unwrap_or_default();
                        continue;
                    }
                };
                let service = subject.reference();
                let event = event(&api, &service, pod_name.as_deref(), notice);
                let written = Box::pin(api.create::<IgnoredAny>(
                    Kind::EVENT,
                    service["namespace"].text(),
                    event,
                ))
                .await;
                let fault = written.err().filter(|fault| !fault.is_stale_read());
                if let Some(fault) = &fault
                    && !failing
                {
                    tracing::warn!("Events cannot be written: {fault}");
                }
                failing = fault.is_some();
            }
        };
        (Self(sender), task)
    }

    /// Drops the Event if too many are waiting.
    pub fn record(&self, notice: NewEvent) {
        self.0
            .try_send(Job::Write(Box::new(notice)))
            .unwrap_or_default();
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.try_send(Job::Flush(done)).is_ok() {
            flushed.await.unwrap_or_default();
        }
    }
}

impl EventSubject {
    fn reference(&self) -> Value {
        let (mut reference, namespace) = match self {
            Self::Other(reference) => return reference.clone(),
            Self::Service(service) => (json!(service.as_owner()), &service.metadata.namespace),
            Self::Watched(watcher) => {
                let unseen = || json!({"apiVersion": "v1", "kind": "Service", "name": watcher.spec.owner.name()});
                (
                    watcher
                        .view()
                        .owner_reference
                        .as_ref()
                        .map_or_else(unseen, |owner| json!(owner)),
                    &watcher.spec.namespace,
                )
            }
        };
        reference["namespace"] = namespace.as_str().into();
        reference
    }
}

pub fn event(api: &Api, service: &Value, pod_name: Option<&str>, notice: NewEvent) -> Value {
    let suffix = notice
        .once_for
        .unwrap_or_else(|| format!("{:x}", jiff::Timestamp::now().as_nanosecond()));
    let now = rfc3339(api.now().wall);
    json!({
        "metadata": {
            "name": format!("{}.{suffix}", service["name"].text()),
            "labels": {"app.kubernetes.io/managed-by": "certkeel"},
        },
        "involvedObject": service,
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": sanitize(&notice.message),
        "source": {"component": "certkeel"},
        "reportingComponent": "certkeel",
        "reportingInstance": pod_name,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}
