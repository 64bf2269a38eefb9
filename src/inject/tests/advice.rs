//! Inputs that are not converted as they are. Each test follows the advice that it gets, and checks
//! that the result works or is refused again.

use super::*;

fn strict(options: Options) -> Options {
    Options {
        caution: Caution::Strict,
        ..options
    }
}

/// An install whose program may write its Secret and its configuration, and has no other issuer.
fn with_rotator(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    edited_install(|all| {
        drop_cert_manager(all);
        allow(all, "hook", &["secrets", "validatingwebhookconfigurations"]);
        edit(all);
    })
}

#[test]
fn a_switch_that_the_manifests_show_is_named_and_setting_it_is_enough() {
    let in_flag = |value: bool| {
        with_rotator(|all| {
            let args = pod_spec(all)["containers"][0]["args"].list();
            args.push(format!("--enable-cert-rotation={value}").into());
        })
    };
    assert_contains(
        &refusal(&in_flag(true), &options()),
        &["Set --enable-cert-rotation=false"],
    );
    convert(&in_flag(false), &strict(options()));

    let in_file = |value: bool| {
        with_rotator(|all| {
            pod_spec(all)["volumes"]
                .list()
                .push(json!({"name": "c", "configMap": {"name": "c"}}));
            let data =
                json!({"c.yaml": format!("certManagement: {{enable: {value}, name: stays}}")});
            all.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}));
        })
    };
    assert_contains(
        &refusal(&in_file(true), &options()),
        &["Set certManagement.enable to false in ConfigMap c"],
    );
    convert(&in_file(false), &strict(options()));
    let (output, _) = convert(&in_file(true), &as_program("kubeflow-trainer"));
    assert_contains(&output, &["enable: false", "name: stays"]);
}

#[test]
fn a_rotator_that_mounts_nothing_is_left_to_assist() {
    let text = with_rotator(|all| pod_spec(all)["volumes"] = json!([]));
    let message = refusal(&text, &options());
    assert_contains(&message, &["--unmanaged assist"]);
    assert_lacks(&message, &["--program plain"]);
}

#[test]
fn a_rotator_that_makes_its_target_at_run_time_is_refused_again_once_that_is_named() {
    let text =
        with_rotator(|all| all.retain(|object| object.kind() != "ValidatingWebhookConfiguration"));
    assert_contains(&refusal(&text, &options()), &["--validating"]);
    let for_controller = Options {
        controller: true,
        ..options()
    };
    for mut options in [with_flags(&[("validating", "made")]), for_controller] {
        options.services = vec!["hook".into()];
        assert_contains(&refusal(&text, &options), &["seems to rotate"]);
    }
}

#[test]
fn a_program_that_could_renew_a_shipped_certificate_gets_a_warning() {
    let text = with_rotator(|all| {
        first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] =
            "eA==".into();
        let data = json!({"tls.crt": "x", "tls.key": "x"});
        all.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "serving-cert"}, "stringData": data}));
    });
    assert_contains(
        &refusal(&text, &strict(options())),
        &["may renew the certificate"],
    );
    convert(&text, &strict(as_program("plain")));
}

#[test]
fn a_secret_that_only_a_role_names_is_refused_until_the_user_picks_its_name() {
    let named_by_role = edited_install(|all| {
        allow(all, "hook", &["secrets"]);
        let rule = &mut first_of_kind(all, "ClusterRole")["rules"][0];
        rule["verbs"] = json!(["get"]);
        rule["resourceNames"] = json!(["serving-cert"]);
    });
    let with_secret = |name: &str, flags: &[(&str, &str)]| Options {
        secret: Some(name.into()),
        ..with_flags(flags)
    };
    let advice = [
        "pass --secret serving-cert --adopt",
        "pass --secret hook-tls",
    ];
    assert_contains(&refusal(&named_by_role, &options()), &advice);

    let (output, notes) = convert(
        &named_by_role,
        &with_secret("serving-cert", &[("adopt", "true")]),
    );
    assert_contains(&output, &["--secret=serving-cert"]);
    let first_step = "before you apply:\n  kubectl delete --ignore-not-found -n ns certificate.cert-manager.io/serving";
    assert_contains(&notes, &[first_step]);

    for (text, name) in [(&named_by_role, "hook-tls"), (&install(), "serving-cert")] {
        let (output, _) = convert(text, &strict(with_secret(name, &[])));
        assert_contains(&output, &["--secret=hook-tls"]);
    }
}

