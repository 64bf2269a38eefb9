//! `status` and `doctor` on many webhooks, with no controller installed.

use crate::support::*;

#[test]
fn each_webhook_has_a_row_with_its_manager_and_the_worst_come_first() {
    let mut hook = Hook::running("survey", Form::Sidecar, 1, "");
    hook.form = Form::Bare;
    hook.reload_delay = "1h";
    let ca = new_ca("/CN=ca", P256, None);
    let store = |name: &str, options: &str| {
        let leaf = ca.leaf(
            "/CN=leaf",
            &format!("{name}.{}.svc", hook.ns),
            &format!("{P256} {options}"),
        );
        let mut data = vec![
            ("tls.crt", &leaf.cert[..]),
            ("tls.key", &leaf.key),
            ("ca.crt", &ca.cert),
        ];
        data.extend((name == "stale").then_some(("ca.key", &ca.key[..])));
        hook.put_secret(&format!("{name}-tls"), &data);
    };
    for name in ["issued", "stale", "hidden"] {
        store(name, if name == "stale" { EXPIRED } else { "" });
        let mut objects = hook.sibling(name);
        let entry = &mut find(&mut objects, "ValidatingWebhookConfiguration")["webhooks"][0];
        entry["clientConfig"]["caBundle"] = encoded(&ca.cert).into();
        entry["failurePolicy"] = if name == "hidden" { "Ignore" } else { "Fail" }.into();
        apply(&objects);
    }
    ["issued", "stale", "hidden"]
        .iter()
        .for_each(|name| drop(hook.until_ready_pods(&format!("app%3D{name}"), 1)));
    patch(
        &hook.path("secrets/issued-tls"),
        json!({"metadata": {"annotations": {"cert-manager.io/certificate-name": "a"}}}),
    );
    store("stale", "");
    delete(&hook.path("secrets/hidden-tls"));
    hook.certkeel("status --wait").ok();

    let ran = tool(&format!("certkeel status -n {} -o json", hook.ns), "");
    let answer: Value = serde_json::from_str(&ran.out).unwrap();
    let row = |it: &Value| {
        json!([
            it["service"],
            it["state"],
            it["manager"],
            it["trusted"],
            it["failsClosed"],
            it["leafFrom"]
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
        json!(["issued", "Fine", "cert-manager", true, true, "handshake"]),
        json!(["hook", "Fine", "certkeel", true, true, "handshake"]),
        json!(["hidden", "Fine", "unknown", true, false, "handshake"]),
    ];
    assert_eq!(
        (
            items(&answer["webhooks"])
                .iter()
                .map(row)
                .collect::<Vec<_>>(),
            ran.code
        ),
        (expected.to_vec(), 1),
        "{answer:#}"
    );
    assert_eq!(answer["webhooks"][2]["version"], env!("CARGO_PKG_VERSION"));
    assert!(
        tool("certkeel status -A", "")
            .out
            .contains(&format!("{}/stale", hook.ns))
    );
    let findings = tool(&format!("certkeel doctor -n {}", hook.ns), "").out;
    assert!(
        findings.contains("/stale\nerror CallsFail") && findings.matches("== ").count() == 1,
        "{findings}"
    );

    let (mut limited, _) =
        hook.as_replica(program("certkeel").args(["status", "-A", "--service="]));
    assert_eq!(limited.wait(), 2);
    let kubeconfig = hook.files.path().join("kubeconfig");
    let ran = run(
        program("certkeel")
            .args(["status", "-A"])
            .env("KUBECONFIG", kubeconfig),
        "",
    );
    assert!(
        ran.out.contains("Could not read customresourcedefinitions"),
        "{ran:?}"
    );
}

#[test]
fn a_conversion_webhook_is_found_however_its_crd_was_written() {
    let hook = Hook::new("converts", Form::Bare, 0, "");
    let calling = |service: &str| {
        let mut crd = hook.crd(service, true);
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"] = service.into();
        crd
    };
    create(CRDS, &hook.crd("plain", false));
    create(CRDS, &calling("created"));
    tool(
        "kubectl apply --server-side -f -",
        &calling("applied").to_string(),
    )
    .ok();
    let path_of = |crd: Value| format!("{CRDS}/{}", name(&crd));
    let patched = path_of(create(CRDS, &hook.crd("patched", false)));
    patch(
        &patched,
        json!({"spec": {"conversion": calling("patched")["spec"]["conversion"]}}),
    );
    let unmanaged = path_of(create(CRDS, &calling("unmanaged")));
    assert!(patch(&unmanaged, json!({"metadata": {"managedFields": [{}]}}))["metadata"]["managedFields"].is_null());

    let answer: Value =
        serde_json::from_str(&tool(&format!("certkeel status -n {} -o json", hook.ns), "").out)
            .unwrap();
    let mut services: Vec<&str> = items(&answer["webhooks"])
        .iter()
        .map(|row| text(&row["service"]))
        .collect();
    services.sort();
    assert_eq!(services, ["applied", "created", "patched", "unmanaged"]);
}
