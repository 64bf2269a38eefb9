//! Webhooks without a sidecar, whose certificates the controller manages.

mod failover;
mod migration;
mod privileges;
mod shared_cluster;
mod shared_pods;

use crate::support::*;

#[test]
fn one_label_brings_up_a_plain_webhook_and_all_four_kinds_of_target_follow_its_rotations() {
    let mut hook = TestWebhook::new("plain", Mode::Bare, 2, "");
    hook.extra_objects = vec![hook.crd("things", Conversion::Webhook), hook.api_service()];
    hook.install_under_controller(1);
    hook.certkeel("status --wait").expect_success();
    let traffic = Traffic::start(&hook);

    // A configuration that is created later, or created again, gets its bundle.
    let late = format!("{}-late", hook.ns);
    for _ in 0..2 {
        // The error is ignored, because the configuration does not exist in the first round.
        let _ = call("DELETE", &format!("{MUTATING}/{late}"), None);
        create(MUTATING, &hook.configuration("Mutating", &late));
        wait_until("the late configuration to be filled", || {
            bundle_of(&format!("{MUTATING}/{late}")) == hook.cas()
        });
    }

    // Renew the leaf, and then rotate the CA.
    let leaf = hook.leaf();
    let ca = hook.ca();
    hook.certkeel("rotate --wait").expect_success();
    assert!(hook.leaf() != leaf && hook.all_pods_serve(hook.leaf().as_ref()));
    hook.certkeel("rotate --ca --wait").expect_success();
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();

    // The other three kinds of target have followed.
    let group = format!("{}.example.com", hook.ns);
    let things = |version: &str| format!("/apis/{group}/{version}/namespaces/{}/things", hook.ns);
    create(
        &things("v1"),
        &json!({"apiVersion": format!("{group}/v1"), "kind": "Kthings", "metadata": {"name": "a"}}),
    );
    assert_eq!(get(&format!("{}/a", things("v2")))["converted"], true);
    wait_until("the APIService to answer", || {
        call("GET", &format!("/apis/api.{group}/v1"), None).is_ok()
    });
    wait_until("the late configuration to be called", || {
        try_admission(&hook.ns, &late, "password").is_err_and(|error| error.contains("denied"))
    });
    wait_until("doctor to have no findings", || {
        hook.certkeel("doctor").stdout.starts_with("No findings")
    });
    assert_eq!(
        (hook.restarted_for(), hook.restarts()),
        (Value::Null, 0),
        "a webhook that reloads is not restarted"
    );

    // The controller's metrics have series for this webhook.
    let page = http_get(
        &pod_address(&hook.leading_controller(), HEALTH_PORT),
        "/metrics",
    )
    .body;
    let labels = format!("namespace=\"{}\",service=\"hook\"", hook.ns);
    assert_eq!(
        metric(&page, &format!("certkeel_ready{{{labels}}}")),
        Some(1.0),
        "{page}"
    );
    assert_eq!(
        metric(
            &page,
            &format!("certkeel_rotation_stage{{{labels},stage=\"Steady\"}}")
        ),
        Some(1.0),
        "{page}"
    );
    assert!(
        page.contains("certkeel_build_info{version=")
            && page.contains("certkeel_rotation_stage_age_seconds{")
    );
}

#[test]
fn a_webhook_in_trouble_gets_a_warning_and_delays_no_other() {
    let hook = TestWebhook::running_under_controller("trouble", 1, "");

    // Four more webhooks each have a problem: `wrong` has an invalid annotation, `blocked` has a
    // target that cannot be updated, `rival` has another issuer, and `deaf` has a port on which
    // nothing listens.
    for name in ["wrong", "blocked", "rival", "deaf"] {
        let mut objects = hook.sibling(name);
        if name == "deaf" {
            find_kind(&mut objects, "Service")["spec"]["ports"][0]["targetPort"] = 8444.into();
        }
        apply(&objects);
    }
    hook.annotate("services/wrong", "cert-lifetime", "soon");
    let _block = hook.block_updates(&format!(
        "{VALIDATING}/{}",
        hook.sibling_configuration("blocked")
    ));
    for name in ["wrong", "blocked", "rival", "deaf"] {
        hook.label_for_controller(name);
    }
    hook.wait_until_sibling_called("rival");
    let ca = new_ca("/CN=rival", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &format!("rival.{}.svc", hook.ns), P256);
    hook.put_leaf("rival-tls", &leaf, &ca);

    // The healthy webhook rotates regardless, and each of the others gets a warning.
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    hook.wait_for_warning(
        "wrong",
        "InvalidAnnotation",
        "certkeel.io/cert-lifetime: use a number and a unit",
    );
    hook.wait_for_warning("blocked", "TargetBlocked", "frozen by the test");
    hook.wait_for_warning("rival", "RivalIssuer", "stop it");
    hook.wait_for_warning("deaf", "PodUnreachable", "port 8444");
    let policy = json!({
        "metadata": {"name": "wall"},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"]},
    });
    create(
        &format!(
            "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies",
            hook.ns
        ),
        &policy,
    );
    let run_for = |command: &str, service: &str| {
        run_line(
            &format!("certkeel {command} --service {service} -n {}", hook.ns),
            "",
        )
    };
    wait_until("doctor to name the policy", || {
        run_for("doctor", "deaf")
            .stdout
            .contains("NetworkPolicy wall")
    });
    assert_eq!(
        [
            run_for("status", "deaf").code,
            run_for("status", "wrong").code
        ],
        [1, 1]
    );

    // A mistake in a running webhook's annotations leaves its last settings in force.
    hook.annotate("services/hook", "key-type", "dsa");
    hook.wait_until_degraded("InvalidAnnotation");
    hook.certkeel("rotate --wait").expect_success();
    traffic.assert_none_failed();
    hook.annotate("services/wrong", "cert-lifetime", Value::Null);
    hook.wait_until_sibling_called("wrong");
}
