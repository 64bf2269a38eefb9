//! The golden objects are in mid-rotation, with the new CA in the bundle, so the next step is a switch.

use super::{stored::golden, *};
use crate::{
    cluster::{apply::PlanExecutor, watch_cache::WatchCaches, webhook_watcher::WebhookWatcher},
    plan::{
        rotation,
        rotation::apply::{ApplyOutcome, Writer},
    },
    settings::{TargetKind, WebhookSpec},
};

fn live(resource: &str) -> Value {
    let without_request = |mut secret: Value| {
        secret["metadata"]["annotations"]
            .as_object_mut()
            .unwrap()
            .remove("certkeel.io/rotate");
        secret
    };
    let client_config = json!({
        "service": {"namespace": "golden", "name": "hook"},
        "caBundle": golden("serving-secret")["data"]["ca.crt"],
    });
    match resource {
        "hook-tls-ca" => without_request(golden("ca-secret")),
        "hook-tls" => without_request(golden("serving-secret")),
        "hook" => {
            json!({"metadata": {"name": "hook", "namespace": "golden"}, "spec": {"selector": {"app": "hook"}}})
        }
        "target" => {
            json!({"metadata": {"resourceVersion": "7"}, "webhooks": [{"clientConfig": client_config}]})
        }
        _ => golden("pod"),
    }
}

/// Carries one plan out. The live read of `changed` finds a newer version. Returns the requests that this took.
async fn switch(changed: &'static str, holds_lease: bool) -> (ApplyOutcome, Vec<String>) {
    let script = Script::new();
    let api = script.api.clone();
    let watches = Mutex::new(Vec::new());
    let log = script.serve(move |asked| {
        let line = asked.line.clone();
        let name = line
            .split("?fieldManager")
            .next()
            .unwrap()
            .rsplit(['/', 'D'])
            .next()
            .unwrap();
        if line.contains("watch=true") {
            watches.lock().unwrap().push(asked.stream());
        } else if line.contains("leases") {
            asked.list(Vec::new());
        } else if line.contains("limit=") {
            asked.list(vec![live(name.split('&').next().unwrap())]);
        } else if line.starts_with("PATCH") {
            assert_eq!(
                asked.body["metadata"]["resourceVersion"],
                live(name)["metadata"]["resourceVersion"]
            );
            asked.reply(object(name, "newer"));
        } else {
            asked.reply(if name == changed {
                object(name, "newer")
            } else {
                live(name)
            });
        }
    });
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
    let driver = PlanExecutor {
        api: &api,
        watcher: &watcher,
        may_write: &|| holds_lease,
        on_written: &|_| {},
    };
    let outcome = driver
        .carry_out(&mut writer, &watcher.view(), actions)
        .await;
    let short = |line: &String| {
        let (method, uri) = line.split_once(' ').unwrap();
        format!(
            "{method} {}",
            uri.split('?').next().unwrap().rsplit('/').next().unwrap()
        )
    };
    (outcome, log.lock().unwrap().iter().map(short).collect())
}

#[tokio::test(start_paused = true)]
async fn a_switch_reads_the_targets_then_the_pods_then_the_secrets_and_writes_on_the_planned_version()
 {
    let (outcome, requests) = switch("", true).await;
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
        let (outcome, requests) = switch(changed, holds_lease).await;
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
