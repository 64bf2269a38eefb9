//! `certkeel uninstall` hands a webhook back to another issuer. The tests imitate that issuer with
//! OpenSSL.

use crate::support::*;

/// Starts `certkeel uninstall`, and waits until it asks for the manifests without certkeel.
fn start_uninstall(hook: &Hook, flags: &str) -> Process {
    let line = format!("uninstall --service hook -n {} {flags}", hook.ns);
    let process = Process::start(program("certkeel").args(line.split_whitespace()));
    process.until_logged("Now apply the manifests without certkeel");
    process
}

/// Asserts that certkeel's own objects are gone, and that no other object's metadata mentions it.
#[track_caller]
fn assert_nothing_is_left(hook: &Hook) {
    let kinds = "roles,rolebindings,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let access = tool(
        &format!(
            "kubectl get {kinds} certkeel.{0}.hook -n {0} --ignore-not-found -o name",
            hook.ns
        ),
        "",
    )
    .ok();
    assert_eq!(access, "");
    assert!(get(&hook.lease()).is_null() && get(&hook.path("secrets/hook-tls-ca")).is_null());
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
fn leave_an_ended_pod(hook: &Hook) {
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
    until("the Pod to end", || {
        get(&hook.path("pods/ended"))["status"]["phase"] == "Succeeded"
    });
}

#[test]
fn cert_controller_gets_a_ca_that_it_keeps_so_no_request_fails() {
    let hook = Hook::running("way-back", Form::Sidecar, 2, "--adopt");
    let traffic = Traffic::start(&hook);
    let mut uninstall = start_uninstall(&hook, "--rotator-ca gatekeeper-ca");

    // cert-controller keeps a CA that has the name it expects, has a PKCS#1 key, and is still valid
    // in 90 days. It then replaces only the leaf.
    let ca = Issued {
        cert: hook.stored("hook-tls", "ca.crt"),
        key: hook.stored("hook-tls", "ca.key"),
    };
    let file = hook.files.path().join("ca");
    std::fs::write(&file, &ca.cert).unwrap();
    let later = jiff::Timestamp::now().as_second() + 91 * 86_400;
    tool(
        &format!(
            "openssl verify -CAfile {} -verify_hostname gatekeeper-ca -attime {later}",
            file.display()
        ),
        &ca.cert,
    )
    .ok();
    assert!(ca.key.starts_with("-----BEGIN RSA PRIVATE KEY") && hook.bundle() == ders(&ca.cert));

    // Roll out the original manifests, and issue a leaf as cert-controller would.
    let mut original = hook.bare_manifests();
    pod_spec(&mut original)["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 8443}, "periodSeconds": 1});
    apply(&original);
    until("a Pod without the sidecar", || {
        hook.pods()
            .iter()
            .any(|pod| pod["spec"]["initContainers"].is_null())
    });
    let leaf = ca.leaf("/CN=leaf", &hook.host(), RSA);
    hook.put_secret(
        "hook-tls",
        &[
            ("tls.crt", &leaf.cert),
            ("tls.key", &leaf.traditional_key()),
        ],
    );

    assert_eq!(uninstall.wait(), 0);
    hook.until_rolled_out();
    until("the rotator's leaf to be served", || {
        hook.all_serve(Some(&leaf.der()))
    });
    traffic.assert_none_failed();
    assert_nothing_is_left(&hook);
}

#[test]
fn any_other_issuers_certificate_is_delivered_at_once_and_a_timeout_removes_nothing() {
    let hook = Hook::running("way-back-other", Form::Sidecar, 1, "");
    let early = hook.certkeel("uninstall --timeout 3s");
    assert!(
        early.code == 1
            && early.err.contains("nothing was removed")
            && !get(&hook.role()).is_null(),
        "{early:?}"
    );

    // Start a Pod without the sidecar, and let another issuer fill the Secret. `uninstall` has to
    // wake that Pod.
    let mut uninstall = start_uninstall(&hook, "");
    let mut plain = find(&mut hook.bare_manifests(), "Deployment").take();
    plain["metadata"]["name"] = "plain".into();
    plain["spec"]["template"]["metadata"]["labels"]["revision"] = "plain".into();
    plain["spec"]["selector"]["matchLabels"]["revision"] = "plain".into();
    apply(&[plain]);
    let pod = hook.until_ready_pods("revision%3Dplain", 1).remove(0);
    let ca = new_ca("/CN=theirs", P256, None);
    let leaf = ca.leaf("/CN=leaf", &hook.host(), P256);
    hook.put_leaf("hook-tls", &leaf, &ca);
    until("the Pod without a sidecar to be woken", || {
        let current = get(&hook.path(&format!("pods/{}", name(&pod))));
        current["metadata"]["annotations"]["certkeel.io/wake"].is_string()
    });
    until("its leaf to be served", || {
        hook.all_serve(Some(&leaf.der()))
    });
    delete(&hook.deployment());
    assert_eq!(uninstall.wait(), 0);
    assert_nothing_is_left(&hook);
    hook.until_called();
}

#[test]
fn the_controller_lets_go_and_the_certificate_keeps_working() {
    let hook = Hook::controlled("way-back-controller", 1, "");
    leave_an_ended_pod(&hook);
    let traffic = Traffic::start(&hook);
    assert!(
        hook.certkeel("uninstall")
            .ok()
            .contains("Deleted Secret hook-tls-ca")
    );
    traffic.assert_none_failed();
    assert_nothing_is_left(&hook);
    assert!(
        hook.certkeel("uninstall")
            .err
            .contains("no sidecar or controller keeps")
    );
}
