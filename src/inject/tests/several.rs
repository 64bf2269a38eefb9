//! Several webhooks in one input.

use super::*;

#[test]
fn pods_that_only_share_the_labels_get_no_sidecar() {
    let pod = |name: &str, restart: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "hook"}},
            "spec": {"restartPolicy": restart, "containers": [{"name": "other"}]}})
    };
    let pods = [pod("test", "Never"), pod("worker", "Always")];
    let (output, notes) = convert(&edited_install(|all| all.extend(pods.clone())), &options());
    assert!(objects(&output).ends_with(&pods));
    assert_contains(&notes, &["also selects Pod worker"]);
    assert_lacks(&notes, &["Pod test"]);
}

/// Adds Service `other` with its own Deployment and configuration. `edit` gets those three.
fn with_other(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    edited_install(|all| {
        let twin = |object: &Value| {
            serde_json::from_str(&object.to_string().replace("\"hook\"", "\"other\"")).unwrap()
        };
        let mut theirs: Vec<Value> = ["Service", "Deployment", "ValidatingWebhookConfiguration"]
            .map(|kind| twin(first_of_kind(all, kind)))
            .into();
        first_of_kind(&mut theirs, "ValidatingWebhookConfiguration")["metadata"]["name"] =
            "other".into();
        pod_spec(&mut theirs)["serviceAccountName"] = "hook".into();
        edit(&mut theirs);
        all.extend(theirs);
    })
}

fn only(service: &str) -> Options {
    Options {
        services: vec![service.into()],
        ..options()
    }
}

fn policy_secrets(text: &str) -> Vec<String> {
    let policies = objects(text)
        .into_iter()
        .filter(|object| object.kind() == "ValidatingAdmissionPolicy");
    policies
        .map(|policy| {
            policy["spec"]["variables"][0]["expression"]
                .text()
                .to_owned()
        })
        .collect()
}

#[test]
fn two_services_on_one_pod_get_one_sidecar_whichever_is_named() {
    let text = with_other(|theirs| {
        theirs.retain(|object| object.kind() != "Deployment");
        first_of_kind(theirs, "Service")["spec"]["selector"]["app"] = "hook".into();
    });
    let output = convert(&text, &options()).0;
    let [flags] = &sidecars(&output)[..] else {
        panic!("{output}")
    };
    assert_eq!(
        ["shared-with", "validating"].map(|flag| flags.text(flag)),
        [Some("other"), Some("ns,other")]
    );
    assert_contains(&output, &["/readyz"]);
    assert_lacks(&output, &["cert-manager.io"]);
    assert_eq!(convert(&text, &only("hook")).0, output);
    assert_eq!(convert(&output, &only("other")).0, output);
}

#[test]
fn two_deployments_with_one_account_and_one_secret_get_a_secret_each_and_policies_for_both() {
    let text = with_other(|_| {});
    let (first, notes) = convert(&text, &only("hook"));
    assert_contains(&first, &["\"kind\":\"Certificate\""]);
    assert_contains(&notes, &["its issuer stays"]);
    for output in [
        convert(&first, &only("other")).0,
        convert(&text, &options()).0,
    ] {
        assert_eq!(policy_secrets(&output), [r#"["hook-tls","other-tls"]"#; 2]);
        assert_lacks(&output, &["cert-manager.io", "serving-cert"]);
    }
    assert!(
        refusal(&text, &with_flags(&[("validating", "a")]))
            .contains("which Service --validating is for")
    );
}

#[test]
fn a_policy_that_is_no_longer_wanted_goes_with_the_right_to_restart() {
    let (output, notes) = convert(
        &convert(&install(), &options()).0,
        &Options {
            no_policy: true,
            ..options()
        },
    );
    assert!(policy_secrets(&output).is_empty() && !output.contains("--restart-after"));
    assert!(notes.contains("validatingadmissionpolicybinding/certkeel.ns.hook"));
}

#[test]
fn a_refusal_names_the_services_that_can_be_converted() {
    let text =
        with_other(|theirs| pod_spec(theirs)["containers"][0]["image"] = "kruise-manager".into());
    assert!(refusal(&text, &options()).contains("pass --service hook\n"));
}

#[test]
fn an_entry_is_never_left_without_its_injector() {
    let text = edited_install(|all| {
        let entry = json!({"clientConfig": {"service": {"name": "elsewhere", "namespace": "ns"}}});
        first_of_kind(all, "ValidatingWebhookConfiguration")["webhooks"]
            .list()
            .push(entry);
    });
    assert!(refusal(&text, &options()).contains("also calls elsewhere.ns.svc"));
}

#[test]
fn every_workload_behind_a_service_must_mount_its_secret() {
    let text = edited_install(|all| {
        let mut green = vec![first_of_kind(all, "Deployment").clone()];
        green[0]["metadata"]["name"] = "green".into();
        pod_spec(&mut green)["volumes"][0]["secret"]["secretName"] = "green-cert".into();
        all.extend(green);
    });
    assert!(
        refusal(&text, &options())
            .contains("Deployment green, which does not mount Secret serving-cert")
    );
}
