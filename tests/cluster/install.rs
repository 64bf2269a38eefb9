//! The first install, rollouts, leader election and missing permissions.

use std::collections::BTreeSet;

use crate::support::*;

/// Installs a webhook into an empty namespace, and checks that it works without a restart.
fn first_install(mode: Mode, replicas: usize) -> TestWebhook {
    let hook = TestWebhook::running("first", mode, replicas, "");
    assert!(try_admission(&hook.ns, &hook.ns, "colour").is_ok());
    assert_eq!(hook.restarts(), 0);
    assert_eq!((hook.cas().len(), hook.bundle()), (1, hook.cas()));
    assert!(hook.all_pods_serve(hook.leaf().as_ref()));
    hook
}

#[test]
fn a_sidecar_bootstraps_with_no_secret_and_no_restart() {
    first_install(Mode::Sidecar, 2);
}

#[test]
fn five_library_replicas_started_together_end_with_one_ca_and_only_the_holder_writes_secrets() {
    let hook = first_install(Mode::Library, 5);
    assert_eq!(hook.logs().matches("made CA").count(), 1);
    hook.certkeel("rotate --ca --wait").expect_success();
    let writer = |entry: &Value| {
        text(&entry["user"]["extra"]["authentication.kubernetes.io/pod-name"][0]).to_owned()
    };
    let writers: BTreeSet<String> = hook.writes("secrets").iter().map(writer).collect();
    assert_eq!(writers, [hook.leader_pod()].into());
    for pod in hook.pods() {
        assert_eq!(
            ["/livez", "/startupz", "/readyz"].map(|path| http_get(
                &pod_address(&pod, HEALTH_PORT),
                path
            )
            .status),
            [200; 3]
        );
    }
}

#[test]
fn rollouts_of_one_replica_complete_and_keep_the_certificate_and_an_uninstall_leaves_nothing() {
    let hook = TestWebhook::running("rollout", Mode::Sidecar, 1, "");
    let uids = || {
        [
            hook.lease_path(),
            hook.path("secrets/hook-tls"),
            hook.path("secrets/hook-tls-ca"),
        ]
        .map(|path| get(&path)["metadata"]["uid"].take())
    };
    let leaf = hook.leaf();
    let before = uids();
    let traffic = Traffic::start(&hook);

    // Each rollout must hand the Lease to the new Pod.
    let roll_out = |command: &str| {
        let holder = hook.lease_holder();
        run_line(&format!("kubectl -n {} {command}", hook.ns), "").expect_success();
        hook.wait_until_rolled_out();
        wait_until("the new Pod to lead", || {
            hook.lease_holder() != holder && hook.lease_holder().starts_with(name(&hook.pods()[0]))
        });
        wait_until("the new leader to say so", || {
            hook.logs().contains("holds Lease")
        });
    };
    roll_out("rollout restart deployment/hook");
    roll_out("set env deployment/hook COLOUR=blue");
    traffic.assert_none_failed();

    // With `Recreate` there is a time without any Pod, so the traffic has to end first.
    patch(
        &hook.deployment_path(),
        json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
    );
    roll_out("rollout restart deployment/hook");
    hook.wait_until_called();
    assert_eq!((hook.leaf(), uids()), (leaf, before));

    // Deleting the manifests also removes the objects that certkeel made.
    run_line(
        "kubectl delete --wait=false -f -",
        &as_list(&hook.manifests()),
    )
    .expect_success();
    wait_until("the Pod to go", || hook.pods().is_empty());
    wait_until("the Secrets and the Lease to go", || {
        uids().iter().all(Value::is_null)
    });
}

