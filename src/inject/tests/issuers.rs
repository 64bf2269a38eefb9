//! Taking the old issuer out, or refusing where it would live on.

use super::*;

#[test]
fn a_cert_manager_chain_goes_and_untouched_documents_stay_byte_for_byte() {
    let (output, notes) = convert(&install(), &options());
    let input = install();
    let (untouched, _) = input.split_once("---\n# The webhook").unwrap();
    assert!(output.starts_with(untouched));
    assert!(output.contains("# The webhook itself."));
    assert_lacks(&output, &["cert-manager.io", "serving-cert", "--adopt"]);
    assert_contains(
        &notes,
        &[
            "-n ns certificate.cert-manager.io/root",
            "-n ns secret/serving-cert",
        ],
    );
    let mut all = objects(&output);
    let spec = pod_spec(&mut all);
    assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o444);
    assert_eq!(spec["volumes"][0]["secret"]["optional"], true);
    assert_eq!(spec["automountServiceAccountToken"], false);
    assert_contains(&output, &["value: \"on\"", "--health-addr=:9798"]);
    assert_lacks(&output, &["--cert-name"]);
}

#[test]
fn what_something_else_uses_stays() {
    let text = edited_install(|all| {
        all.push(json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "metrics"},
            "spec": {"secretName": "metrics", "issuerRef": {"name": "root"}}}));
    });
    let kept = app_object_names(&objects(&convert(&text, &options()).0));
    assert_eq!(
        kept[3..7],
        [
            "Issuer self-signed",
            "Certificate root",
            "Issuer root",
            "ValidatingWebhookConfiguration ns"
        ]
    );
}

#[test]
fn certgen_goes_with_its_own_rbac_and_leaves_its_failure_policy_and_key_names() {
    let text = edited_install(|all| {
        drop_cert_manager(all);
        let items = &mut pod_spec(all)["volumes"][0]["secret"]["items"];
        items[0]["key"] = "cert".into();
        items[1]["key"] = "key".into();
        let job = |name: &str, args: Value| {
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
            "spec": {"template": {"spec": {"serviceAccountName": "gen", "containers": [{"args": args}]}}}})
        };
        let rbac = |kind: &str, name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
        let mut binding = rbac("ClusterRoleBinding", "ns");
        binding["roleRef"] = json!({"kind": "ClusterRole", "name": "ns"});
        binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "gen", "namespace": "ns"}]);
        all.extend([
            job(
                "make",
                json!([
                    "create",
                    "--host=hook,hook.ns.svc",
                    "--secret-name",
                    "serving-cert"
                ]),
            ),
            job(
                "fix",
                json!([
                    "patch",
                    "--webhook-name=ns",
                    "--secret-name=serving-cert",
                    "--patch-failure-policy=Ignore"
                ]),
            ),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "gen"}}),
            binding,
            rbac("ClusterRole", "ns"),
            rbac("ClusterRole", "gen"),
        ]);
    });
    let output = convert(&text, &options()).0;
    assert_eq!(
        app_object_names(&objects(&output))[3..],
        ["ValidatingWebhookConfiguration ns", "ClusterRole gen"]
    );
    assert_contains(
        &output,
        &[
            "--adopt",
            "--secret=serving-cert",
            "--cert-name=cert",
            "\"Ignore\"",
        ],
    );
}

#[test]
fn a_placeholder_bundle_goes_with_a_step_for_a_running_install() {
    let text = edited_install(|all| {
        first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] =
            "Cg==".into();
    });
    let (output, notes) = convert(&text, &options());
    assert_lacks(&output, &["Cg=="]);
    assert_contains(&notes, &["set-last-applied"]);
}

#[test]
fn what_the_certificate_asks_for_becomes_flags() {
    let flags_for = |more: Value| {
        let text = edited_install(|all| json_patch::merge(serving_certificate(all), &more));
        let flags = sidecars(&convert(&text, &options()).0).remove(0);
        [
            "key-type",
            "key-encoding",
            "cert-lifetime",
            "ca-lifetime",
            "ip-address",
        ]
        .map(|flag| flags.text(flag).unwrap_or("-").to_owned())
        .join(" ")
    };
    assert_eq!(flags_for(json!({})), "rsa-2048 pkcs1 - - -");
    let key = json!({"algorithm": "ECDSA", "size": 384, "encoding": "PKCS8"});
    let more = json!({"duration": "8760h0m0s", "privateKey": key, "ipAddresses": ["10.0.0.1"]});
    assert_eq!(flags_for(more), "ecdsa-p384 - 365d 1095d 10.0.0.1");
    assert_eq!(
        flags_for(json!({"duration": "1h0.5s"})),
        "rsa-2048 pkcs1 1h 500ms - -"
    );
    let keystore = edited_install(|all| {
        serving_certificate(all)["keystores"] = json!({"jks": {"passwordSecretRef": {"name": "a"}}})
    });
    assert!(refusal(&keystore, &options()).contains("keystores"));
}

