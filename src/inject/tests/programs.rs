//! Getting the files into the program.

use super::*;

#[test]
fn a_known_rotator_is_switched_off_and_a_second_service_costs_the_readiness_probe() {
    let text = edited_install(|all| {
        pod_spec(all)["containers"][0]["image"] = "example.com:5000/gatekeeper:v3".into();
        all.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "public"}, "spec": {"selector": {"app": "hook"}}}));
    });
    let output = convert(&text, &options()).0;
    assert_contains(&output, &["--disable-cert-rotation", "--client-auth"]);
    assert_lacks(&output, &["/readyz"]);
}

/// The webhook's container has these arguments and this writable mount, and no Secret.
fn unmounted(image: &str, args: &[&str], scratch: &str) -> String {
    edited_install(|all| {
        drop_cert_manager(all);
        let spec = pod_spec(all);
        spec["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
        let more = json!({"image": image, "args": args, "volumeMounts": [{"name": "scratch", "mountPath": scratch}]});
        json_patch::merge(&mut spec["containers"][0], &more);
    })
}

fn container(text: &str) -> Value {
    pod_spec(&mut objects(text))["containers"][0].take()
}

#[test]
fn an_image_is_known_under_any_registry_and_also_flattened() {
    let name = |image| Program::of_image(image).map(|program| program.name);
    for image in [
        "quay.io/metallb/controller:v1",
        "example.com:5000/metallb-controller@sha256:0",
        "a/metallb_controller",
    ] {
        assert_eq!(name(image), Some("metallb"));
    }
    assert_eq!(
        [
            "example.com/controller",
            "example.com/notgatekeeper",
            "kueue/other"
        ]
        .map(name),
        [None; 3]
    );
}

#[test]
fn a_volume_goes_where_the_flags_look_but_never_over_what_the_program_writes() {
    let reads = unmounted(
        "x",
        &["--cert-file=/certs/c.pem", "--key-file=/certs/k.pem"],
        "/tmp",
    );
    let output = convert(
        &reads,
        &Options {
            caution: Caution::Strict,
            ..options()
        },
    )
    .0;
    assert_eq!(
        container(&output)["volumeMounts"][1],
        json!({"name": "certkeel-tls", "mountPath": "/certs", "readOnly": true})
    );
    assert!(output.contains("--key-name=k.pem"));
    for (flag, why) in [
        ("--cert-dir=/tmp/certs", "seems to write its own"),
        ("--cert-dir=/tmp", "must not cover"),
        ("--cert-file=/app/c.pem", "must not cover"),
    ] {
        assert!(
            refusal(&unmounted("x", &[flag], "/tmp"), &options()).contains(why),
            "{flag}"
        );
    }
    let told = Options {
        cert_dir: Some("/tmp/certs".into()),
        ..options()
    };
    assert_eq!(
        container(&convert(&unmounted("x", &[], "/tmp"), &told).0)["volumeMounts"][1]["mountPath"],
        "/tmp/certs"
    );
}

#[test]
fn verification_is_turned_on_only_for_a_program_that_is_told_to_serve_the_files() {
    let insecure = |image: &str| {
        let api = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "a"},
            "spec": {"insecureSkipTLSVerify": true, "service": {"name": "hook", "namespace": "ns"}}});
        format!("{}{api}\n", unmounted(image, &[], "/tmp"))
    };
    assert!(refusal(&insecure("mirror/a"), &options()).contains("gets one in some other way"));
    for (text, options) in [
        (insecure("metrics-server"), options()),
        (insecure("mirror/a"), as_program("metrics-server")),
    ] {
        let output = convert(&text, &options).0;
        assert_eq!(
            container(&output)["args"][0],
            "--tls-cert-file=/var/run/certkeel/tls.crt"
        );
        assert!(
            first_of_kind(&mut objects(&output), "APIService")["spec"]["insecureSkipTLSVerify"]
                .is_null()
        );
    }
}

#[test]
fn a_rotator_is_switched_off_in_its_configuration_file() {
    let text = |with_file: bool| {
        edited_install(|all| {
            drop_cert_manager(all);
            pod_spec(all)["volumes"]
                .list()
                .push(json!({"name": "config", "configMap": {"name": "config"}}));
            let data = json!({"a.yaml": "kind: Configuration\nport: 1\n"});
            all.extend(with_file.then(
                || json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": data}),
            ));
        })
    };
    let output = convert(&text(true), &as_program("kueue")).0;
    let file = first_of_kind(&mut objects(&output), "ConfigMap")["data"]["a.yaml"].take();
    assert_eq!(
        file,
        "kind: Configuration\nport: 1\ninternalCertManagement:\n  enable: false\n"
    );
    assert_eq!(container(&output)["volumeMounts"].items().len(), 3);
    assert!(refusal(&text(false), &as_program("kueue")).contains("add that ConfigMap"));
}

