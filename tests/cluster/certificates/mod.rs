//! The controller with `--certificates` serves manifests that are written for cert-manager, on a
//! cluster without cert-manager.

mod chains;
mod keys;
mod keystores;
mod leaks;
mod preflight;
mod refusals;
mod takeover;
mod writers;

use crate::support::*;

#[test]
fn a_kubebuilder_install_applied_in_reverse_order_comes_up_and_is_renewed_under_traffic() {
    let mut hook = TestWebhook::with_certificates("kubebuilder", 2);
    hook.extra_objects = vec![
        hook.crd("things", Conversion::Webhook),
        hook.configuration("Mutating", &hook.ns),
    ];

    // Apply each object before the one that it depends on.
    apply(&hook.annotated_manifests());
    apply(&[hook.certificate("hook", "self", json!({}))]);
    hook.wait_for_ready_reason("certificates/hook", "IssuerNotFound");
    apply(&[hook.issuer("self", None)]);
    run_line(
        &format!(
            "kubectl wait --for=condition=Ready certificate/hook issuer/self -n {} --timeout=3m",
            hook.ns
        ),
        "",
    )
    .expect_success();
    hook.wait_until_admitting();

    // The Certificate and its Secret look as they do under cert-manager.
    let table = run_line("kubectl get certificates -A", "").expect_success();
    let rows: Vec<Vec<&str>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(rows[0], ["NAMESPACE", "NAME", "READY", "SECRET", "AGE"]);
    assert!(
        rows.iter()
            .any(|row| row.starts_with(&[&hook.ns, "hook", "True", "hook-tls"])),
        "{table}"
    );
    let secret = get(&hook.path("secrets/hook-tls"));
    assert_eq!(secret["type"], "kubernetes.io/tls");
    assert_eq!(
        secret["metadata"]["annotations"]["cert-manager.io/alt-names"],
        hook.host()
    );

    // Renew on request, and then by the schedule.
    let traffic = Traffic::start(&hook);
    hook.renew("hook");
    hook.wait_until_served();
    // This leaf is due every 15 s, but cannot expire even on a busy machine.
    hook.change_certificate("hook", json!({"duration": "1h", "renewBefore": "59m45s"}));
    wait_until("a new spec and two scheduled renewals", || {
        get(&hook.cert_manager_path("certificates/hook"))["status"]["revision"].as_u64() >= Some(5)
    });
    hook.wait_until_served();
    traffic.assert_none_failed();

    // The conversion webhook has followed, and nothing was restarted.
    let group = format!("{}.example.com", hook.ns);
    let things = |version: &str| format!("/apis/{group}/{version}/namespaces/{}/things", hook.ns);
    create(
        &things("v1"),
        &json!({"apiVersion": format!("{group}/v1"), "kind": "Kthings", "metadata": {"name": "a"}}),
    );
    assert_eq!(get(&format!("{}/a", things("v2")))["converted"], true);
    assert_eq!((hook.restarted_for(), hook.restarts()), (Value::Null, 0));

    // Deleting the Certificate removes the CA's key, but the webhook keeps its leaf.
    delete(&hook.cert_manager_path("certificates/hook"));
    wait_until("the CA's key to go", || {
        get(&hook.path("secrets/hook-tls.certkeel")).is_null()
    });
    assert!(hook.leaf().is_some());
    hook.wait_until_called();
}

