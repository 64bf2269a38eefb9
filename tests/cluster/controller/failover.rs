//! The controller itself is killed, upgraded, or loses its Lease or its permissions.

use crate::support::*;

#[test]
fn the_leader_is_killed_at_each_stage_and_the_controller_is_upgraded_in_mid_rotation() {
    let mut hook = TestWebhook::new("kill", Mode::Bare, 1, "--settle=4s");
    hook.reload_delay = "4s";
    hook.install_under_controller(2);
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let kill_leader_in = |stage: &str| {
        wait_until(stage, || hook.status()["stage"] == stage);
        let holder = hook.controller_lease_holder();
        signal(hook.pid(name(&hook.leading_controller())).unwrap(), "KILL");
        wait_until("a new leader", || hook.controller_lease_holder() != holder);
    };

    // Blocking the target keeps the rotation in its first stage until the leader is killed.
    let block = hook.block_updates(&hook.configuration_path());
    hook.certkeel("rotate --ca").expect_success();
    kill_leader_in("AddingTrust");
    drop(block);
    kill_leader_in("Settling");
    kill_leader_in("Retiring");
    hook.wait_until_ca_replaced(&ca);

    // Roll the controller out again during a second rotation.
    let ca = hook.ca();
    hook.certkeel("rotate --ca").expect_success();
    patch(
        &hook.controller_deployment_path(),
        json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}}),
    );
    hook.wait_until_ca_replaced(&ca);

    // The webhook keeps working with no controller at all.
    patch(
        &hook.controller_deployment_path(),
        json!({"spec": {"replicas": 0}}),
    );
    wait_until("the controller to be gone", || {
        hook.controller_pods().is_empty()
    });
    traffic.wait_for_requests(20);
    traffic.assert_none_failed();
}

#[test]
fn without_the_lease_the_controller_is_ready_and_adds_trust_and_without_its_role_it_exits() {
    let hook = TestWebhook::running_under_controller("no-lease", 1, "");

    // While something else holds the Lease, the controller still repairs a bundle.
    let held = json!({"holderIdentity": "someone", "leaseDurationSeconds": 3600});
    patch(&hook.controller_lease_path(), json!({"spec": held}));
    let pod = hook.controller_pods().remove(0);
    wait_until("it to give up the Lease", || {
        metric(
            &http_get(&pod_address(&pod, HEALTH_PORT), "/metrics").body,
            "certkeel_leader",
        ) == Some(0.0)
    });
    hook.set_bundle("");
    wait_until("the repair", || hook.bundle() == hook.cas());
    assert_eq!(
        (
            http_get(&pod_address(&pod, HEALTH_PORT), "/readyz").status,
            hook.controller_lease_holder().as_str()
        ),
        (200, "someone")
    );

    // `doctor` names a webhook that could keep the controller from its Lease.
    let mut intercepts_leases = hook.configuration("Mutating", &hook.ns);
    intercepts_leases["webhooks"][0]["rules"] = json!([
        {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["leases"]},
    ]);
    intercepts_leases["webhooks"][0]["objectSelector"] = json!({});
    create(MUTATING, &intercepts_leases);
    hook.wait_for_doctor_finding("BlocksController");

    // Without its Role, a new Pod exits and prints the missing rule.
    delete(&format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/certkeel-controller",
        hook.ns
    ));
    delete(&hook.path(&format!("pods/{}", name(&pod))));
    wait_until("an exit that names the rule", || {
        hook.logs().contains("lacks permissions")
            && hook
                .logs()
                .contains(r#""resourceNames":["certkeel-controller"]"#)
    });
}
