//! The controller manages webhooks that share a Pod, a ServiceAccount or the node's network.

use crate::support::*;

#[test]
fn two_services_on_one_pod_share_one_leaf() {
    let mut hook = TestWebhook::new("two-services", Mode::Bare, 1, "");
    let mut second = hook.sibling("second");
    second.retain(|object| object["kind"] != "Deployment");
    find_kind(&mut second, "Service")["spec"]["selector"]["app"] = "hook".into();
    hook.extra_objects = second;
    hook.install_under_controller(1);
    let traffic = Traffic::start(&hook);
    hook.label_for_controller("second");
    hook.wait_until_sibling_called("second");
    let other = Traffic::to(&hook, &hook.sibling_configuration("second"));
    run_line(
        &format!("certkeel status --wait --service second -n {}", hook.ns),
        "",
    )
    .expect_success();
    let ca = hook.ca();
    run_line(
        &format!(
            "certkeel rotate --ca --wait --service second -n {}",
            hook.ns
        ),
        "",
    )
    .expect_success();
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();
    other.assert_none_failed();
}

#[test]
fn two_webhooks_with_one_account_on_the_host_network_each_have_a_ca() {
    let hook = TestWebhook::new("host", Mode::Bare, 1, "");

    // The first manifest is the ServiceAccount, which both webhooks use.
    apply(&hook.manifests()[..1]);
    hook.install_controller(1);
    for name in ["a", "b"] {
        let mut objects = hook.sibling(name);
        let port = free_port();
        let pod = pod_spec(&mut objects);
        pod["hostNetwork"] = true.into();
        let container = &mut pod["containers"][0];
        container["args"]
            .as_array_mut()
            .unwrap()
            .push(format!("--listen=0.0.0.0:{port}").into());
        container["ports"][0]["containerPort"] = port.into();
        container["readinessProbe"]["tcpSocket"]["port"] = port.into();
        apply(&objects);
        hook.label_for_controller(name);
    }
    let traffic = ["a", "b"].map(|name| {
        hook.wait_until_sibling_called(name);
        Traffic::to(&hook, &hook.sibling_configuration(name))
    });
    for name in ["a", "b"] {
        run_line(
            &format!(
                "certkeel rotate --ca --wait --service {name} -n {}",
                hook.ns
            ),
            "",
        )
        .expect_success();
    }
    assert_ne!(
        hook.secret_value("a-tls", "ca.crt"),
        hook.secret_value("b-tls", "ca.crt")
    );
    for to_one_webhook in traffic {
        to_one_webhook.assert_none_failed();
    }
}
