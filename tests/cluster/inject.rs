//! Installs what `certkeel inject` makes of unusual manifests, and checks that it works.

use crate::support::*;

/// Runs a certkeel subcommand for the Service `other`, and asserts that it succeeds.
fn run_for_other_service(hook: &TestWebhook, command: &str) {
    run_line(
        &format!("certkeel {command} --service other -n {}", hook.ns),
        "",
    )
    .expect_success();
}

#[test]
fn two_services_on_one_pod_share_a_sidecar() {
    let mut hook = TestWebhook::new("inject-shared", Mode::Bare, 1, "");
    let mut other = hook.sibling("other");
    other.retain(|object| object["kind"] != "Deployment");
    find_kind(&mut other, "Service")["spec"]["selector"]["app"] = "hook".into();
    hook.extra_objects = other;
    apply(&inject_with(hook.manifests(), "--settle=2s"));
    hook.wait_until_admitting();
    hook.wait_until_sibling_called("other");
    let ca = hook.ca();
    let traffic = [
        Traffic::start(&hook),
        Traffic::to(&hook, &hook.sibling_configuration("other")),
    ];
    run_for_other_service(&hook, "status --wait");
    run_for_other_service(&hook, "rotate --ca --wait");
    hook.wait_until_ca_replaced(&ca);
    for to_one_webhook in traffic {
        to_one_webhook.assert_none_failed();
    }
    run_for_other_service(&hook, "doctor");
}

#[test]
fn two_webhooks_share_an_account_the_hosts_network_and_a_quota() {
    let hook = TestWebhook::new("inject-two", Mode::Bare, 1, "");
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "team", "namespace": hook.ns},
        "spec": {"hard": {"limits.cpu": 4}},
    });
    let mut objects = [vec![quota], hook.manifests(), hook.sibling("other")].concat();

    // Both Pods share the node's network, so each webhook needs a port of its own.
    for deployment in objects
        .iter_mut()
        .filter(|object| object["kind"] == "Deployment")
    {
        let pod = &mut deployment["spec"]["template"]["spec"];
        let port = free_port();
        pod["hostNetwork"] = true.into();
        let container = &mut pod["containers"][0];
        container["args"]
            .as_array_mut()
            .unwrap()
            .push(format!("--listen=0.0.0.0:{port}").into());
        container["ports"][0]["containerPort"] = port.into();
        container["readinessProbe"]["tcpSocket"]["port"] = port.into();
        container["resources"] = json!({"limits": {"cpu": "200m", "memory": "64Mi"}});
    }
    // A debug build needs more CPU than the usual limit.
    apply(&inject_with(objects, "--settle=2s --requests cpu=300m"));
    hook.wait_until_admitting();
    hook.wait_until_sibling_called("other");
    assert_eq!(hook.pods()[0]["status"]["qosClass"], "Guaranteed");
    hook.certkeel("rotate --ca --wait").expect_success();
    run_for_other_service(&hook, "rotate --ca --wait");
}

#[test]
fn the_sidecar_waits_for_a_proxy_and_fills_a_configuration_that_comes_later() {
    let hook = TestWebhook::new("inject-mesh", Mode::Bare, 1, "");
    let mut objects = hook.manifests();

    // The last object is the webhook configuration, which is created after the rollout.
    let late = objects.pop().unwrap();
    // Imitate a service mesh's CNI plugin: a route blocks the API server until the proxy has
    // started and removed it.
    let route = format!(
        "prohibit {}/32",
        text(&get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"])
    );
    let container = |name: &str, script: String| {
        json!({
            "name": name,
            "image": "test-webhook:1",
            "command": ["sh", "-c", script],
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        })
    };
    let mut proxy = container(
        "mesh-proxy",
        format!("trap exit TERM; ip route del {route}; sleep 900 & wait"),
    );
    proxy["restartPolicy"] = "Always".into();
    pod_spec(&mut objects)["initContainers"] = json!([proxy]);
    let mut objects = inject_with(
        objects,
        &format!(
            "--service hook --validating {} --health-addr :7000 --delivery direct",
            hook.ns
        ),
    );
    let init_containers = pod_spec(&mut objects)["initContainers"]
        .as_array_mut()
        .unwrap();
    init_containers.insert(0, container("rules", format!("ip route add {route}")));
    apply(&objects);
    hook.wait_until_rolled_out();
    create(VALIDATING, &late);
    hook.wait_until_called();
    hook.certkeel("rotate --wait").expect_success();
}

#[test]
fn a_plain_http_webhook_gets_the_front() {
    let mut hook = TestWebhook::new("inject-front", Mode::Bare, 1, "");
    hook.webhook_flags = &["--plain=127.0.0.1:8080"];
    let mut objects = hook.bare_manifests();
    let pod = pod_spec(&mut objects);
    pod["volumes"] = json!([]);
    pod["containers"][0]["volumeMounts"] = json!([]);
    pod["containers"][0]["ports"][0]["containerPort"] = 8080.into();
    apply(&inject_with(
        objects,
        "--listen :8443 --forward 127.0.0.1:8080",
    ));
    hook.wait_until_admitting();
}

#[test]
fn a_running_webhook_moves_to_the_controller_by_the_printed_commands_and_keeps_its_pod() {
    let hook = TestWebhook::new("inject-controller", Mode::Bare, 1, "");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.install_controller(1);
    hook.wait_until_admitting();

    // Run the kubectl commands that `inject` prints, and then apply its output.
    let traffic = Traffic::start(&hook);
    let pod = name(&hook.pods()[0]).to_owned();
    let output = run_line(
        "certkeel inject --controller --settle 2s",
        &as_list(&hook.manifests()),
    );
    for command in output
        .stderr
        .lines()
        .filter(|line| line.starts_with("  kubectl"))
    {
        run_line(command, "").expect_success();
    }
    run_line("kubectl apply -f -", &output.expect_success()).expect_success();
    wait_until("adoption", || {
        !get(&hook.path("secrets/hook-tls-ca")).is_null() && hook.status()["leader"].is_string()
    });
    hook.certkeel("rotate --wait").expect_success();
    hook.wait_until_ca_replaced(&ca.der());
    traffic.assert_none_failed();
    assert_eq!(name(&hook.pods()[0]), pod);
}
