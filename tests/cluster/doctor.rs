//! Provokes each finding of `certkeel doctor`.

use crate::support::*;

/// Asserts that `doctor` exits with 1 and prints an error with that code and detail, followed by a
/// fix.
#[track_caller]
fn assert_finds(hook: &TestWebhook, code: &str, detail: &str) {
    let output = hook.certkeel("doctor");
    let is_finding =
        |line: &str| line.starts_with(&format!("error {code}: ")) && line.contains(detail);
    let mut lines = output.stdout.lines().skip_while(|line| !is_finding(line));
    assert!(
        lines.nth(1).is_some_and(|line| line.starts_with("  fix: ")) && output.code == 1,
        "{code}, {detail}: {output:?}"
    );
}

#[test]
fn a_healthy_install_has_no_findings_and_each_mistake_in_it_has_one() {
    let hook = TestWebhook::running("doctor", Mode::Sidecar, 1, "");
    assert!(
        hook.certkeel("doctor")
            .expect_success()
            .starts_with("No findings")
    );

    // A user who may not list the targets gets a warning that they were not checked.
    let read_service = json!({"apiGroups": [""], "resources": ["services"], "verbs": ["get"]});
    patch(
        &hook.role_path(),
        json!([{"op": "add", "path": "/rules/-", "value": read_service}]),
    );
    wait_until(
        "the warning for a user who may not list the targets",
        || {
            let mut limited = hook
                .start_as_replica(built_program("certkeel").arg("doctor"))
                .process;
            limited.wait();
            limited
                .log()
                .contains("warning NotChecked: validatingwebhookconfigurations")
        },
    );

    // Each call makes one mistake, checks the finding, and undoes the mistake.
    let provoke = |path: &str, pointer: &str, value: Value, code: &str, detail: &str| {
        let before = get(path).pointer(pointer).cloned();
        patch(
            path,
            json!([{"op": "add", "path": pointer, "value": value}]),
        );
        assert_finds(&hook, code, detail);
        let undo = if before.is_some() { "add" } else { "remove" };
        patch(
            path,
            json!([{"op": undo, "path": pointer, "value": before}]),
        );
    };
    let target = hook.configuration_path();
    let service = hook.path("services/hook");
    let annotations = json!({"cert-manager.io/inject-ca-from": "a/b"});
    provoke(
        &target,
        "/metadata/annotations",
        annotations,
        "RivalInjector",
        "cert-manager.io/inject-ca-from",
    );
    provoke(
        &target,
        "/webhooks/0/clientConfig/service/port",
        444.into(),
        "WrongPort",
        "calls port 444",
    );
    provoke(
        &service,
        "/spec/ports/0/targetPort",
        9797.into(),
        "WrongPort",
        "TLS is served on 8443",
    );
    provoke(
        &service,
        "/spec/ports/0/targetPort",
        "web".into(),
        "WrongPort",
        "no container names",
    );

    // The Deployment is paused, so that mistakes in its template do not roll out.
    patch(&hook.deployment_path(), json!({"spec": {"paused": true}}));
    let pod = "/spec/template/spec";
    provoke(
        &hook.deployment_path(),
        &format!("{pod}/containers/0/volumeMounts/0/subPath"),
        "tls.crt".into(),
        "MountNeverUpdates",
        "subPath",
    );
    provoke(
        &hook.deployment_path(),
        &format!("{pod}/initContainers/0/volumeMounts"),
        json!([]),
        "MountNeverUpdates",
        "not mounted",
    );
    wait_until("doctor to have no findings", || {
        hook.certkeel("doctor").stdout.starts_with("No findings")
    });

    // The remaining mistakes are not undone, so they add up.
    patch(
        &hook.deployment_path(),
        json!([{"op": "remove", "path": format!("{pod}/volumes/0/secret/optional")}]),
    );
    assert!(
        hook.certkeel("doctor")
            .expect_success()
            .starts_with("warning MountNotOptional")
    );
    let mut unnamed = hook.configuration("Mutating", &hook.ns);
    unnamed["webhooks"][0]["rules"] = json!([
        {
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["*"],
            "resources": ["*"],
            "scope": "Namespaced",
        },
    ]);
    unnamed["webhooks"][0]["objectSelector"] = json!({});
    hook.revoke("create", "secrets");
    patch(&hook.path("secrets/hook-tls"), json!({"immutable": true}));
    create(MUTATING, &unnamed);
    assert_finds(&hook, "TargetNotNamed", "MutatingWebhookConfiguration");
    assert_finds(&hook, "BlocksItself", "Secrets and Lease and Pods");
    assert_finds(&hook, "MissingPermission", "cannot create secrets");
    assert_finds(&hook, "MountNeverUpdates", "immutable");
}

#[test]
fn doctor_examines_the_certificate_of_a_webhook_that_does_not_use_certkeel() {
    let mut hook = TestWebhook::new("plain", Mode::Bare, 1, "");
    hook.secret_keys = ["cert", "key", "ca"];

    // Install the webhook piece by piece. Each missing piece is a finding.
    assert_finds(&hook, "NoService", "does not exist");
    assert!(
        hook.certkeel("doctor")
            .stdout
            .contains("warning NoEntries: ")
    );
    let mut objects = hook.manifests();
    pod_spec(&mut objects)["volumes"][0]["secret"]["secretName"] = "their-cert".into();
    apply(&objects);
    assert_finds(&hook, "NoCertificate", "their-cert");
    assert_finds(&hook, "NoReadyEndpoint", "hook");

    let ca = new_ca("/CN=ca", P256, None);
    let good = ca.issue_leaf("/CN=good", &hook.host(), P256);
    let store = |cert: &CertAndKey, key: &CertAndKey| {
        hook.put_secret("their-cert", &[("cert", &cert.cert), ("key", &key.key)])
    };
    store(&good, &good);
    assert_finds(&hook, "NotTrusted", &hook.ns);
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
    assert!(
        hook.certkeel("doctor")
            .expect_success()
            .starts_with("No findings")
    );

    // Then put bad certificates into its Secret.
    let misnamed = ca.issue_leaf("/CN=x", "elsewhere.example.com", P256);
    store(&misnamed, &misnamed);
    assert_finds(&hook, "WrongNames", &hook.host());
    store(&good, &misnamed);
    assert_finds(&hook, "KeyMismatch", "does not match");
    let expired = ca.issue_leaf("/CN=x", &hook.host(), &format!("{P256} {EXPIRED}"));
    store(&expired, &expired);
    assert_finds(&hook, "CertificateExpired", "2021-01-01");
}
