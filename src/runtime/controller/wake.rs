//! The loop that wakes every Pod that mounts a Certificate's Secret, whenever the Secret changes.

use std::{future::pending, time::Duration};

use tokio::time::sleep;

use crate::{
    clock::backoff,
    cluster::pods::wake_all,
    model::view::View,
    pki::Cert,
    plan::delivery::pod_agent::LONGEST_DELIVERY,
    runtime::{channel::wait_until, context::Context},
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
    let mut views = context.watcher.subscribe();
    wait_until(&mut views, |view| view.snapshot.serving.is_read()).await;
    let mut certificates = certificates_in_secret(&context.watcher.view());
    // The last leader may have stopped between its write and the wakes.
    let written_at = context.watcher.view().last_write();
    let now = context.api.now().wall;
    let mut needs_wakes = written_at.is_some_and(|written_at| now < written_at + LONGEST_DELIVERY);
    loop {
        let wakes = async {
            if needs_wakes {
                wake_twice(context).await;
            }
            pending::<()>().await;
        };
        let secret_changed = wait_until(&mut views, |view| {
            certificates_in_secret(view) != certificates
        });
        // A change during the wakes starts them again.
        tokio::select! {
            () = wakes => {}
            () = secret_changed => {}
        }
        certificates = certificates_in_secret(&context.watcher.view());
        needs_wakes = !certificates.is_empty();
    }
}

async fn wake_twice(context: &Context) {
    for pause in PAUSES {
        sleep(pause).await;
        wake_with_retries(context).await;
    }
}

async fn wake_with_retries(context: &Context) {
    let Context { api, spec, .. } = context;
    for failures in 0..MAX_ATTEMPTS {
        let Err(error) = Box::pin(wake_all(api, &spec.namespace, &spec.secret)).await else {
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

/// The leaf and the certificates of `ca.crt`.
fn certificates_in_secret(view: &View) -> Vec<Cert> {
    let leaf = view.snapshot.leaf().into_iter();
    leaf.chain(view.snapshot.ca_crt()).cloned().collect()
}
