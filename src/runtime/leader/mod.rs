//! What the holder of the Lease does for one webhook: it rotates the certificates, keeps the
//! Secrets' owners and labels, and restarts Pods that do not reload.

mod ownership;
mod progress;
mod restart;
mod rotation;

use super::{channel::publish, context::Context, rollout_slots::RolloutSlots};

/// Leads during each term in which this process holds the Lease. It never returns.
///
/// `extra_work` makes a future that runs beside the leader's loops, and ends with the term.
pub async fn run<F: Future<Output = ()>>(
    context: &Context,
    slots: &RolloutSlots,
    extra_work: impl Fn() -> F,
) {
    loop {
        let term = context.candidate.elected(&context.api).await;
        context.watcher.watch_leader_objects();
        // The box keeps these large futures out of the memory of a follower.
        let work = Box::pin(async {
            tokio::join!(
                rotation::run(context, term),
                ownership::run(context, term),
                restart::run(context, term, slots),
                extra_work(),
            )
        });
        tokio::select! {
            biased;
            () = context.candidate.term_ended(term, &context.api) => {}
            _ = work => {}
        }
        publish(&context.state.leader, None);
        context.watcher.unwatch_leader_objects();
    }
}
