//! A user who may only edit a Service must not gain access to anything else through the controller.
//! The admission policy also limits what the controller itself may write.

use crate::support::*;

#[test]
fn no_annotation_or_selector_reaches_another_secret_pod_url_or_name() {
    let hook = TestWebhook::running_under_controller("consent", 1, "");

    // The user controls the Service `evil`. None of these Secrets is theirs.
    let mut objects = hook.sibling("evil");
    objects.retain(|object| object["kind"] != "Deployment");
    apply(&objects);
    let evil = "services/evil";
    let ca = new_ca("/CN=ca", P256, None);
    hook.put_secret("password", &[("word", "secret")]);
    hook.put_secret("trap-ca", &[("word", "secret")]);
    hook.put_secret("my-ca", &[("tls.crt", &ca.cert), ("tls.key", &ca.key)]);
    let protected_data = || {
        ["password", "trap-ca", "my-ca", "hook-tls"]
            .map(|name| get(&hook.path(&format!("secrets/{name}")))["data"].take())
    };
    let before = protected_data();
    let traffic = Traffic::start(&hook);

    // The Service names other Secrets as its serving Secret.
    hook.annotate(evil, "adopt", "true");
    hook.annotate(evil, "secret", "password");
    hook.label_for_controller("evil");
    for (secret, refused) in [
        ("password", "password"),
        ("hook-tls", "hook-tls"),
        ("trap", "trap-ca"),
    ] {
        hook.annotate(evil, "secret", secret);
        hook.wait_for_warning(
            "evil",
            "ConsentMissing",
            &format!("Secret {refused} does not allow"),
        );
    }
    hook.annotate(evil, "secret", "../other/secret");
    hook.wait_for_warning("evil", "InvalidAnnotation", "certkeel.io/secret");

    // It names a CA that it may not use, and then names that the CA may not sign.
    let annotations = json!({
        "certkeel.io/secret": "evil-tls",
        "certkeel.io/adopt": null,
        "certkeel.io/ca-secret": "my-ca",
        "certkeel.io/dns-name": "bank.example.com",
    });
    patch(
        &hook.path(evil),
        json!({"metadata": {"annotations": annotations}}),
    );
    hook.wait_for_warning(
        "evil",
        "ConsentMissing",
        "Secret my-ca does not allow Service evil",
    );
    hook.annotate("secrets/my-ca", "services", "evil");
    hook.wait_for_warning(
        "evil",
        "ConsentMissing",
        "to sign the name bank.example.com",
    );
    hook.annotate(evil, "cluster-domain", "example.org");
    hook.annotate("secrets/my-ca", "allowed-names", "*.example.com");
    hook.wait_for_warning("evil", "ConsentMissing", "svc.example.org");
    assert_eq!(hook.secret_value("evil-tls", "tls.crt"), "");

    // It selects Pods that do not mount its Secret, and names the host of someone else's entry.
    let bank = hook.sibling_configuration("bank");
    let mut foreign = hook.configuration("Validating", &bank);
    foreign["webhooks"][0]["clientConfig"] = json!({"url": "https://bank.example.com/"});
    create(VALIDATING, &foreign);
    patch(
        &hook.path(evil),
        json!({"spec": {"selector": {"app": "hook"}}}),
    );
    hook.annotate(evil, "restart-after", "1s");
    hook.annotate(evil, "cluster-domain", Value::Null);
    wait_until("its own leaf", || {
        !hook.secret_value("evil-tls", "tls.crt").is_empty()
    });
    traffic.wait_for_requests(60);
    assert!(
        !hook.pods()[0]["metadata"]["annotations"]
            .to_string()
            .contains("evil")
    );
    assert_eq!(
        (
            bundle_of(&format!("{VALIDATING}/{bank}")),
            hook.restarted_for()
        ),
        (vec![], Value::Null)
    );
    assert_eq!(protected_data(), before);

    // The entry gets the bundle only once its own configuration names the Service.
    patch(
        &format!("{VALIDATING}/{bank}"),
        json!({"metadata": {"annotations": {"certkeel.io/service": format!("{}/evil", hook.ns)}}}),
    );
    wait_until("the entry that was handed over", || {
        bundle_of(&format!("{VALIDATING}/{bank}")) == [ca.der()]
    });
    traffic.assert_none_failed();

    // The controller never asked for these resources outside its namespace.
    for request in hook.audit_log() {
        let resource = text(&request["objectRef"]["resource"]);
        if matches!(resource, "secrets" | "pods" | "services") {
            assert_eq!(request["objectRef"]["namespace"], hook.ns, "{request}");
        }
    }
}

