//! Taking the old issuer out, or refusing where it would live on.

use super::*;

#[test]
fn a_cert_manager_chain_goes_and_untouched_documents_stay_byte_for_byte() {
    let (output, notes) = convert(&install(), &options());
    assert!(
        output.starts_with(install().split("---\n# The webhook").next().unwrap())
            && output.contains("# The webhook itself.")
    );
    assert!(
        !output.contains("cert-manager.io")
            && !output.contains("serving-cert")
            && !output.contains("--adopt")
    );
    assert!(
        notes.contains("-n ns certificate.cert-manager.io/root")
            && notes.contains("-n ns secret/serving-cert")
    );
    let mut all = objects(&output);
    let spec = spec(&mut all);
    assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o444);
    assert_eq!(
        (
            &spec["automountServiceAccountToken"],
            &spec["volumes"][0]["secret"]["optional"]
        ),
        (&json!(false), &json!(true))
    );
    assert!(
        output.contains("value: \"on\"")
            && output.contains("--health-addr=:9798")
            && !output.contains("--cert-name")
    );
}

#[test]
fn what_something_else_uses_stays() {
    let text = edited(|all| {
        all.push(json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "metrics"},
            "spec": {"secretName": "metrics", "issuerRef": {"name": "root"}}}));
    });
    let kept = names(&objects(&convert(&text, &options()).0));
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
    let text = edited(|all| {
        drop_cert_manager(all);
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
        names(&objects(&output))[3..],
        ["ValidatingWebhookConfiguration ns", "ClusterRole gen"]
    );
    assert!(
        [
            "--adopt",
            "--secret=serving-cert",
            "--cert-name=cert",
            "\"Ignore\""
        ]
        .iter()
        .all(|it| output.contains(it))
    );
}

#[test]
fn a_placeholder_bundle_goes_with_a_step_for_a_running_install() {
    let text = edited(|all| {
        one(all, "ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] =
            "Cg==".into();
    });
    let (output, notes) = convert(&text, &options());
    assert!(!output.contains("Cg==") && notes.contains("set-last-applied"));
}

#[test]
fn what_the_certificate_asks_for_becomes_flags() {
    let flags_for = |more: Value| {
        let text = edited(|all| json_patch::merge(serving_certificate(all), &more));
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
    let keystore = edited(|all| {
        serving_certificate(all)["keystores"] = json!({"jks": {"passwordSecretRef": {"name": "a"}}})
    });
    assert!(refusal(&keystore, &options()).contains("keystores"));
}

#[test]
fn a_certificate_that_only_an_annotation_names_loses_its_secret() {
    let text = edited(|all| all.retain(|it| !it["apiVersion"].text().starts_with("cert-manager")));
    let (output, notes) = convert(&text, &options());
    assert!(
        !output.contains("serving-cert")
            && !output.contains("--adopt")
            && output.contains("--key-encoding=pkcs1")
    );
    assert!(
        notes.contains("-n ns certificate.cert-manager.io/serving")
            && notes.contains("is not in the input")
    );
}

#[test]
fn with_inject_only_the_issuer_and_the_secret_stay() {
    let output = convert(&install(), &with_flags(&[("inject-only", "true")])).0;
    assert_eq!(names(&objects(&output)), names(&objects(&install())));
    assert_eq!(
        convert(&output, &options()).0,
        output,
        "a later run goes by the sidecar's flags"
    );
    assert!(
        output.contains("--secret=serving-cert")
            && !output.contains("inject-ca-from")
            && !output.contains("--adopt")
    );
}

#[test]
fn an_unknown_rotator_is_refused_wherever_it_runs_and_harmless_rights_pass_in_silence() {
    const BOTH: &[&str] = &["secrets", "validatingwebhookconfigurations"];
    let script = json!({"command": ["sh", "-c", "kubectl create secret tls serving-cert"]});
    for (suspect, account, rights, verdict) in [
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
            allow(all, account, rights);
        };
        let alone = edited(|all| {
            drop_cert_manager(all);
            add(all);
        });
        assert!(refusal(&alone, &options()).contains(verdict), "{verdict}");
        convert(&alone, &as_program("plain"));
        assert!(
            !convert(&edited(add), &options()).1.contains("Warnings"),
            "{verdict}"
        );
    }
}

#[test]
fn a_secret_that_also_carries_mtls_is_refused() {
    let with_peer = |port: &str| {
        edited(|all| {
            all.push(json!({"apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "proxy"},
                "spec": {"secretName": "proxy-cert", "issuerRef": {"name": "root"}}}));
            all.push(workload(
                "DaemonSet",
                "proxy",
                json!({"args": ["--secret", "proxy-cert"]}),
            ));
            one(all, "Service")["spec"]["ports"]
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
    let text = edited(|all| {
        let crd = "metadata:\n  annotations:\n    cert-manager.io/inject-ca-from: \"ns/serving\"";
        all.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "crds"}, "data": {"a": crd}}));
    });
    assert!(refusal(&text, &options()).contains("ConfigMap crds holds targets"));
    convert(&text, &with_flags(&[("crd", "things.example.com")]));
}
