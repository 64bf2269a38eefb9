//! Webhooks whose certificates another tool manages. The tests imitate that tool with OpenSSL.

use crate::support::*;

fn wakes(hook: &TestWebhook) -> usize {
    hook.writes("pods").len()
}

/// Returns once the controller has had seconds to act.
fn wait_for_lease_renewal(hook: &TestWebhook) {
    let renewed = || get(&hook.controller_lease_path())["spec"]["renewTime"].clone();
    for _ in 0..2 {
        let before = renewed();
        wait_until("a renewal of the Lease", || renewed() != before);
    }
}

#[track_caller]
fn assert_only_pods_and_workloads_were_written(hook: &TestWebhook) {
    for resource in ["secrets", "validatingwebhookconfigurations", "services"] {
        assert_eq!(hook.writes(resource), Vec::<Value>::new(), "{resource}");
    }
}

#[test]
fn pods_are_woken_once_the_bundle_trusts_the_new_pair_and_never_before() {
    let hook = TestWebhook::new("assisted", Mode::Bare, 2, "");
    hook.install_unmanaged();
    let controller = hook.install_monitor("--unmanaged assist");
    hook.wait_for_state(&controller, "Fine");

    // The bundle changes first, and calls fail until the Secret follows.
    let second = new_ca("/CN=theirs", P256, None);
    hook.set_bundle(&second.cert);
    hook.wait_for_state(&controller, "Failing");
    assert_eq!(wakes(&hook), 0);
    hook.put_new_leaf(&second, P256);
    wait_until("both Pods to be woken", || wakes(&hook) >= 2);
    hook.wait_for_state(&controller, "Fine");
    hook.wait_until_called();

    // The Secret changes first.
    let before = wakes(&hook);
    let third = new_ca("/CN=theirs", P256, None);
    let leaf = hook.put_new_leaf(&third, P256);
    let renewed = get(&hook.controller_lease_path())["spec"]["renewTime"].clone();
    wait_until("the controller to have had time", || {
        get(&hook.controller_lease_path())["spec"]["renewTime"] != renewed
    });
    assert_eq!(wakes(&hook), before);
    hook.set_bundle(&third.cert);
    wait_until("the leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    hook.wait_until_called();

    // The old CA stays in the bundle.
    let before = wakes(&hook);
    let traffic = Traffic::start(&hook);
    let fourth = new_ca("/CN=theirs", P256, None);
    hook.set_bundle(&format!("{}{}", third.cert, fourth.cert));
    let leaf = hook.put_new_leaf(&fourth, P256);
    wait_until("the leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    traffic.assert_none_failed();
    assert!(wakes(&hook) <= before + 16);
    assert!(hook.restarted_for().is_null());
    assert_only_pods_and_workloads_were_written(&hook);
}

#[test]
fn a_webhook_that_never_reloads_is_restarted_before_its_leaf_expires() {
    let mut hook = TestWebhook::new("assisted-frozen", Mode::Bare, 1, "");
    hook.reload_delay = "1000h";
    let controller = hook.install_monitor("--unmanaged assist");
    let ca = new_ca("/CN=theirs", &valid_between(-86_400, 86_400), None);
    // This leaf is in its last sixth from the start.
    hook.put_new_leaf(&ca, &valid_between(-3600, 180));
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
    hook.wait_for_warning("hook", "WebhookAtRisk", "which ends at");

    let traffic = Traffic::start(&hook);
    let leaf = hook.put_new_leaf(&ca, &valid_between(-60, 3600));
    wait_until("the restart", || !hook.restarted_for().is_null());
    hook.wait_until_rolled_out();
    assert!(hook.all_pods_serve(Some(&leaf.der())));
    hook.wait_for_state(&controller, "Fine");
    traffic.assert_none_failed();
    let lease = get(&hook.controller_lease_path());
    assert!(
        text(&lease["metadata"]["annotations"]["certkeel.io/report"]).contains("Deployment hook")
    );

    // Newer leaves make the Pod stale, and its own is far from its end.
    for _ in 0..5 {
        hook.put_new_leaf(&ca, &valid_between(-60, 7200));
    }
    hook.wait_for_state(&controller, "Warning");
    assert!(hook.logs().contains("restarted Deployment hook"));
    wait_for_lease_renewal(&hook);
    assert!(hook.logs().contains("still serves leaf"));
    assert_eq!(hook.writes("deployments").len(), 1);
    assert_only_pods_and_workloads_were_written(&hook);
}

#[test]
fn a_read_only_controller_reports_faults_and_reads_no_secret() {
    let hook = TestWebhook::new("monitored", Mode::Bare, 1, "");
    let ca = hook.install_unmanaged();
    let monitor = hook.install_monitor("--read-only");
    hook.wait_for_state(&monitor, "Fine");
    assert_eq!(hook.webhook_metric(&monitor, "fails_closed", ""), Some(1.0));

    hook.set_bundle("");
    hook.wait_for_state(&monitor, "Failing");
    hook.wait_for_warning("hook", "WebhookFailing", "is empty");

    // The leaf outlasts its intermediate. Any change of the Pod wakes its kubelet.
    let root = new_ca("/CN=root", &valid_between(-86_400, 86_400), None);
    hook.set_bundle(&format!("{}{}", ca.cert, root.cert));
    let serve = |leaf: &CertAndKey, wake: &str| {
        hook.put_leaf("hook-tls", leaf, &root);
        let pod = format!("pods/{}", name(&hook.pods()[0]));
        let mut attempts = 0;
        wait_until("the leaf to be served", || {
            attempts += 1;
            hook.annotate(&pod, "wake", format!("{wake}-{}", attempts / 10));
            hook.all_pods_serve(Some(&leaf.der()))
        });
        hook.annotate(&pod, "wake", wake);
    };
    let intermediate = new_ca("/CN=middle", &valid_between(-86_400, 3600), Some(&root));
    let mut leaf = intermediate.issue_leaf("/CN=leaf", &hook.host(), &valid_between(-60, 86_400));
    leaf.cert += &intermediate.cert;
    serve(&leaf, "intermediate");
    hook.wait_for_warning("hook", "WebhookAtRisk", "CN=middle");
    let expiry = hook
        .webhook_metric(&monitor, "expiry_timestamp_seconds", "")
        .unwrap();
    assert!(expiry <= (jiff::Timestamp::now().as_second() + 3600) as f64);

    // A leaf expires while nothing in the cluster changes.
    serve(
        &root.issue_leaf("/CN=leaf", &hook.host(), &valid_between(-60, 25)),
        "expiring",
    );
    hook.wait_for_state(&monitor, "Failing");

    let account = format!("system:serviceaccount:{}:certkeel-monitor", hook.ns);
    let log = std::fs::read_to_string(format!("{}/log/audit.jsonl", lab_dir())).unwrap();
    let requests: Vec<&str> = log.lines().filter(|line| line.contains(&account)).collect();
    assert!(
        !requests.is_empty()
            && !requests
                .iter()
                .any(|line| line.contains(r#""resource":"secrets""#))
    );
    let refusal = call_as(Some(&account), "GET", &hook.path("secrets/hook-tls"), None).unwrap_err();
    assert!(refusal.contains("forbidden"), "{refusal}");

    // A controller that manages runs beside it, in the same namespace.
    delete(&hook.path("secrets/hook-tls"));
    hook.install_controller(1);
    hook.label_for_controller("hook");
    hook.wait_for_state(&monitor, "Fine");
}

#[test]
fn a_webhook_is_assisted_unless_it_opts_out_or_certkeel_manages_it() {
    let hook = TestWebhook::new("assisted-moves", Mode::Bare, 1, "--adopt");
    let outside = hook.neighbour("outside");
    apply(&[outside.configuration("Validating", &outside.ns)]);
    let ca = hook.install_unmanaged();
    let controller = hook.install_monitor("--unmanaged assist --certificates");
    let assisted_wakes = || hook.logs().matches("woke Pod").count();
    let set_label = |value: Value| {
        patch(
            &hook.path("services/hook"),
            json!({"metadata": {"labels": {"certkeel.io/managed": value}}}),
        )
    };
    let renew_and_expect_a_wake = || {
        let before = assisted_wakes();
        let leaf = hook.put_new_leaf(&ca, P256);
        wait_until("a wake", || assisted_wakes() > before);
        wait_until("the leaf to be served", || {
            hook.all_pods_serve(Some(&leaf.der()))
        });
    };

    set_label("false".into());
    hook.wait_for_state(&controller, "Fine");
    wait_for_lease_renewal(&hook);
    hook.put_new_leaf(&ca, P256);
    wait_for_lease_renewal(&hook);
    assert_eq!(wakes(&hook), 0);
    assert!(
        !http_get(&pod_address(&controller, HEALTH_PORT), "/metrics")
            .body
            .contains(&outside.ns)
    );

    // The label alone manages nothing, since the Secret has not consented.
    hook.label_for_controller("hook");
    renew_and_expect_a_wake();

    hook.annotate("secrets/hook-tls", "services", "hook");
    hook.certkeel("status --wait").expect_success();
    wait_until("the adoption", || {
        get(&hook.path("secrets/hook-tls"))["metadata"]["annotations"]["certkeel.io/adopted"]
            == "true"
    });
    let before = assisted_wakes();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    traffic.assert_none_failed();
    assert_eq!(assisted_wakes(), before);
    hook.wait_for_state(&controller, "Fine");

    set_label(Value::Null);
    wait_for_lease_renewal(&hook);
    hook.set_bundle(&format!(
        "{}{}",
        hook.secret_value("hook-tls", "ca.crt"),
        ca.cert
    ));
    renew_and_expect_a_wake();
}

#[test]
fn a_certificates_webhook_is_monitored_and_not_assisted() {
    let hook = TestWebhook::new("assisted-certificate", Mode::Bare, 1, "");
    let controller = hook.install_monitor("--unmanaged assist --certificates");
    let objects = vec![
        hook.issuer("self", None),
        hook.certificate("hook", "self", json!({})),
    ];
    apply(&[objects, hook.annotated_manifests()].concat());
    hook.wait_until_admitting();
    hook.renew("hook");
    hook.wait_until_served();
    hook.wait_for_state(&controller, "Fine");
    assert!(!hook.logs().contains("woke Pod"));
}