#[test]
fn a_program_that_reads_a_keystore_is_refused_with_or_without_the_certificates_field() {
    let by_items = edited_install(|all| {
        pod_spec(all)["volumes"][0]["secret"]["items"] =
            json!([{"key": "keystore.p12", "path": "store"}]);
    });
    let by_flag = edited_install(|all| {
        pod_spec(all)["volumes"][0]["secret"].take_out("", "items");
        pod_spec(all)["containers"][0]["args"] = json!(["--store=/certs/keystore.p12"]);
    });
    for text in [by_items, by_flag] {
        assert_contains(
            &refusal(&text, &as_program("plain")),
            &["reads keystore.p12", "--inject-only"],
        );
        let (output, _) = convert(&text, &with_flags(&[("inject-only", "true")]));
        assert_contains(&output, &["\"Certificate\""]);
    }
}

#[test]
fn a_ca_in_a_second_secret_gets_a_warning_until_the_flag_points_at_certkeels() {
    let with_flag = |flag: &str| {
        edited_install(|all| {
            drop_cert_manager(all);
            let spec = pod_spec(all);
            spec["volumes"][0]["secret"]["items"] = json!([]);
            spec["volumes"]
                .list()
                .push(json!({"name": "ca", "secret": {"secretName": "old"}}));
            let container = &mut spec["containers"][0];
            container["volumeMounts"]
                .list()
                .push(json!({"name": "ca", "mountPath": "/ca"}));
            container["args"] = json!([flag]);
        })
    };
    let options = Options {
        secret: Some("serving-cert".into()),
        ..strict(as_program("plain"))
    };
    let message = refusal(&with_flag("--ca-cert-path=/ca/tls.crt"), &options);
    assert_contains(&message, &["read the key ca.crt from volume certs"]);
    convert(&with_flag("--ca-cert-path=/certs/ca.crt"), &options);
    let for_etcd = with_flag("--etcd-ca-file=/ca/tls.crt");
    convert(&for_etcd, &options);
    // The name alone tells, where the path is a default in the program's code.
    let by_name = with_flag("--verbose").replace("\"old\"", "\"serving-ca\"");
    assert_contains(&refusal(&by_name, &options), &["CA from Secret serving-ca"]);
}

#[test]
fn targets_outside_the_input_are_mentioned_until_one_is_named() {
    assert_contains(&convert(&install(), &options()).1, &["outside this input"]);
    let (output, notes) = convert(&install(), &with_flags(&[("crd", "a.example.com")]));
    assert_contains(&output, &["--crd=a.example.com"]);
    assert_lacks(&notes, &["outside this input"]);
}

#[test]
fn certgens_key_names_with_no_job_in_sight_get_a_warning() {
    let text = edited_install(|all| {
        drop_cert_manager(all);
        pod_spec(all)["volumes"][0]["secret"]["items"] = json!([]);
        pod_spec(all)["containers"][0]["args"] =
            json!(["--cert-file=/certs/cert", "--key-file=/certs/key"]);
    });
    assert_contains(&refusal(&text, &strict(options())), &["Helm 3 hides hooks"]);
    convert(&text, &strict(as_program("plain")));
}

#[test]
fn a_label_that_pods_get_at_run_time_does_not_hide_their_workload() {
    let with_selector = |selector: Value| {
        edited_install(|all| first_of_kind(all, "Service")["spec"]["selector"] = selector)
    };
    let (output, notes) = convert(
        &with_selector(json!({"app": "hook", "role": "leader"})),
        &options(),
    );
    assert_eq!(sidecars(&output).len(), 1);
    assert_contains(&notes, &["get that label at run time"]);
    for selector in [
        json!({"role": "leader"}),
        json!({"app": "other", "role": "leader"}),
    ] {
        assert_contains(
            &refusal(&with_selector(selector), &options()),
            &["selects no workload"],
        );
    }
}

