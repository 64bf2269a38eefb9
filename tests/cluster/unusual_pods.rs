//! Pods that are unusual: with several workers, several sidecars, a specific listen address, or a
//! node that is gone.

use crate::support::*;

#[test]
fn four_workers_reload_one_after_the_other() {
    let mut hook = TestWebhook::new("workers", Mode::Sidecar, 1, "");
    hook.reload_delay = "4s";
    hook.webhook_flags = &["--workers=4"];
    hook.install();
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    hook.wait_until_ca_replaced(&ca);
    traffic.wait_for_requests(60);
    traffic.assert_none_failed();
}

#[test]
fn a_webhook_on_the_pods_address_works_and_one_on_loopback_gets_a_log_message() {
    let mut hook = TestWebhook::new("bind", Mode::Sidecar, 1, "");
    hook.webhook_flags = &["--listen=127.0.0.1:8443"];
    apply(&hook.manifests());
    wait_until("the reason in the log", || {
        hook.logs().contains("loopback only")
    });
    hook.webhook_flags = &["--listen=$(POD_IP):8443"];
    hook.install();
    hook.certkeel("rotate --ca --wait").expect_success();
}

#[test]
fn two_sidecars_in_one_pod_each_have_their_own_report() {
    let hook = TestWebhook::new("twins", Mode::Sidecar, 1, "");

    // Copy the manifests with another Service, Secret, configuration and ports.
    let other = format!("{}-other", hook.ns);
    let renamed = as_list(&hook.manifests())
        .replace("hook-tls", "other-tls")
        .replace("--service=hook", "--service=other")
        .replace(
            &format!("--validating={}", hook.ns),
            &format!("--validating={other}"),
        )
        .replace("8443", "8444")
        .replace("9797", "9798");
    let mut twin = items(&serde_json::from_str::<Value>(&renamed).unwrap()["items"]).to_vec();

    // Move the copy's containers and volume into the first Pod.
    let mut objects = hook.manifests();
    let pod = pod_spec(&mut objects);
    let second = pod_spec(&mut twin);
    second["volumes"][0]["name"] = "other".into();
    second["containers"][0]["args"]
        .as_array_mut()
        .unwrap()
        .push("--listen=0.0.0.0:8444".into());
    for (list, name) in [
        ("initContainers", "certkeel-other"),
        ("containers", "webhook-other"),
    ] {
        let mut container = second[list][0].take();
        container["name"] = name.into();
        container["volumeMounts"][0]["name"] = "other".into();
        container["ports"] = Value::Null;
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            if let Some(port) = container.pointer_mut(&format!("/{probe}/httpGet/port")) {
                *port = 9798.into();
            }
        }
        pod[list].as_array_mut().unwrap().push(container);
    }
    pod["volumes"]
        .as_array_mut()
        .unwrap()
        .push(second["volumes"][0].take());

    // The RBAC and the policy cover only one sidecar, so drop the policy and grant everything.
    objects.retain(|object| !text(&object["kind"]).starts_with("ValidatingAdmissionPolicy"));
    let mut configuration = hook.configuration("Validating", &other);
    configuration["webhooks"][0]["clientConfig"]["service"]["name"] = "other".into();
    objects.push(configuration);
    objects.push(json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "other", "namespace": hook.ns},
        "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443, "targetPort": 8444}]},
    }));
    let bind = format!(
        "kubectl create clusterrolebinding {0} --clusterrole cluster-admin --serviceaccount {0}:hook",
        hook.ns
    );
    run_line(&bind, "").expect_success();
    apply(&objects);
    hook.wait_until_admitting();

    // Rotate both CAs. Afterwards the sidecars must not keep overwriting each other's reports.
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca --wait").expect_success();
    run_line(
        &format!("certkeel rotate --ca --wait --service other -n {}", hook.ns),
        "",
    )
    .expect_success();
    let writes = hook.writes("pods").len();
    traffic.wait_for_requests(150);
    assert!(
        hook.writes("pods").len() <= writes + 2,
        "the reports come to rest"
    );
    traffic.assert_none_failed();
}

#[test]
fn a_pod_that_is_stuck_terminating_is_named_and_holds_back_one_ca_only() {
    let hook = TestWebhook::running("stuck", Mode::Sidecar, 1, "");
    // This node has no kubelet, so a Pod that is deleted on it stays in Terminating.
    let node = json!({"metadata": {"name": hook.ns}, "spec": {"unschedulable": true}});
    let spec = json!({
        "nodeName": hook.ns,
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "a", "image": "a"}],
    });
    create("/api/v1/nodes", &node);
    create(
        &hook.path("pods"),
        &json!({"metadata": {"name": "lost", "labels": {"app": "hook"}}, "spec": spec}),
    );
    delete(&hook.path("pods/lost"));

    // The stuck Pod may still serve a leaf of the first CA, so only that CA has to outlast three
    // rotations.
    let first = hook.ca();
    let traffic = Traffic::start(&hook);
    for rotation in 0..3 {
        let before = hook.ca();
        hook.certkeel("rotate --ca").expect_success();
        wait_until("the rotation", || {
            hook.status()["stage"] == "Retiring" && hook.ca() != before
        });
        if rotation == 0 {
            assert!(
                hook.wait_until_degraded("RotationStalled")
                    .contains("kubectl delete pod lost")
            );
            hook.wait_for_doctor_finding("RotationStalled");
        }
    }
    wait_until("the CAs in between to go", || {
        hook.bundle().len() <= 3 && hook.bundle().contains(&first)
    });

    // Once the Pod is gone, the first CA goes too.
    delete(&hook.path("pods/lost?gracePeriodSeconds=0"));
    delete(&format!("/api/v1/nodes/{}", hook.ns));
    hook.wait_until_ca_replaced(&first);
    traffic.assert_none_failed();
}
