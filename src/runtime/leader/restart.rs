//! The loop that restarts a webhook that never reloads. `plan::restart` has the rules.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::{
    EventKind,
    cluster::write::restart,
    model::report::Report,
    plan::restart::Restarter,
    runtime::{
        channel::{publish, wait_until},
        context::Context,
        election::Term,
        state::ProblemSource,
    },
};

/// How many workloads one process restarts at once.
const MAX_ROLLOUTS: usize = 3;
/// One namespace's rollouts take at most this many slots from the other namespaces.
const MAX_ROLLOUTS_COUNTED_ELSEWHERE: usize = 2;

/// The number of running rollouts, by namespace and webhook.
type RolloutCounts = BTreeMap<(String, String), usize>;

/// Shares [`MAX_ROLLOUTS`] between the webhooks of one process.
#[derive(Default)]
pub struct RolloutSlots {
    in_use: watch::Sender<RolloutCounts>,
}

/// One webhook's use of the slots. Dropping it frees them, and withdraws what the loop published.
struct SlotGuard<'a> {
    context: &'a Context,
    slots: &'a RolloutSlots,
    webhook: (String, String),
}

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
    let guard = SlotGuard::new(context, slots);
    let mut slot_changes = slots.in_use.subscribe();
    let mut deliveries = state.delivery.subscribe();
    loop {
        restarter.reloaded_pods = deliveries.borrow_and_update().reloaded_pods.clone();
        let view = views.borrow_and_update().clone();
        let decision = restarter.decide(&view, spec, guard.available(), api.now());
        drop(view);

        guard.occupy(decision.rolling);
        // This loop need not wake for its own change.
        slot_changes.mark_unchanged();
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
            _ = slot_changes.changed() => {}
            _ = deliveries.changed() => {}
            () = api.sleep_until(decision.wake) => {}
        }
    }
}

impl<'a> SlotGuard<'a> {
    fn new(context: &'a Context, slots: &'a RolloutSlots) -> Self {
        let spec = &context.spec;
        let namespace = &spec.namespace;
        let owner = spec.owner.name();
        // A Service and a Certificate may have the same name, but not the same CA Secret.
        let ca_secret = spec.ca_secret_name();
        Self {
            context,
            slots,
            webhook: (namespace.clone(), format!("{owner}/{ca_secret}")),
        }
    }

    fn available(&self) -> usize {
        available_slots(&self.slots.in_use.borrow(), &self.webhook)
    }

    fn occupy(&self, count: usize) {
        self.slots.in_use.send_if_modified(|in_use| {
            let before = if count == 0 {
                in_use.remove(&self.webhook)
            } else {
                in_use.insert(self.webhook.clone(), count)
            };
            before.unwrap_or(0) != count
        });
    }
}

impl Drop for SlotGuard<'_> {
    fn drop(&mut self) {
        self.occupy(0);
        let state = &self.context.state;
        state.set_problems(ProblemSource::Restarts, Vec::new());
        publish(&state.restarts, None);
    }
}

/// The number of slots that the other webhooks leave to `webhook`.
fn available_slots(in_use: &RolloutCounts, webhook: &(String, String)) -> usize {
    let mut by_namespace = BTreeMap::<&str, usize>::new();
    for (other, count) in in_use {
        if other != webhook {
            *by_namespace.entry(&other.0).or_default() += count;
        }
    }
    let mut used = by_namespace.remove(webhook.0.as_str()).unwrap_or(0);
    for count in by_namespace.into_values() {
        used += count.min(MAX_ROLLOUTS_COUNTED_ELSEWHERE);
    }
    MAX_ROLLOUTS.saturating_sub(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_the_last_slot_from_the_others() {
        let webhook = |namespace: &str, name: &str| (namespace.to_owned(), name.to_owned());
        let in_use = RolloutCounts::from([(webhook("a", "one"), 2), (webhook("a", "two"), 1)]);
        assert_eq!(available_slots(&in_use, &webhook("a", "three")), 0);
        assert_eq!(available_slots(&in_use, &webhook("a", "one")), 2);
        assert_eq!(available_slots(&in_use, &webhook("b", "one")), 1);
    }
}
