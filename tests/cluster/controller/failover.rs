//! The controller's own troubles.

use crate::support::*;

#[test]
fn its_leader_is_killed_at_each_stage_and_it_is_upgraded_in_mid_rotation() {
    let mut hook = Hook::new("kill", Form::Bare, 1, "--settle=4s");
    hook.reload_delay = "4s";
    hook.install_under_controller(2);
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let kill_at = |stage: &str| {
        until(stage, || hook.status()["stage"] == stage);
        let holder = hook.controller_holder();
        signal(hook.pid(name(&hook.leading_controller())).unwrap(), "KILL");
        until("a new leader", || hook.controller_holder() != holder);
    };
    let block = hook.block(&hook.target());
    hook.certkeel("rotate --ca").ok();
    kill_at("AddingTrust");
    drop(block);
    kill_at("Settling");
    kill_at("Retiring");
    hook.until_replaced(&ca);

    let ca = hook.ca();
    hook.certkeel("rotate --ca").ok();
    patch(
        &hook.controller_deployment(),
        json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}}),
    );
    hook.until_replaced(&ca);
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
fn without_the_lease_it_is_ready_and_adds_trust_and_without_the_rule_it_exits() {
    let hook = Hook::controlled("no-lease", 1, "");
    let held = json!({"holderIdentity": "someone", "leaseDurationSeconds": 3600});
    patch(&hook.controller_lease(), json!({"spec": held}));
    let pod = hook.controller_pods().remove(0);
    until("it to give up the Lease", || {
        metric(
            &http_get(&address(&pod, 9797), "/metrics").1,
            "certkeel_leader",
        ) == Some(0.0)
    });
    hook.set_bundle("");
    until("the repair", || hook.bundle() == hook.cas());
    assert_eq!(
        (
            http_get(&address(&pod, 9797), "/readyz").0,
            hook.controller_holder().as_str()
        ),
        (200, "someone")
    );

    let mut hostile = hook.configuration("Mutating", &hook.ns);
    hostile["webhooks"][0]["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["leases"]}]);
    hostile["webhooks"][0]["objectSelector"] = json!({});
    create(MUTATING, &hostile);
    hook.until_found("BlocksController");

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
