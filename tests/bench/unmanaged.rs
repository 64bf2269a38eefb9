//! What the controller does for a webhook that another tool manages, and the way back to that tool.

use std::time::Instant;

use crate::{Row, fleet::Fleet, pause, percentile, row, seconds_until, support::*};

/// Replaces the CA in the Secret and the bundle at once. Returns the seconds until every Pod serves
/// the new leaf, during which calls fail.
fn outage(hook: &TestWebhook) -> f64 {
    // The kubelet syncs a Pod at most once a second.
    pause(4.0);
    let ca = new_ca("/CN=theirs", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    let pods = hook.pods();
    hook.put_leaf("hook-tls", &leaf, &ca);
    let start = Instant::now();
    hook.set_bundle(&ca.cert);
    let is_trusted = |pod: &Value| {
        connect_tls(&pod_address(pod, WEBHOOK_PORT), &hook.host(), &[ca.der()]).is_some()
    };
    seconds_until(start, || pods.iter().all(is_trusted))
}

pub fn assist() -> Vec<Row> {
    let hook = TestWebhook::new("assist", Mode::Bare, 2, "");
    hook.install_unmanaged();
    let unassisted = outage(&hook);
    let controller = hook.install_monitor("--unmanaged assist");
    hook.wait_for_state(&controller, "Fine");
    let assisted = percentile((0..10).map(|_| outage(&hook)).collect(), 50);

    pause(4.0);
    hook.wait_for_state(&controller, "Fine");
    let start = Instant::now();
    hook.set_bundle("");
    let noticed = seconds_until(start, || hook.has_state(&controller, "Failing"));
    vec![
        row(
            "Outage when another issuer replaces the CA at once, 2 Pods, median of 10",
            format!("{assisted:.2} s"),
            "0.5 s",
            format!("Without assist, once: {unassisted:.0} s"),
        ),
        row(
            "From an emptied bundle to the state Failing",
            format!("{noticed:.2} s"),
            "2 s",
            "",
        ),
    ]
}

pub fn monitor() -> Vec<Row> {
    let fleet = Fleet::with_flags(100, "--unmanaged monitor");
    fleet.wait_until_idle();
    let before = fleet.hook.audit_log().len();
    pause(60.0);
    let requests = fleet.hook.audit_log().len() - before;
    let measured = format!("{:.1} MiB; {requests}", fleet.memory("VmRSS"));
    vec![row(
        "Monitoring 100 webhooks: memory; idle requests a minute",
        measured,
        "20 MiB; 15",
        "",
    )]
}

pub fn way_back() -> Vec<Row> {
    let from_label = gap(
        TestWebhook::running_under_controller("back-label", 2, "--adopt"),
        "hook-tls",
    );
    let from_sidecar = gap(
        TestWebhook::running("back-sidecar", Mode::Sidecar, 2, ""),
        "theirs",
    );
    vec![row(
        "Going back to another issuer, first to last failed call: from a label; from a sidecar",
        format!("{from_label:.1}; {from_sidecar:.1} s"),
        "2 s",
        "",
    )]
}

/// Follows the documented steps, with an issuer that fills `secret` and defends its bundle.
fn gap(hook: TestWebhook, secret: &str) -> f64 {
    pause(4.0);
    let line = format!("uninstall --service hook -n {}", hook.ns);
    let mut uninstall = Process::start(built_program("certkeel").args(line.split_whitespace()));
    uninstall.wait_for_log("Now apply the manifests without certkeel");
    let traffic = Traffic::start(&hook);
    hook.go_back_to_an_issuer(secret);
    let ca = hook.secret_value(secret, "ca.crt");
    let start = Instant::now();
    while start.elapsed().as_secs() < 20 {
        if hook.bundle() != parse_certificates(&ca) {
            hook.set_bundle(&ca);
        }
        pause(0.05);
    }
    assert_eq!(uninstall.wait(), 0);

    let (_, failures) = traffic.finish();
    let time_of = |failure: &String| {
        failure
            .split(' ')
            .next()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    match (failures.first(), failures.last()) {
        (Some(first), Some(last)) => time_of(last).duration_since(time_of(first)).as_secs_f64(),
        _ => 0.0,
    }
}
