//! `certkeel rotate` for Certificates. The simulation has the cases, and these show the command.

use crate::support::*;

#[test]
fn rotate_finds_the_certificate_and_forces_a_root_out_under_traffic() {
    let hook = TestWebhook::with_certificates("leaked-root", 2);
    let leaf = hook.certificate("hook", "ca", json!({}));
    apply(&[hook.ca_chain(), vec![leaf], hook.annotated_manifests()].concat());
    hook.change_certificate("root", json!({"privateKey": {"rotationPolicy": "Never"}}));
    hook.wait_until_admitting();
    let traffic = Traffic::start(&hook);

    let before = hook.leaf();
    hook.certkeel("rotate --wait").expect_success();
    assert_ne!(hook.leaf(), before);
    assert!(hook.all_pods_serve(hook.leaf().as_ref()));

    // The refusal for the leaf has the command for the root.
    let refusal = hook.certkeel("rotate --ca --force");
    assert_eq!(refusal.code, 1);
    let (_, advice) = refusal.stderr.trim().split_once("run: ").unwrap();
    let leaked = hook.bundle();
    let leaked_key = hook.secret_value("root-tls", "tls.key");
    run_line(advice, "").expect_success();
    assert_ne!(hook.secret_value("root-tls", "tls.key"), leaked_key);
    assert_only_trusted(&hook, &hook.secret_value("root-tls", "tls.crt"));
    assert_ne!(hook.bundle(), leaked);
    traffic.assert_none_failed();
}

#[test]
fn a_ca_that_the_user_keeps_is_forced_out_and_its_secret_is_only_read() {
    let hook = TestWebhook::with_certificates("leaked-user-ca", 1);
    let put_ca = || {
        let ca = new_ca("/CN=mine", P256, None);
        hook.put_secret("mine", &[("tls.crt", &ca.cert), ("tls.key", &ca.key)]);
        ca
    };
    put_ca();
    let objects = vec![
        hook.issuer("ca", Some("mine")),
        hook.certificate("hook", "ca", json!({})),
    ];
    apply(&[objects, hook.annotated_manifests()].concat());
    hook.wait_until_admitting();
    let force = format!(
        "certkeel rotate --ca-secret mine -n {} --force --wait",
        hook.ns
    );
    assert_eq!(run_line(&force, "").code, 1);

    let traffic = Traffic::start(&hook);
    let new = put_ca();
    run_line(&force, "").expect_success();
    assert_only_trusted(&hook, &new.cert);
    traffic.assert_none_failed();
    let managers = get(&hook.path("secrets/mine"))["metadata"]["managedFields"].to_string();
    assert_eq!(managers.matches("certkeel.io/").count(), 1, "{managers}");
}

#[track_caller]
fn assert_only_trusted(hook: &TestWebhook, ca: &str) {
    assert_eq!(hook.bundle(), parse_certificates(ca));
    assert_eq!(
        parse_certificates(&hook.secret_value("hook-tls", "ca.crt")),
        parse_certificates(ca)
    );
}
