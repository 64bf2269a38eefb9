//! The admission policy refuses every write that certkeel does not need.

use crate::support::*;

#[test]
fn the_service_account_can_write_only_what_certkeel_needs() {
    let mut hook = Hook::new("policy", Form::Sidecar, 2, "");
    let mut mutating = hook.configuration("Mutating", &hook.ns);
    let mut other = mutating["webhooks"][0].clone();
    other["name"] = "other.example.com".into();
    other["objectSelector"] = json!({"matchLabels": {"never": "true"}});
    other["clientConfig"]["service"]["name"] = "other".into();
    mutating["webhooks"].as_array_mut().unwrap().push(other);
    let api_service = hook.api_service();
    hook.extra = vec![mutating, hook.crd("things", true)];
    hook.flags
        .push(format!("--api-service={}", name(&api_service)));
    hook.install();
    create(API_SERVICES, &api_service);
    until("the APIService's bundle", || {
        !bundle_of(&format!("{API_SERVICES}/{}", name(&api_service))).is_empty()
    });

    // kubectl reads what it patches.
    patch(
        &hook.role(),
        json!([{"op": "add", "path": "/rules/-", "value": {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}}]),
    );
    let ns = &hook.ns;
    let pods = hook.pods();
    let own = name(&pods[0]);
    let sibling = name(&pods[1]);
    let token = tool(
        &format!(
            "kubectl create token hook -n {ns} --bound-object-kind Pod --bound-object-name {own}"
        ),
        "",
    )
    .ok();
    let try_as_pod = |line: &str, input: &str| {
        tool(
            &format!("kubectl --token {token} -n {ns} --dry-run=server {line}"),
            input,
        )
    };
    let edit = |object: &str, steps: Value| {
        try_as_pod(
            &format!("patch {object} --type json --patch-file /dev/stdin"),
            &steps.to_string(),
        )
    };
    let set = |object: &str, path: &str, value: Value| {
        edit(object, json!([{"op": "add", "path": path, "value": value}]))
    };
    let make = |version: &str, kind: &str, name: &str, rest: Value| {
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": {"kubernetes.io/service-account.name": "hook"}}});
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
    let pod = format!("pod/{own}");
    let bundle = json!(encoded(&new_ca("/CN=x", P256, None).cert));
    let conversion = "/spec/conversion/webhook/clientConfig";

    set(
        &validating,
        "/webhooks/0/clientConfig/caBundle",
        bundle.clone(),
    )
    .ok();
    set(
        &mutating,
        "/webhooks/0/clientConfig/caBundle",
        bundle.clone(),
    )
    .ok();
    set(&crd, &format!("{conversion}/caBundle"), bundle.clone()).ok();
    set(&api, "/spec/caBundle", bundle.clone()).ok();
    set(&pod, "/metadata/annotations/certkeel.io~1wake", "x".into()).ok();
    let insecure = json!([{"op": "remove", "path": "/spec/caBundle"}, {"op": "add", "path": "/spec/insecureSkipTLSVerify", "value": true}]);
    let refused = [
        set(&validating, "/webhooks/0/failurePolicy", "Ignore".into()),
        set(&validating, "/webhooks/0/rules", json!([])),
        set(
            &validating,
            "/webhooks/0/clientConfig/service/name",
            "evil".into(),
        ),
        set(
            &validating,
            "/webhooks/0/matchConditions",
            json!([{"name": "x", "expression": "false"}]),
        ),
        set(&validating, "/webhooks", json!([])),
        set(&validating, "/metadata/labels/x", "y".into()),
        set(&mutating, "/webhooks/1/clientConfig/caBundle", bundle),
        edit(
            &mutating,
            json!([{"op": "move", "from": "/webhooks/1", "path": "/webhooks/0"}]),
        ),
        set(&crd, "/spec/versions/1/served", false.into()),
        set(&crd, &format!("{conversion}/service/name"), "evil".into()),
        set(&crd, "/spec/conversion", json!({"strategy": "None"})),
        set(&api, "/spec/service/name", "evil".into()),
        edit(&api, insecure),
        set(&pod, "/metadata/annotations/other", "x".into()),
        set(&pod, "/metadata/labels/x", "y".into()),
        set(&pod, "/metadata/finalizers", json!(["example.com/x"])),
        set(&pod, "/spec/containers/0/image", "evil".into()),
        set(
            &format!("pod/{sibling}"),
            "/metadata/annotations/certkeel.io~1wake",
            "x".into(),
        ),
        make("v1", "Secret", "third", Value::Null),
        make(
            "v1",
            "Secret",
            "hook-tls",
            json!({"type": "kubernetes.io/service-account-token"}),
        ),
        make("coordination.k8s.io/v1", "Lease", "second", Value::Null),
    ];
    for (index, ran) in refused.iter().enumerate() {
        assert!(
            ran.code == 1 && ran.err.contains("ValidatingAdmissionPolicy"),
            "write {index}: {ran:?}"
        );
    }
}

#[test]
fn both_policies_judge_a_configuration_with_600_webhooks() {
    let mut hook = Hook::new("many-hooks", Form::Sidecar, 0, "");
    let mut large = hook.configuration("Mutating", &hook.ns);
    let mut entry = large["webhooks"][0].clone();
    entry["rules"] = json!([]);
    let named = |index| {
        entry["name"] = format!("hook-{index}.with-a-long-name.example.com").into();
        entry.clone()
    };
    large["webhooks"] = (0..600).map(named).collect();
    hook.extra.push(large);
    let mut controller = hook.controller_manifests(0);
    controller.extend(hook.manifests());
    tool(
        "kubectl create --validate=false -f -",
        &as_list(&controller),
    )
    .ok();

    let path = format!("{MUTATING}/{}?dryRun=All", hook.ns);
    let bundles = (0..600)
        .map(|index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": "YQ=="}));
    let (allowed, forbidden): (Value, _) = (
        bundles.collect(),
        json!([{"op": "add", "path": "/webhooks/599/timeoutSeconds", "value": 1}]),
    );
    for account in [
        format!("system:serviceaccount:{}:hook", hook.ns),
        hook.controller_account(),
    ] {
        until("the policy", || {
            call_as(Some(&account), "PATCH", &path, Some(&forbidden))
                .is_err_and(|why| why.contains("nothing in a list of webhooks"))
        });
        call_as(Some(&account), "PATCH", &path, Some(&allowed)).unwrap();
    }
}
