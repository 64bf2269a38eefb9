//! How fast the controller delivers a leaf, sets up a labelled Service, and issues Certificates.

use std::time::Instant;

use crate::{Row, memory, pause, percentile, row, seconds_until, support::*};

const WEBHOOKS: usize = 100;

/// Measures delivery to Pods without a sidecar, and the time from a Service's label to its
/// certificate.
pub fn from_outside() -> Vec<Row> {
    let hook = TestWebhook::running_under_controller("outside", 3, "");
    let pods = hook.pods();
    let host = hook.host();
    let bundle = hook.bundle();
    let deliver = |_| {
        pause(3.0);
        let before = hook.leaf();
        hook.annotate("secrets/hook-tls", "rotate", "leaf");
        let mut leaf = None;
        seconds_until(Instant::now(), || {
            leaf = hook.leaf();
            leaf != before
        });
        let serves_leaf = |pod: &Value| {
            connect_tls(&pod_address(pod, WEBHOOK_PORT), &host, &bundle)
                .map(|stream| leaf_of(&stream))
                == leaf
        };
        seconds_until(Instant::now(), || pods.iter().all(serves_leaf))
    };
    let delivery = percentile((0..20).map(deliver).collect(), 95);
    let label = |index| {
        let service = format!("late-{index}");
        let mut objects = hook.sibling(&service);
        objects.retain(|object| object["kind"] != "Deployment");
        apply(&objects);
        hook.annotate(
            &format!("services/{service}"),
            "secret",
            format!("{service}-tls"),
        );
        pause(0.5);
        let start = Instant::now();
        hook.label_for_controller(&service);
        seconds_until(start, || hook.has_leaf_and_bundle(&service))
    };
    let labelled = percentile((0..9).map(label).collect(), 50);
    vec![
        row(
            "Secret written until 3 Pods with no sidecar serve it, 95th percentile of 20",
            format!("{delivery:.2} s"),
            "0.5 s",
            "",
        ),
        row(
            "Label until the Secret and the bundle are in place, median of 9",
            format!("{labelled:.2} s"),
            "0.1 s",
            "",
        ),
    ]
}

/// Measures how long 100 Certificates take, and whether generating their RSA keys delays the
/// liveness probe or the Lease.
pub fn certificates() -> Vec<Row> {
    let hook = TestWebhook::with_certificates("rsa", 0);
    apply(&[hook.issuer("self", None)]);
    let pod = hook.leading_controller();
    let start = Instant::now();
    for index in 0..WEBHOOKS {
        create(
            &hook.cert_manager_path("certificates"),
            &hook.certificate(&format!("hook-{index}"), "self", json!({})),
        );
    }
    let mut slowest_probe = 0.0_f64;
    let mut oldest_renewal = 0.0_f64;
    let mut watch_health = || {
        let probe = seconds_until(Instant::now(), || {
            http_get(&pod_address(&pod, HEALTH_PORT), "/livez").status == 200
        });
        slowest_probe = slowest_probe.max(probe);
        let renewed: jiff::Timestamp =
            text(&get(&hook.controller_lease_path())["spec"]["renewTime"])
                .parse()
                .unwrap();
        oldest_renewal =
            oldest_renewal.max(jiff::Timestamp::now().duration_since(renewed).as_secs_f64());
    };
    for index in 0..WEBHOOKS {
        let path = hook.cert_manager_path(&format!("certificates/hook-{index}"));
        while condition(&get(&path), "Ready")["status"] != "True" {
            assert!(start.elapsed().as_secs() < 900, "{path} never became Ready");
            watch_health();
            pause(0.2);
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    pause(10.0);
    let resident = memory(hook.pid(name(&pod)).unwrap(), "VmRSS");
    let beside = format!(
        "Slowest probe: {slowest_probe:.2} s. Oldest Lease renewal: {oldest_renewal:.1} s. Memory: {resident:.1} MiB"
    );
    vec![row(
        "100 Certificates with RSA keys, until all are Ready",
        format!("{seconds:.1} s"),
        "20 s",
        beside,
    )]
}
