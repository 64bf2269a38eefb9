//! The loop that does for one webhook's Pods what a sidecar does for its own.
//!
//! It probes every endpoint that an entry calls. For the Pods that mount the Secret, it also wakes
//! the kubelet and writes the report. It adds missing trust to the bundles. A follower's view has
//! no Pods, so a follower only adds trust.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{probe::PodFacts, probes::Probes};
use crate::{
    api_error::ApiError,
    model::{
        call::Call,
        pod::PodInfo,
        problem::{Cause, Problem},
        view::View,
    },
    pki::{Cert, Chain, Fingerprint},
    plan::delivery::{
        ca_memory::CaMemory,
        context::{DeliveryContext, PodState},
        handshakes::{ProbeResult, ServedChains},
        pod_agent::PodAgent,
        ports::{PodProbes, SecretPorts},
        trust::TrustKeeper,
    },
    runtime::{
        channel::publish,
        context::Context,
        requests::{DeliveryRequests, FinishedRequest},
        state::{DeliveryState, ProblemSource},
    },
    settings::{ReplicaOptions, WebhookSpec},
    verdict::{evidence::Evidence, route},
};

/// The state of the loop.
struct PodsLoop<'a> {
    context: &'a Context,
    pods: BTreeMap<String, ManagedPod>,
    probes: Probes,
    ca_memory: CaMemory,
    trust: TrustKeeper,
    requests: DeliveryRequests<'a>,
    timer: Option<DeliveryTimer>,
}