#[test]
fn a_certificate_that_only_an_annotation_names_loses_its_secret() {
    let text = edited_install(|all| {
        all.retain(|object| !object["apiVersion"].text().starts_with("cert-manager"))
    });
    let (output, notes) = convert(&text, &options());
    assert_lacks(&output, &["serving-cert", "--adopt"]);
    assert_contains(&output, &["--key-encoding=pkcs1"]);
    assert_contains(
        &notes,
        &[
            "-n ns certificate.cert-manager.io/serving",
            "is not in the input",
        ],
    );
}

#[test]
fn with_inject_only_the_issuer_and_the_secret_stay() {
    let output = convert(&install(), &with_flags(&[("inject-only", "true")])).0;
    assert_eq!(
        app_object_names(&objects(&output)),
        app_object_names(&objects(&install()))
    );
    assert_eq!(
        convert(&output, &options()).0,
        output,
        "a later run goes by the sidecar's flags"
    );
    assert_contains(&output, &["--secret=serving-cert"]);
    assert_lacks(&output, &["inject-ca-from", "--adopt"]);
}

#[test]
fn an_unknown_rotator_is_refused_wherever_it_runs_and_harmless_permissions_pass_in_silence() {
    const BOTH: &[&str] = &["secrets", "validatingwebhookconfigurations"];
    let script = json!({"command": ["sh", "-c", "kubectl create secret tls serving-cert"]});
    for (suspect, account, resources, message) in [
        (None, "hook", BOTH, "Deployment hook seems to rotate"),
        (
            Some(workload("Deployment", "keeper", json!({}))),
            "keeper",
            BOTH,
            "Deployment keeper seems to rotate",
        ),
        (
            Some(workload("Job", "maker", json!({}))),
            "maker",
            &["secrets"],
            "Job maker seems to make",
        ),
        (
            Some(workload("CronJob", "maker", script)),
            "maker",
            &[],
            "CronJob maker seems to make",
        ),
    ] {
        let add = |all: &mut Vec<Value>| {
            all.extend(suspect.clone());
            allow(all, account, resources);
        };
        let alone = edited_install(|all| {
            drop_cert_manager(all);
            add(all);
        });
        assert!(refusal(&alone, &options()).contains(message), "{message}");
        convert(&alone, &as_program("plain"));
        assert!(
            !convert(&edited_install(add), &options())
                .1
                .contains("Warnings"),
            "{message}"
        );
    }
}

#[test]
fn a_secret_that_also_carries_mtls_is_refused() {
    let with_peer = |port: &str| {
        edited_install(|all| {
            all.push(json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "proxy"},
                "spec": {"secretName": "proxy-cert", "issuerRef": {"name": "root"}}}));
            all.push(workload(
                "DaemonSet",
                "proxy",
                json!({"args": ["--secret", "proxy-cert"]}),
            ));
            first_of_kind(all, "Service")["spec"]["ports"]
                .list()
                .push(json!({"name": port, "port": 18000}));
        })
    };
    assert!(
        refusal(&with_peer("xds"), &options()).contains("mTLS with the users of Secret proxy-cert")
    );
    assert!(
        convert(&with_peer("metrics"), &options())
            .1
            .contains("no longer share a CA")
    );
}

#[test]
fn a_target_inside_another_object_must_be_named() {
    let text = edited_install(|all| {
        let crd = "metadata:\n  annotations:\n    cert-manager.io/inject-ca-from: \"ns/serving\"";
        all.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "crds"}, "data": {"a": crd}}));
    });
    assert!(refusal(&text, &options()).contains("ConfigMap crds holds targets"));
    convert(&text, &with_flags(&[("crd", "things.example.com")]));
}
