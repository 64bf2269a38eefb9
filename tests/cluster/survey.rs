//! `status` and `doctor` for all webhooks of a namespace or the cluster, with no controller
//! installed.

use crate::support::*;

#[test]
fn each_webhook_has_a_row_with_its_manager_and_the_worst_come_first() {
    let mut hook = TestWebhook::running("survey", Mode::Sidecar, 1, "");

    // Beside the sidecar's webhook, start three that certkeel does not manage and that never
    // reload.
    hook.mode = Mode::Bare;
    hook.reload_delay = "1h";
    let ca = new_ca("/CN=ca", P256, None);
    let store = |name: &str, options: &str| {
        let leaf = ca.issue_leaf(
            "/CN=leaf",
            &format!("{name}.{}.svc", hook.ns),
            &format!("{P256} {options}"),
        );
        let mut data = vec![
            ("tls.crt", &leaf.cert[..]),
            ("tls.key", &leaf.key),
            ("ca.crt", &ca.cert),
        ];
        // The CA's key in the Secret is the mark of cert-controller.
        if name == "stale" {
            data.push(("ca.key", &ca.key));
        }
        hook.put_secret(&format!("{name}-tls"), &data);
    };
    for name in ["issued", "stale", "hidden"] {
        store(name, if name == "stale" { EXPIRED } else { "" });
        let mut objects = hook.sibling(name);
        let entry = &mut find_kind(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0];
        entry["clientConfig"]["caBundle"] = encode_base64(&ca.cert).into();
        entry["failurePolicy"] = if name == "hidden" { "Ignore" } else { "Fail" }.into();
        apply(&objects);
    }
    for name in ["issued", "stale", "hidden"] {
        hook.wait_for_ready_pods(&format!("app%3D{name}"), 1);
    }

    // `issued` was cert-manager's, and has no Certificate. `stale` still serves its expired leaf,
    // although its Secret has a valid one. `hidden` has no Secret to read.
    patch(
        &hook.path("secrets/issued-tls"),
        json!({"metadata": {"annotations": {"cert-manager.io/certificate-name": "a"}}}),
    );
    store("stale", "");
    delete(&hook.path("secrets/hidden-tls"));
    hook.certkeel("status --wait").expect_success();

    let output = run_line(&format!("certkeel status -n {} -o json", hook.ns), "");
    let answer: Value = serde_json::from_str(&output.stdout).unwrap();
    let row = |webhook: &Value| {
        json!([
            webhook["service"],
            webhook["state"],
            webhook["manager"],
            webhook["trusted"],
            webhook["failsClosed"],
            webhook["leafFrom"]
        ])
    };
    let expected = [
        json!([
            "stale",
            "Failing",
            "cert-controller",
            false,
            true,
            "handshake"
        ]),
        json!(["issued", "Warning", "nobody", true, true, "handshake"]),
        json!(["hook", "Fine", "certkeel", true, true, "handshake"]),
        json!(["hidden", "Fine", "unknown", true, false, "handshake"]),
    ];
    let rows: Vec<Value> = items(&answer["webhooks"]).iter().map(row).collect();
    assert_eq!((rows, output.code), (expected.to_vec(), 1), "{answer:#}");
    assert_eq!(answer["webhooks"][2]["version"], env!("CARGO_PKG_VERSION"));
    assert!(
        run_line("certkeel status -A", "")
            .stdout
            .contains(&format!("{}/stale", hook.ns))
    );
    let findings = run_line(&format!("certkeel doctor -n {}", hook.ns), "").stdout;
    assert!(
        findings.contains("/stale\nerror CallsFail")
            && findings.contains("/issued\nwarning NotRenewed")
            && findings.matches("== ").count() == 2,
        "{findings}"
    );

    // With only the sidecar's permissions, `status -A` says what it could not read.
    let mut limited = hook
        .start_as_replica(built_program("certkeel").args(["status", "-A", "--service="]))
        .process;
    assert_eq!(limited.wait(), 2);
    let kubeconfig = hook.files.path().join("kubeconfig");
    let output = run(
        built_program("certkeel")
            .args(["status", "-A"])
            .env("KUBECONFIG", kubeconfig),
        "",
    );
    assert!(
        output
            .stdout
            .contains("Could not read customresourcedefinitions"),
        "{output:?}"
    );
}

#[test]
fn a_conversion_webhook_is_found_however_its_crd_was_written() {
    let hook = TestWebhook::new("converts", Mode::Bare, 0, "");
    let crd_calling = |service: &str| {
        let mut crd = hook.crd(service, Conversion::Webhook);
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"] = service.into();
        crd
    };
    create(CRDS, &hook.crd("plain", Conversion::None));
    create(CRDS, &crd_calling("created"));
    run_line(
        "kubectl apply --server-side -f -",
        &crd_calling("applied").to_string(),
    )
    .expect_success();
    let path_of = |crd: Value| format!("{CRDS}/{}", name(&crd));
    let patched = path_of(create(CRDS, &hook.crd("patched", Conversion::None)));
    patch(
        &patched,
        json!({"spec": {"conversion": crd_calling("patched")["spec"]["conversion"]}}),
    );
    let unmanaged = path_of(create(CRDS, &crd_calling("unmanaged")));
    // This patch erases the record of which manager wrote which field.
    let erased = patch(&unmanaged, json!({"metadata": {"managedFields": [{}]}}));
    assert!(erased["metadata"]["managedFields"].is_null());

    let output = run_line(&format!("certkeel status -n {} -o json", hook.ns), "");
    let answer: Value = serde_json::from_str(&output.stdout).unwrap();
    let mut services: Vec<&str> = items(&answer["webhooks"])
        .iter()
        .map(|row| text(&row["service"]))
        .collect();
    services.sort();
    assert_eq!(services, ["applied", "created", "patched", "unmanaged"]);
}
