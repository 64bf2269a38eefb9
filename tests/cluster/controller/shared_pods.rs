//! The controller manages webhooks that share a Pod, a ServiceAccount or the node's network.

use crate::support::*;

#[test]
fn two_services_on_one_pod_share_one_leaf() {
    let mut hook = Hook::new("two-services", Form::Bare, 1, "");
    let mut second = hook.sibling("second");
    second.retain(|object| object["kind"] != "Deployment");
    find(&mut second, "Service")["spec"]["selector"]["app"] = "hook".into();
    hook.extra = second;
    hook.install_under_controller(1);
    let traffic = Traffic::start(&hook);
    hook.hand_over("second");
    hook.until_sibling_called("second");
    let other = Traffic::to(&hook, &hook.probe_of("second"));
    tool(
        &format!("certkeel status --wait --service second -n {}", hook.ns),
        "",
    )
    .ok();
    let ca = hook.ca();
    tool(
        &format!(
            "certkeel rotate --ca --wait --service second -n {}",
            hook.ns
        ),
        "",
    )
    .ok();
    hook.until_replaced(&ca);
    traffic.assert_none_failed();
    other.assert_none_failed();
}

#[test]
fn two_webhooks_with_one_account_on_the_host_network_each_have_a_ca() {
    let hook = Hook::new("host", Form::Bare, 1, "");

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
        hook.hand_over(name);
    }
    let traffic = ["a", "b"].map(|name| {
        hook.until_sibling_called(name);
        Traffic::to(&hook, &hook.probe_of(name))
    });
    for name in ["a", "b"] {
        tool(
            &format!(
                "certkeel rotate --ca --wait --service {name} -n {}",
                hook.ns
            ),
            "",
        )
        .ok();
    }
    assert_ne!(
        hook.stored("a-tls", "ca.crt"),
        hook.stored("b-tls", "ca.crt")
    );
    for to_one_webhook in traffic {
        to_one_webhook.assert_none_failed();
    }
}
