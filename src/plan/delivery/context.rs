//! The inputs of one delivery decision.

use crate::{
    clock::{NextWake, Now},
    model::{pod::PodInfo, pod_report::PodReport, snapshot::Snapshot},
    settings::{ReplicaOptions, WebhookSpec},
};

/// The cluster, the settings and the time.
pub struct DeliveryContext<'a> {
    pub snapshot: &'a Snapshot,
    pub spec: &'a WebhookSpec,
    pub options: &'a ReplicaOptions,
    /// The settings of the Lease's holder, if that is another process.
    pub leader: Option<&'a WebhookSpec>,
    pub now: Now,
    /// Collects the deadlines that the decision waits for.
    pub next_wake: NextWake,
}

/// The Pod that a decision is about.
#[derive(Clone, Copy, Debug)]
pub struct PodState<'a> {
    /// The reports in its annotations, or `None` while the Pod cannot be watched.
    pub reports: Option<&'a [PodReport]>,
    pub ready: bool,
    pub terminating: bool,
}

impl<'a> DeliveryContext<'a> {
    /// A context in which no other process is known to lead.
    pub fn new(
        snapshot: &'a Snapshot,
        spec: &'a WebhookSpec,
        options: &'a ReplicaOptions,
        now: Now,
    ) -> Self {
        Self {
            snapshot,
            spec,
            options,
            leader: None,
            now,
            next_wake: NextWake::new(now),
        }
    }
}

impl<'a> PodState<'a> {
    /// The state of a Pod as its watch shows it.
    pub fn of(pod: &'a PodInfo) -> Self {
        Self {
            reports: Some(pod.reports.as_slice()),
            ready: pod.ready,
            terminating: pod.termination.is_some(),
        }
    }
}
