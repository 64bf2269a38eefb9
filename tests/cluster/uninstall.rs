//! `certkeel uninstall` hands a webhook back to another issuer. The tests imitate that issuer with
//! OpenSSL.

use crate::support::*;

/// Starts `certkeel uninstall`, and waits until it asks for the manifests without certkeel.
fn start_uninstall(hook: &TestWebhook, flags: &str) -> Process {
    let line = format!("uninstall --service hook -n {} {flags}", hook.ns);
    let process = Process::start(built_program("certkeel").args(line.split_whitespace()));
    process.wait_for_log("Now apply the manifests without certkeel");
    process
}

/// Asserts that certkeel's own objects are gone, and that no other object's metadata mentions it.
#[track_caller]
fn assert_nothing_is_left(hook: &TestWebhook) {
    let kinds = "roles,rolebindings,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let access = run_line(
        &format!(
            "kubectl get {kinds} certkeel.{0}.hook -n {0} --ignore-not-found -o name",
            hook.ns
        ),
        "",
    )
    .expect_success();
    assert_eq!(access, "");
    assert!(get(&hook.lease_path()).is_null() && get(&hook.path("secrets/hook-tls-ca")).is_null());
    let mut objects = hook.pods();
    objects.push(get(&hook.path("secrets/hook-tls")));
    objects.push(get(&hook.path("services/hook")));
    for mut object in objects {
        object["metadata"]["managedFields"] = Value::Null;
        assert!(
            !object["metadata"].to_string().contains("certkeel"),
            "{}",
            object["metadata"]
        );
    }
}

/// Makes a Pod like one that an eviction leaves: it has ended, it has certkeel's annotation, and
/// nothing deletes it.
fn leave_an_ended_pod(hook: &TestWebhook) {
    let running = hook.pods().remove(0);
    let container = json!({"name": "ends", "image": "test-webhook:1", "command": ["/bin/true"]});
    let metadata = json!({
        "name": "ended",
        "labels": {"app": "hook"},
        "annotations": {"certkeel.io/wake": "1"},
    });
    let spec = json!({
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": running["spec"]["volumes"],
    });
    create(
        &hook.path("pods"),
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
    );
    wait_until("the Pod to end", || {
        get(&hook.path("pods/ended"))["status"]["phase"] == "Succeeded"
    });
}

#[test]
fn cert_controller_gets_a_ca_that_it_keeps_so_no_request_fails() {
    let hook = TestWebhook::running("way-back", Mode::Sidecar, 2, "--adopt");
    let traffic = Traffic::start(&hook);
    let mut uninstall = start_uninstall(&hook, "--rotator-ca gatekeeper-ca");

    // cert-controller keeps a CA that has the name it expects, has a PKCS#1 key, and is still valid
    // in 90 days. It then replaces only the leaf.
    let ca = CertAndKey {
        cert: hook.secret_value("hook-tls", "ca.crt"),
        key: hook.secret_value("hook-tls", "ca.key"),
    };
    let file = hook.files.path().join("ca");
    std::fs::write(&file, &ca.cert).unwrap();
    let later = jiff::Timestamp::now().as_second() + 91 * 86_400;
    run_line(
        &format!(
            "openssl verify -CAfile {} -verify_hostname gatekeeper-ca -attime {later}",
            file.display()
        ),
        &ca.cert,
    )
    .expect_success();
    assert!(
        ca.key.starts_with("-----BEGIN RSA PRIVATE KEY")
            && hook.bundle() == parse_certificates(&ca.cert)
    );

    // Roll out the original manifests, and issue a leaf as cert-controller would.
    let mut original = hook.bare_manifests();
    pod_spec(&mut original)["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 8443}, "periodSeconds": 1});
    apply(&original);
    wait_until("a Pod without the sidecar", || {
        hook.pods()
            .iter()
            .any(|pod| pod["spec"]["initContainers"].is_null())
    });
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), RSA);
    hook.put_secret(
        "hook-tls",
        &[
            ("tls.crt", &leaf.cert),
            ("tls.key", &leaf.traditional_key()),
        ],
    );

    assert_eq!(uninstall.wait(), 0);
    hook.wait_until_rolled_out();
    wait_until("the rotator's leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    traffic.assert_none_failed();
    assert_nothing_is_left(&hook);
}

