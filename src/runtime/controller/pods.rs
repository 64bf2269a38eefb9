//! The loop that does for one webhook's Pods what a sidecar does for its own.
//!
//! It wakes their kubelets, probes them, writes their reports, and adds missing trust to the
//! bundles. A follower's view has no Pods, so a follower only adds trust.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;

use super::probe::{PodEndpoint, ProbeResults, RemotePod};
use crate::{
    api_error::ApiError,
    clock::NextWake,
    model::{
        pod::PodInfo,
        problem::{Cause, Problem},
        view::View,
    },
    pki::{Cert, Chain, Fingerprint},
    plan::delivery::{
        ca_memory::CaMemory,
        context::{DeliveryContext, PodState},
        handshakes::ProbeFailure,
        pod_agent::PodAgent,
        trust::TrustKeeper,
    },
    runtime::{
        channel::publish,
        context::Context,
        probe,
        requests::{DeliveryRequests, FinishedRequest},
        state::{DeliveryState, ProblemSource},
    },
    settings::{ReplicaOptions, WebhookSpec},
};

/// A Pod without a readiness probe is ready before it listens, so a failure must last this long
/// before it is a problem.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);

/// The state of the loop.
struct PodsLoop<'a> {
    context: &'a Context,
    pods: BTreeMap<String, ManagedPod>,
    probe_results: ProbeResults,
    ca_memory: CaMemory,
    trust: TrustKeeper,
    requests: DeliveryRequests<'a>,
    timer: Option<DeliveryTimer>,
}

/// A Pod that the controller looks after.
struct ManagedPod {
    agent: PodAgent,
    endpoint: PodEndpoint,
    /// Why the last write to the Pod failed.
    annotation_error: Option<ApiError>,
    /// Since when the Pod has been taking calls and failing probes.
    failing_since: Option<Duration>,
    /// Dropping this stops the probes.
    _probe_task: AbortOnDropHandle<()>,
}

/// Measures how long the Secret's leaf takes until every Pod serves it.
struct DeliveryTimer {
    leaf: Fingerprint,
    /// When the leaf was first seen. It is `None` once there is nothing left to measure.
    started_at: Option<Duration>,
}

/// Looks after the Pods of one webhook. It never returns.
pub async fn run(context: Context) {
    let mut this = PodsLoop {
        context: &context,
        pods: BTreeMap::new(),
        probe_results: ProbeResults::default(),
        ca_memory: CaMemory::default(),
        trust: TrustKeeper::new(fastrand::f64()),
        requests: DeliveryRequests::new(&context),
        timer: None,
    };
    let mut views = context.watcher.subscribe();
    let mut probe_results = this.probe_results.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let wake_at = this.step(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = probe_results.changed() => {}
            request = this.requests.next_finished() => this.request_finished(request),
            () = context.api.sleep_until(wake_at) => {}
        }
    }
}

