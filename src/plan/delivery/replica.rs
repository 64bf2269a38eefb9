//! A replica's state, and what it does next for its own Pod.

use std::time::Duration;

use super::{
    annotator::{Annotator, ObservedWebhook},
    ca_memory::CaMemory,
    context::{DeliveryContext, PodState},
    handshakes::ServedChains,
    hold::Hold,
    load,
    secret_leaf::SecretLeaf,
    startup,
    takeover::Takeover,
    trust::TrustKeeper,
};
use crate::{
    model::{called_port::CalledPort, counted_pod::Outage, pod_report::PodUpdate},
    pki::{Chain, Name, Pair},
    plan::rotation::action::Action,
};

/// What a replica knows and remembers. The caller keeps the first five fields current.
#[derive(Clone, Debug, Default)]
pub struct Replica {
    /// The pair in the mounted directory, if there is a good one.
    pub files: Option<Pair>,
    /// The pair in use. Startup has passed once there is one.
    pub loaded: Option<Pair>,
    /// What the handshakes with `--verify-port` have shown.
    pub probed: ServedChains,
    pub outage: Option<Outage>,
    /// This process serves `loaded` itself, as a front or a library whose resolver is in use.
    pub terminates_tls: bool,
    pub secret_leaf: SecretLeaf,
    pub annotator: Annotator,
    pub trust: TrustKeeper,
    pub ca_memory: CaMemory,
    pub takeover: Takeover,
}

/// What a replica should do now.
#[derive(Clone, Debug, Default)]
pub struct ReplicaActions {
    /// A new pair to take into use.
    pub load: Option<Pair>,
    /// Why no new pair is taken into use, if the replica waits for one.
    pub hold: Option<Hold>,
    /// A write to the replica's own Pod.
    pub annotate: Option<PodUpdate>,
    /// The writes of the rule "Add missing trust".
    pub add_trust: Vec<Action>,
    /// The rule "Take over the Lease" applies.
    pub take_over_lease: bool,
    /// When to decide again, on the monotonic clock.
    pub wake_at: Duration,
}

impl Replica {
    /// `jitter`, from 0 to 1, keeps replicas from all acting at once.
    pub fn new(jitter: f64) -> Self {
        Self {
            trust: TrustKeeper::new(jitter),
            ..Self::default()
        }
    }

    /// Decides what to do now. `pod` is `None` if this replica runs in no Pod.
    pub fn decide(
        &mut self,
        mut context: DeliveryContext<'_>,
        pod: Option<PodState<'_>>,
    ) -> ReplicaActions {
        let now = context.now.mono;
        if let Some(leaf) = context.snapshot.leaf()
            && self.secret_leaf.observe(leaf, now)
        {
            self.annotator.restart_waking(now);
        }

        let mut actions = ReplicaActions::default();
        match self.next_pair(&mut context) {
            Ok(pair) => actions.load = pair,
            Err(hold) => actions.hold = Some(hold),
        }
        if let Some(pod) = pod {
            actions.annotate = self.pod_update(pod, &mut context);
        }
        actions.take_over_lease = self.takeover.is_due(&mut context);
        actions.add_trust = self.missing_trust(&mut context);
        actions.wake_at = context.next_wake.at();
        actions
    }

    /// The pair to load now, if there is a new one.
    fn next_pair(&self, context: &mut DeliveryContext<'_>) -> Result<Option<Pair>, Hold> {
        let in_secret = context.snapshot.pair();
        let is_mounted = context.options.is_mounted();
        let delivered = if is_mounted {
            self.files.as_ref()
        } else {
            in_secret
        };

        let Some(present) = &self.loaded else {
            let Some(first) = delivered else {
                return Err(startup::why_no_pair(context));
            };
            let history = &self.trust.writer.history;
            startup::check_first_pair(first, &self.secret_leaf, history, context)?;
            return Ok(Some(first.clone()));
        };

        let Some(next) = delivered else {
            return Ok(None);
        };
        if next == present {
            return Ok(None);
        }
        load::check_validity(next.cert(), context)?;
        if is_mounted && !self.terminates_tls {
            // The webhook reads the volume itself, so there is nothing left to decide.
            return Ok(Some(next.clone()));
        }
        // A kubelet can fall back to an old copy of the Secret, whose CA may be retired already.
        let is_older = next.cert().not_before < present.cert().not_before;
        if is_older && in_secret != Some(next) {
            return Ok(None);
        }
        load::check_switch(present.chain(), next.chain(), &self.secret_leaf, context)?;
        Ok(Some(next.clone()))
    }

    /// The write to this replica's Pod, if one is needed and does no harm.
    fn pod_update(
        &self,
        pod: PodState<'_>,
        context: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let mut wake = false;
        if let Some(next) = context.snapshot.pair()
            && context.options.is_mounted()
            && self.files.as_ref() != Some(next)
            && load::check_validity(next.cert(), context).is_ok()
        {
            if self.may_fetch(next, context) {
                wake = self.annotator.may_wake(pod, &mut context.next_wake);
            } else if !self.terminates_tls {
                // Any annotation wakes the kubelet, and the webhook would load the new files.
                return None;
            }
        }

        let probes = context.options.verify_port.is_some();
        let mut ports = Vec::new();
        if let Some(port) = context.options.verify_port.or(context.options.listen_port) {
            let host = Name::Dns(context.spec.host());
            ports.push(CalledPort { port, host });
        }
        let observed = ObservedWebhook {
            serves: self.chain_to_report(context),
            is_proven: !probes || self.probed.is_proven,
            outage: self.outage,
            can_observe: probes || self.terminates_tls,
            is_unreachable: false,
            ports,
            other_chains: &[],
        };
        self.annotator.next_update(wake, pod, &observed, context)
    }

    /// Whether `next` may replace the pair that the Pod has now.
    fn may_fetch(&self, next: &Pair, context: &mut DeliveryContext<'_>) -> bool {
        let Some(present) = self.loaded.as_ref().or(self.files.as_ref()) else {
            return true;
        };
        load::check_switch(present.chain(), next.chain(), &self.secret_leaf, context).is_ok()
    }

    /// The rule "Report what is served". That is not always the pair that was delivered.
    fn chain_to_report(&self, context: &DeliveryContext<'_>) -> Option<&Chain> {
        let loaded = self.loaded.as_ref()?;
        if context.options.verify_port.is_some() {
            self.probed.to_report(context.snapshot.leaf())
        } else if self.terminates_tls {
            Some(loaded.chain())
        } else {
            None
        }
    }

    /// The writes of the rule "Add missing trust" that are due.
    fn missing_trust(&mut self, context: &mut DeliveryContext<'_>) -> Vec<Action> {
        let mut in_use: Vec<&Chain> = Vec::new();
        if let Some(loaded) = &self.loaded {
            in_use.push(loaded.chain());
        }
        in_use.extend(self.probed.chains());

        let snapshot = context.snapshot;
        let now = context.now;
        let cas = self.ca_memory.cas_to_trust(snapshot, &in_use, now.wall);
        self.trust
            .missing(snapshot, &cas, now, &mut context.next_wake)
    }
}
