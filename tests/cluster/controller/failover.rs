//! The controller itself is killed, upgraded, or loses its Lease or its permissions.

use crate::support::*;

#[test]
fn the_leader_is_killed_at_each_stage_and_the_controller_is_upgraded_in_mid_rotation() {
    let mut hook = Hook::new("kill", Form::Bare, 1, "--settle=4s");
    hook.reload_delay = "4s";
    hook.install_under_controller(2);
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let kill_leader_in = |stage: &str| {
        until(stage, || hook.status()["stage"] == stage);
        let holder = hook.controller_holder();
        signal(hook.pid(name(&hook.leading_controller())).unwrap(), "KILL");
        until("a new leader", || hook.controller_holder() != holder);
    };

    // Blocking the target keeps the rotation in its first stage until the leader is killed.
    let block = hook.block(&hook.target());
    hook.certkeel("rotate --ca").ok();
    kill_leader_in("AddingTrust");
    drop(block);
    kill_leader_in("Settling");
    kill_leader_in("Retiring");
    hook.until_replaced(&ca);

    // Roll the controller out again during a second rotation.
    let ca = hook.ca();
    hook.certkeel("rotate --ca").ok();
    patch(
        &hook.controller_deployment(),
        json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}}),
    );
    hook.until_replaced(&ca);

    // The webhook keeps working with no controller at all.
    patch(
        &hook.controller_deployment(),
        json!({"spec": {"replicas": 0}}),
    );
    until("the controller to be gone", || {
        hook.controller_pods().is_empty()
    });
    traffic.let_through(20);
    traffic.assert_none_failed();
}

#[test]
fn without_the_lease_the_controller_is_ready_and_adds_trust_and_without_its_role_it_exits() {
    let hook = Hook::controlled("no-lease", 1, "");

    // While something else holds the Lease, the controller still repairs a bundle.
    let held = json!({"holderIdentity": "someone", "leaseDurationSeconds": 3600});
    patch(&hook.controller_lease(), json!({"spec": held}));
    let pod = hook.controller_pods().remove(0);
    until("it to give up the Lease", || {
        metric(
            &http_get(&address(&pod, HEALTH_PORT), "/metrics").body,
            "certkeel_leader",
        ) == Some(0.0)
    });
    hook.set_bundle("");
    until("the repair", || hook.bundle() == hook.cas());
    assert_eq!(
        (
            http_get(&address(&pod, HEALTH_PORT), "/readyz").status,
            hook.controller_holder().as_str()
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
    hook.until_found("BlocksController");

    // Without its Role, a new Pod exits and prints the missing rule.
    delete(&format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/certkeel-controller",
        hook.ns
    ));
    delete(&hook.path(&format!("pods/{}", name(&pod))));
    until("an exit that names the rule", || {
        hook.logs().contains("lacks permissions")
            && hook
                .logs()
                .contains(r#""resourceNames":["certkeel-controller"]"#)
    });
}
