//! certkeel loses permissions, or the cluster is restored from a backup.

use crate::support::*;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Waits until the sidecar's ServiceAccount may not use `verb` on its webhook configuration.
fn wait_until_refused(hook: &TestWebhook, verb: &str) {
    let can_i = format!(
        "kubectl auth can-i {verb} validatingwebhookconfigurations/{0} -A --as system:serviceaccount:{0}:hook",
        hook.ns
    );
    wait_until("the permission to go", || run_line(&can_i, "").code == 1);
}

#[test]
fn after_a_restore_to_before_a_rotation_trust_comes_back_and_stays() {
    let mut hook = TestWebhook::new("restore", Mode::Sidecar, 1, "");
    hook.reload_delay = "12s";
    hook.install();
    hook.certkeel("status --wait").expect_success();

    // Take a backup, and then rotate the CA.
    let pod = hook.path(&format!("pods/{}", hook.leader_pod()));
    let backup = [
        hook.path("secrets/hook-tls-ca"),
        hook.path("secrets/hook-tls"),
        hook.configuration_path(),
    ]
    .map(|path| (get(&path), path));
    let report = get(&pod)["metadata"]["annotations"].take();
    hook.certkeel("rotate --ca --wait").expect_success();
    let newer = hook.ca();
    let pid = hook.pid(&hook.leader_pod()).unwrap();

    // Restore the backup. A real restore changes all objects at once, so the replica is stopped
    // while the test changes them one by one.
    signal(pid, "STOP");
    patch(&pod, json!({"metadata": {"annotations": report}}));
    for (mut object, path) in backup {
        object["metadata"]["resourceVersion"] = get(&path)["metadata"]["resourceVersion"].take();
        call("PUT", &path, Some(&object)).unwrap();
    }
    wait_until("the API server to distrust the Pod", || {
        try_admission(&hook.ns, &hook.ns, "name").is_err()
    });

    // The replica finds the old state, and has to get its webhook trusted again.
    signal(pid, "CONT");
    hook.wait_until_called();
    let traffic = Traffic::start(&hook);
    hook.wait_until_ca_replaced(&newer);
    traffic.assert_none_failed();
}

#[test]
fn a_rule_for_a_target_does_not_count_in_a_role() {
    let hook = TestWebhook::new("in-role", Mode::Sidecar, 1, "");
    let mut objects = hook.manifests();
    let rules = find_kind(&mut objects, "ClusterRole")["rules"].clone();
    find_kind(&mut objects, "Role")["rules"]
        .as_array_mut()
        .unwrap()
        .extend(items(&rules).iter().cloned());
    objects.retain(|object| {
        !matches!(
            text(&object["kind"]),
            "Deployment" | "ClusterRole" | "ClusterRoleBinding"
        )
    });
    apply(&objects);
    let mut replica = hook.start_local("run").process;
    assert_ne!(replica.wait(), 0);
    assert!(
        replica.log().contains("ClusterRole")
            && replica.log().contains("validatingwebhookconfigurations")
    );
}

#[test]
fn a_deleted_binding_is_named_and_not_the_rule() {
    let hook = TestWebhook::running("unbound", Mode::Sidecar, 1, "");
    delete(&format!(
        "{RBAC}/clusterrolebindings/certkeel.{}.hook",
        hook.ns
    ));
    wait_until_refused(&hook, "get");
    let findings = hook.certkeel("doctor").stdout;
    assert!(
        findings.contains("MissingPermission") && findings.contains("clusterrolebinding"),
        "{findings}"
    );
}

#[test]
fn renewals_go_on_when_get_on_a_target_is_lost_in_mid_rotation() {
    let hook = TestWebhook::running("no-get", Mode::Sidecar, 1, "--settle=8s");
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca").expect_success();
    let role = format!("{RBAC}/clusterroles/certkeel.{}.hook", hook.ns);
    patch(
        &role,
        json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["list", "watch", "patch"]}]),
    );
    wait_until_refused(&hook, "get");
    let message = hook.wait_until_degraded("PermissionsLost");
    assert!(message.contains(&hook.ns), "{message}");
    let leaf = hook.leaf();
    hook.certkeel("rotate").expect_success();
    wait_until("the renewal", || {
        hook.leaf() != leaf && hook.all_pods_serve(hook.leaf().as_ref())
    });
    traffic.assert_none_failed();
}

#[test]
fn doctor_repeats_a_denied_lease_and_an_expired_leaf_that_is_still_served() {
    let mut hook = TestWebhook::new("stale", Mode::Sidecar, 1, "--cert-lifetime=30s");
    hook.reload_delay = "1h";
    hook.install();
    hook.wait_for_doctor_finding("StaleCertificate");
    assert!(
        hook.wait_until_unready("WebhookNotServing")
            .contains(name(&hook.pods()[0]))
    );
    let _block = hook.block_updates(&hook.lease_path());
    hook.wait_for_doctor_finding("LeaseNotRenewed");
}
