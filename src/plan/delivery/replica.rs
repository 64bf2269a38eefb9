//! A replica's state, and its decisions put together. No I/O.

use std::time::Duration;

use super::{
    annotate::Annotator, ca_memory::Memory, handshakes::ServedChains, hold::Hold,
    takeover::Challenger, trust::TrustKeeper,
};
use crate::{
    clock::{NextWake, Now},
    model::{
        counted_pod::Outage,
        pod_report::{PodReport, PodUpdate},
        snapshot::Snapshot,
    },
    pki::{Cert, Chain, Fingerprint, Pair},
    plan::rotation::action::Action,
    settings::{ReplicaOptions, WebhookSpec},
};

#[derive(Clone, Debug, Default)]
pub struct Replica {
    /// The pair in the mounted directory, if there is a good one.
    pub files: Option<Pair>,
    /// The pair in use. Startup has passed once there is one.
    pub loaded: Option<Pair>,
    /// What the handshakes with `--verify-port` showed.
    pub witnessed: ServedChains,
    pub outage: Option<Outage>,
    /// This process serves `loaded` itself, as the front does, and a library whose resolver is in use.
    pub ends_tls: bool,
    pub annotator: Annotator,
    pub trust: TrustKeeper,
    pub challenger: Challenger,
    pub memory: Memory,
    /// The Secret's leaf, and when it was first seen there.
    offered: Option<(Fingerprint, Duration)>,
}

/// This replica's Pod. Its reports are `None` while it cannot be watched.
#[derive(Clone, Copy, Debug)]
pub struct OwnPod<'a> {
    pub seen: Option<&'a [PodReport]>,
    pub ready: bool,
    pub terminating: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ReplicaActions {
    pub load: Option<Pair>,
    pub annotate: Option<PodUpdate>,
    pub trust: Vec<Action>,
    pub seize_lease: bool,
    pub hold: Option<Hold>,
    pub wake: Duration,
}

/// The inputs of one decision.
pub struct DeliveryContext<'a> {
    pub snapshot: &'a Snapshot,
    pub spec: &'a WebhookSpec,
    pub options: &'a ReplicaOptions,
    /// What the Lease's holder runs with, if that is another process.
    pub leader: Option<&'a WebhookSpec>,
    pub now: Now,
    pub next_wake: NextWake,
}

impl<'a> DeliveryContext<'a> {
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

impl Replica {
    /// `jitter`, from 0 to 1, keeps replicas from all acting at once.
    pub fn new(jitter: f64) -> Self {
        Self {
            trust: TrustKeeper::new(jitter),
            ..Self::default()
        }
    }

    pub fn decide(
        &mut self,
        mut situation: DeliveryContext<'_>,
        pod: Option<OwnPod<'_>>,
    ) -> ReplicaActions {
        if let Some(leaf) = situation.snapshot.leaf()
            && self.offered_at(leaf).is_none()
        {
            self.offered = Some((leaf.fingerprint, situation.now.mono));
            self.annotator.restart_waking(situation.now.mono);
        }
        let mut orders = ReplicaActions::default();
        match self.next_pair(&mut situation) {
            Ok(pair) => orders.load = pair,
            Err(hold) => orders.hold = Some(hold),
        }
        orders.annotate = pod.and_then(|pod| self.annotation(pod, &mut situation));
        let DeliveryContext {
            snapshot,
            spec,
            leader,
            now,
            ..
        } = situation;
        let in_use: Vec<&Chain> = self
            .loaded
            .iter()
            .map(Pair::chain)
            .chain(self.witnessed.chains())
            .collect();
        let cas = self.memory.cas_to_trust(snapshot, &in_use, now.wall);
        orders.seize_lease =
            self.challenger
                .is_due(snapshot, spec, leader, now, &mut situation.next_wake);
        orders.trust = self
            .trust
            .missing(snapshot, &cas, now, &mut situation.next_wake);
        orders.wake = situation.next_wake.at();
        orders
    }

    /// Rule 6: what is known to be served, which is not always what was delivered.
    pub fn served(&self, situation: &DeliveryContext<'_>) -> Option<&Chain> {
        let loaded = self.loaded.as_ref()?;
        if situation.options.verify_port.is_some() {
            self.witnessed.to_report(situation.snapshot.leaf())
        } else if self.ends_tls {
            Some(loaded.chain())
        } else {
            None
        }
    }

    /// When this leaf was first seen in the Secret.
    pub fn offered_at(&self, leaf: &Cert) -> Option<Duration> {
        let (offered, moment) = self.offered?;
        (offered == leaf.fingerprint).then_some(moment)
    }
}
