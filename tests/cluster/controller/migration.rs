//! A webhook moves between the controller, a sidecar and another issuer.

use crate::support::*;

/// Fills the serving Secret as another issuer would, under a new CA. Returns that CA.
fn issue_foreign_leaf(hook: &TestWebhook) -> CertAndKey {
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    ca
}

fn is_led_by_controller(hook: &TestWebhook) -> bool {
    text(&hook.status()["leader"]).starts_with("certkeel-controller")
}

#[test]
fn from_the_sidecar_and_back_with_the_same_certificate_and_names() {
    let mut hook = TestWebhook::running("move", Mode::Sidecar, 1, "--dns-name=hook.example.com");
    let leaf = hook.leaf();
    let traffic = Traffic::start(&hook);

    // The controller leaves the webhook to the sidecar for as long as there is one.
    hook.install_controller(1);
    patch(
        &hook.path("services/hook"),
        json!({"metadata": {"labels": {"certkeel.io/managed": "true"}}}),
    );
    wait_until("it to stand back", || hook.logs().contains("standing back"));
    hook.mode = Mode::Bare;
    hook.install();
    wait_until("the controller to take over", || {
        is_led_by_controller(&hook)
    });
    assert_eq!(hook.leaf(), leaf);
    hook.certkeel("rotate --ca --wait").expect_success();
    assert!(
        describe_certificate(&hook.secret_value("hook-tls", "tls.crt"))
            .contains("hook.example.com")
    );

    // Move back to the sidecar.
    let leaf = hook.leaf();
    hook.mode = Mode::Sidecar;
    hook.install();
    wait_until("the sidecar to take over", || {
        text(&hook.status()["leader"]).starts_with("hook-")
    });
    assert_eq!(hook.leaf(), leaf);
    hook.certkeel("rotate --ca --wait").expect_success();
    traffic.assert_none_failed();
}

#[test]
fn a_foreign_secret_is_adopted_by_consent_and_a_later_foreign_write_stops_the_controller() {
    let hook = TestWebhook::new("adopt", Mode::Bare, 1, "--adopt");
    let ca = issue_foreign_leaf(&hook);
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
    let before = get(&hook.path("secrets/hook-tls"));
    let traffic = Traffic::start(&hook);

    // The controller leaves the Secret alone until the user runs the command in its warning.
    hook.install_controller(1);
    hook.label_for_controller("hook");
    let message = hook.wait_for_warning("hook", "ConsentMissing", "kubectl annotate");
    assert_eq!(get(&hook.path("secrets/hook-tls")), before);
    let command = message[message.find("kubectl").unwrap()..].replace('\'', "");
    run_line(&command, "").expect_success();
    hook.certkeel("status --wait").expect_success();
    hook.certkeel("rotate --wait").expect_success();
    hook.wait_until_ca_replaced(&ca.der());
    traffic.assert_none_failed();
    assert_eq!(
        get(&hook.path("secrets/hook-tls"))["metadata"]["ownerReferences"],
        Value::Null
    );

    // If the other issuer writes again, the controller trusts its CA and does not overwrite it.
    let rival = issue_foreign_leaf(&hook);
    hook.wait_until_degraded("RivalIssuer");
    wait_until("the rival's CA to be trusted", || {
        hook.bundle().contains(&rival.der()) && hook.all_pods_serve(hook.leaf().as_ref())
    });
    assert_eq!(hook.cas(), [rival.der()]);

    // The webhook keeps working without the controller.
    patch(
        &hook.path("services/hook"),
        json!({"metadata": {"labels": {"certkeel.io/managed": null}}}),
    );
    delete(&hook.controller_deployment_path());
    wait_until("the controller to be gone", || {
        hook.controller_pods().is_empty()
    });
    hook.wait_until_called();
}

#[test]
fn another_issuer_keeps_the_secret_and_gains_delivery_reports_and_restarts() {
    let mut hook = TestWebhook::new("follow", Mode::Bare, 1, "--inject-only --restart-after=20s");
    let first = issue_foreign_leaf(&hook);
    hook.annotate("secrets/hook-tls", "services", "hook");
    hook.install_under_controller(1);
    let traffic = Traffic::start(&hook);
    wait_until("a report", || {
        hook.status()["replicas"][0]["current"] == true
    });
    let second = issue_foreign_leaf(&hook);
    hook.wait_until_ca_replaced(&first.der());
    assert_eq!(hook.restarted_for(), Value::Null, "the files came at once");

    // A webhook that does not reload is restarted for the issuer's next leaf.
    hook.reload_delay = "1h";
    hook.install();
    issue_foreign_leaf(&hook);
    hook.wait_until_ca_replaced(&second.der());
    assert_ne!(hook.restarted_for(), Value::Null);
    traffic.assert_none_failed();
    assert!(hook.writes("secrets").is_empty());
}

#[test]
fn the_controller_stands_back_for_a_sidecar_that_starts_later_in_pods_that_are_not_selected() {
    let mut hook = TestWebhook::running_under_controller("unselected", 1, "");
    let traffic = Traffic::start(&hook);
    hook.mode = Mode::Sidecar;
    let mut objects = hook.manifests();
    objects.retain(|object| object["kind"] != "Deployment");
    objects.push(hook.second_deployment("green", "green"));
    apply(&objects);
    wait_until("it to stand back", || hook.logs().contains("standing back"));
    traffic.assert_none_failed();
}
