//! The admission policy refuses every write that certkeel does not need.

use crate::support::*;

#[test]
fn the_service_account_can_write_only_what_certkeel_needs() {
    // Install all four kinds of target. The mutating configuration also has an entry for another
    // Service.
    let mut hook = TestWebhook::new("policy", Mode::Sidecar, 2, "");
    let mut mutating = hook.configuration("Mutating", &hook.ns);
    let mut other = mutating["webhooks"][0].clone();
    other["name"] = "other.example.com".into();
    other["objectSelector"] = json!({"matchLabels": {"never": "true"}});
    other["clientConfig"]["service"]["name"] = "other".into();
    mutating["webhooks"].as_array_mut().unwrap().push(other);
    let api_service = hook.api_service();
    hook.extra_objects = vec![mutating, hook.crd("things", Conversion::Webhook)];
    hook.flags
        .push(format!("--api-service={}", name(&api_service)));
    hook.install();
    create(API_SERVICES, &api_service);
    wait_until("the APIService's bundle", || {
        !bundle_of(&format!("{API_SERVICES}/{}", name(&api_service))).is_empty()
    });

    // kubectl reads an object before it patches it, so it needs `get` on Pods.
    patch(
        &hook.role_path(),
        json!([
            {
                "op": "add",
                "path": "/rules/-",
                "value": {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
            },
        ]),
    );

    // All writes below are dry runs with the token of the first Pod.
    let ns = &hook.ns;
    let pods = hook.pods();
    let own_pod = name(&pods[0]);
    let other_pod = name(&pods[1]);
    let token = run_line(
        &format!(
            "kubectl create token hook -n {ns} --bound-object-kind Pod --bound-object-name {own_pod}"
        ),
        "",
    )
    .expect_success();
    let try_as_pod = |line: &str, input: &str| {
        run_line(
            &format!("kubectl --token {token} -n {ns} --dry-run=server {line}"),
            input,
        )
    };
    let try_patch = |object: &str, steps: Value| {
        try_as_pod(
            &format!("patch {object} --type json --patch-file /dev/stdin"),
            &steps.to_string(),
        )
    };
    let try_set = |object: &str, path: &str, value: Value| {
        try_patch(object, json!([{"op": "add", "path": path, "value": value}]))
    };
    let try_create = |version: &str, kind: &str, name: &str, rest: Value| {
        let mut object = json!({
            "apiVersion": version,
            "kind": kind,
            "metadata": {
                "name": name,
                "annotations": {"kubernetes.io/service-account.name": "hook"},
            },
        });
        object
            .as_object_mut()
            .unwrap()
            .extend(rest.as_object().cloned().unwrap_or_default());
        try_as_pod("create --validate=false -f -", &object.to_string())
    };
    let validating = format!("validatingwebhookconfiguration/{ns}");
    let mutating = format!("mutatingwebhookconfiguration/{ns}");
    let crd = format!("crd/things.{ns}.example.com");
    let api = format!("apiservice/{}", name(&api_service));
    let pod = format!("pod/{own_pod}");
    let bundle = json!(encode_base64(&new_ca("/CN=x", P256, None).cert));
    let conversion = "/spec/conversion/webhook/clientConfig";

    // The writes that certkeel needs are allowed.
    try_set(
        &validating,
        "/webhooks/0/clientConfig/caBundle",
        bundle.clone(),
    )
    .expect_success();
    try_set(
        &mutating,
        "/webhooks/0/clientConfig/caBundle",
        bundle.clone(),
    )
    .expect_success();
    try_set(&crd, &format!("{conversion}/caBundle"), bundle.clone()).expect_success();
    try_set(&api, "/spec/caBundle", bundle.clone()).expect_success();
    try_set(&pod, "/metadata/annotations/certkeel.io~1wake", "x".into()).expect_success();

    // Every other write is refused.
    let insecure = json!([
        {"op": "remove", "path": "/spec/caBundle"},
        {"op": "add", "path": "/spec/insecureSkipTLSVerify", "value": true},
    ]);
    let refused = [
        try_set(&validating, "/webhooks/0/failurePolicy", "Ignore".into()),
        try_set(&validating, "/webhooks/0/rules", json!([])),
        try_set(
            &validating,
            "/webhooks/0/clientConfig/service/name",
            "evil".into(),
        ),
        try_set(
            &validating,
            "/webhooks/0/matchConditions",
            json!([{"name": "x", "expression": "false"}]),
        ),
        try_set(&validating, "/webhooks", json!([])),
        try_set(&validating, "/metadata/labels/x", "y".into()),
        try_set(&mutating, "/webhooks/1/clientConfig/caBundle", bundle),
        try_patch(
            &mutating,
            json!([{"op": "move", "from": "/webhooks/1", "path": "/webhooks/0"}]),
        ),
        try_set(&crd, "/spec/versions/1/served", false.into()),
        try_set(&crd, &format!("{conversion}/service/name"), "evil".into()),
        try_set(&crd, "/spec/conversion", json!({"strategy": "None"})),
        try_set(&api, "/spec/service/name", "evil".into()),
        try_patch(&api, insecure),
        try_set(&pod, "/metadata/annotations/other", "x".into()),
        try_set(&pod, "/metadata/labels/x", "y".into()),
        try_set(&pod, "/metadata/finalizers", json!(["example.com/x"])),
        try_set(&pod, "/spec/containers/0/image", "evil".into()),
        try_set(
            &format!("pod/{other_pod}"),
            "/metadata/annotations/certkeel.io~1wake",
            "x".into(),
        ),
        try_create("v1", "Secret", "third", Value::Null),
        try_create(
            "v1",
            "Secret",
            "hook-tls",
            json!({"type": "kubernetes.io/service-account-token"}),
        ),
        try_create("coordination.k8s.io/v1", "Lease", "second", Value::Null),
    ];
    for (index, output) in refused.iter().enumerate() {
        assert!(
            output.code == 1 && output.stderr.contains("ValidatingAdmissionPolicy"),
            "write {index}: {output:?}"
        );
    }
}

#[test]
fn both_policies_judge_a_configuration_with_600_webhooks() {
    let mut hook = TestWebhook::new("many-hooks", Mode::Sidecar, 0, "");
    let mut large = hook.configuration("Mutating", &hook.ns);
    let mut entry = large["webhooks"][0].clone();
    entry["rules"] = json!([]);
    let named = |index| {
        entry["name"] = format!("hook-{index}.with-a-long-name.example.com").into();
        entry.clone()
    };
    large["webhooks"] = (0..600).map(named).collect();
    hook.extra_objects.push(large);
    let mut controller = hook.controller_manifests(0);
    controller.extend(hook.manifests());
    run_line(
        "kubectl create --validate=false -f -",
        &as_list(&controller),
    )
    .expect_success();

    let path = format!("{MUTATING}/{}?dryRun=All", hook.ns);
    let bundles = (0..600).map(|index| {
        json!({
            "op": "add",
            "path": format!("/webhooks/{index}/clientConfig/caBundle"),
            "value": "YQ==",
        })
    });
    let allowed: Value = bundles.collect();
    let forbidden = json!([{"op": "add", "path": "/webhooks/599/timeoutSeconds", "value": 1}]);
    for account in [
        format!("system:serviceaccount:{}:hook", hook.ns),
        hook.controller_account(),
    ] {
        wait_until("the policy", || {
            call_as(Some(&account), "PATCH", &path, Some(&forbidden))
                .is_err_and(|why| why.contains("nothing in a list of webhooks"))
        });
        call_as(Some(&account), "PATCH", &path, Some(&allowed)).unwrap();
    }
}
