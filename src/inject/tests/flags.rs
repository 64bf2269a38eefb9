//! The flags of `inject`, and the choices that they settle.

use super::*;

#[test]
fn each_ambiguity_names_the_flag_that_settles_it() {
    let settles = |flag: &str, text: String, options_with_flag: Options| {
        let Err(Error::Settings(message)) = inject(text.as_bytes(), &options()) else {
            panic!("{flag} was not needed")
        };
        assert!(message.ends_with(flag), "{message}");
        convert(&text, &options_with_flag);
    };
    let second_entry = |all: &mut Vec<Value>, service: Value| {
        first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"]
            .list()
            .push(json!({"clientConfig": {"service": service}}));
    };
    settles(
        "--namespace",
        install().replace(", namespace: ns", ""),
        Options {
            namespace: Some("ns".into()),
            ..options()
        },
    );
    let two_ports = edited_install(|all| {
        second_entry(all, json!({"name": "hook", "namespace": "ns", "port": 444}));
        first_of_kind(all, "Service")["spec"]["ports"]
            .list()
            .push(json!({"port": 444}));
    });
    settles(
        "--port",
        two_ports,
        Options {
            port: Some(8443),
            ..options()
        },
    );
    let twins = edited_install(|all| {
        let mut twin = pod_spec(all)["containers"][0].clone();
        twin["name"] = "twin".into();
        pod_spec(all)["containers"].list().push(twin);
    });
    settles(
        "--container",
        twins,
        Options {
            container: Some("twin".into()),
            ..options()
        },
    );
    let two_secrets = edited_install(|all| {
        drop_cert_manager(all);
        pod_spec(all)["volumes"]
            .list()
            .push(json!({"name": "more", "secret": {"secretName": "more-certs"}}));
        pod_spec(all)["containers"][0]["volumeMounts"]
            .list()
            .push(json!({"name": "more", "mountPath": "/more"}));
    });
    settles(
        "--secret",
        two_secrets,
        Options {
            secret: Some("serving-cert".into()),
            ..options()
        },
    );
}

#[test]
fn the_policy_leaves_alone_what_the_applications_own_roles_grant() {
    let guarded = |role: &str| {
        let text = edited_install(|all| {
            all.push(json!({"apiVersion": "v1", "kind": "Role", "metadata": {"name": "app"},
                "rules": [{"apiGroups": [""], "resources": ["pods"], "resourceNames": ["x"], "verbs": ["update"]}]}));
            all.push(json!({"apiVersion": "v1", "kind": "RoleBinding", "metadata": {"name": "app"},
                "roleRef": {"kind": "Role", "name": role}, "subjects": [{"kind": "ServiceAccount", "name": "hook"}]}));
        });
        let all = objects(&convert(&text, &options()).0);
        let rules = all
            .iter()
            .flat_map(|object| object["spec"]["matchConstraints"]["resourceRules"].items());
        rules
            .map(|rule| rule["resources"][0].text())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        guarded("app"),
        "secrets leases validatingwebhookconfigurations deployments"
    );
    assert_eq!(guarded("unknown"), "");
}

#[test]
fn a_refusal_prints_nothing_unless_forced_and_a_warning_is_fatal_when_strict() {
    let broken = edited_install(|all| {
        first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"][0] = json!({
            "clientConfig": {"service": {"name": "hook", "namespace": "ns"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
        })
    });
    assert!(refusal(&broken, &options()).contains("fails closed on the webhook's own Secrets"));
    let (_, notes) = convert(
        &broken,
        &Options {
            caution: Caution::Force,
            ..options()
        },
    );
    assert!(notes.contains("does not work until you mend this"));

    let strict = Options {
        caution: Caution::Strict,
        ..options()
    };
    let without_account =
        edited_install(|all| all.retain(|object| object.kind() != "ServiceAccount"));
    assert!(
        convert(&without_account, &options())
            .1
            .contains("Warnings:\n  service account hook is not in the input")
    );
    assert!(refusal(&without_account, &strict).contains("service account hook"));
    convert(&install(), &strict);
}

#[test]
fn flags_of_run_reach_the_sidecar_and_its_roles_also_on_a_second_run() {
    let late = edited_install(|all| {
        all.retain(|object| object.kind() != "ValidatingWebhookConfiguration")
    });
    let mut named = Options {
        services: vec!["hook".into()],
        ..options()
    };
    assert!(refusal(&late, &named).contains("name each with --validating"));
    named.run = with_flags(&[
        ("validating", "late"),
        ("health-addr", ":7000"),
        ("settle", "9s"),
    ])
    .run;
    let output = convert(&late, &named).0;
    assert_contains(
        &output,
        &["--validating=late", "\"port\": 7000", "--settle=9s"],
    );
    assert_eq!(
        first_of_kind(&mut objects(&output), "ClusterRole")["rules"][0]["resourceNames"],
        json!(["late"])
    );

    named.run = with_flags(&[("validating", "later"), ("settle", "8s")]).run;
    named.limits = Amounts::parse("limits", &["memory=8Mi".into()]).unwrap();
    let again = convert(&output, &named).0;
    let flags = sidecars(&again).remove(0);
    assert_eq!(flags.text("validating"), Some("late,later"));
    assert_eq!(flags.text("settle"), Some("8s"));
    assert_eq!(
        pod_spec(&mut objects(&again))["initContainers"][0]["resources"]["requests"]["memory"],
        "8Mi"
    );
}

#[test]
fn the_controller_gets_a_label_and_annotations_and_no_pod_changes() {
    let (output, notes) = convert(
        &install(),
        &Options {
            controller: true,
            ..options()
        },
    );
    let mut before = objects(&install());
    let mut after = objects(&output);
    assert_eq!(
        first_of_kind(&mut after, "Deployment"),
        first_of_kind(&mut before, "Deployment")
    );
    assert_eq!(app_object_names(&after).len(), after.len());
    let metadata = &first_of_kind(&mut after, "Service")["metadata"];
    assert_eq!(metadata["labels"]["certkeel.io/managed"], "true");
    let expected = json!({"certkeel.io/adopt": "true", "certkeel.io/key-encoding": "pkcs1",
        "certkeel.io/key-type": "rsa-2048", "certkeel.io/secret": "serving-cert"});
    assert_eq!(metadata["annotations"], expected);
    let (_, steps) = notes.split_once("before you apply").unwrap();
    let before_apply = steps.split("Once the").next().unwrap();
    assert_contains(
        before_apply,
        &[
            "certificate.cert-manager.io/serving",
            "certkeel.io/services=hook",
        ],
    );
    assert_lacks(&output, &["cert-manager.io"]);
    assert_lacks(&notes, &["secret/serving-cert"]);
}