impl PodsLoop<'_> {
    /// Decides and acts. Returns when to do so again.
    fn step(&mut self, view: Arc<View>) -> Duration {
        let context = self.context;
        let now = context.api.now();
        let options = ReplicaOptions::default();
        let mut inputs = DeliveryContext::new(&view.snapshot, &context.spec, &options, now);

        let pods = pods_without_replica(&view, &context.spec);
        self.forget_pods_other_than(&pods);
        let mut problems = Vec::new();
        for pod in pods {
            self.start_probing(pod, view.ports_of(pod));
            problems.extend(self.look_after(pod, &mut inputs));
        }
        context.state.set_problems(ProblemSource::Pods, problems);

        let served = self.served_chains();
        self.publish_delivery(&view, &served, now.mono);

        let snapshot = &view.snapshot;
        let in_use: Vec<&Chain> = served.iter().collect();
        let cas = self.ca_memory.cas_to_trust(snapshot, &in_use, now.wall);
        let mut next_wake = inputs.next_wake;
        let actions = self.trust.missing(snapshot, &cas, now, &mut next_wake);
        self.requests.add_trust(&self.trust, view, actions);
        next_wake.at()
    }

    fn forget_pods_other_than(&mut self, pods: &[&PodInfo]) {
        self.pods
            .retain(|name, _| pods.iter().any(|pod| pod.name == *name));
        self.probe_results.send_if_modified(|by_pod| {
            by_pod.retain(|name, _| self.pods.contains_key(name));
            // This loop is the only reader, and need not wake for its own change.
            false
        });
    }

    /// Starts to probe a Pod that is new, and starts again if its endpoint has changed.
    fn start_probing(&mut self, pod: &PodInfo, ports: Vec<u16>) {
        let name = &pod.name;
        let endpoint = PodEndpoint {
            addresses: pod.addresses.clone(),
            ports,
            ready: pod.ready,
        };
        let before = self.pods.get(name);
        if before.is_some_and(|before| before.endpoint == endpoint) {
            return;
        }

        let agent = match self.pods.remove(name) {
            Some(before) => before.agent,
            None => PodAgent::default(),
        };
        self.probe_results.send_modify(|by_pod| {
            by_pod.remove(name);
        });
        let probe_task = tokio::spawn(probe::run(RemotePod {
            name: name.clone(),
            endpoint: endpoint.clone(),
            watcher: self.context.watcher.clone(),
            results: self.probe_results.clone(),
        }));
        let managed = ManagedPod {
            agent,
            endpoint,
            annotation_error: None,
            failing_since: None,
            _probe_task: AbortOnDropHandle::new(probe_task),
        };
        self.pods.insert(name.clone(), managed);
    }

    /// Annotates the Pod if that is due. Returns what keeps the controller from reaching it.
    fn look_after(&mut self, pod: &PodInfo, inputs: &mut DeliveryContext<'_>) -> Option<Problem> {
        let name = &pod.name;
        let managed = self.pods.get_mut(name)?;
        let agent = &mut managed.agent;
        agent.probed = self.probe_results.borrow().get(name).cloned();
        if let Some(update) = agent.decide(PodState::of(pod), inputs) {
            self.requests.annotate(name, &mut agent.annotator, update);
        }

        if let Some(error) = &managed.annotation_error
            && error.is_refusal()
        {
            let subject = format!("Pod {name}");
            return Some(Problem::refused(Cause::PodUnreachable, subject, error));
        }
        let failure = managed.lasting_failure(pod, inputs.now.mono, &mut inputs.next_wake)?;
        let ProbeFailure { port, kind } = failure;
        let message = format!(
            "the controller gets no handshake from Pod {name} on port {port} ({kind}), so old CAs \
             stay and it is not restarted: check the Service's targetPort, and let the \
             controller's Pods through any NetworkPolicy"
        );
        Some(Problem::new(Cause::PodUnreachable, name, message))
    }

    /// Every chain that the latest probes of any Pod have shown.
    fn served_chains(&self) -> Vec<Chain> {
        let mut chains = Vec::new();
        for result in self.probe_results.borrow().values() {
            chains.extend_from_slice(result.served.chains());
        }
        chains
    }

    /// Tells the monitor and the restart loop how far the Secret's leaf has come.
    fn publish_delivery(&mut self, view: &View, served: &[Chain], now: Duration) {
        let secret_leaf = view.snapshot.leaf();
        // The metrics show the worst case: a stale leaf if there is one, and the first to expire.
        let worst_leaf = served
            .iter()
            .map(Chain::leaf)
            .min_by_key(|leaf| (Some(*leaf) == secret_leaf, leaf.not_after));

        let mut reloaded_pods = Vec::new();
        if let Some(secret_leaf) = secret_leaf {
            self.time_delivery(secret_leaf, worst_leaf, now);
            for (name, result) in self.probe_results.borrow().iter() {
                if result.served.seems_only(secret_leaf) {
                    reloaded_pods.push(name.clone());
                }
            }
        }
        let state = DeliveryState {
            served: worst_leaf.cloned(),
            reloaded_pods,
            ..DeliveryState::default()
        };
        publish(&self.context.state.delivery, state);
    }

    fn time_delivery(&mut self, secret_leaf: &Cert, worst_leaf: Option<&Cert>, now: Duration) {
        match &mut self.timer {
            Some(timer) if timer.leaf == secret_leaf.fingerprint => {
                if worst_leaf == Some(secret_leaf)
                    && let Some(started_at) = timer.started_at.take()
                {
                    let duration = now.saturating_sub(started_at);
                    self.context.metrics.observe_delivery(duration);
                }
            }
            _ => {
                // If no Pod serves anything yet, the time would measure their start.
                let started_at = worst_leaf.is_some().then_some(now);
                let leaf = secret_leaf.fingerprint;
                self.timer = Some(DeliveryTimer { leaf, started_at });
            }
        }
    }

    fn request_finished(&mut self, request: FinishedRequest) {
        match request {
            FinishedRequest::Annotation {
                pod,
                update,
                result,
            } => {
                let Some(managed) = self.pods.get_mut(&pod) else {
                    return;
                };
                let now = self.context.api.now().mono;
                match &result {
                    Ok(()) => managed.agent.annotator.succeeded(update, now),
                    Err(_) => managed.agent.annotator.failed(now),
                }
                managed.annotation_error = result.err();
            }
            FinishedRequest::Trust(writer) => self.trust.writer = writer,
        }
    }
}

impl ManagedPod {
    /// The probes' failure, once a Pod that takes calls has failed for [`UNREACHABLE_AFTER`].
    fn lasting_failure(
        &mut self,
        pod: &PodInfo,
        now: Duration,
        next_wake: &mut NextWake,
    ) -> Option<ProbeFailure> {
        let failure = self.agent.probed.as_ref().and_then(|probed| probed.failure);
        if failure.is_none() || !pod.takes_calls() {
            self.failing_since = None;
            return None;
        }
        let since = *self.failing_since.get_or_insert(now);
        if next_wake.has_passed(since + UNREACHABLE_AFTER) {
            failure
        } else {
            None
        }
    }
}

/// The Pods that mount the Secret and can be called, and have no replica to look after them.
fn pods_without_replica<'a>(view: &'a View, spec: &WebhookSpec) -> Vec<&'a PodInfo> {
    let mut pods = Vec::new();
    if view.snapshot.pair().is_none() {
        return pods;
    }
    for pod in &view.counted_pods {
        let has_replica = pod.runs_replica(&spec.namespace, spec.owner.name(), Some(&spec.secret));
        if !has_replica && pod.mounts(&spec.secret) && !pod.addresses.is_empty() {
            pods.push(pod.as_ref());
        }
    }
    pods
}
