//! Two revisions of one webhook run at the same time with different flags, as in a rollout or a
//! blue-green deployment.

use crate::support::*;

/// Replaces the flags for the next install, and keeps the tests' short `--settle`.
fn set_flags(hook: &mut TestWebhook, flags: &[&str]) {
    hook.flags = flags
        .iter()
        .chain(&["--settle=2s"])
        .map(|flag| flag.to_string())
        .collect();
}

#[test]
fn the_fix_for_a_mistyped_ca_secret_rolls_out() {
    let mut hook = TestWebhook::new("typo", Mode::Sidecar, 1, "--ca-secret=mycca");
    let ca = new_ca("/CN=ca", P256, None);
    hook.put_secret("my-ca", &[("tls.crt", &ca.cert), ("tls.key", &ca.key)]);
    apply(&hook.manifests());
    hook.wait_until_degraded("InvalidCaSecret");
    set_flags(&mut hook, &["--ca-secret=my-ca"]);
    hook.install();
    assert_eq!(hook.bundle(), [ca.der()]);
}

#[test]
fn the_fix_for_inject_only_with_an_expired_leaf_rolls_out() {
    let mut hook = TestWebhook::new("expired", Mode::Sidecar, 1, "--inject-only");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), &format!("{P256} {EXPIRED}"));
    hook.put_leaf("hook-tls", &leaf, &ca);
    apply(&hook.manifests());

    // Wait until the broken revision holds the Lease.
    hook.leader_pod();
    set_flags(&mut hook, &["--adopt"]);
    hook.install();
    assert_ne!(hook.leaf(), Some(leaf.der()));
}

#[test]
fn new_key_names_roll_out_and_the_old_ones_are_kept_up_to_date() {
    let mut hook = TestWebhook::running("keys", Mode::Sidecar, 1, "");
    let traffic = Traffic::start(&hook);
    hook.secret_keys = ["cert.pem", "key.pem", "ca.pem"];
    hook.install();
    hook.certkeel("rotate --wait").expect_success();
    assert_eq!(
        hook.secret_value("hook-tls", "tls.crt"),
        hook.secret_value("hook-tls", "cert.pem")
    );
    traffic.assert_none_failed();
}

#[test]
fn a_renewal_by_the_other_revision_keeps_an_address() {
    let mut hook = TestWebhook::running("address", Mode::Sidecar, 1, "");
    let leader = hook.lease_holder();
    set_flags(&mut hook, &["--ip-address=192.0.2.7"]);
    apply(&[hook.second_deployment("green", "hook")]);
    hook.wait_for_ready_pods("app%3Dhook", 2);
    let traffic = Traffic::start(&hook);
    for _ in 0..2 {
        if hook.lease_holder() != leader {
            hook.kill_leader();
        }
        hook.certkeel("rotate --wait").expect_success();
        assert!(
            describe_certificate(&hook.secret_value("hook-tls", "tls.crt"))
                .contains("IP Address:192.0.2.7")
        );
    }
    traffic.assert_none_failed();
}

#[test]
fn green_reloads_slowly_and_the_selector_switches_after_a_ca_rotation() {
    let mut hook = TestWebhook::running("blue", Mode::Sidecar, 1, "");
    hook.reload_delay = "20s";
    apply(&[hook.second_deployment("green", "green")]);
    hook.wait_for_ready_pods("app%3Dgreen", 1);
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca").expect_success();
    wait_until("green alone to hold the old CA", || {
        let holders = hook.status()["extraCas"][0]["heldBy"].clone();
        items(&holders).len() == 1 && text(&holders[0]).starts_with("green")
    });
    patch(
        &hook.path("services/hook"),
        json!({"spec": {"selector": {"app": "green"}}}),
    );
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();
}

#[test]
fn a_renamed_service_gets_its_names_before_its_pod_is_ready() {
    let hook = TestWebhook::running("rename", Mode::Sidecar, 1, "");
    let traffic = Traffic::start(&hook);
    let renamed = as_list(&hook.bare_manifests()).replace(r#""hook""#, r#""renamed""#);
    let mut objects = items(&serde_json::from_str::<Value>(&renamed).unwrap()["items"]).to_vec();
    let other = format!("{}-renamed", hook.ns);
    let configuration = find_kind(&mut objects, "ValidatingWebhookConfiguration");
    configuration["metadata"]["name"] = json!(other);
    configuration["webhooks"][0]["objectSelector"]["matchLabels"]["probe"] = json!(other);
    apply(&inject(objects));
    let pod = hook.wait_for_ready_pods("app%3Drenamed", 1).remove(0);
    let bundle = bundle_of(&format!("{VALIDATING}/{other}"));
    let host = format!("renamed.{}.svc", hook.ns);
    assert!(connect_tls(&pod_address(&pod, WEBHOOK_PORT), &host, &bundle).is_some());
    traffic.assert_none_failed();
}

#[test]
fn rotate_waits_for_the_revision_that_adopts() {
    let mut hook = TestWebhook::new("late-adopt", Mode::Sidecar, 1, "");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    hook.install();
    assert!(hook.certkeel("rotate").stderr.contains("--adopt"));
    set_flags(&mut hook, &["--adopt"]);
    apply(&hook.manifests());
    run_line(
        &format!("kubectl rollout status deployment/hook -n {}", hook.ns),
        "",
    )
    .expect_success();
    hook.certkeel("rotate --wait").expect_success();
    assert_ne!(hook.leaf(), Some(leaf.der()));
}
