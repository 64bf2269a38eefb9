//! The leader's half: watch, plan, apply.

mod progress;

use std::time::Duration;

use progress::Progress;

use super::{channel::publish, context::Context, restart};
use crate::{
    EventKind,
    cluster::{apply::Written, owners, permissions},
    plan::{
        rotation,
        rotation::apply::{ApplyOutcome, Writer},
    },
};

/// Leads whenever this replica holds the Lease. It never ends.
pub async fn run(context: Context) {
    let Context {
        candidate,
        api,
        watcher,
        health,
        ..
    } = &context;
    let places = restart::RolloutSlots::default();
    loop {
        let since = candidate.elected(api).await;
        let news = format!(
            "{} holds Lease {}",
            candidate.identity, candidate.lease.name
        );
        health.announce(EventKind::LeaderElected, news);
        watcher.watch_leader_objects();
        tokio::select! {
            biased;
            () = candidate.deposed(api, since) => {}
            _ = async { tokio::join!(lead(&context, since, &places), follow_unnamed_targets(&context)) } => {}
        }
        tracing::warn!(
            "no longer the leader: the Lease was taken, or could not be renewed in time"
        );
        publish(&health.lead, None);
        watcher.unwatch_leader_objects();
    }
}

/// One tenure's work for one webhook. It never ends.
pub async fn lead(context: &Context, since: Duration, places: &restart::RolloutSlots) {
    tokio::join!(
        plan_and_apply(context, since),
        keep_owned(context, since),
        restart::run(context, since, places)
    );
}

async fn plan_and_apply(context: &Context, since: Duration) {
    let Context {
        api,
        watcher,
        spec,
        candidate,
        health,
    } = context;
    let progress = std::sync::Mutex::new(Progress::default());
    let progress = || {
        progress
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    };
    let may_write = || candidate.holds(since, api.now().mono);
    let on_written = |written: Written<'_>| progress().written(health, &written);
    let driver = context.driver(&may_write, &on_written);
    let mut writer = Writer::new(api.now().mono);
    let mut views = watcher.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        writer
            .history
            .revoked
            .extend(health.revoked.borrow().iter());
        let plan = rotation::plan(&view.snapshot, spec, &writer.history, api.now());
        writer
            .history
            .planned(&view.snapshot, &plan, api.now().mono);
        if view.is_complete {
            progress().planned(context, &view, &plan);
        }
        let wake = match Box::pin(driver.carry_out(&mut writer, &view, plan.actions)).await {
            ApplyOutcome::Wrote => continue,
            ApplyOutcome::Idle { until } => plan.next_wake.min(until),
            ApplyOutcome::Unconfirmed { retry_at, .. } => plan.next_wake.min(retry_at),
        };
        tokio::select! {
            _ = views.changed() => {}
            () = api.sleep_until(wake) => {}
        }
    }
}

/// Some clusters forbid changing owners, so a failure only brings a warning.
async fn keep_owned(context: &Context, since: Duration) {
    let Context {
        api,
        watcher,
        spec,
        candidate,
        ..
    } = context;
    let mut views = watcher.subscribe();
    let mut has_warned = false;
    loop {
        let unowned = owners::first_unowned(&views.borrow_and_update(), spec);
        let (Some(unowned), true) = (unowned, candidate.holds(since, api.now().mono)) else {
            drop(views.changed().await);
            continue;
        };
        let pause = match Box::pin(unowned.mend(api)).await {
            Err(fault) if !fault.is_stale_read() => {
                if !has_warned {
                    let object = format!("{} {}", unowned.object.kind.name, unowned.object.name);
                    tracing::warn!("the owner or the labels of {object} cannot be set: {fault}");
                }
                has_warned = true;
                Duration::from_secs(600)
            }
            _ => Duration::from_millis(200),
        };
        tokio::time::sleep(pause).await;
    }
}

/// `Ready` covers every entry that we may read. The shipped RBAC allows only the named ones.
async fn follow_unnamed_targets(context: &Context) {
    // `ensure` answers for the targets that it was given.
    if context.spec.runner == crate::settings::Runner::Ensure {
        return;
    }
    let mut kinds = permissions::listable_targets(&context.api)
        .await
        .unwrap_or_default();
    // A watch of every CRD would make the idle cost follow the whole cluster's schemas.
    kinds.retain(|kind| *kind != crate::settings::TargetKind::Crd);
    context.watcher.watch_all_targets(&kinds);
}
