//! Probes, conditions and metrics: what a replica says about itself and about the webhook.

mod metrics;
pub mod monitor;
pub mod server;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::OnceLock,
};

pub use metrics::{Metrics, encode_together, register_process};
use tokio::sync::{broadcast, watch};

use crate::{
    Error, Event, EventKind,
    api_error::ApiError,
    clock::{Unix, rfc3339},
    cluster::events::{NewEvent, Recorder},
    model::{
        counted_pod::Outage,
        problem::Problem,
        report::{Report, RestartRecord},
    },
    pki::{Cert, Fingerprint},
    plan::rotation::{
        action::Milestone,
        awaited::{Awaited, Stage},
        foreign::LeftAlone,
    },
};

pub struct Health {
    pub replica: watch::Sender<ReplicaState>,
    /// Present while this replica leads and has read what it needs.
    pub lead: watch::Sender<Option<Lead>>,
    pub report: watch::Sender<Report>,
    /// Every CA that this process has known to be forced out.
    pub revoked: watch::Sender<std::collections::BTreeSet<Fingerprint>>,
    /// Causes of `Degraded` that neither the planner nor the monitor finds, by the task that does.
    pub concerns: watch::Sender<std::collections::BTreeMap<&'static str, Vec<Problem>>>,
    /// `None` until this leader has read the last one's.
    pub restarts: watch::Sender<Option<Vec<RestartRecord>>>,
    /// Why the tasks have ended, once they have.
    pub ended: watch::Sender<Option<Result<(), Error>>>,
    pub metrics: Metrics,
    pub recorder: Recorder,
    /// Made when the library's user first asks, so that the controller pays nothing for it.
    events: OnceLock<broadcast::Sender<Event>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaState {
    pub started: bool,
    /// By handshake where there is one, else as delivered.
    pub served: Option<Cert>,
    pub outage: Option<Outage>,
    pub awaited: Option<String>,
    /// Why our Pod cannot be annotated.
    pub pod_fault: Option<ApiError>,
    /// The Pods that the controller has seen move to the Secret's leaf. Their reports follow after the proof.
    pub reloaded_pods: Vec<String>,
}

/// The leader's last plan, as far as others care.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lead {
    pub awaited: Option<Awaited>,
    pub left_alone: Option<LeftAlone>,
    pub problems: Vec<Problem>,
    pub rotating: bool,
    /// Nothing is left to write.
    pub is_idle: bool,
}

impl Lead {
    pub fn stage(&self) -> Stage {
        self.awaited.as_ref().map_or(Stage::Steady, Awaited::stage)
    }
}

impl Health {
    pub fn new(metrics: Metrics, recorder: Recorder) -> Self {
        Self {
            replica: watch::Sender::default(),
            lead: watch::Sender::default(),
            report: watch::Sender::default(),
            revoked: watch::Sender::default(),
            concerns: watch::Sender::default(),
            restarts: watch::Sender::default(),
            ended: watch::Sender::default(),
            metrics,
            recorder,
            events: OnceLock::new(),
        }
    }

    pub fn set_concerns(&self, task: &'static str, problems: Vec<Problem>) {
        self.concerns.send_if_modified(|all| {
            all.insert(task, problems.clone()).unwrap_or_default() != problems
        });
    }

    pub fn live(&self) -> Result<(), String> {
        match &*self.ended.borrow() {
            Some(Err(error)) => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    pub fn started(&self) -> Result<(), String> {
        let state = self.replica.borrow();
        let awaited = state
            .awaited
            .as_deref()
            .unwrap_or("the API server to confirm our permissions");
        if state.started {
            Ok(())
        } else {
            Err(format!("waiting for {awaited}"))
        }
    }

    pub fn ready(&self, now: Unix) -> Result<(), String> {
        self.started()?;
        if self.replica.borrow().outage == Some(Outage::NotListening) {
            return Err(format!("this Pod {}", Outage::NotListening.explain()));
        }
        match &self.replica.borrow().served {
            None => Err("the webhook answers no handshake on --verify-port".into()),
            Some(leaf) if leaf.not_after <= now => Err(format!(
                "leaf {leaf} expired at {}",
                rfc3339(leaf.not_after)
            )),
            Some(_) => Ok(()),
        }
    }

    /// Tells the log, the library's user and the cluster.
    pub fn announce(&self, kind: EventKind, message: String) {
        tracing::info!(event = %kind.name(), "{message}");
        if kind != EventKind::CertificateLoaded {
            let warning = kind == EventKind::NotReady;
            self.recorder.record(NewEvent {
                reason: kind.name().into(),
                message: message.clone(),
                warning,
                once_for: None,
            });
        }
        self.metrics.count(kind);
        self.tell_user(Event { kind, message });
    }

    /// Tells of a write that has been made.
    pub fn decided(&self, milestone: Option<Milestone>, message: String) {
        match milestone {
            None => tracing::info!("{message}"),
            Some(Milestone::Issued) => self.announce(EventKind::CertificateIssued, message),
            Some(Milestone::Renewed) => self.announce(EventKind::CertificateRotated, message),
            Some(Milestone::CaRotationStarted) => {
                self.announce(EventKind::CaRotationStarted, message)
            }
            Some(Milestone::BundleRepaired) => self.announce(EventKind::CaBundleRepaired, message),
        }
    }

    /// Replicas that pass the same `occasion` write one Event between them.
    pub fn warn(&self, problem: &Problem, occasion: Option<i64>) {
        tracing::warn!(event = %problem.cause.name(), "{}", problem.message);
        let once_for = occasion.map(|occasion| {
            let mut hasher = DefaultHasher::new();
            (problem.cause.name(), &problem.subject, occasion).hash(&mut hasher);
            format!("{:x}", hasher.finish())
        });
        let message = problem.message.clone();
        self.recorder.record(NewEvent {
            reason: problem.cause.name().into(),
            message: message.clone(),
            warning: true,
            once_for,
        });
        self.tell_user(Event {
            kind: EventKind::Degraded,
            message,
        });
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events
            .get_or_init(|| broadcast::Sender::new(64))
            .subscribe()
    }

    fn tell_user(&self, event: Event) {
        if let Some(events) = self.events.get() {
            events.send(event).unwrap_or_default();
        }
    }
}