/// A Pod that the controller wakes and reports on.
struct ManagedPod {
    agent: PodAgent,
    ports: SecretPorts,
    /// Why the last write to the Pod failed.
    annotation_error: Option<ApiError>,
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
        probes: Probes::default(),
        ca_memory: CaMemory::default(),
        trust: TrustKeeper::new(fastrand::f64()),
        requests: DeliveryRequests::new(&context),
        timer: None,
    };
    let mut views = context.watcher.subscribe();
    let mut probe_results = this.probes.subscribe();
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
        self.pods
            .retain(|name, _| pods.iter().any(|pod| pod.name == *name));
        let wanted = calls_to_probe(&view, &context.spec, &pods);
        self.probes.keep(wanted, &context.watcher);
        let results = self.probes.results();

        let mut problems = Vec::new();
        for pod in pods {
            problems.extend(self.look_after(pod, &view, &results, &mut inputs));
        }
        let mut next_wake = inputs.next_wake;
        problems.extend(self.probes.unreachable_pods(now.mono, &mut next_wake));
        context.state.set_problems(ProblemSource::Pods, problems);

        let served = self.served_chains();
        self.publish_delivery(&view, &served, results, now.mono);

        let snapshot = &view.snapshot;
        let mut in_use: Vec<&Chain> = served.iter().collect();
        for pod in self.pods.values() {
            in_use.extend(
                pod.agent
                    .probed
                    .iter()
                    .flat_map(|probed| &probed.other_chains),
            );
        }
        let cas = self.ca_memory.cas_to_trust(snapshot, &in_use, now.wall);
        let actions = self.trust.missing(snapshot, &cas, now, &mut next_wake);
        self.requests.add_trust(&self.trust, view, actions);
        next_wake.at()
    }

    /// Annotates the Pod if that is due. Returns the problem if such writes are refused.
    fn look_after(
        &mut self,
        pod: &PodInfo,
        view: &View,
        results: &BTreeMap<Call, ProbeResult>,
        inputs: &mut DeliveryContext<'_>,
    ) -> Option<Problem> {
        let name = &pod.name;
        let managed = self
            .pods
            .entry(name.clone())
            .or_insert_with(|| ManagedPod::new(pod, inputs.spec));
        managed.agent.probed = managed.combine_probes(pod, view, results);
        let agent = &mut managed.agent;
        if let Some(update) = agent.decide(PodState::of(pod), inputs) {
            self.requests.annotate(name, &mut agent.annotator, update);
        }

        let error = managed.annotation_error.as_ref()?;
        if !error.is_refusal() {
            return None;
        }
        let subject = format!("Pod {name}");
        Some(Problem::refused(Cause::PodUnreachable, subject, error))
    }

    /// Every chain that the Pods may still serve from the Secret.
    fn served_chains(&self) -> Vec<Chain> {
        let mut chains = Vec::new();
        for served in self.pods.values().filter_map(ManagedPod::served) {
            chains.extend_from_slice(served.chains());
        }
        chains
    }

    /// Tells the monitor and the restart loop how far the Secret's leaf has come.
    fn publish_delivery(
        &mut self,
        view: &View,
        served: &[Chain],
        probes: BTreeMap<Call, ProbeResult>,
        now: Duration,
    ) {
        let secret_leaf = view.snapshot.leaf();
        // The metrics show the worst case: a stale leaf if there is one, and the first to expire.
        let worst_leaf = served
            .iter()
            .map(Chain::leaf)
            .min_by_key(|leaf| (Some(*leaf) == secret_leaf, leaf.not_after));

        let mut reloaded_pods = Vec::new();
        if let Some(secret_leaf) = secret_leaf {
            self.time_delivery(secret_leaf, worst_leaf, now);
            for (name, pod) in &self.pods {
                if pod
                    .served()
                    .is_some_and(|served| served.seems_only(secret_leaf))
                {
                    reloaded_pods.push(name.clone());
                }
            }
        }
        let state = DeliveryState {
            served: worst_leaf.cloned(),
            reloaded_pods,
            probes,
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
    fn new(pod: &PodInfo, spec: &WebhookSpec) -> Self {
        let ports = match pod.reports.iter().find(|report| report.is_by(spec)) {
            Some(report) => SecretPorts::from_report(&report.details.ports),
            None => SecretPorts::default(),
        };
        Self {
            agent: PodAgent::default(),
            ports,
            annotation_error: None,
        }
    }

    /// `None` until each of the Pod's called ports has been tried.
    fn combine_probes(
        &mut self,
        pod: &PodInfo,
        view: &View,
        results: &BTreeMap<Call, ProbeResult>,
    ) -> Option<PodProbes> {
        let mut by_port = BTreeMap::new();
        for call in view.calls_to(pod) {
            let result = results.get(&call)?.clone();
            by_port.insert(call.to, result);
        }
        Some(self.ports.combine(&by_port, view.snapshot.leaf()?))
    }

    /// What it serves from the Secret.
    fn served(&self) -> Option<&ServedChains> {
        Some(&self.agent.probed.as_ref()?.result.served)
    }
}

/// Every call that the entries make, and those that they would make to the `managed` Pods.
fn calls_to_probe(
    view: &View,
    spec: &WebhookSpec,
    managed: &[&PodInfo],
) -> BTreeMap<Call, PodFacts> {
    let facts = |pod: &PodInfo, is_reported| PodFacts {
        addresses: pod.addresses.clone(),
        ready: pod.takes_calls(),
        is_reported,
    };
    let mut calls = BTreeMap::new();
    for planned in route::all_calls(&Evidence::of_view(view, spec)) {
        if let Some(pod) = &planned.pod
            && planned.takes_calls
        {
            calls.insert(planned.call, facts(pod, false));
        }
    }
    for pod in managed {
        for call in view.calls_to(pod) {
            calls.insert(call, facts(pod, true));
        }
    }
    calls
}

/// The Pods that mount the Secret and can be called, and have no replica to look after them.
fn pods_without_replica<'a>(view: &'a View, spec: &WebhookSpec) -> Vec<&'a PodInfo> {
    let mut pods = Vec::new();
    if view.snapshot.pair().is_none() {
        return pods;
    }
    for pod in &view.counted_pods {
        let has_replica = pod.runs_replica_of(spec);
        if !has_replica && pod.mounts(&spec.secret) && !pod.addresses.is_empty() {
            pods.push(pod.as_ref());
        }
    }
    pods
}