#[test]
fn a_rotator_in_another_workload_is_removed_or_narrowed() {
    let beside = |container: Value| {
        edited_install(|all| {
            drop_cert_manager(all);
            all.push(workload("Deployment", "keeper", container));
        })
    };
    let (output, notes) = convert(
        &beside(json!({"args": ["certcontroller"]})),
        &as_program("external-secrets"),
    );
    assert_lacks(&output, &["keeper"]);
    assert_contains(&output, &["--cert-lifetime=365d"]);
    assert!(notes.contains(
        "before you apply:\n  kubectl delete --ignore-not-found -n ns deployment.apps/keeper"
    ));

    let keda = |tag: &str| {
        beside(
            json!({"name": "a", "image": format!("keda:{tag}"), "args": ["--enable-cert-rotation=true"]}),
        )
    };
    let output = convert(&keda("2.17.1"), &as_program("keda-admission")).0;
    assert_contains(
        &output,
        &["--enable-webhook-patching=false", "--secret=hook-tls"],
    );
    assert!(refusal(&keda("2.16.0"), &as_program("keda-admission")).contains("upgrade it to 2.17"));
}

#[test]
fn a_program_that_reads_its_secret_once_gets_no_volume_and_must_be_restartable() {
    let text = unmounted(
        "spark-operator",
        &["--webhook-secret-name", "its-own"],
        "/tmp",
    );
    let output = convert(&text, &options()).0;
    let flags = sidecars(&output).remove(0);
    assert_eq!(
        ["secret", "key-encoding", "cert-dir"].map(|flag| flags.text(flag)),
        [Some("its-own"), Some("pkcs1"), None]
    );
    assert_eq!(container(&output)["args"][2], "--enable-cert-manager=true");
    assert!(
        refusal(
            &text,
            &Options {
                no_policy: true,
                ..options()
            }
        )
        .contains("its leaf would expire")
    );
}

#[test]
fn a_secret_that_is_for_something_else_is_never_taken_for_the_webhooks() {
    let text = edited_install(|all| {
        drop_cert_manager(all);
        pod_spec(all)["volumes"][0]["secret"] = json!({"secretName": "db-client-cert"});
        pod_spec(all)["containers"][0]["args"] = json!([]);
    });
    assert!(
        refusal(&text, &options())
            .contains("db-client-cert does not look like a serving certificate")
    );
    let output = convert(
        &text,
        &Options {
            secret: Some("fresh".into()),
            ..options()
        },
    )
    .0;
    assert_eq!(
        pod_spec(&mut objects(&output))["volumes"][0]["secret"],
        json!({"secretName": "db-client-cert"})
    );
}

#[test]
fn vaults_injector_is_pointed_at_the_files_by_variables_and_makes_none() {
    let mut all = objects(&unmounted(
        "hashicorp/vault-k8s:1.7",
        &["agent-inject"],
        "/tmp",
    ));
    pod_spec(&mut all)["containers"][0]["env"] = json!([
        {"name": "AGENT_INJECT_TLS_AUTO", "value": "ns"},
        {"name": "AGENT_INJECT_TLS_AUTO_HOSTS", "value": "hook.ns.svc"},
    ]);
    let converted = container(&convert(&as_text(&all), &options()).0);
    let expected = json!([
        {"name": "AGENT_INJECT_TLS_CERT_FILE", "value": "/var/run/certkeel/tls.crt"},
        {"name": "AGENT_INJECT_TLS_KEY_FILE", "value": "/var/run/certkeel/tls.key"},
    ]);
    assert_eq!(converted["env"], expected);
    assert_eq!(converted["args"], json!(["agent-inject"]));
}

#[test]
fn the_images_that_programs_publish_are_known() {
    for (image, name) in [
        (
            "example.com/oss/azure/workload-identity/webhook:v1.5.1",
            "azure-workload-identity",
        ),
        (
            "example.com/kubeflow/trainer/trainer-controller-manager:v2.2.0",
            "kubeflow-trainer",
        ),
        (
            "example.com/prometheus-adapter/prometheus-adapter:v0.12.0",
            "prometheus-adapter",
        ),
    ] {
        assert_eq!(Program::of_image(image).unwrap().name, name);
    }
}
