//! What certkeel shows of its state: conditions, Events, metrics, logs and the health server.

use crate::support::*;

/// The reason of the `Ready` condition in `certkeel status`.
fn ready_reason(hook: &TestWebhook) -> String {
    text(&hook.status()["conditions"][0]["reason"]).into()
}

/// The message of the `Ready` condition in `certkeel status`.
fn ready_message(hook: &TestWebhook) -> String {
    text(&hook.status()["conditions"][0]["message"]).into()
}

#[test]
fn ready_goes_through_its_reasons_and_is_true_only_once_the_deployment_has_rolled_out() {
    // At first there are no Pods and no certificate.
    let hook = TestWebhook::new("ready", Mode::Sidecar, 0, "");
    let mut objects = hook.manifests();
    pod_spec(&mut objects)["containers"][0]["image"] = "wrong:1".into();
    pod_spec(&mut objects)["containers"][0]["imagePullPolicy"] = "Never".into();
    apply(&objects);
    assert_eq!(
        (ready_reason(&hook).as_str(), hook.certkeel("status").code),
        ("CertificateNotIssued", 1)
    );

    // Then there is a certificate, but the Pod cannot start.
    let mut waiting = Process::start(built_program("certkeel").args([
        "status",
        "--wait",
        "--service",
        "hook",
        "-n",
        &hook.ns,
    ]));
    hook.certkeel("ensure").expect_success();
    hook.scale(1);
    wait_until("the wrong image to show", || {
        ready_message(&hook).contains("ErrImageNeverPull")
    });
    assert_eq!(
        (ready_reason(&hook).as_str(), waiting.exit_code()),
        ("DeploymentNotReady", None)
    );
    let timed_out = hook.certkeel("status --wait --timeout 1s");
    assert!(
        timed_out.code == 1
            && timed_out
                .stdout
                .contains("Deployment hook: 0 of 1 replicas are available"),
        "{timed_out:?}"
    );

    // With the right image the rollout ends, and so does `status --wait`.
    run_line(
        &format!(
            "kubectl set image -n {} deployment/hook webhook=test-webhook:1",
            hook.ns
        ),
        "",
    )
    .expect_success();
    assert_eq!(waiting.wait(), 0);
    assert!(!waiting.log().contains('\x1b'), "no colour in a file");
    let asked = std::time::Instant::now();
    hook.certkeel("status --wait").expect_success();
    assert!(
        asked.elapsed().as_secs() >= 2,
        "kube-proxy gets time to route to a Pod that has just become ready"
    );
    hook.certkeel("status --wait --timeout 1s").expect_success();
    let condition = hook.status()["conditions"][0].take();
    assert_eq!(
        [
            &condition["type"],
            &condition["status"],
            &condition["reason"]
        ],
        ["Ready", "True", "Provisioned"]
    );
    assert!(
        text(&condition["lastTransitionTime"])
            .parse::<jiff::Timestamp>()
            .is_ok()
    );

    // Without Pods, nothing repairs the bundle or renews the Lease.
    wait_until("the Ready Event", || hook.events("Ready").len() == 1);
    hook.scale(0);
    wait_until("the Pods to go", || hook.pods().is_empty());
    hook.set_bundle("");
    assert_eq!(
        (ready_reason(&hook).as_str(), hook.events("NotReady").len()),
        ("CaBundleNotInjected", 1)
    );
    wait_until("the Lease to count as abandoned", || {
        hook.status()["conditions"][1]["reason"] == "LeaseNotRenewed"
    });
}

