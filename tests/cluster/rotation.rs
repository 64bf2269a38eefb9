//! certkeel's main guarantee: no admission request fails during a rotation, whatever else happens.

use crate::support::*;

/// Runs `scenario` under traffic, waits until the CA has been replaced, and asserts that no request
/// failed. The scenario is given the CA from before.
fn under_traffic(hook: TestWebhook, scenario: impl FnOnce(&TestWebhook, &Der)) -> TestWebhook {
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    scenario(&hook, &ca);
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();
    hook
}

#[test]
fn the_traffic_does_notice_a_bad_certificate() {
    let hook = TestWebhook::new("control", Mode::Bare, 1, "");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_secret(
        "hook-tls",
        &[("tls.crt", &leaf.cert), ("tls.key", &leaf.key)],
    );
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
    let traffic = Traffic::start(&hook);
    hook.set_bundle(&new_ca("/CN=other", P256, None).cert);
    wait_until("a failure", || {
        try_admission(&hook.ns, &hook.ns, "colour").is_err()
    });
    let (_sent, failures) = traffic.finish();
    assert!(failures.iter().any(|failure| failure.contains("x509")));
}

#[test]
fn scheduled_renewals_and_ca_rotations_fail_nothing() {
    // A renewal starts when a third of the leaf's lifetime is left. That third must be long enough
    // for a few slow writes.
    let hook = TestWebhook::running(
        "scheduled",
        Mode::Library,
        3,
        "--cert-lifetime=45s --ca-lifetime=90s",
    );
    let hook = under_traffic(hook, |_, _| {});
    wait_until("a renewal and a switch", || {
        hook.events("CertificateRotated").len() >= 2
    });
}

#[test]
fn requested_and_forced_ca_rotations_fail_nothing_and_show_their_stages() {
    let hook = TestWebhook::running("forced", Mode::Sidecar, 3, "--settle=5s");
    under_traffic(hook, |hook, ca| {
        let shown = hook.certkeel("rotate --ca --wait").expect_success();
        assert!(
            shown.contains("Settling: waiting for API servers") && shown.ends_with("Done.\n"),
            "{shown}"
        );
        let second = hook.bundle();
        assert!(second.len() == 1 && second[0] != *ca);
        hook.certkeel("rotate --ca --force --wait").expect_success();
        assert!(hook.bundle().len() == 1 && hook.bundle() != second);
    });
}

#[test]
fn the_old_ca_stays_until_a_slow_webhook_has_reloaded() {
    let mut hook = TestWebhook::new("slow", Mode::Sidecar, 2, "");
    hook.reload_delay = "15s";
    hook.install();
    under_traffic(hook, |hook, ca| {
        let old = hook.leaf();
        hook.certkeel("rotate --ca").expect_success();
        wait_until("the switch", || hook.leaf() != old);
        let status = hook.status();
        assert!(hook.all_pods_serve(old.as_ref()) && hook.bundle().contains(ca));
        assert_eq!(
            (
                text(&status["stage"]),
                items(&status["extraCas"][0]["heldBy"]).len()
            ),
            ("Retiring", 2)
        );
        assert!(
            hook.certkeel("status")
                .stdout
                .contains("held back by Pod hook-")
        );
    });
}

#[test]
fn a_forced_rotation_does_not_wait_for_a_webhook_that_never_reloads() {
    let mut hook = TestWebhook::new("leak", Mode::Sidecar, 1, "");
    hook.reload_delay = "1h";
    hook.install();
    let ca = hook.ca();
    hook.certkeel("rotate --ca --force --wait").expect_success();
    assert!(!hook.bundle().contains(&ca) && !hook.cas().contains(&ca));
}

#[test]
fn a_leader_killed_at_each_stage_is_followed_by_one_that_finishes() {
    let mut hook = TestWebhook::new("killed", Mode::Sidecar, 4, "--settle=5s");
    hook.reload_delay = "6s";
    hook.install();
    under_traffic(hook, |hook, ca| {
        let kill_leader_in = |stage: &str| {
            wait_until(stage, || hook.status()["stage"] == stage);
            hook.kill_leader();
        };
        // Some stages would pass in milliseconds. Blocking the write that ends such a stage keeps
        // the rotation in it.
        let ca_secret_block = hook.block_updates(&hook.path("secrets/hook-tls-ca"));
        let target_block = hook.block_updates(&hook.configuration_path());
        hook.certkeel("rotate --ca").expect_success();
        kill_leader_in("StoringCa");
        drop(ca_secret_block);
        kill_leader_in("AddingTrust");
        let serving_secret_block = hook.block_updates(&hook.path("secrets/hook-tls"));
        drop(target_block);
        kill_leader_in("Settling");
        kill_leader_in("Switching");
        let old = hook.leaf();
        drop(serving_secret_block);
        wait_until("the switch", || hook.leaf() != old);
        assert!(hook.bundle().contains(ca));
        kill_leader_in("Retiring");
    });
}