#[test]
fn the_policy_refuses_every_write_that_the_controller_has_no_need_of() {
    let mut hook = TestWebhook::new("narrow", Mode::Bare, 1, "");
    hook.extra_objects = vec![hook.crd("things", Conversion::Webhook), hook.api_service()];
    hook.install_under_controller(1);
    hook.put_secret("password", &[("word", "secret")]);
    create(
        &hook.path("services"),
        &json!({"metadata": {"name": "other"}, "spec": {"ports": [{"port": 1}]}}),
    );

    // All writes below are dry runs as the controller's ServiceAccount.
    let as_controller = |method: &str, path: &str, body: &Value| {
        call_as(
            Some(&hook.controller_account()),
            method,
            &format!("{path}?dryRun=All"),
            Some(body),
        )
    };
    let try_patch = |object: &str, change: Value| {
        let path = if object.starts_with('/') {
            object.to_owned()
        } else {
            hook.path(object)
        };
        as_controller("PATCH", &path, &change)
    };
    let annotation = |key: &str| json!({"metadata": {"annotations": {key: "x"}}});
    let template = |change: Value| json!({"spec": {"template": change}});
    let set = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let pod = format!("pods/{}", name(&hook.pods()[0]));
    let own_pod = format!("pods/{}", name(&hook.controller_pods()[0]));
    let configuration = hook.configuration_path();
    let deployment = hook.deployment_path();
    let crd = format!("{CRDS}/things.{}.example.com", hook.ns);
    let api = format!("{API_SERVICES}/v1.api.{}.example.com", hook.ns);

    let new_owner = json!({"apiVersion": "v1", "kind": "Service", "name": "other", "uid": "other"});

    // It may restart a workload, wake a Pod and give up owning a Secret.
    try_patch(
        "secrets/hook-tls",
        json!({"metadata": {"ownerReferences": null}}),
    )
    .unwrap();
    try_patch(
        deployment.as_str(),
        template(annotation("certkeel.io/restarted-for")),
    )
    .unwrap();
    try_patch(&pod, annotation("certkeel.io/wake")).unwrap();

    // It may change nothing else.
    for (object, change) in [
        (
            deployment.as_str(),
            set("/spec/template/spec/containers/0/image", "evil".into()),
        ),
        (
            deployment.as_str(),
            template(annotation("sidecar.istio.io/inject")),
        ),
        (deployment.as_str(), json!({"spec": {"replicas": 0}})),
        (deployment.as_str(), annotation("other")),
        (&pod, set("/spec/containers/0/image", "evil".into())),
        (&pod, annotation("other")),
        (&pod, json!({"metadata": {"labels": {"app": "other"}}})),
        (&own_pod, annotation("certkeel.io/wake")),
        (
            "services/hook",
            json!({"spec": {"selector": {"app": "evil"}}}),
        ),
        ("services/hook", annotation("certkeel.io/secret")),
        ("services/other", annotation("certkeel.io/report")),
        ("secrets/password", json!({"data": {"word": "eA=="}})),
        ("secrets/password", annotation("certkeel.io/services")),
        ("secrets/hook-tls", annotation("certkeel.io/services")),
        ("secrets/hook-tls", json!({"immutable": true})),
        (
            "secrets/hook-tls",
            set("/metadata/ownerReferences/-", new_owner),
        ),
        (
            &configuration,
            set("/webhooks/0/failurePolicy", "Ignore".into()),
        ),
        (
            &configuration,
            set("/webhooks/0/clientConfig/service/name", "evil".into()),
        ),
        (&configuration, json!({"webhooks": []})),
        (
            &crd,
            set(
                "/spec/conversion/webhook/clientConfig/service/name",
                "evil".into(),
            ),
        ),
        (
            &api,
            json!({"spec": {"insecureSkipTLSVerify": true, "caBundle": null}}),
        ),
    ] {
        let result = try_patch(object, change.clone());
        assert!(
            result
                .as_ref()
                .is_err_and(|error| error.contains("certkeel may")),
            "{object} {change}: {result:?}"
        );
    }

    // It may not create a ServiceAccount token or another Lease.
    let metadata = json!({
        "name": "token",
        "labels": {"certkeel.io/service": "hook"},
        "annotations": {"kubernetes.io/service-account.name": "hook"},
    });
    for object in [
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "type": "kubernetes.io/service-account-token",
        }),
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}),
    ] {
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", hook.ns);
        let collection = if object["kind"] == "Lease" {
            leases
        } else {
            hook.path("secrets")
        };
        let result = as_controller("POST", &collection, &object);
        assert!(
            result
                .as_ref()
                .is_err_and(|error| error.contains("certkeel may")),
            "{result:?}"
        );
    }
}