#[test]
fn sigterm_releases_the_lease_and_exits_cleanly() {
    let hook = TestWebhook::new("sigterm", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let mut leader = hook.start_local("run --log-format json").process;
    leader.wait_for_log("loaded leaf");
    signal(leader.pid(), "TERM");
    assert_eq!((leader.wait(), hook.lease_holder()), (0, String::new()));
    assert!(
        leader
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
}

#[test]
fn a_rollout_that_adds_a_target_and_a_name_completes() {
    let mut hook = TestWebhook::running("more", Mode::Library, 1, "--dns-name=old.example.com");
    let second = format!("{}-2", hook.ns);
    let traffic = Traffic::start(&hook);
    hook.extra_objects
        .push(hook.configuration("Validating", &second));
    hook.flags[0] = "--dns-name=new.example.com".into();
    hook.install();
    wait_until("the new name", || {
        describe_certificate(&hook.secret_value("hook-tls", "tls.crt")).contains("new.example.com")
    });
    assert!(
        describe_certificate(&hook.secret_value("hook-tls", "tls.crt")).contains("old.example.com")
    );
    assert!(
        try_admission(&hook.ns, &second, "password")
            .unwrap_err()
            .contains("denied the request")
    );
    traffic.assert_none_failed();
}

#[test]
fn without_access_to_the_lease_it_never_starts_and_names_the_rule_to_add() {
    let hook = TestWebhook::new("nolease", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    hook.certkeel(&format!("ensure --validating {}", hook.ns))
        .expect_success();
    hook.revoke("patch", "leases");
    hook.revoke("create", "leases");
    let mut replica = hook.start_local("run");
    wait_until("the exit", || {
        assert_ne!(http_get(&replica.health_address, "/startupz").status, 200);
        replica.process.exit_code().is_some()
    });
    assert_eq!(replica.process.wait(), 1);
    let rule = r#"{"apiGroups":["coordination.k8s.io"],"resources":["leases"],"resourceNames":["hook-tls"],"verbs":["patch"]}"#;
    for expected in [
        "cannot patch leases",
        "cannot create leases",
        "Role in namespace",
        rule,
    ] {
        assert!(replica.process.log().contains(expected), "{expected}");
    }
}

#[test]
fn what_a_later_release_stored_is_left_alone() {
    let hook = TestWebhook::new("newer", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);

    // A CA Secret in a newer format makes `ensure` fail without writing.
    let secret =
        json!({"metadata": {"name": "hook-tls-ca", "annotations": {"certkeel.io/format": "2"}}});
    let before = create(&hook.path("secrets"), &secret);
    let mut ensure = hook.start_local("ensure").process;
    assert_eq!(ensure.wait(), 1);
    assert!(ensure.log().contains("has format 2") && ensure.log().contains("upgrade certkeel"));
    assert_eq!(
        (get(&hook.path("secrets/hook-tls-ca")), hook.leaf()),
        (before, None)
    );

    // A replica does not take a Lease in a newer format either.
    let lease = patch(
        &hook.lease_path(),
        json!({"metadata": {"annotations": {"certkeel.io/format": "2"}}}),
    );
    let replica = hook.start_local("run").process;
    replica.wait_for_log("Lease hook-tls has format 2");
    assert_eq!(get(&hook.lease_path()), lease);
}

#[test]
fn the_kustomize_base_installs_the_example_which_admits_denies_and_mutates() {
    // The example's webhooks match the whole cluster, so narrow them to this test's namespace. Its
    // own namespace gets a name that no other test uses.
    let hook = TestWebhook::new("base", Mode::Bare, 0, "");
    let base = run_line("kustomize build config/base", "").expect_success();
    let narrow = format!(
        "  namespaceSelector:\n    matchLabels: {{kubernetes.io/metadata.name: {}}}\n",
        hook.ns
    );
    let base = base
        .replace("  namespaceSelector:\n", &narrow)
        .replace("certkeel-example\n", &format!("{}-example\n", hook.ns));
    let base = base
        .replace(
            "certkeel-example:example",
            &format!("{}-example:example", hook.ns),
        )
        .replace("\"certkeel-example/", &format!("\"{}-example/", hook.ns));
    run_line("kubectl apply --server-side -f -", &base).expect_success();
    let service_flags = format!("--service example-webhook -n {}-example", hook.ns);
    run_line(&format!("certkeel status --wait {service_flags}"), "").expect_success();
    hook.wait_until_called();
    assert_eq!(
        try_admission(&hook.ns, "x", "colour").unwrap()["metadata"]["labels"]["example.com/checked"],
        "true"
    );
    assert!(
        run_line(&format!("certkeel doctor {service_flags}"), "")
            .expect_success()
            .starts_with("No findings")
    );

    // Applying the base again must not touch the bundles.
    let targets = || [VALIDATING, MUTATING].map(|kind| get(&format!("{kind}/example-webhook")));
    let before = targets();
    run_line("kubectl apply --server-side -f -", &base).expect_success();
    assert_eq!(
        targets().map(|target| target["webhooks"].clone()),
        before.map(|target| target["webhooks"].clone())
    );
    let command = format!(
        "kubectl get events -n {}-example --field-selector reason=CaBundleRepaired",
        hook.ns
    );
    let repairs = run_line(&command, "").expect_success();
    assert!(repairs.is_empty());
    run_line("kubectl delete --wait=false -f -", &base).expect_success();
}