#[test]
fn a_hook_that_would_block_the_controllers_lease_gets_a_warning_until_it_exempts_its_namespace() {
    let exempting = |namespaces: Value| {
        edited_install(|all| {
            let hook = &mut first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"][0];
            hook["objectSelector"] = json!({});
            hook["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}]);
            let term = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces});
            hook["namespaceSelector"] = json!({"matchExpressions": [term]});
        })
    };
    let options = strict(Options {
        controller: true,
        ..options()
    });
    assert_contains(
        &refusal(&exempting(json!(["ns"])), &options),
        &["values: [certkeel-system]"],
    );
    convert(&exempting(json!(["ns", "certkeel-system"])), &options);
}

#[test]
fn a_certificate_that_is_also_read_as_a_ca_does_not_name_the_cas_key() {
    let text = edited_install(|all| {
        pod_spec(all)["volumes"][0]["secret"]["items"] = json!([]);
        pod_spec(all)["containers"][0]["args"] = json!([
            "--cert-file=/certs/tls.crt",
            "--key-file=/certs/tls.key",
            "--ca-file=/certs/tls.crt"
        ]);
    });
    let (output, notes) = convert(&text, &options());
    assert_lacks(&output, &["--ca-name"]);
    assert_contains(&notes, &["point that flag at the key ca.crt"]);

    let followed = text.replace("--ca-file=/certs/tls.crt", "--ca-file=/certs/ca.crt");
    convert(&followed, &strict(options()));
}

#[test]
fn mounting_the_ca_of_the_old_issuer_gets_a_warning() {
    let text = edited_install(|all| {
        let spec = pod_spec(all);
        spec["volumes"]
            .list()
            .push(json!({"name": "other", "secret": {"secretName": "root-ca"}}));
        spec["containers"][0]["volumeMounts"]
            .list()
            .push(json!({"name": "other", "mountPath": "/other"}));
    });
    assert_contains(
        &refusal(&text, &strict(options())),
        &["CA from Secret root-ca"],
    );
}

#[test]
fn a_secret_that_a_configuration_file_names_is_refused_until_the_user_picks_its_name() {
    let with_file = |line: &str| {
        edited_install(|all| {
            pod_spec(all)["volumes"]
                .list()
                .push(json!({"name": "c", "configMap": {"name": "c"}}));
            all.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"file": line}}));
        })
    };
    let keeping_name = Options {
        secret: Some("serving-cert".into()),
        ..with_flags(&[("adopt", "true")])
    };
    for line in ["secretName: serving-cert", "tls_secret = \"serving-cert\""] {
        let advice = ["ConfigMap c names", "pass --secret serving-cert --adopt"];
        assert_contains(&refusal(&with_file(line), &options()), &advice);
        let (output, _) = convert(&with_file(line), &keeping_name);
        assert_contains(&output, &["--secret=serving-cert"]);
    }
    convert(
        &with_file("secretDir: /etc/serving-cert"),
        &strict(options()),
    );
}

#[test]
fn adopt_alone_says_how_to_keep_the_secret() {
    let (_, notes) = convert(&install(), &with_flags(&[("adopt", "true")]));
    assert_contains(&notes, &["pass both --secret serving-cert and --adopt"]);
}

#[test]
fn leader_election_gets_a_warning_until_its_role_is_in_the_input() {
    let electing = |resources: &[&str]| {
        edited_install(|all| {
            pod_spec(all)["containers"][0]["args"]
                .list()
                .push("--leader-elect".into());
            allow(all, "hook", resources);
            first_of_kind(all, "ClusterRole")["rules"][0]["verbs"] = json!(["create"]);
        })
    };
    let message = refusal(&electing(&["configmaps"]), &strict(options()));
    assert_contains(&message, &["would refuse that Lease"]);
    convert(&electing(&["leases"]), &strict(options()));
}
