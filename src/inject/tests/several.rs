//! Several webhooks in one input.

use super::*;

#[test]
fn pods_that_only_share_the_labels_get_no_sidecar() {
    let pod = |name: &str, restart: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": "hook"}},
            "spec": {"restartPolicy": restart, "containers": [{"name": "other"}]}})
    };
    let pods = [pod("test", "Never"), pod("worker", "Always")];
    let (output, notes) = convert(&edited(|all| all.extend(pods.clone())), &options());
    assert!(objects(&output).ends_with(&pods));
    assert!(
        notes.contains("also selects Pod worker") && !notes.contains("Pod test"),
        "{notes}"
    );
}

/// Adds Service `other` with an entry of its own. `edit` gets it, its Deployment and its configuration.
fn with_other(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    edited(|all| {
        let twin = |it: &Value| {
            serde_json::from_str(&it.to_string().replace("\"hook\"", "\"other\"")).unwrap()
        };
        let mut theirs: Vec<Value> = ["Service", "Deployment", "ValidatingWebhookConfiguration"]
            .map(|kind| twin(one(all, kind)))
            .into();
        one(&mut theirs, "ValidatingWebhookConfiguration")["metadata"]["name"] = "other".into();
        spec(&mut theirs)["serviceAccountName"] = "hook".into();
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
        .filter(|it| it.kind() == "ValidatingAdmissionPolicy");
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
        theirs.retain(|it| it.kind() != "Deployment");
        one(theirs, "Service")["spec"]["selector"]["app"] = "hook".into();
    });
    let output = convert(&text, &options()).0;
    let [flags] = &sidecars(&output)[..] else {
        panic!("{output}")
    };
    assert_eq!(
        ["shared-with", "validating"].map(|flag| flags.text(flag)),
        [Some("other"), Some("ns,other")]
    );
    assert!(output.contains("/readyz") && !output.contains("cert-manager.io"));
    assert_eq!(convert(&text, &only("hook")).0, output);
    assert_eq!(convert(&output, &only("other")).0, output);
}

#[test]
fn two_deployments_with_one_account_and_one_secret_get_a_secret_each_and_policies_for_both() {
    let text = with_other(|_| {});
    let (first, notes) = convert(&text, &only("hook"));
    assert!(first.contains("\"kind\":\"Certificate\"") && notes.contains("its issuer stays"));
    for output in [
        convert(&first, &only("other")).0,
        convert(&text, &options()).0,
    ] {
        assert_eq!(policy_secrets(&output), [r#"["hook-tls","other-tls"]"#; 2]);
        assert!(!output.contains("cert-manager.io") && !output.contains("serving-cert"));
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
        with_other(|theirs| spec(theirs)["containers"][0]["image"] = "kruise-manager".into());
    assert!(refusal(&text, &options()).contains("pass --service hook\n"));
}

#[test]
fn an_entry_is_never_left_without_its_injector() {
    let text = edited(|all| {
        let entry = json!({"clientConfig": {"service": {"name": "elsewhere", "namespace": "ns"}}});
        one(all, "ValidatingWebhookConfiguration")["webhooks"]
            .list()
            .push(entry);
    });
    assert!(refusal(&text, &options()).contains("also calls elsewhere.ns.svc"));
}

#[test]
fn every_workload_behind_a_service_must_mount_its_secret() {
    let text = edited(|all| {
        let mut green = vec![one(all, "Deployment").clone()];
        green[0]["metadata"]["name"] = "green".into();
        spec(&mut green)["volumes"][0]["secret"]["secretName"] = "green-cert".into();
        all.extend(green);
    });
    assert!(
        refusal(&text, &options())
            .contains("Deployment green, which does not mount Secret serving-cert")
    );
}
