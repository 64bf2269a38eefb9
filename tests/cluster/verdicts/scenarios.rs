//! Verdicts that depend on a sequence of events, or on what is said, so that no seed gives them.

use super::{build::add_second_server, firewall::Firewall};
use crate::support::*;

/// The row of `status -n` for a Service.
fn row(hook: &TestWebhook, service: &str) -> Value {
    let output = run_line(&format!("certkeel status -n {} -o json", hook.ns), "");
    let survey: Value = serde_json::from_str(&output.stdout).unwrap();
    let row = items(&survey["webhooks"])
        .iter()
        .find(|row| row["service"] == service);
    row.unwrap().clone()
}

#[track_caller]
fn wait_for_row(hook: &TestWebhook, state: &str, manager: &str, detail: &str) {
    wait_until(
        &format!("a {state} row of {manager} with '{detail}'"),
        || {
            let row = row(hook, "hook");
            row["state"] == state
                && row["manager"] == manager
                && row["findings"].to_string().contains(detail)
        },
    );
}

#[track_caller]
fn wait_for_degraded_certificate(hook: &TestWebhook, name: &str, reason: &str) {
    wait_until(
        &format!("Certificate {name} to be Degraded for {reason}"),
        || {
            let certificate = get(&hook.cert_manager_path(&format!("certificates/{name}")));
            condition(&certificate, "Degraded")["reason"] == reason
        },
    );
}

fn warning_events(hook: &TestWebhook) -> Vec<Value> {
    let mut events = list(&hook.path("events?fieldSelector=source%3Dcertkeel"));
    events.retain(|event| event["type"] == "Warning");
    events
}

#[test]
fn a_running_webhook_is_labelled_and_waits_for_consent_while_its_calls_work() {
    let hook = TestWebhook::new("consent", Mode::Bare, 1, "");
    let ca = new_ca("/CN=ca", P256, None);
    hook.put_leaf(
        "hook-tls",
        &ca.issue_leaf("/CN=leaf", &hook.host(), P256),
        &ca,
    );
    hook.put_secret("hook-tls", &[("ca.key", &ca.key)]);
    let mut objects = hook.manifests();
    find_kind(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] =
        encode_base64(&ca.cert).into();
    apply(&objects);
    hook.install_controller(1);
    hook.wait_until_admitting();
    hook.label_for_controller("hook");

    hook.wait_for_warning("hook", "ConsentMissing", "kubectl annotate");
    wait_for_row(&hook, "Warning", "cert-controller", "waits for consent");
    let output = hook.certkeel("status");
    let command = format!(
        "kubectl annotate --overwrite secret hook-tls -n {}",
        hook.ns
    );
    for expected in ["calls work, but certkeel waits for consent", &command] {
        assert!(output.stdout.contains(expected), "{output:?}");
    }
    assert_eq!(output.code, 1);
    assert!(hook.status()["leaf"]["notAfter"].is_string());

    // A second Service asks for the same Secret.
    let mut objects = hook.sibling("second");
    objects.retain(|object| object["kind"] == "Service");
    apply(&objects);
    hook.annotate("secrets/hook-tls", "services", "hook");
    hook.annotate("services/second", "secret", "hook-tls");
    hook.label_for_controller("second");
    hook.wait_for_warning("second", "ConsentMissing", "second");
    wait_until("status to show the missing consent", || {
        let line = format!("certkeel status --service second -n {} -o json", hook.ns);
        let status: Value = serde_json::from_str(&run_line(&line, "").stdout).unwrap();
        status["secret"] == "hook-tls" && status["conditions"][1]["reason"] == "ConsentMissing"
    });
}

#[test]
fn a_second_certificate_and_a_rejected_controller_raise_no_false_alarm() {
    let hook = TestWebhook::new(
        "two-ports",
        Mode::Bare,
        1,
        "--secret=hook-tls --restart-after=20s",
    );
    let mut objects = hook.manifests();
    let second = add_second_server(&hook, &mut objects);
    apply(&objects);
    hook.install_controller(1);
    hook.label_for_controller("hook");
    hook.wait_until_admitting();
    hook.certkeel("status --wait --strict").expect_success();

    // The other certificate's CA stays through both kinds of rotation, and holds neither up.
    let traffic = [Traffic::start(&hook), Traffic::to(&hook, &second)];
    hook.certkeel("rotate --ca --wait").expect_success();
    hook.certkeel("rotate --ca --force --wait").expect_success();
    hook.certkeel("status --wait --strict").expect_success();
    assert_eq!(hook.restarted_for(), Value::Null);

    // An ordinary rollout makes Ready false for a moment, and is no cause for a warning.
    let not_ready = hook.events("NotReady").len();
    let warnings = warning_events(&hook);
    hook.restart();
    wait_until("the NotReady Event", || {
        hook.events("NotReady").len() > not_ready
    });
    hook.wait_until_rolled_out();
    hook.certkeel("status --wait --strict").expect_success();
    assert_eq!(warning_events(&hook), warnings);

    let mut firewall = Firewall::default();
    firewall.reject_between(&hook.leading_controller(), &hook.pods()[0]);
    hook.wait_until_degraded("PodUnreachable");
    hook.certkeel("status --strict").expect_success();
    assert_eq!(row(&hook, "hook")["state"], "Warning");
    assert_eq!(hook.events("StaleCertificate"), [] as [Value; 0]);
    for traffic in traffic {
        traffic.assert_none_failed();
    }
}