#[test]
fn any_other_issuers_certificate_is_delivered_at_once_and_a_timeout_removes_nothing() {
    let hook = TestWebhook::running("way-back-other", Mode::Sidecar, 1, "");
    let early = hook.certkeel("uninstall --timeout 3s");
    assert!(
        early.code == 1
            && early.stderr.contains("nothing was removed")
            && !get(&hook.role_path()).is_null(),
        "{early:?}"
    );

    // Start a Pod without the sidecar, and let another issuer fill the Secret. `uninstall` has to
    // wake that Pod.
    let mut uninstall = start_uninstall(&hook, "");
    let mut plain = find_kind(&mut hook.bare_manifests(), "Deployment").take();
    plain["metadata"]["name"] = "plain".into();
    plain["spec"]["template"]["metadata"]["labels"]["revision"] = "plain".into();
    plain["spec"]["selector"]["matchLabels"]["revision"] = "plain".into();
    apply(&[plain]);
    let pod = hook.wait_for_ready_pods("revision%3Dplain", 1).remove(0);
    let ca = new_ca("/CN=theirs", P256, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    wait_until("the Pod without a sidecar to be woken", || {
        let current = get(&hook.path(&format!("pods/{}", name(&pod))));
        current["metadata"]["annotations"]["certkeel.io/wake"].is_string()
    });
    wait_until("its leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    delete(&hook.deployment_path());
    assert_eq!(uninstall.wait(), 0);
    assert_nothing_is_left(&hook);
    hook.wait_until_called();
}

#[test]
fn the_controller_lets_go_and_the_certificate_keeps_working() {
    let hook = TestWebhook::running_under_controller("way-back-controller", 1, "");
    leave_an_ended_pod(&hook);
    let traffic = Traffic::start(&hook);
    assert!(
        hook.certkeel("uninstall")
            .expect_success()
            .contains("Deleted Secret hook-tls-ca")
    );
    traffic.assert_none_failed();
    assert_nothing_is_left(&hook);
    assert!(
        hook.certkeel("uninstall")
            .stderr
            .contains("no sidecar or controller keeps")
    );
}

#[test]
fn under_the_controller_it_waits_for_the_old_issuer_and_wakes_the_pods() {
    let hook = TestWebhook::running_under_controller("way-back-label", 1, "--adopt");
    let mut uninstall = start_uninstall(&hook, "");
    let leaf = hook.go_back_to_an_issuer("hook-tls");
    uninstall.wait_for_log("Waking the Pods");
    wait_until("the issuer's leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    assert_eq!(uninstall.wait(), 0);
    assert_nothing_is_left(&hook);
    hook.wait_until_called();
}

#[test]
fn pods_with_a_sidecar_get_the_pair_of_an_issuer_that_has_a_secret_of_its_own() {
    let hook = TestWebhook::running("way-back-renamed", Mode::Sidecar, 1, "");
    let old_pod = hook.pods().remove(0);
    let uninstall = start_uninstall(&hook, "");
    // The old Pod stays until the test lets the rollout go on.
    patch(
        &hook.deployment_path(),
        json!({"spec": {"minReadySeconds": 500}}),
    );
    let leaf = hook.go_back_to_an_issuer("theirs");
    let bundle = parse_certificates(&hook.secret_value("theirs", "ca.crt"));
    wait_until("the old Pod to serve the issuer's leaf", || {
        // As cainjector does, the issuer undoes each repair of the bundle.
        if hook.bundle() != bundle {
            hook.set_bundle(&hook.secret_value("theirs", "ca.crt"));
        }
        let stream = connect_tls(&pod_address(&old_pod, WEBHOOK_PORT), &hook.host(), &bundle);
        stream.is_some_and(|stream| leaf_of(&stream) == leaf.der())
    });
    // A second run must still know that the Secret holds only a copy.
    drop(uninstall);
    let mut uninstall = start_uninstall(&hook, "");
    patch(
        &hook.deployment_path(),
        json!({"spec": {"minReadySeconds": 0}}),
    );
    assert_eq!(uninstall.wait(), 0);
    assert!(get(&hook.path("secrets/hook-tls")).is_null());
    hook.wait_until_called();
}

#[test]
fn after_a_leak_it_warns_that_the_old_issuer_may_bring_the_ca_back() {
    let hook = TestWebhook::running_under_controller("way-back-leak", 1, "");
    hook.certkeel("rotate --ca --force --wait").expect_success();
    let output = hook.certkeel("uninstall");
    assert!(
        output.code == 0 && output.stderr.contains("that issuer a new CA"),
        "{output:?}"
    );
}

#[test]
fn an_issuer_that_never_comes_fails_the_command_only_with_wait() {
    let hook = TestWebhook::running_under_controller("way-back-nobody", 1, "--adopt");
    let insisting = hook.certkeel("uninstall --wait --timeout 5s");
    assert!(
        insisting.code == 1 && insisting.stderr.contains("nothing was removed"),
        "{insisting:?}"
    );
    let plain = hook.certkeel("uninstall --timeout 10s");
    assert!(
        plain.code == 0 && plain.stderr.contains("no other issuer"),
        "{plain:?}"
    );
    assert_nothing_is_left(&hook);
}

#[test]
fn an_adopted_leaf_is_no_sign_that_the_old_issuer_is_back() {
    let hook = TestWebhook::new("way-back-early", Mode::Bare, 1, "--adopt");
    let ca = new_ca("/CN=ca", P256, None);
    hook.put_leaf(
        "hook-tls",
        &ca.issue_leaf("/CN=leaf", &hook.host(), P256),
        &ca,
    );
    hook.annotate("secrets/hook-tls", "services", "hook");
    hook.install_under_controller(1);
    wait_until("the adoption", || {
        get(&hook.path("secrets/hook-tls"))["metadata"]["annotations"]["certkeel.io/adopted"]
            == "true"
    });

    let mut uninstall = start_uninstall(&hook, "--wait");
    let leaf = hook.go_back_to_an_issuer("hook-tls");
    uninstall.wait_for_log("Waking the Pods");
    wait_until("the issuer's leaf to be served", || {
        hook.all_pods_serve(Some(&leaf.der()))
    });
    assert_eq!(uninstall.wait(), 0);
}
