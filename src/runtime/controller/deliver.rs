//! What a leader does for a Certificate and for no webhook: it wakes every Pod that mounts the Secret.

use std::{sync::Arc, time::Duration};

use crate::{
    clock::backoff, cluster::pods::wake_all, model::view::View, pki::Cert,
    plan::delivery::pod_agent::LONGEST_DELIVERY, runtime::context::Context,
};

/// No handshake shows when the files have arrived, and the kubelet's own copy can lag. So each Pod is woken twice.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// It never ends.
pub async fn wake_mounting_pods(context: &Context) {
    let mut views = context.watcher.subscribe();
    drop(views.wait_for(|view| view.snapshot.serving.is_read()).await);
    let mut delivered = files(&context.watcher.view());
    // The last leader may have gone between the write and the wakes.
    let written = context.watcher.view().last_write();
    let mut is_due =
        written.is_some_and(|written| context.api.now().wall < written + LONGEST_DELIVERY);
    loop {
        let waking = async {
            if is_due {
                wake_twice(context).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = waking => {}
            _ = async { views.wait_for(|view| files(view) != delivered).await.is_ok() } => {}
        }
        delivered = files(&context.watcher.view());
        is_due = !delivered.is_empty();
    }
}

async fn wake_twice(context: &Context) {
    let Context { api, spec, .. } = context;
    for pause in PAUSES {
        tokio::time::sleep(pause).await;
        for failures in 0..8 {
            let Err(fault) = Box::pin(wake_all(api, &spec.namespace, &spec.secret)).await else {
                break;
            };
            if failures == 0 {
                tracing::warn!(
                    "a Pod that mounts the Secret cannot be woken, and gets its files later: {fault}"
                );
            }
            tokio::time::sleep(backoff(
                Duration::from_millis(500),
                failures,
                Duration::from_secs(30),
            ))
            .await;
        }
    }
}

/// Records each restart on the CA Secret before it starts, since a Certificate has no Service of its own. It never ends.
pub async fn record_restarts(context: &Context) {
    let Context {
        api,
        watcher,
        health,
        ..
    } = context;
    let (mut views, mut restarts, mut failures) =
        (watcher.subscribe(), health.restarts.subscribe(), 0);
    loop {
        let records = restarts.borrow_and_update().clone();
        let view: Arc<View> = views.borrow_and_update().clone();
        if let Some(records) = records
            .filter(|records| *records != crate::model::report::Report::stored_in(&view).restarts)
        {
            let report = serde_json::json!({"restarts": records}).to_string();
            let result = Box::pin(view.post_on_store(api, &report)).await;
            if !crate::runtime::controller::webhook::pause_after(result, &mut failures).await {
                continue;
            }
        }
        drop(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = restarts.changed() => {}
        }
    }
}

fn files(view: &View) -> Vec<Cert> {
    view.snapshot
        .leaf()
        .into_iter()
        .chain(view.snapshot.ca_crt())
        .cloned()
        .collect()
}
