//! The controller in place of one webhook's replicas: it wakes and witnesses the Pods, and adds trust without the Lease.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio_util::task::AbortOnDropHandle;

use super::witness::{Route, Sightings, shake_hands};
use crate::{
    api_error::ApiError,
    cluster::pods::annotate,
    model::{
        kind::Kind,
        pod::PodInfo,
        pod_report::PodUpdate,
        problem::{Cause, Problem},
        view::View,
    },
    pki::{Chain, Fingerprint},
    plan::{
        delivery::{
            ca_memory::Memory,
            pod_agent::{PodAgent, ProbeResult},
            replica::{DeliveryContext, OwnPod},
            trust::TrustKeeper,
        },
        rotation::apply::Writer,
    },
    runtime::{channel::publish, context::Context, health::ReplicaState, replica},
    settings::ReplicaOptions,
};

/// A Pod without a readiness probe is ready before it listens.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);

struct Attended {
    attendant: PodAgent,
    route: Route,
    is_annotating: bool,
    fault: Option<ApiError>,
    failing_since: Option<Duration>,
    _witness: AbortOnDropHandle<()>,
}

enum Finished {
    Annotating(String, PodUpdate, Result<(), ApiError>),
    AddingTrust(Writer),
}

struct Runner<'a> {
    context: &'a Context,
    pods: BTreeMap<String, Attended>,
    sightings: Sightings,
    memory: Memory,
    trust: TrustKeeper,
    is_adding_trust: bool,
    /// The Secret's leaf, since when it is there, and whether every Pod has been seen to serve it.
    delivery: Option<(Fingerprint, Duration, bool)>,
    requests: FuturesUnordered<BoxFuture<'a, Finished>>,
}

/// A follower's view has no Pods, so it only adds trust. It never ends.
pub async fn attend(context: Context) {
    let mut runner = Runner {
        context: &context,
        pods: BTreeMap::new(),
        sightings: Sightings::default(),
        memory: Memory::default(),
        trust: TrustKeeper::new(fastrand::f64()),
        is_adding_trust: false,
        delivery: None,
        requests: FuturesUnordered::new(),
    };
    let (mut views, mut sightings) = (context.watcher.subscribe(), runner.sightings.subscribe());
    loop {
        let view = views.borrow_and_update().clone();
        let wake = runner.step(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = sightings.changed() => {}
            Some(finished) = runner.requests.next() => runner.finish(finished),
            () = context.api.sleep_until(wake) => {}
        }
    }
}

