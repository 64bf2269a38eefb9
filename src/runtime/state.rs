//! What the tasks of one webhook tell each other.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;

use crate::{
    Error,
    api_error::ApiError,
    model::{
        call::Call,
        counted_pod::Outage,
        problem::Problem,
        report::{Report, RestartRecord},
    },
    pki::{Cert, Fingerprint},
    plan::delivery::handshakes::ProbeResult,
    plan::rotation::{
        awaited::{Awaited, Stage},
        left_alone::LeftAlone,
    },
};

/// One `watch` channel for each thing that a task knows and others need.
#[derive(Default)]
pub struct SharedState {
    /// From the replica loop, or from the controller's loop over the Pods.
    pub delivery: watch::Sender<DeliveryState>,
    /// From the leader. It is `None` unless this process leads and has read what it needs.
    pub leader: watch::Sender<Option<LeaderState>>,
    /// From the leader's restart loop. It is `None` until that has read the last leader's records.
    pub restarts: watch::Sender<Option<Vec<RestartRecord>>>,
    /// Causes of `Degraded` that neither the planner nor the monitor finds.
    pub problems: watch::Sender<BTreeMap<ProblemSource, Vec<Problem>>>,
    /// From the monitor: the conditions, and everything that they were made from.
    pub report: watch::Sender<Report>,
    /// From the monitor: every CA that this process has known to be forced out.
    pub revoked: watch::Sender<BTreeSet<Fingerprint>>,
    /// From the supervisor: why the tasks have ended, once they have.
    pub ended: watch::Sender<Option<Result<(), Error>>>,
}

/// The task that has found a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemSource {
    /// The controller's loop over the Pods.
    #[cfg(feature = "cli")]
    Pods,
    /// The loop that keeps the owner references.
    Ownership,
    /// The restart loop.
    Restarts,
    /// The controller's reading of a Service's annotations.
    #[cfg(feature = "cli")]
    Settings,
}

/// How far the certificate has come on its way to the webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryState {
    /// A first pair has been loaded.
    pub started: bool,
    /// The leaf that a probe has shown. Without probes it is the leaf that was delivered.
    pub served: Option<Cert>,
    /// Why this Pod's webhook cannot be called.
    pub outage: Option<Outage>,
    /// What must happen before the next pair is loaded, in words that follow "waiting for".
    pub waiting_for: Option<String>,
    /// Why this replica's Pod cannot be annotated.
    pub pod_error: Option<ApiError>,
    /// The Pods that have shown the controller the Secret's leaf. Their reports say so only later,
    /// when enough probes have shown nothing else.
    pub reloaded_pods: Vec<String>,
    /// The controller's latest probe of each call.
    pub probes: BTreeMap<Call, ProbeResult>,
}

/// The parts of the leader's last plan that other tasks need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaderState {
    /// What the next step of a rotation waits for.
    pub awaited: Option<Awaited>,
    /// Why a foreign certificate in the Secret is not replaced.
    pub left_alone: Option<LeftAlone>,
    pub problems: Vec<Problem>,
    /// A CA rotation is under way.
    pub rotating: bool,
    /// Nothing is left to write.
    pub is_idle: bool,
}

impl SharedState {
    /// Replaces the problems that one task has found.
    pub fn set_problems(&self, source: ProblemSource, problems: Vec<Problem>) {
        self.problems.send_if_modified(|by_source| {
            let stored = by_source.entry(source).or_default();
            let has_changed = *stored != problems;
            *stored = problems;
            has_changed
        });
    }

    /// The problems that all tasks have set.
    pub fn all_problems(&self) -> Vec<Problem> {
        let by_source = self.problems.borrow();
        by_source.values().flatten().cloned().collect()
    }

    /// The stage of the rotation, if this process leads.
    pub fn stage(&self) -> Option<Stage> {
        let leader = self.leader.borrow();
        let awaited = leader.as_ref()?.awaited.as_ref();
        Some(awaited.map_or(Stage::Steady, Awaited::stage))
    }
}
