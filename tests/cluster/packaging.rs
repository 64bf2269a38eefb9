//! The Helm chart and the Helm post-renderer plugin.

use crate::support::*;

/// Parses YAML documents, by having kubectl convert them to JSON.
fn parse_objects(yaml: &str) -> Vec<Value> {
    let json = run_line(
        "kubectl patch --local --type merge -p {} -o json -f -",
        yaml,
    )
    .expect_success();
    serde_json::Deserializer::from_str(&json)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn the_chart_installs_upgrades_under_traffic_rolls_back_and_leaves_nothing() {
    let hook = TestWebhook::new("helm", Mode::Bare, 2, "");
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["configmaps"],
    });
    let values = json!({
        "image": "certkeel:dev",
        "extraArgs": ["--settle=2s"],
        "webhook": {
            "image": "test-webhook:1",
            "args": ["--tls-cert-file=/certs/tls.crt", "--tls-key-file=/certs/tls.key"],
            "rules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": hook.ns}},
        },
    });
    let helm = |line: &str| {
        run_line(&format!("helm -n {} {line}", hook.ns), &values.to_string()).expect_success()
    };
    let wait_until_settled = || {
        wait_until("the old Pods to go", || list(&hook.path("pods")).len() == 2);
        hook.certkeel("status --wait").expect_success();
    };
    assert!(helm("version").contains("v4."));
    helm("lint --strict config/chart -f -");
    helm("install hook config/chart --wait -f -");
    hook.wait_until_called();

    // Upgrade to a plain HTTP webhook behind the sidecar's proxy, and roll back.
    let leaf = hook.leaf();
    let traffic = Traffic::start(&hook);
    helm(
        "upgrade hook config/chart --wait -f - --set forwardPort=8080 --set webhook.args={--plain=127.0.0.1:8080}",
    );
    wait_until_settled();
    helm("rollback hook 1 --wait");
    wait_until_settled();
    traffic.assert_none_failed();
    assert_eq!(
        (hook.leaf(), hook.events("CaBundleRepaired").len()),
        (leaf, 0)
    );
    assert!(
        hook.certkeel("doctor")
            .expect_success()
            .starts_with("No findings")
    );
    helm("uninstall hook");
    wait_until("nothing to be left", || {
        [hook.path("pods"), hook.path("secrets")]
            .iter()
            .all(|path| list(path).is_empty())
            && get(&hook.lease_path()).is_null()
    });
}

#[test]
fn the_chart_has_the_policy_of_the_base_and_lends_its_templates_to_a_parent() {
    // Render a parent chart whose Pod includes the sidecar and the volume from certkeel's chart.
    let parent = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| std::fs::write(parent.path().join(path), text).unwrap();
    let parent_dir = parent.path().display();
    run_line(
        &format!("mkdir {parent_dir}/charts {parent_dir}/templates"),
        "",
    )
    .expect_success();
    run_line(
        &format!("cp -r config/chart {parent_dir}/charts/certkeel"),
        "",
    )
    .expect_success();
    write(
        "Chart.yaml",
        "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: certkeel, version: '*'}]}",
    );
    write("values.yaml", "certkeel: {crds: [things.example.com]}");
    let include = |name: &str| {
        format!("{{{{- include \"certkeel.{name}\" .Subcharts.certkeel | nindent 2 }}}}")
    };
    let pod = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n  initContainers:\n{}\n  volumes:\n{}\n",
        include("sidecar"),
        include("volume")
    );
    write("templates/pod.yaml", &pod);
    let command = format!(
        "helm template example-webhook {parent_dir} -n certkeel-example --set certkeel.restartAfter=never"
    );
    let mut rendered = parse_objects(&run_line(&command, "").expect_success());
    let spec = find_kind(&mut rendered, "Pod")["spec"].take();
    assert!(items(&spec["initContainers"][0]["args"]).contains(&"--crd=things.example.com".into()));
    assert_eq!(
        spec["volumes"][0]["secret"],
        json!({"secretName": "example-webhook-tls", "optional": true})
    );

    // The chart's RBAC and policy are those of the kustomize base.
    let mut base = parse_objects(&run_line("kustomize build config/base", "").expect_success());
    // The example never needs a restart, so the chart renders no policy rules for workloads.
    let rules = &mut find_kind(&mut base, "ValidatingAdmissionPolicy")["spec"]["matchConstraints"]
        ["resourceRules"];
    rules
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["apiGroups"][0] != "apps");
    for kind in [
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "Role",
        "RoleBinding",
    ] {
        assert_eq!(find_kind(&mut rendered, kind), find_kind(&mut base, kind));
    }
}

#[test]
fn the_plugin_installs_rotates_upgrades_and_rolls_back_a_chart_that_ships_an_empty_secret() {
    let hook = TestWebhook::new("plugin", Mode::Bare, 2, "");

    // Write a chart that knows nothing of certkeel.
    let chart = hook.files.path().join("chart");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(
        chart.join("Chart.yaml"),
        "{apiVersion: v2, name: operator, version: 1.0.0}",
    )
    .unwrap();
    let mut objects = hook.bare_manifests();
    objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hook-tls"}}));
    find_kind(&mut objects, "Deployment")["spec"]["template"]["metadata"]["annotations"] =
        json!({"revision": "{{ .Release.Revision }}"});
    // With `mesh=true` the chart adds a namespace label that makes `inject` refuse the manifests.
    let mesh = "{{ if .Values.mesh }}\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: {{ .Release.Namespace }}, labels: {istio-injection: enabled}}}\n{{ end }}";
    let documents: String = objects
        .iter()
        .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap()))
        .collect();
    std::fs::write(chart.join("templates/all.yaml"), documents + mesh).unwrap();
    let helm = |line: &str| {
        let mut command = std::process::Command::new("helm");
        // The plugin finds certkeel on the PATH.
        let path = format!(
            "{}:{}",
            std::env::var("LAB_BIN").unwrap(),
            std::env::var("PATH").unwrap()
        );
        command
            .env("PATH", path)
            .env("HELM_DATA_HOME", hook.files.path())
            .args(["-n", &hook.ns])
            .args(line.split_whitespace());
        run(&mut command, "")
    };
    let release = format!(
        "hook {} --wait --post-renderer certkeel --post-renderer-args=--image=certkeel:dev --post-renderer-args=--settle=2s",
        chart.display()
    );
    helm("plugin install config/helm-plugin").expect_success();
    let refused = helm(&format!("install {release} --set mesh=true"));
    assert!(
        refused.code != 0 && refused.stderr.contains("istio-injection adds a proxy"),
        "{refused:?}"
    );
    helm(&format!("install {release}")).expect_success();
    hook.wait_until_called();

    // Neither an upgrade nor a rollback may undo a rotation.
    let traffic = Traffic::start(&hook);
    for line in [
        format!("upgrade {release}"),
        "rollback hook 1 --wait".into(),
    ] {
        hook.certkeel("rotate --ca --wait").expect_success();
        let leaf = hook.leaf();
        helm(&line).expect_success();
        hook.wait_until_rolled_out();
        assert_eq!(hook.leaf(), leaf);
    }
    traffic.assert_none_failed();
    assert_eq!(hook.events("CaBundleRepaired").len(), 0);
    helm("uninstall hook").expect_success();
    wait_until("nothing to be left", || {
        list(&hook.path("secrets")).is_empty() && get(&hook.lease_path()).is_null()
    });
}