#[test]
fn a_webhook_that_never_reloads_is_restarted_and_a_pod_that_nobody_calls_is_only_woken() {
    let mut hook = TestWebhook::new("certified-stale", Mode::Bare, 1, "");
    hook.reload_delay = "1000h";
    hook.install_certificates_controller();
    let restart_soon = json!([
        {
            "op": "add",
            "path": "/spec/template/spec/containers/0/args/-",
            "value": "--restart-after=5s",
        },
    ]);
    patch(&hook.controller_deployment_path(), restart_soon);

    // The Deployment `metrics` mounts a Certificate's Secret, but no target calls it.
    let mut metrics = hook.sibling("metrics");
    metrics.retain(|object| object["kind"] == "Deployment");
    let certificates = ["hook", "metrics"].map(|name| hook.certificate(name, "self", json!({})));
    apply(
        &[
            &[hook.issuer("self", None)],
            &certificates[..],
            &hook.annotated_manifests(),
            &metrics,
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    let pod = hook.wait_for_ready_pods("app%3Dmetrics", 1).remove(0);

    let traffic = Traffic::start(&hook);
    hook.renew("metrics");
    hook.renew("hook");
    wait_until("the restart", || !hook.restarted_for().is_null());
    hook.wait_until_rolled_out();
    hook.wait_until_served();
    traffic.assert_none_failed();
    wait_until("the other Pod to be woken", || {
        let current = get(&hook.path(&format!("pods/{}", name(&pod))));
        current["metadata"]["annotations"]["certkeel.io/wake"].is_string()
    });
    assert_eq!(
        get(&hook.deployment_path().replace("/hook", "/metrics"))["metadata"]["generation"],
        1
    );
}

#[test]
fn status_is_not_ready_while_a_pod_serves_a_leaf_that_api_servers_refuse() {
    let mut hook = TestWebhook::with_certificates("certified-status", 1);
    hook.reload_delay = "1000h";
    let never_restart = json!([
        {
            "op": "add",
            "path": "/spec/template/spec/containers/0/args/-",
            "value": "--restart-after=never",
        },
    ]);
    patch(&hook.controller_deployment_path(), never_restart);

    // The Pod starts with a leaf for the wrong name, and never loads the corrected one.
    let for_another_name =
        hook.certificate("hook", "self", json!({"dnsNames": ["other.example.com"]}));
    apply(
        &[
            vec![hook.issuer("self", None), for_another_name],
            hook.annotated_manifests(),
        ]
        .concat(),
    );
    let pod = hook.wait_for_ready_pods("app%3Dhook", 1).remove(0);
    hook.change_certificate("hook", json!({"dnsNames": [hook.host()]}));

    hook.wait_until_issued("hook");

    let complaint = format!("Pod {} serves leaf", name(&pod));
    wait_until("status to name the Pod", || {
        let status = hook.certkeel("status");
        status.code == 1 && status.stdout.contains(&complaint)
    });
    wait_until("the API server to refuse that leaf", || {
        try_admission(&hook.ns, &hook.ns, "password").is_err_and(|why| why.contains("x509"))
    });

    // A new Pod starts with the corrected leaf.
    hook.restart();
    hook.wait_until_admitting();
    wait_until("status to show the new Pod's leaf", || {
        hook.status()["replicas"][0]["current"] == true
    });
}

#[test]
fn helm_finds_the_api_group_and_installs_upgrades_rolls_back_and_uninstalls() {
    let hook = TestWebhook::with_certificates("certified-helm", 1);

    // The chart renders its objects only if the cluster has cert-manager's API.
    let chart = hook.files.path();
    std::fs::create_dir(chart.join("templates")).unwrap();
    std::fs::write(
        chart.join("Chart.yaml"),
        "{apiVersion: v2, name: operator, version: 1.0.0}",
    )
    .unwrap();
    let cert_manager_objects = [
        hook.issuer("self", None),
        hook.certificate("hook", "self", json!({"duration": "DURATION"})),
    ];
    let documents: String = cert_manager_objects
        .iter()
        .chain(&hook.annotated_manifests())
        .map(|object| format!("---\n{object:#}\n"))
        .collect();
    let template = format!(
        "{{{{ if .Capabilities.APIVersions.Has \"cert-manager.io/v1/Certificate\" }}}}\n{}{{{{ end }}}}",
        documents.replace("DURATION", "{{ .Values.duration }}")
    );
    std::fs::write(chart.join("templates/all.yaml"), template).unwrap();
    let helm = |line: String| run_line(&format!("helm -n {} {line}", hook.ns), "").expect_success();

    helm(format!(
        "install hook {} --wait --set duration=100h",
        chart.display()
    ));
    hook.wait_until_called();
    let traffic = Traffic::start(&hook);
    for line in [
        format!(
            "upgrade hook {} --wait --set duration=200h",
            chart.display()
        ),
        "rollback hook 1 --wait".into(),
    ] {
        let leaf = hook.leaf();
        helm(line);
        hook.wait_until_issued("hook");
        assert_ne!(hook.leaf(), leaf);
        hook.wait_until_served();
    }
    traffic.assert_none_failed();
    assert_eq!(hook.events("CaBundleRepaired").len(), 0);
    helm("uninstall hook".into());
    assert!(
        list(&hook.cert_manager_path("certificates")).is_empty()
            && get(&hook.configuration_path()).is_null()
    );
}