impl Runner<'_> {
    /// Decides and acts. Returns when to do so again.
    fn step(&mut self, view: Arc<View>) -> Duration {
        let context = self.context;
        let (spec, options) = (&context.spec, ReplicaOptions::default());
        let mut situation = DeliveryContext::new(&view.snapshot, spec, &options, context.api.now());
        let is_ours = |member: &&Arc<PodInfo>| {
            let has_replica =
                member.runs_replica(&spec.namespace, spec.owner.name(), Some(&spec.secret));
            view.snapshot.pair().is_some()
                && member.mounts(&spec.secret)
                && !member.addresses.is_empty()
                && !has_replica
        };
        let members: Vec<&Arc<PodInfo>> = view.counted_pods.iter().filter(is_ours).collect();
        self.pods
            .retain(|name, _| members.iter().any(|member| member.name == *name));
        self.sightings.send_if_modified(|all| {
            all.retain(|name, _| self.pods.contains_key(name));
            false
        });
        let mut problems = Vec::new();
        for member in members {
            problems.extend(self.attend_to(member, view.ports_of(member), &mut situation));
        }
        context.health.set_concerns("pods", problems);
        self.note_served(&view);

        let sightings = self.sightings.borrow().clone();
        let in_use: Vec<&Chain> = sightings
            .values()
            .flat_map(|sighting| sighting.witnessed.chains())
            .collect();
        let cas = self
            .memory
            .cas_to_trust(&view.snapshot, &in_use, situation.now.wall);
        let missing = self.trust.missing(
            &view.snapshot,
            &cas,
            situation.now,
            &mut situation.next_wake,
        );
        let wake = situation.next_wake.at();
        if !missing.is_empty() && !std::mem::replace(&mut self.is_adding_trust, true) {
            let adding =
                replica::add_trust(context, self.trust.writer.clone(), view.clone(), missing);
            self.requests
                .push(adding.map(Finished::AddingTrust).boxed());
        }
        wake
    }

    fn attend_to(
        &mut self,
        member: &PodInfo,
        ports: Vec<u16>,
        situation: &mut DeliveryContext<'_>,
    ) -> Option<Problem> {
        let (context, name, now) = (self.context, &member.name, situation.now.mono);
        let route = Route {
            addresses: member.addresses.clone(),
            ports,
            ready: member.ready,
        };
        if self.pods.get(name).is_none_or(|pod| pod.route != route) {
            let witness = shake_hands(
                name.clone(),
                route.clone(),
                context.watcher.clone(),
                self.sightings.clone(),
            );
            let _witness = AbortOnDropHandle::new(tokio::spawn(witness));
            let (attendant, is_annotating) = self
                .pods
                .remove(name)
                .map(|it| (it.attendant, it.is_annotating))
                .unwrap_or_default();
            self.sightings.send_modify(|all| drop(all.remove(name)));
            self.pods.insert(
                name.clone(),
                Attended {
                    attendant,
                    route,
                    is_annotating,
                    fault: None,
                    failing_since: None,
                    _witness,
                },
            );
        }
        let pod = self.pods.get_mut(name)?;
        pod.attendant.sighting = self.sightings.borrow().get(name).cloned();
        let own = OwnPod {
            seen: Some(&member.reports),
            ready: member.ready,
            terminating: member.termination.is_some(),
        };
        if let Some(annotation) = pod
            .attendant
            .decide(own, situation)
            .filter(|_| !pod.is_annotating)
        {
            pod.is_annotating = true;
            pod.attendant.annotator.sending(&annotation, now);
            let place = Kind::POD.named(&context.spec.namespace, name);
            let request = async move {
                let result = annotate(&context.api, &place, &annotation).await;
                Finished::Annotating(place.name, annotation, result)
            };
            self.requests.push(request.boxed());
        }
        if let Some(fault) = pod.fault.as_ref().filter(|fault| fault.is_refusal()) {
            return Some(Problem::refused(
                Cause::PodUnreachable,
                format!("Pod {name}"),
                fault,
            ));
        }
        let failure = pod
            .attendant
            .sighting
            .as_ref()
            .and_then(|it| it.failure)
            .filter(|_| member.takes_calls());
        pod.failing_since = failure.map(|_| pod.failing_since.unwrap_or(now));
        let (port, why) = failure.filter(|_| {
            pod.failing_since
                .is_some_and(|since| situation.next_wake.has_passed(since + UNREACHABLE_AFTER))
        })?;
        let message = format!(
            "the controller gets no handshake from Pod {name} on port {port} ({why}), so old CAs stay and it is not \
             restarted: check the Service's targetPort, and let the controller's Pods through any NetworkPolicy"
        );
        Some(Problem::new(Cause::PodUnreachable, name, message))
    }

    /// The metrics show the worst leaf that any Pod serves, and how long the last Pod took to get the newest.
    fn note_served(&mut self, view: &View) {
        let (health, now) = (&self.context.health, self.context.api.now().mono);
        let sightings = self.sightings.borrow();
        let leaves = sightings
            .values()
            .flat_map(|sighting| sighting.witnessed.chains())
            .map(Chain::leaf);
        let served = leaves
            .min_by_key(|leaf| (Some(*leaf) == view.snapshot.leaf(), leaf.not_after))
            .cloned();
        if let Some(leaf) = view.snapshot.leaf() {
            let is_served = served.as_ref() == Some(leaf);
            match &mut self.delivery {
                Some((known, since, is_over)) if *known == leaf.fingerprint => {
                    if is_served && !std::mem::replace(is_over, true) {
                        health
                            .metrics
                            .delivery
                            .observe(now.saturating_sub(*since).as_secs_f64());
                    }
                }
                before => *before = Some((leaf.fingerprint, now, served.is_none())),
            }
        }
        let mut reloaded_pods = Vec::new();
        for (name, ProbeResult { witnessed, .. }) in sightings.iter() {
            if view
                .snapshot
                .leaf()
                .is_some_and(|leaf| witnessed.seems_only(leaf))
            {
                reloaded_pods.push(name.clone());
            }
        }
        publish(
            &health.replica,
            ReplicaState {
                served,
                reloaded_pods,
                ..ReplicaState::default()
            },
        );
    }

    fn finish(&mut self, finished: Finished) {
        let now = self.context.api.now().mono;
        match finished {
            Finished::Annotating(name, annotation, result) => {
                let Some(pod) = self.pods.get_mut(&name) else {
                    return;
                };
                pod.is_annotating = false;
                match &result {
                    Ok(()) => pod.attendant.annotator.succeeded(annotation, now),
                    Err(_) => pod.attendant.annotator.failed(now),
                }
                pod.fault = result.err();
            }
            Finished::AddingTrust(writer) => {
                self.is_adding_trust = false;
                self.trust.writer = writer;
            }
        }
    }
}
