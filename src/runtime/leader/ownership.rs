//! The loop that keeps the owner references and labels of certkeel's objects.

use std::time::Duration;

use crate::{
    cluster::write::send_pending,
    plan::ownership,
    runtime::{channel::wait_for_change, context::Context, election::Term},
};

/// This gives the watch time to show a write before the next object is chosen.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(200);
/// Some clusters forbid changing owner references, so an early retry would fail too.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// Corrects one object at a time during one term. It never returns.
///
/// A failure only brings a warning, because the certificates work without owners.
pub async fn run(context: &Context, term: Term) {
    let api = &context.api;
    let mut views = context.watcher.subscribe();
    let mut has_warned = false;
    loop {
        let write = ownership::next_write(&views.borrow_and_update(), &context.spec);
        let write = match write {
            Some(write) if context.candidate.is_in(term, api) => write,
            _ => {
                wait_for_change(&mut views).await;
                continue;
            }
        };
        let pause = match Box::pin(send_pending(api, &write)).await {
            Err(error) if !error.is_stale_read() => {
                if !has_warned {
                    let kind = write.object.kind.name;
                    let name = &write.object.name;
                    tracing::warn!(
                        "the owner or the labels of {kind} {name} cannot be set: {error}"
                    );
                    has_warned = true;
                }
                PAUSE_AFTER_FAILURE
            }
            _ => PAUSE_AFTER_WRITE,
        };
        tokio::time::sleep(pause).await;
    }
}
