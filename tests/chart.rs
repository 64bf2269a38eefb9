//! Checks what the Helm chart renders, mostly against what the `certkeel` binary prints.
//!
//! These tests need Helm but no cluster, so `make chart` runs them and plain `cargo test` does
//! not. `tests/lab/lab` installs Helm on first use.

mod manifests;

use std::{
    collections::BTreeSet,
    process::{Command, Output},
};

use manifests::{
    COMMON_CONTAINER_FIELDS, assert_same_access, assert_same_container, certkeel, find,
    injected_example, items, parse_objects, pod_spec, read, sidecar,
};
use serde_json::{Value, json};

/// Runs `helm template` on the chart. `arguments` starts with the name of the release.
fn helm_template(arguments: &str) -> Output {
    Command::new("tests/lab/lab")
        .args(["tool", "helm", "template"])
        .args(arguments.split(' '))
        .arg("config/chart")
        .output()
        .unwrap()
}

/// Returns the objects that `helm_template` prints. Helm must succeed.
fn render_chart(arguments: &str) -> Vec<Value> {
    let output = helm_template(arguments);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    parse_objects(&String::from_utf8(output.stdout).unwrap())
}

fn unordered_args(container: &Value) -> BTreeSet<String> {
    let args = items(&container["args"]);
    args.iter().map(Value::to_string).collect()
}

#[test]
fn the_chart_has_the_access_and_the_sidecar_that_inject_prints() {
    let values = "image=certkeel:dev,webhook.image=x,adopt=true,validating={example-webhook},mutating={example-webhook}";
    let chart = render_chart(&format!(
        "example-webhook -n certkeel-example --set {values}"
    ));
    let source = injected_example();
    assert_same_access(&chart, &source);

    let chart_sidecar = sidecar(&chart);
    let source_sidecar = sidecar(&source);
    let sidecar_fields = ["name", "image", "restartPolicy", "env", "ports"];
    assert_same_container(chart_sidecar, source_sidecar, &COMMON_CONTAINER_FIELDS);
    assert_same_container(chart_sidecar, source_sidecar, &sidecar_fields);
    assert_eq!(
        unordered_args(chart_sidecar),
        unordered_args(source_sidecar)
    );
}

#[test]
fn the_chart_installs_the_controller_that_manifests_prints() {
    for (flags, values) in [
        ("", ""),
        (" --unmanaged assist", ",controller.unmanaged=assist"),
        (
            " --read-only --namespaces a",
            ",controller.readOnly=true,controller.namespaces={a}",
        ),
        (
            " --namespaces b,a --no-policy",
            ",controller.namespaces={b,a},policy.enabled=false",
        ),
        (
            " --certificates --namespaces a",
            ",controller.certificates=true,controller.namespaces={a}",
        ),
        (
            " --certificates --aggregate-roles",
            ",controller.certificates=true,controller.aggregateClusterRoles=true",
        ),
    ] {
        let command = format!("manifests --image certkeel:dev -n home{flags}");
        let printed = parse_objects(&certkeel(&command, ""));
        let chart = render_chart(&format!(
            "any -n home --set image=certkeel:dev,controller.enabled=true{values}"
        ));

        // A chart leaves its Namespace to Helm.
        let (namespace, other_objects) = printed.split_first().unwrap();
        assert_eq!(namespace["kind"], "Namespace");
        assert_eq!(chart.len(), other_objects.len());
        for object in other_objects {
            assert!(chart.contains(object), "{object}");
        }
    }
}

#[test]
fn the_chart_places_the_controller_as_its_values_say() {
    let values = [
        "enabled=true",
        "replicaCount=3",
        "nodeSelector.pool=system",
        "tolerations[0].operator=Exists",
        "affinity.nodeAffinity.x=y",
        "priorityClassName=high",
        "imagePullSecrets[0].name=registry",
        "podLabels.team=a",
        "podAnnotations.note=b",
        "podDisruptionBudget.minAvailable=2",
    ];
    let values = values.map(|value| format!("controller.{value}")).join(",");
    let chart = render_chart(&format!("a --set {values}"));
    let deployment = &find(&chart, "Deployment")["spec"];
    assert_eq!(deployment["replicas"], 3);
    let labels = json!({"app.kubernetes.io/name": "certkeel-controller", "team": "a"});
    assert_eq!(
        deployment["template"]["metadata"],
        json!({"labels": labels, "annotations": {"note": "b"}})
    );
    for (field, expected) in [
        (
            "nodeSelector",
            json!({"kubernetes.io/os": "linux", "pool": "system"}),
        ),
        ("tolerations", json!([{"operator": "Exists"}])),
        ("affinity", json!({"nodeAffinity": {"x": "y"}})),
        ("priorityClassName", json!("high")),
        ("imagePullSecrets", json!([{"name": "registry"}])),
    ] {
        assert_eq!(pod_spec(&chart)[field], expected);
    }
    let budget = &find(&chart, "PodDisruptionBudget")["spec"];
    assert_eq!(
        [&budget["minAvailable"], &budget["maxUnavailable"]],
        [&json!(2), &json!(null)]
    );
    assert_eq!(budget["selector"], deployment["selector"]);

    let chart = render_chart(
        "a --set controller.enabled=true,controller.podDisruptionBudget.enabled=false",
    );
    assert!(
        chart
            .iter()
            .all(|object| object["kind"] != "PodDisruptionBudget")
    );
}

#[test]
fn the_chart_grants_a_restart_only_under_the_policy() {
    for values in ["policy.enabled=false", "policy.except={deployments}"] {
        let chart = render_chart(&format!("a --set webhook.image=x,{values}"));
        let rules = items(&find(&chart, "Role")["rules"]);
        let workload_rule = rules.last().unwrap();
        assert_eq!(workload_rule["verbs"], json!(["list", "watch"]));
        assert!(!json!(chart).to_string().contains("--restart-after"));
    }
}

#[test]
fn the_chart_refuses_wrong_values() {
    for (values, reason) in [
        ("validatng={a}", "validatng"),
        ("adopt=true,injectOnly=true", "exclude each other"),
        ("policy.except={pod}", "except"),
        ("image.repo=a", "repo"),
    ] {
        let output = helm_template(&format!("a --set {values}"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{values}");
        assert!(errors.contains(reason), "{values}: {errors}");
    }
}

#[test]
fn the_chart_takes_its_image_as_a_string_or_in_parts() {
    for (values, image) in [
        ("image=a/b:1", "a/b:1"),
        (
            "image.repository=a/b",
            concat!("a/b:", env!("CARGO_PKG_VERSION")),
        ),
        ("image.tag=2", "certkeel:2"),
    ] {
        let chart = render_chart(&format!("a --set controller.enabled=true,{values}"));
        assert_eq!(pod_spec(&chart)["containers"][0]["image"], image);
    }
}

#[test]
fn the_chart_monitors_its_own_pods_with_the_shipped_alerts() {
    let shipped_alerts = parse_objects(&read("config/monitoring/alerts.yaml"));
    for mode in [
        "controller.enabled=true",
        "controller.enabled=true,controller.readOnly=true",
        "webhook.image=x",
    ] {
        let chart = render_chart(&format!(
            "a --set {mode},podMonitor.enabled=true,prometheusRule.enabled=true"
        ));
        assert_eq!(
            find(&chart, "PodMonitor")["spec"]["selector"],
            find(&chart, "Deployment")["spec"]["selector"]
        );
        assert_eq!(find(&chart, "PrometheusRule")["spec"], shipped_alerts[0]);
    }
}
