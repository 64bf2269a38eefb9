//! The loop that wakes every Pod that mounts a Certificate's Secret, whenever the Secret changes.

use std::{future::pending, time::Duration};

use tokio::time::sleep;

use crate::{
    clock::backoff,
    cluster::pods::wake_all,
    plan::delivery::{
        context::DeliveryContext,
        waker::{WakeRound, Waker},
    },
    runtime::context::Context,
    settings::ReplicaOptions,
};

/// The pause before each wake. No probe shows when the files have arrived, and the kubelet's own
/// copy of the Secret can lag, so each Pod is woken twice.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// After this many failures the kubelet's own sync has delivered the files.
const MAX_ATTEMPTS: u32 = 8;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(30);

/// Runs during one term as the leader. It never returns.
pub async fn run(context: &Context) {
    let mut waker = Waker::default();
    let mut round = next_round(&mut waker, context).await;
    loop {
        // A change during the wakes starts them again.
        round = tokio::select! {
            biased;
            next = next_round(&mut waker, context) => next,
            () = wake_twice(context, &round) => continue,
        };
    }
}

async fn next_round(waker: &mut Waker, context: &Context) -> WakeRound {
    let mut views = context.watcher.subscribe();
    let options = ReplicaOptions::default();
    loop {
        let view = views.borrow_and_update().clone();
        let mut inputs =
            DeliveryContext::new(&view.snapshot, &context.spec, &options, context.api.now());
        if let Some(round) = waker.decide(&view, &mut inputs) {
            return round;
        }
        let wake_at = inputs.next_wake.at();
        drop(view);
        tokio::select! {
            _ = views.changed() => {}
            () = context.api.sleep_until(wake_at) => {}
        }
    }
}

/// It never returns.
async fn wake_twice(context: &Context, round: &WakeRound) {
    for pause in PAUSES {
        sleep(pause).await;
        wake_with_retries(context, round).await;
    }
    pending().await
}

async fn wake_with_retries(context: &Context, round: &WakeRound) {
    let Context { api, spec, .. } = context;
    for failures in 0..MAX_ATTEMPTS {
        let wakes = wake_all(api, &spec.namespace, &spec.secret, &round.except);
        let Err(error) = Box::pin(wakes).await else {
            return;
        };
        if failures == 0 {
            tracing::warn!(
                "a Pod that mounts the Secret cannot be woken, and gets its files later: {error}"
            );
        }
        sleep(backoff(FIRST_RETRY, failures, MAX_RETRY)).await;
    }
}