#[test]
fn stateful_sets_and_daemon_sets_count_too() {
    for kind in ["StatefulSet", "DaemonSet"] {
        let hook = TestWebhook::new("workload", Mode::Bare, 1, "");
        let mut objects = hook.manifests();
        let workload = find_kind(&mut objects, "Deployment");
        workload["spec"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| key != "strategy" && (key != "replicas" || kind == "StatefulSet"));
        workload["kind"] = kind.into();
        workload["spec"]["minReadySeconds"] = 3600.into();
        apply(&inject(objects));
        hook.wait_until_called();
        let expected = format!("{kind} hook: 0 of 1 replicas are available");
        wait_until("the unfinished rollout", || {
            ready_message(&hook) == expected
                && get(&hook.lease_path()).to_string().contains(&expected)
        });
        patch(
            &hook
                .deployment_path()
                .replace("deployment", &kind.to_lowercase()),
            json!({"spec": {"minReadySeconds": 0}}),
        );
        hook.certkeel("status --wait").expect_success();
    }
}

#[test]
fn events_come_once_metrics_match_the_status_and_an_idle_replica_is_silent() {
    let hook = TestWebhook::running("events", Mode::Sidecar, 2, "");
    hook.certkeel("rotate --ca --wait").expect_success();
    wait_until("the last Event", || {
        !hook.events("CaRotationCompleted").is_empty()
    });
    let reasons = [
        "LeaderElected",
        "CertificateIssued",
        "Ready",
        "CaRotationStarted",
        "CertificateRotated",
        "CaRotationCompleted",
    ];
    assert_eq!(reasons.map(|reason| hook.events(reason).len()), [1; 6]);

    // Each Pod's metrics and `/status` agree with `certkeel status`.
    let status = hook.status();
    let seconds = |time: &Value| text(time).parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    let monitoring_files = ["alerts.yaml", "dashboard.json"]
        .map(|file| std::fs::read_to_string(format!("config/monitoring/{file}")).unwrap());
    for pod in hook.pods() {
        let leading = f64::from(name(&pod) == hook.leader_pod());
        let page = http_get(&pod_address(&pod, HEALTH_PORT), "/metrics").body;
        for (series, expected) in [
            (
                "served_certificate_expiry_timestamp_seconds",
                seconds(&status["leaf"]["notAfter"]),
            ),
            (
                "ca_expiry_timestamp_seconds",
                seconds(&status["ca"]["notAfter"]),
            ),
            ("served_certificate_stale", 0.0),
            ("leader", leading),
            ("rotations_total{kind=\"ca\"}", leading),
            ("rotations_total{kind=\"leaf\"}", leading),
            ("delivery_duration_seconds_count", 1.0),
        ] {
            assert_eq!(
                metric(&page, &format!("certkeel_{series}")),
                Some(expected),
                "{series} in {page}"
            );
        }

        // Every series that the shipped alerts and dashboard name exists.
        let words = monitoring_files.iter().flat_map(|file| {
            file.split(|character: char| !character.is_alphanumeric() && character != '_')
        });
        let mut named: Vec<&str> = words.filter(|word| word.starts_with("certkeel_")).collect();
        // Only the controller has these, and its own tests check them.
        named.retain(|series| {
            !series.starts_with("certkeel_certificate") && !series.starts_with("certkeel_webhook_")
        });
        assert!(named.len() > 10);
        // Only the leader knows the stage.
        for series in named
            .into_iter()
            .filter(|series| leading == 1.0 || !series.contains("rotation_stage"))
        {
            assert!(
                page.lines()
                    .any(|line| line.split([' ', '{']).next() == Some(series)),
                "{series} is missing"
            );
        }
        let own_status: Value =
            serde_json::from_str(&http_get(&pod_address(&pod, HEALTH_PORT), "/status").body)
                .unwrap();
        // Only the command has the third condition, `Verified`.
        assert_eq!(
            items(&own_status["conditions"]),
            &items(&status["conditions"])[..2]
        );
        assert_eq!(
            own_status["served"]["fingerprint"],
            status["leaf"]["fingerprint"]
        );
    }

    // While idle, the replicas log nothing and send no request except for the Lease.
    let wait_for_two_renewals = || {
        let renewals = hook.writes("leases").len();
        wait_until("two renewals of the Lease", || {
            hook.writes("leases").len() >= renewals + 2
        });
    };
    let other_requests = || {
        hook.audit_log()
            .iter()
            .filter(|entry| entry["objectRef"]["resource"] != "leases")
            .count()
    };
    wait_for_two_renewals();
    let before = (hook.logs(), other_requests());
    wait_for_two_renewals();
    assert_eq!((hook.logs(), other_requests()), before);
}