#[test]
fn a_leader_that_stalls_past_its_term_and_resumes_does_no_harm() {
    let hook = TestWebhook::running("stalled", Mode::Sidecar, 3, "--settle=4s");
    under_traffic(hook, |hook, ca| {
        let pod = hook.leader_pod();
        let holder = hook.lease_holder();
        hook.certkeel("rotate --ca").expect_success();
        wait_until("the new CA in the bundle", || hook.bundle().len() == 2);
        let pid = hook.pid(&pod).unwrap();
        let old = hook.leaf();
        signal(pid, "STOP");
        wait_until("the next leader to switch", || {
            hook.lease_holder() != holder && hook.leaf() != old
        });
        let leaf = hook.leaf();
        assert!(
            hook.bundle().contains(ca),
            "the stalled Pod has not reported"
        );
        signal(pid, "CONT");
        hook.wait_until_ca_replaced(ca);
        assert!(hook.leaf() == leaf && hook.logs().contains("no longer the leader"));
    });
}

#[test]
fn a_rollout_a_scale_up_and_an_eviction_in_mid_rotation_fail_nothing() {
    under_traffic(
        TestWebhook::running("churn", Mode::Sidecar, 2, ""),
        |hook, _| {
            let disturbances: [&dyn Fn(); 3] = [&|| hook.restart(), &|| hook.scale(3), &|| {
                hook.evict_leader()
            }];
            for disturb in disturbances {
                let ca = hook.ca();
                hook.certkeel("rotate --ca").expect_success();
                disturb();
                hook.wait_until_rolled_out();
                hook.wait_until_ca_replaced(&ca);
            }
        },
    );
}

#[test]
fn a_pod_that_is_unschedulable_or_has_ended_does_not_hold_a_rotation() {
    let hook = TestWebhook::running("pending", Mode::Library, 1, "");
    let create_pod = |name: &str, node: &str| {
        let container = json!({"name": "c", "image": "test-webhook:1", "command": ["false"]});
        let spec = json!({
            "containers": [container],
            "restartPolicy": "Never",
            "nodeSelector": {"kubernetes.io/hostname": node},
        });
        create(
            &hook.path("pods"),
            &json!({"metadata": {"name": name, "labels": {"app": "hook"}}, "spec": spec}),
        )
    };
    wait_until("the default service account", || {
        !get(&hook.path("serviceaccounts/default")).is_null()
    });
    create_pod("nowhere", "none");
    create_pod("ended", "lab");
    wait_until("the Pod to end", || {
        get(&hook.path("pods/ended"))["status"]["phase"] == "Failed"
    });
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    assert!(!hook.bundle().contains(&ca));
    traffic.assert_none_failed();
}

#[test]
fn secrets_that_are_deleted_or_emptied_come_back() {
    for mode in [Mode::Library, Mode::Sidecar] {
        under_traffic(TestWebhook::running("lost", mode, 2, ""), |hook, _| {
            let empty_secret = |path: &str| {
                let mut data = get(path)["data"].take();
                for value in data.as_object_mut().unwrap().values_mut() {
                    *value = "".into();
                }
                patch(path, json!({"data": data}));
            };
            for lose in [&delete as &dyn Fn(&str), &empty_secret] {
                // Lose the serving Secret.
                let ca = hook.ca();
                let leaf = hook.leaf();
                lose(&hook.path("secrets/hook-tls"));
                wait_until("a new leaf", || {
                    hook.leaf() != leaf && hook.all_pods_serve(hook.leaf().as_ref())
                });
                assert_eq!(
                    hook.cas(),
                    std::slice::from_ref(&ca),
                    "a lost leaf is reissued under the stored CA"
                );

                // Lose the CA Secret, which takes a new CA.
                lose(&hook.path("secrets/hook-tls-ca"));
                hook.wait_until_ca_replaced(&ca);

                // Lose both.
                let ca = hook.ca();
                lose(&hook.path("secrets/hook-tls-ca"));
                lose(&hook.path("secrets/hook-tls"));
                hook.wait_until_ca_replaced(&ca);
                assert_eq!(
                    parse_certificates(&hook.secret_value("hook-tls-ca", "current.crt")),
                    hook.cas()
                );
            }
        });
    }
}

#[test]
fn a_replica_recovers_at_start_when_everything_has_expired() {
    let hook = TestWebhook::new(
        "expired",
        Mode::Sidecar,
        2,
        "--cert-lifetime=30s --ca-lifetime=30s",
    );
    hook.install_without_pods(None);
    assert_eq!(hook.start_local("ensure").process.wait(), 0);
    let ca = hook.ca();
    wait_until("the expiry", || {
        let ca_pem = hook.secret_value("hook-tls", "ca.crt");
        run_line("openssl x509 -checkend 0", &ca_pem).code == 1
    });
    hook.install();
    hook.wait_until_ca_replaced(&ca);
    assert_eq!(hook.restarts(), 0);
}

#[test]
fn a_secret_that_cannot_be_updated_gets_an_error_with_the_fix() {
    let hook = TestWebhook::running(
        "frozen",
        Mode::Library,
        1,
        "--cert-lifetime=30s --delivery=direct",
    );
    patch(&hook.path("secrets/hook-tls"), json!({"immutable": true}));
    let refused = hook.certkeel("rotate");
    assert!(
        refused.code == 1 && refused.stderr.contains("immutable: delete it"),
        "{refused:?}"
    );
    assert!(
        hook.wait_until_degraded("SecretNotWritable")
            .contains("immutable: delete it")
    );
    delete(&hook.path("secrets/hook-tls"));
    wait_until("the problem to end", || {
        hook.status()["conditions"][1]["status"] == "False"
            && hook.all_pods_serve(hook.leaf().as_ref())
    });
}
