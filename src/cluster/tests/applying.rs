//! Tests of the reads and writes that carry out a plan.
//!
//! The golden objects are in mid-rotation, with the new CA in the bundle. So the plan is to switch
//! to the new CA, which needs every kind of live read.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    fake_api::{FakeApi, PendingRequest, WatchSender, object},
    golden::golden,
};
use crate::{
    cluster::{apply::PlanExecutor, watch_cache::WatchCaches, webhook_watcher::WebhookWatcher},
    plan::{
        rotation,
        rotation::apply::{ApplyOutcome, Writer},
    },
    settings::{TargetKind, WebhookSpec},
};

/// The object that the server has under this name. Any other name gets the Pod.
fn stored(name: &str) -> Value {
    match name {
        "hook-tls-ca" => without_rotation_request(golden("ca-secret")),
        "hook-tls" => without_rotation_request(golden("serving-secret")),
        "hook" => json!({
            "metadata": {"name": "hook", "namespace": "golden"},
            "spec": {"selector": {"app": "hook"}},
        }),
        "target" => json!({
            "metadata": {"resourceVersion": "7"},
            "webhooks": [{"clientConfig": {
                "service": {"namespace": "golden", "name": "hook"},
                "caBundle": golden("serving-secret")["data"]["ca.crt"],
            }}],
        }),
        _ => golden("pod"),
    }
}

fn without_rotation_request(mut secret: Value) -> Value {
    let annotations = secret["metadata"]["annotations"].as_object_mut().unwrap();
    annotations.remove("certkeel.io/rotate");
    secret
}

/// The name in a request's field selector, or else the last segment of its path.
fn requested_name(line: &str) -> &str {
    match line.split_once("metadata.name%3D") {
        Some((_, rest)) => rest.split('&').next().unwrap(),
        None => last_path_segment(line),
    }
}

fn last_path_segment(line: &str) -> &str {
    let without_query = line.split('?').next().unwrap();
    without_query.rsplit('/').next().unwrap()
}

/// Answers from [`stored`], except that a get of `changed` finds a newer version.
fn answer(request: PendingRequest, changed: &str, open_watches: &Mutex<Vec<WatchSender>>) {
    let line = request.line.clone();
    let name = requested_name(&line);
    if line.contains("watch=true") {
        open_watches.lock().unwrap().push(request.stream());
    } else if line.contains("leases") {
        request.list(Vec::new());
    } else if line.contains("limit=") {
        request.list(vec![stored(name)]);
    } else if line.starts_with("PATCH") {
        assert_eq!(
            request.body["metadata"]["resourceVersion"],
            stored(name)["metadata"]["resourceVersion"]
        );
        request.reply(object(name, "newer"));
    } else if name == changed {
        request.reply(object(name, "newer"));
    } else {
        request.reply(stored(name));
    }
}

struct SwitchResult {
    outcome: ApplyOutcome,
    /// The method and the last path segment of each request that the plan took.
    requests: Vec<String>,
}

/// Carries out one plan. The live read of `changed` finds a newer version than the watch has.
async fn switch(changed: &'static str, holds_lease: bool) -> SwitchResult {
    let server = FakeApi::new();
    let api = server.api.clone();
    let open_watches = Mutex::new(Vec::new());
    let log = server.serve(move |request| answer(request, changed, &open_watches));
    let targets = [TargetKind::Validating.named("target")].into();
    let spec = Arc::new(WebhookSpec {
        targets,
        ..WebhookSpec::new("golden", "hook")
    });
    let watcher = WebhookWatcher::new(WatchCaches::new(api.clone()), spec.clone(), None);
    watcher.watch_leader_objects();
    tokio::spawn(watcher.clone().run());
    tokio::time::sleep(spec.settle * 2).await;
    log.lock().unwrap().clear();

    let mut writer = Writer::new(Duration::ZERO);
    let actions =
        rotation::plan(&watcher.view().snapshot, &spec, &writer.history, api.now()).actions;
    let executor = PlanExecutor {
        api: &api,
        watcher: &watcher,
        may_write: &|| holds_lease,
        on_written: &|_| {},
    };
    let outcome = executor
        .carry_out(&mut writer, &watcher.view(), actions)
        .await;
    let mut requests = Vec::new();
    for line in log.lock().unwrap().iter() {
        let (method, _) = line.split_once(' ').unwrap();
        requests.push(format!("{method} {}", last_path_segment(line)));
    }
    SwitchResult { outcome, requests }
}

#[tokio::test(start_paused = true)]
async fn a_switch_reads_the_targets_then_the_pods_then_the_secrets_before_it_writes() {
    let SwitchResult { outcome, requests } = switch("", true).await;
    assert_eq!(outcome, ApplyOutcome::Wrote);
    assert_eq!(
        requests,
        [
            "GET target",
            "GET pods",
            "GET hook-tls",
            "GET hook-tls-ca",
            "PATCH hook-tls-ca"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_if_any_live_read_differs_or_the_lease_has_run_out() {
    for (changed, holds_lease) in [
        ("target", true),
        ("hook-tls", true),
        ("hook-tls-ca", true),
        ("", false),
    ] {
        let SwitchResult { outcome, requests } = switch(changed, holds_lease).await;
        assert!(
            requests.iter().all(|request| request.starts_with("GET")),
            "{changed}: {requests:?}"
        );
        assert_eq!(
            matches!(outcome, ApplyOutcome::Unconfirmed { .. }),
            holds_lease
        );
    }
}
