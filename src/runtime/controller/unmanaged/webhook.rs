//! The task of one monitored webhook. Each round makes one handshake with every endpoint, assists
//! the webhook if that is wanted, and publishes the verdict.

use std::{collections::BTreeMap, future::pending, sync::Arc};

use futures::{StreamExt, stream};
use tokio::sync::watch;

use super::{
    assist::{AssistRunner, SharedAssistState},
    events::StateAnnouncer,
    schedule::RoundSchedule,
    watches::MonitorWatches,
};
use crate::{
    clock::NextWake,
    model::{call::Call, target_object::Targets},
    plan::{assist::AssistActions, delivery::handshakes::ProbeResult},
    runtime::controller::{probe::probe_once, shared::Controller},
    verdict::{
        evidence::Evidence,
        monitoring::{self, WebhookId},
        reports::add_probes,
        route::{self, RoutedCall},
        survey::RowState,
    },
};

/// How many of one webhook's endpoints are probed at a time.
const CONCURRENT_PROBES: usize = 16;

/// It never returns.
pub async fn run(
    controller: Arc<Controller>,
    id: WebhookId,
    mut assigned: watch::Receiver<Targets>,
    assist: Option<Arc<SharedAssistState>>,
) {
    let api = &controller.api;
    let mut watches = MonitorWatches::new(&controller.caches, &id);
    let mut runner = match (&id, &assist) {
        (WebhookId::Service(name), Some(context)) => {
            Some(Box::new(AssistRunner::new(&controller, context, name)))
        }
        _ => None,
    };
    let mut announcer = StateAnnouncer::default();
    let mut schedule = RoundSchedule::default();
    loop {
        api.sleep_until(schedule.begin_round(api.now().mono)).await;
        let Some(called) = watches.called_service() else {
            watches.changed.notified().await;
            continue;
        };
        let evidence = monitoring::evidence(&id, &assigned.borrow_and_update(), &called);
        let probes = Box::pin(probe_endpoints(evidence)).await;

        // Handshakes can take seconds, so what follows goes by the objects as they are now.
        let targets = assigned.borrow().clone();
        let called = watches.called_service().unwrap_or_default();
        let mut evidence = monitoring::evidence(&id, &targets, &called);
        add_probes(&mut evidence, &probes);
        let is_any_unanswered = probes.values().any(|probe| probe.failure.is_some());

        let mut next_wake = NextWake::new(api.now());
        let mut actions = AssistActions::default();
        if let Some(runner) = &mut runner {
            actions =
                Box::pin(runner.assist(&mut watches, &called, targets, probes, &mut next_wake))
                    .await;
        }
        let mut is_failing = false;
        if let Some(health) = monitoring::health(&evidence, &actions.problems, &mut next_wake) {
            is_failing = health.state == RowState::Failing;
            controller.webhook_health.send_modify(|all| {
                all.insert(id.clone(), health.clone());
            });
            Box::pin(announcer.observe(api, &id, &called, &health, &mut next_wake)).await;
        }
        drop((evidence, called));

        let pause = schedule.pause(is_failing || actions.has_stale_pod, is_any_unanswered);
        let next_round_at = next_wake.at().min(api.now().mono + pause);
        let runner_changed = async {
            match &mut runner {
                Some(runner) => runner.changed(actions.has_stale_pod).await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = assigned.changed() => schedule.note_change(),
            () = watches.changed.notified() => schedule.note_change(),
            () = runner_changed => {}
            () = api.sleep_until(next_round_at) => {}
        }
    }
}

async fn probe_endpoints(evidence: Evidence) -> BTreeMap<Call, ProbeResult> {
    let mut calls = route::all_calls(&evidence);
    calls.retain(|routed| routed.takes_calls);
    let probe = |routed: RoutedCall| async move {
        let addresses = routed.pod.as_ref().map_or(&[][..], |pod| &pod.addresses);
        let result = probe_once(&routed.service.namespace, &routed.call, addresses).await;
        (routed.call, result)
    };
    stream::iter(calls)
        .map(probe)
        .buffer_unordered(CONCURRENT_PROBES)
        .collect()
        .await
}
