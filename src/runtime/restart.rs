//! Restarting a webhook that never reloads. `decide` has the rules, and this is its loop.

use std::{collections::BTreeMap, time::Duration};

use crate::plan::restart::Restarter;
use tokio::sync::watch;

use super::{channel::publish, context::Context};
use crate::{EventKind, cluster::write::restart, model::report::Report};

/// How many workloads one process rolls at once.
const MOST_AT_ONCE: usize = 3;

/// How many workloads each webhook of a process is rolling.
#[derive(Default)]
pub struct RolloutSlots(watch::Sender<BTreeMap<String, usize>>);

/// One webhook's part in that, which ends with its tenure.
struct Turn<'a> {
    context: &'a Context,
    places: &'a RolloutSlots,
    key: String,
}

/// One tenure's restarts for one webhook. It never ends.
pub async fn run(context: &Context, since: Duration, places: &RolloutSlots) {
    let Context {
        api,
        watcher,
        spec,
        health,
        candidate,
    } = context;
    let Some(patience) = spec.restart_after else {
        return std::future::pending().await;
    };
    let mut views = watcher.subscribe();
    drop(views.wait_for(|view| view.is_complete).await);
    let mut restarter = Restarter::new(patience, Report::stored_in(&watcher.view()).restarts);
    let turn = Turn {
        context,
        places,
        key: format!(
            "{}/{}/{}",
            spec.namespace,
            spec.owner.name(),
            spec.ca_secret_name()
        ),
    };
    let mut others = places.0.subscribe();
    let mut witness = health.replica.subscribe();
    loop {
        restarter
            .reloaded_pods
            .clone_from(&witness.borrow_and_update().reloaded_pods);
        let view = views.borrow_and_update().clone();
        let orders = restarter.decide(&view, spec, turn.free_places(), api.now());
        drop(view);
        turn.take(orders.rolling);
        others.mark_unchanged();
        health.set_concerns("restart", orders.problems);
        publish(&health.restarts, Some(restarter.records.clone()));
        if let Some((id, mark)) = orders
            .start
            .filter(|_| candidate.holds(since, api.now().mono))
        {
            let result = Box::pin(restart(api, &spec.namespace, &id, &mark)).await;
            if result.is_ok() {
                health.announce(
                    EventKind::WorkloadRestarted,
                    format!("restarted {id}, whose Pods did not load the new leaf"),
                );
            }
            restarter.started(&id, result, api.now());
            continue;
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = others.changed() => {}
            _ = witness.changed() => {}
            () = api.sleep_until(orders.wake) => {}
        }
    }
}

impl Turn<'_> {
    fn free_places(&self) -> usize {
        let places = self.places.0.borrow();
        MOST_AT_ONCE.saturating_sub(
            places
                .iter()
                .filter(|(key, _)| **key != self.key)
                .map(|(_, count)| count)
                .sum(),
        )
    }

    fn take(&self, count: usize) {
        self.places.0.send_if_modified(|places| {
            let before = if count == 0 {
                places.remove(&self.key)
            } else {
                places.insert(self.key.clone(), count)
            };
            before.unwrap_or(0) != count
        });
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.take(0);
        self.context.health.set_concerns("restart", Vec::new());
        publish(&self.context.health.restarts, None);
    }
}
