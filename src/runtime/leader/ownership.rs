//! The loop that keeps the owner references and labels of certkeel's objects.

use std::time::Duration;

use crate::{
    cluster::write::send_pending,
    plan::ownership,
    runtime::{
        channel::{wait_for_change, wait_until},
        context::Context,
        election::Term,
        state::ProblemSource,
    },
};

/// This gives the watch time to show a write before the next object is chosen.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(200);
/// Some clusters forbid changing owner references, so an early retry would fail too.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);

/// Corrects one object at a time during one term. It never returns.
///
/// Most failures only bring a line in the log, because the certificates work without owners.
pub async fn run(context: &Context, term: Term) {
    let api = &context.api;
    let mut views = context.watcher.subscribe();
    let mut has_warned = false;
    loop {
        let write = ownership::next_write(&views.borrow_and_update(), &context.spec);
        let write = match write {
            Some(write) if context.candidate.is_in(term, api) => write,
            _ => {
                context
                    .state
                    .set_problems(ProblemSource::Ownership, Vec::new());
                wait_for_change(&mut views).await;
                continue;
            }
        };
        match Box::pin(send_pending(api, &write)).await {
            Err(error) if !error.is_stale_read() => {
                if !has_warned {
                    let kind = write.object.kind.name;
                    let name = &write.object.name;
                    tracing::warn!(
                        "the owner or the labels of {kind} {name} cannot be set: {error}"
                    );
                    has_warned = true;
                }
                let problem =
                    ownership::problem_if_refused(&write, &views.borrow(), &context.spec, &error);
                context
                    .state
                    .set_problems(ProblemSource::Ownership, Vec::from_iter(problem));

                let pause = if error.is_refusal() {
                    PAUSE_AFTER_REFUSAL
                } else {
                    PAUSE_AFTER_ERROR
                };
                let other_write_is_due = wait_until(&mut views, |view| {
                    ownership::next_write(view, &context.spec)
                        .is_none_or(|next| next.object != write.object)
                });
                // A timeout only means that it is time to try again.
                let _ = tokio::time::timeout(pause, other_write_is_due).await;
            }
            _ => tokio::time::sleep(PAUSE_AFTER_WRITE).await,
        }
    }
}
