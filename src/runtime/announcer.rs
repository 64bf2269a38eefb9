//! Telling people what has happened: in the log, in Events, in counters and to the library's user.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
};

use tokio::sync::broadcast;

use super::metrics::Metrics;
use crate::{
    Event, EventKind,
    cluster::events::{NewEvent, Recorder},
    model::problem::Problem,
    plan::rotation::action::Milestone,
};

/// How many events a subscriber may fall behind before it misses the oldest.
const EVENT_BUFFER: usize = 64;

/// Announces what happens to one webhook.
pub struct Announcer {
    metrics: Arc<Metrics>,
    recorder: Recorder,
    /// The channel is made for the first subscriber, so that the controller, which has none,
    /// spends no memory on it.
    subscribers: OnceLock<broadcast::Sender<Event>>,
}

impl Announcer {
    pub fn new(metrics: Arc<Metrics>, recorder: Recorder) -> Self {
        Self {
            metrics,
            recorder,
            subscribers: OnceLock::new(),
        }
    }

    /// Announces an event everywhere.
    pub fn announce(&self, kind: EventKind, message: String) {
        tracing::info!(event = %kind.name(), "{message}");
        self.send_event(kind, message, false);
    }

    /// Announces `NotReady` as a warning, for a cause other than an ordinary rollout.
    pub fn announce_failure(&self, message: String) {
        let kind = EventKind::NotReady;
        tracing::warn!(event = %kind.name(), "{message}");
        self.send_event(kind, message, true);
    }

    /// Announces a write that has been made. One that is no milestone is only logged.
    pub fn announce_write(&self, milestone: Option<Milestone>, message: String) {
        let Some(milestone) = milestone else {
            tracing::info!("{message}");
            return;
        };
        let kind = match milestone {
            Milestone::Issued => EventKind::CertificateIssued,
            Milestone::Renewed => EventKind::CertificateRotated,
            Milestone::CaRotationStarted => EventKind::CaRotationStarted,
            Milestone::BundleRepaired => EventKind::CaBundleRepaired,
        };
        self.announce(kind, message);
    }

    /// Announces a new cause of `Degraded`.
    pub fn warn(&self, problem: &Problem) {
        self.send_warning(problem, None);
    }

    /// Announces a problem that every replica sees. Replicas that pass the same `period` record
    /// one Event between them.
    pub fn warn_once_per(&self, period: i64, problem: &Problem) {
        let mut hasher = DefaultHasher::new();
        (problem.cause.name(), &problem.subject, period).hash(&mut hasher);
        let key = format!("{:x}", hasher.finish());
        self.send_warning(problem, Some(key));
    }

    /// The events from now on, for the library's user.
    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        let sender = self
            .subscribers
            .get_or_init(|| broadcast::Sender::new(EVENT_BUFFER));
        sender.subscribe()
    }

    /// Waits until the Events so far have been sent to the API server.
    pub async fn flush(&self) {
        self.recorder.flush().await;
    }

    fn send_event(&self, kind: EventKind, message: String, is_warning: bool) {
        // Every replica loads every certificate, which would be too many Events.
        if kind != EventKind::CertificateLoaded {
            self.recorder.record(NewEvent {
                reason: kind.name().into(),
                message: message.clone(),
                warning: is_warning,
                once_for: None,
            });
        }
        self.metrics.count_event(kind);
        self.send_to_subscribers(Event { kind, message });
    }

    fn send_warning(&self, problem: &Problem, once_for: Option<String>) {
        tracing::warn!(event = %problem.cause.name(), "{}", problem.message);
        self.recorder.record(NewEvent {
            reason: problem.cause.name().into(),
            message: problem.message.clone(),
            warning: true,
            once_for,
        });
        self.send_to_subscribers(Event {
            kind: EventKind::Degraded,
            message: problem.message.clone(),
        });
    }

    fn send_to_subscribers(&self, event: Event) {
        if let Some(sender) = self.subscribers.get() {
            // This fails only if every subscriber has gone.
            let _ = sender.send(event);
        }
    }
}
