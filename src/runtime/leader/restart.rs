//! The loop that restarts a webhook that never reloads. `plan::restart` has the rules.

use crate::{
    EventKind,
    cluster::write::restart,
    model::report::Report,
    plan::restart::Restarter,
    runtime::{
        channel::{publish, wait_until},
        context::Context,
        election::Term,
        rollout_slots::RolloutSlots,
        state::{ProblemSource, SharedState},
    },
};

/// Dropping this withdraws what the loop has published.
struct WithdrawOnDrop<'a>(&'a SharedState);

/// Restarts the workloads of one webhook as needed during one term. It never returns.
pub async fn run(context: &Context, term: Term, slots: &RolloutSlots) {
    let Context {
        api, spec, state, ..
    } = context;
    let Some(restart_after) = spec.restart_after else {
        return std::future::pending().await;
    };
    let mut views = context.watcher.subscribe();
    wait_until(&mut views, |view| view.is_complete).await;

    let last_leaders_records = Report::stored_in(&context.watcher.view()).restarts;
    let mut restarter = Restarter::new(restart_after, last_leaders_records);
    let _withdraw = WithdrawOnDrop(state);
    // A Service and a Certificate may have the same name, but not the same CA Secret.
    let webhook = format!("{}/{}", spec.owner.name(), spec.ca_secret_name());
    let mut guard = slots.guard(&spec.namespace, webhook);
    let mut deliveries = state.delivery.subscribe();
    loop {
        restarter.reloaded_pods = deliveries.borrow_and_update().reloaded_pods.clone();
        let view = views.borrow_and_update().clone();
        let decision = restarter.decide(&view, spec, guard.available(), api.now());
        drop(view);

        guard.occupy(decision.rolling);
        state.set_problems(ProblemSource::Restarts, decision.problems);
        publish(&state.restarts, Some(restarter.records.clone()));

        if let Some((workload, annotation)) = decision.start
            && context.candidate.is_in(term, api)
        {
            let result = Box::pin(restart(api, &spec.namespace, &workload, &annotation)).await;
            if result.is_ok() {
                let message = format!("restarted {workload}, whose Pods did not load the new leaf");
                let announcer = &context.announcer;
                announcer.announce(EventKind::WorkloadRestarted, message);
            }
            restarter.started(&workload, result, api.now());
            continue;
        }
        tokio::select! {
            _ = views.changed() => {}
            () = guard.changed() => {}
            _ = deliveries.changed() => {}
            () = api.sleep_until(decision.decide_again_at) => {}
        }
    }
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set_problems(ProblemSource::Restarts, Vec::new());
        publish(&self.0.restarts, None);
    }
}