#[test]
fn status_follows_a_certificate_and_says_when_nothing_will_renew_it() {
    // A name of over 63 characters is no host name, so a probe that sent it would fail.
    let long_name = "a".repeat(70);
    let hook = TestWebhook::with_certificates("follows", 1);
    let spec = json!({"secretName": "hook-tls", "dnsNames": [hook.host()], "duration": "1h", "renewBefore": "5m"});
    let mut objects = hook.manifests();
    let target = find_kind(&mut objects, "ValidatingWebhookConfiguration");
    *target = hook.with_ca_injected_from(&long_name, target.take());
    objects.extend([
        hook.issuer("self", None),
        hook.certificate(&long_name, "self", spec),
    ]);
    apply(&objects);
    hook.wait_until_admitting();
    hook.certkeel("status --wait --strict").expect_success();
    wait_until("the controller's report on the Pod", || {
        hook.pods()[0]["metadata"]["annotations"]
            .to_string()
            .contains(r#"\"serves\":\"MI"#)
    });
    wait_for_row(&hook, "Fine", "certkeel", "");
    let status = hook.status();
    let seconds = |time: &Value| text(time).parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(
        seconds(&status["leaf"]["notAfter"]) - seconds(&status["leaf"]["renewAt"]),
        300
    );
    assert_eq!(status["leader"], json!(hook.controller_lease_holder()));
    let survey = run_line(&format!("certkeel status -n {}", hook.ns), "").stdout;
    let controller = format!(
        "namespace {0} is serving labelled Services and Certificates in namespace {0}",
        hook.ns
    );
    assert!(survey.contains(&controller), "{survey}");

    // A target that refuses writes holds a CA rotation at its first stage.
    let block = hook.block_updates(&hook.configuration_path());
    hook.annotate("secrets/hook-tls.certkeel", "rotate", "ca");
    wait_until("status to show the next CA", || {
        let status = hook.status();
        status["stage"] != "Steady" && status["extraCas"][0]["next"] == true
    });
    drop(block);

    hook.change_certificate(&long_name, json!({"literalSubject": "CN=hook"}));
    wait_for_row(&hook, "Warning", "nobody", "Unsupported");
    delete(&hook.cert_manager_path(&format!("certificates/{long_name}")));
    wait_for_row(&hook, "Warning", "nobody", "no longer exists");
    wait_for_row(&hook, "Warning", "nobody", "there is no such Certificate");

    patch(
        &hook.controller_deployment_path(),
        json!({"spec": {"replicas": 0}}),
    );
    apply(&[hook.certificate(
        &long_name,
        "self",
        json!({"secretName": "hook-tls", "dnsNames": [hook.host()]}),
    )]);
    wait_for_row(
        &hook,
        "Warning",
        "nobody",
        "neither cert-manager nor certkeel's controller is running",
    );
}

#[test]
fn a_pod_that_serves_an_expired_leaf_of_a_root_degrades_the_certificate_that_its_target_names() {
    let hook = TestWebhook::with_certificates("expired-leaf", 1);
    apply(&hook.ca_chain());
    hook.wait_until_issued("root");
    let root = CertAndKey {
        cert: hook.secret_value("root-tls", "tls.crt"),
        key: hook.secret_value("root-tls", "tls.key"),
    };
    let expired = root.issue_leaf("/CN=leaf", &hook.host(), &format!("{P256} {EXPIRED}"));
    hook.put_leaf("hook-tls", &expired, &root);
    let mut objects = hook.manifests();
    let target = find_kind(&mut objects, "ValidatingWebhookConfiguration");
    *target = hook.with_ca_injected_from("root", target.take());
    apply(&objects);
    wait_for_degraded_certificate(&hook, "root", "WebhookNotServing");
    assert_eq!(hook.status()["conditions"][2]["reason"], "CallsFail");

    // A Certificate for the Service is issued into a Secret that the Pod does not mount.
    apply(&[hook.certificate("hook", "ca", json!({"secretName": "renamed-tls"}))]);
    wait_for_degraded_certificate(&hook, "hook", "WebhookNotServing");
}
