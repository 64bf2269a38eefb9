//! The leader's main loop: watch, plan, apply.

use std::sync::{Mutex, PoisonError};

use super::progress::ProgressLog;
use crate::{
    cluster::apply::Written,
    plan::rotation::{
        self,
        apply::{ApplyOutcome, Writer},
    },
    runtime::{context::Context, election::Term},
};

/// Keeps the Secrets and the bundles up to date during one term. It never returns.
pub async fn run(context: &Context, term: Term) {
    let api = &context.api;
    // The executor's callback needs the log as well as this loop, hence the mutex.
    let progress = Mutex::new(ProgressLog::default());
    let lock_progress = || progress.lock().unwrap_or_else(PoisonError::into_inner);
    let may_write = || context.candidate.is_in(term, api);
    let on_written = |written: Written<'_>| lock_progress().written(context, &written);
    let executor = context.executor(&may_write, &on_written);

    let mut writer = Writer::new(api.now().mono);
    let mut views = context.watcher.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let history = &mut writer.history;
        history.revoked.extend(&*context.state.revoked.borrow());
        let plan = rotation::plan(&view.snapshot, &context.spec, history, api.now());
        history.planned(&view.snapshot, &plan, api.now().mono);
        if view.is_complete {
            lock_progress().planned(context, &view, &plan);
        }

        let outcome = Box::pin(executor.carry_out(&mut writer, &view, plan.actions)).await;
        let wake_at = match outcome {
            ApplyOutcome::Wrote => continue,
            ApplyOutcome::Idle { until } => plan.next_wake.min(until),
            ApplyOutcome::Unconfirmed { retry_at, .. } => plan.next_wake.min(retry_at),
        };
        tokio::select! {
            _ = views.changed() => {}
            () = api.sleep_until(wake_at) => {}
        }
    }
}
