//! certkeel loses permissions, or the cluster is restored from a backup.

use crate::support::*;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Waits until the sidecar's ServiceAccount may not use `verb` on its webhook configuration.
fn until_refused(hook: &Hook, verb: &str) {
    let can_i = format!(
        "kubectl auth can-i {verb} validatingwebhookconfigurations/{0} -A --as system:serviceaccount:{0}:hook",
        hook.ns
    );
    until("the permission to go", || tool(&can_i, "").code == 1);
}

#[test]
fn after_a_restore_to_before_a_rotation_trust_comes_back_and_stays() {
    let mut hook = Hook::new("restore", Form::Sidecar, 1, "");
    hook.reload_delay = "12s";
    hook.install();
    hook.certkeel("status --wait").ok();

    // Take a backup, and then rotate the CA.
    let pod = hook.path(&format!("pods/{}", hook.leader_pod()));
    let backup = [
        hook.path("secrets/hook-tls-ca"),
        hook.path("secrets/hook-tls"),
        hook.target(),
    ]
    .map(|path| (get(&path), path));
    let report = get(&pod)["metadata"]["annotations"].take();
    hook.certkeel("rotate --ca --wait").ok();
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
    until("the API server to distrust the Pod", || {
        review(&hook.ns, &hook.ns, "name").is_err()
    });

    // The replica finds the old state, and has to get its webhook trusted again.
    signal(pid, "CONT");
    hook.until_called();
    let traffic = Traffic::start(&hook);
    hook.until_replaced(&newer);
    traffic.assert_none_failed();
}

#[test]
fn a_rule_for_a_target_does_not_count_in_a_role() {
    let hook = Hook::new("in-role", Form::Sidecar, 1, "");
    let mut objects = hook.manifests();
    let rules = find(&mut objects, "ClusterRole")["rules"].clone();
    find(&mut objects, "Role")["rules"]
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
    let mut replica = hook.local("run").process;
    assert_ne!(replica.wait(), 0);
    assert!(
        replica.log().contains("ClusterRole")
            && replica.log().contains("validatingwebhookconfigurations")
    );
}

#[test]
fn a_deleted_binding_is_named_and_not_the_rule() {
    let hook = Hook::running("unbound", Form::Sidecar, 1, "");
    delete(&format!(
        "{RBAC}/clusterrolebindings/certkeel.{}.hook",
        hook.ns
    ));
    until_refused(&hook, "get");
    let findings = hook.certkeel("doctor").out;
    assert!(
        findings.contains("MissingPermission") && findings.contains("clusterrolebinding"),
        "{findings}"
    );
}

#[test]
fn renewals_go_on_when_get_on_a_target_is_lost_in_mid_rotation() {
    let hook = Hook::running("no-get", Form::Sidecar, 1, "--settle=8s");
    let traffic = Traffic::start(&hook);
    hook.certkeel("rotate --ca").ok();
    let role = format!("{RBAC}/clusterroles/certkeel.{}.hook", hook.ns);
    patch(
        &role,
        json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["list", "watch", "patch"]}]),
    );
    until_refused(&hook, "get");
    let message = hook.until_degraded("PermissionsLost");
    assert!(message.contains(&hook.ns), "{message}");
    let leaf = hook.leaf();
    hook.certkeel("rotate").ok();
    until("the renewal", || {
        hook.leaf() != leaf && hook.all_serve(hook.leaf().as_ref())
    });
    traffic.assert_none_failed();
}

#[test]
fn doctor_repeats_a_denied_lease_and_an_expired_leaf_that_is_still_served() {
    let mut hook = Hook::new("stale", Form::Sidecar, 1, "--cert-lifetime=30s");
    hook.reload_delay = "1h";
    hook.install();
    hook.until_found("StaleCertificate");
    assert!(
        hook.until_unready("WebhookNotServing")
            .contains(name(&hook.pods()[0]))
    );
    let _block = hook.block(&hook.lease());
    hook.until_found("LeaseNotRenewed");
}