#[test]
fn lost_permissions_and_an_unrenewed_lease_are_shown_and_serving_goes_on() {
    let hook = TestWebhook::running("revoked", Mode::Library, 2, "");
    let traffic = Traffic::start(&hook);
    hook.revoke("patch", "leases");
    assert!(
        hook.wait_until_degraded("PermissionsLost")
            .contains("cannot patch")
    );
    hook.wait_until_degraded("LeaseNotRenewed");
    let page = http_get(&pod_address(&hook.pods()[0], HEALTH_PORT), "/metrics").body;
    assert_eq!(
        metric(&page, "certkeel_degraded{reason=\"LeaseNotRenewed\"}"),
        Some(1.0)
    );
    assert!(metric(&page, "certkeel_errors_total{operation=\"write_leases\"}") > Some(0.0));

    // Applying the manifests again restores the Role.
    hook.install();
    wait_until("the recovery", || {
        hook.status()["conditions"][1]["status"] == "False"
    });
    assert_eq!(
        (hook.events("LeaseNotRenewed").len(), hook.restarts()),
        (1, 0)
    );
    traffic.assert_none_failed();
}

#[test]
fn a_replica_that_keeps_serving_an_old_leaf_is_named_and_turns_unready_when_it_expires() {
    let mut hook = TestWebhook::new("stale", Mode::Sidecar, 1, "--cert-lifetime=30s");
    hook.reload_delay = "1h";
    hook.install();
    let pod = hook.pods().remove(0);
    assert!(
        hook.wait_until_degraded("StaleCertificate")
            .contains(name(&pod))
    );
    assert_eq!(
        metric(
            &http_get(&pod_address(&pod, HEALTH_PORT), "/metrics").body,
            "certkeel_served_certificate_stale"
        ),
        Some(1.0)
    );
    wait_until("the expiry", || {
        http_get(&pod_address(&pod, HEALTH_PORT), "/readyz")
            .body
            .contains("expired")
    });
    assert_eq!(
        http_get(&pod_address(&pod, HEALTH_PORT), "/livez").status,
        200
    );
}

#[test]
fn refused_events_and_slow_clients_hold_nothing_up() {
    let hook = TestWebhook::new("starve", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    hook.revoke("create", "events");
    let replica = hook.start_local("run");
    wait_until("readiness", || {
        http_get(&replica.health_address, "/readyz").status == 200
    });
    assert!(replica.process.log().contains("cannot create events"));
    let mut slow: Vec<_> = (0..300)
        .map(|_| connect_tcp(&replica.health_address).unwrap())
        .collect();
    assert_eq!(http_get(&replica.health_address, "/livez").status, 200);
    let closed = std::io::Read::read_to_end(slow.last_mut().unwrap(), &mut Vec::new());
    assert!(closed.is_ok(), "the server hangs up on a silent client");
}

#[test]
fn text_from_the_cluster_stays_text() {
    let hook = TestWebhook::new("escapes", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let replica = hook.start_local("run");
    replica.process.wait_for_log("loaded leaf");
    let control_characters = "\x1b[2J\"}\n";
    let report = json!({
        "problems": [
            {
                "reason": control_characters,
                "subject": control_characters,
                "message": control_characters,
            },
        ],
    })
    .to_string();
    let lease = json!({
        "metadata": {"annotations": {"certkeel.io/report": report}},
        "spec": {"holderIdentity": control_characters},
    });
    patch(&hook.lease_path(), lease);
    let table = hook.certkeel("status").stdout;
    assert!(
        table.contains("\\u{1b}[2J") && !table.contains('\x1b'),
        "{table}"
    );
    wait_until("the replica to read it", || {
        http_get(&replica.health_address, "/status")
            .body
            .contains("[2J")
    });
    assert!(
        !http_get(&replica.health_address, "/metrics")
            .body
            .contains("[2J")
    );
}
