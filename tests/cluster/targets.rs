//! The four kinds of target (validating and mutating webhook configurations, CRDs and APIServices),
//! and what happens when something else changes or blocks them.

use crate::support::*;

#[test]
fn the_api_server_calls_through_a_conversion_and_an_api_service_which_stops_being_insecure() {
    // This test runs alone, because an unavailable APIService disturbs discovery for every kubectl.
    let mut hook = TestWebhook::new("alone-kinds", Mode::Sidecar, 2, "");
    let mut api_service = hook.api_service();
    let group = format!("{}.example.com", hook.ns);
    hook.flags.extend([
        format!("--crd=absents.{group}"),
        format!("--crd=plains.{group}"),
    ]);
    hook.extra_objects = vec![
        hook.crd("things", Conversion::Webhook),
        hook.crd("plains", Conversion::None),
        api_service.clone(),
    ];
    let mut objects = hook.manifests();
    api_service["spec"]["insecureSkipTLSVerify"] = true.into();
    *find_kind(&mut objects, "APIService") = api_service.clone();
    apply(&objects);
    hook.wait_until_admitting();

    // One write must both add the bundle and remove `insecureSkipTLSVerify`.
    let path = format!("{API_SERVICES}/{}", name(&api_service));
    wait_until("the swap", || bundle_of(&path) == hook.cas());
    assert!(get(&path)["spec"]["insecureSkipTLSVerify"].is_null());
    let writes = hook.writes("apiservices");
    let accepted = writes
        .iter()
        .filter(|entry| entry["responseStatus"]["code"] == 200);
    assert_eq!(accepted.count(), 1);

    // Conversion and the aggregated API still work after a CA rotation.
    let things = |version: &str| format!("/apis/{group}/{version}/namespaces/{}/things", hook.ns);
    create(
        &things("v1"),
        &json!({
            "apiVersion": format!("{group}/v1"),
            "kind": "Kthings",
            "metadata": {"name": "one"},
        }),
    );
    wait_until("the APIService", || {
        call("GET", &format!("/apis/api.{group}/v1"), None).is_ok()
    });
    hook.certkeel("rotate --ca --wait").expect_success();
    assert_eq!(get(&format!("{}/one", things("v2")))["converted"], true);
    assert_eq!(
        get(&format!("/apis/api.{group}/v1"))["groupVersion"],
        format!("api.{group}/v1")
    );
    assert_eq!(
        [
            bundle_of(&path),
            bundle_of(&format!("{CRDS}/things.{group}"))
        ],
        [hook.cas(), hook.cas()]
    );
    let status = hook.status();
    let states: Vec<&str> = items(&status["targets"])
        .iter()
        .map(|target| text(&target["state"]))
        .collect();
    assert_eq!(
        (states, text(&status["conditions"][0]["status"])),
        (
            vec!["Trusted", "Absent", "Skipped", "Trusted", "Trusted"],
            "True"
        )
    );
}

#[test]
fn a_bundle_is_repaired_and_everything_else_in_the_target_stays() {
    let mut hook = TestWebhook::new("repair", Mode::Library, 2, "");
    let late = hook.configuration("Mutating", &hook.ns);
    hook.flags.push(format!("--mutating={}", hook.ns));
    hook.install();

    // Add an entry for another Service, which every repair must leave as it is.
    let mut other = get(&hook.configuration_path())["webhooks"][0].take();
    other["name"] = "other.example.com".into();
    other["objectSelector"] = json!({"matchLabels": {"never": "true"}});
    let foreign = new_ca("/CN=foreign", P256, None).cert;
    other["clientConfig"] = json!({
        "service": {"name": "other", "namespace": hook.ns},
        "caBundle": encode_base64(&foreign),
    });
    let before = patch(
        &hook.configuration_path(),
        json!([{"op": "add", "path": "/webhooks/-", "value": other}]),
    );
    for (count, spoiled) in ["", &foreign, "garbage"].into_iter().enumerate() {
        hook.set_bundle(spoiled);
        wait_until("the repair", || {
            get(&hook.configuration_path())["webhooks"] == before["webhooks"]
        });
        wait_until("its Event", || {
            hook.events("CaBundleRepaired").len() == count + 1
        });
    }

    // A target that is created again, or for the first time, gets its bundle too.
    delete(&hook.configuration_path());
    create(VALIDATING, &hook.configuration("Validating", &hook.ns));
    create(MUTATING, &late);
    wait_until("both bundles", || {
        hook.bundle() == hook.cas() && bundle_of(&format!("{MUTATING}/{}", hook.ns)) == hook.cas()
    });
    wait_until("a mutation", || {
        try_admission(&hook.ns, &hook.ns, "colour")
            .is_ok_and(|object| object["metadata"]["labels"]["example.com/checked"] == "true")
    });
}

#[test]
fn a_rival_is_named_gets_no_write_storm_and_keeps_the_leaf_from_switching() {
    let hook = TestWebhook::running("rival", Mode::Library, 2, "");
    let leaf = hook.leaf();
    let old = hook.secret_value("hook-tls", "ca.crt");
    let traffic = Traffic::start(&hook);

    // The rival is a GitOps tool that keeps putting the old bundle back.
    let revert = json!([
        {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": encode_base64(&old)},
    ]);
    let target = hook.configuration_path();
    let stop = std::sync::atomic::AtomicBool::new(false);
    let message = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the test's end", || {
                call(
                    "PATCH",
                    &format!("{target}?fieldManager=gitops"),
                    Some(&revert),
                )
                .unwrap();
                stop.load(std::sync::atomic::Ordering::Relaxed)
            });
        });
        hook.certkeel("rotate --ca").expect_success();
        let message = hook.wait_until_degraded("RivalInjector");
        traffic.wait_for_requests(200);
        stop.store(true, std::sync::atomic::Ordering::Relaxed);
        message
    });
    assert!(
        message.contains("'gitops'") && message.contains(&hook.ns),
        "{message}"
    );
    assert!(
        hook.certkeel("doctor")
            .stdout
            .contains("error RivalInjector: field manager 'gitops'")
    );
    assert_eq!(hook.leaf(), leaf);
    // The rival has reverted over a hundred times by now.
    assert!(hook.writes("validatingwebhookconfigurations").len() < 35);
    hook.wait_until_ca_replaced(&parse_certificates(&old)[0]);
    traffic.assert_none_failed();
}

#[test]
fn renewals_go_on_under_the_old_ca_while_a_target_is_blocked() {
    let mut hook = TestWebhook::new("blocked", Mode::Library, 2, "--cert-lifetime=30s");
    hook.extra_objects
        .push(hook.configuration("Mutating", &hook.ns));
    hook.install();
    let ca = hook.ca();
    let traffic = Traffic::start(&hook);
    let block = hook.block_updates(&format!("{MUTATING}/{}", hook.ns));
    hook.certkeel("rotate --ca").expect_success();
    let message = hook.wait_until_degraded("TargetBlocked");
    assert!(
        message.contains(&format!("MutatingWebhookConfiguration {}", hook.ns))
            && message.contains("frozen by the test")
    );
    let leaf = hook.leaf();
    wait_until("a renewal", || {
        hook.leaf() != leaf && hook.all_pods_serve(hook.leaf().as_ref())
    });
    assert!(
        connect_tls(
            &pod_address(&hook.pods()[0], WEBHOOK_PORT),
            &hook.host(),
            std::slice::from_ref(&ca)
        )
        .is_some()
    );
    drop(block);
    hook.wait_until_ca_replaced(&ca);
    traffic.assert_none_failed();
}

#[test]
fn replicas_come_back_behind_a_hook_that_intercepts_leases_and_secrets() {
    let hook = TestWebhook::running("selfblock", Mode::Library, 2, "");
    let rule = json!({
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["leases", "secrets"],
    });
    let steps = json!([
        {"op": "add", "path": "/webhooks/0/rules/-", "value": rule},
        {"op": "remove", "path": "/webhooks/0/objectSelector"},
    ]);
    patch(&hook.configuration_path(), steps);
    let stop_all = || {
        hook.scale(0);
        wait_until("the Pods to go", || hook.pods().is_empty());
    };

    // With a certificate in the Secret, the replicas come back although their own webhook blocks
    // their writes.
    let leaf = hook.leaf();
    stop_all();
    hook.set_bundle("");
    hook.scale(2);
    hook.wait_until_admitting();
    wait_until("a new leader", || {
        hook.pods()
            .iter()
            .any(|pod| hook.lease_holder().starts_with(name(pod)))
    });
    assert_eq!(hook.leaf(), leaf);

    // Without a certificate they cannot, until the webhook exempts certkeel's objects. The log says
    // how.
    stop_all();
    delete(&hook.path("secrets/hook-tls"));
    hook.scale(1);
    wait_until("the exemption in the log", || {
        hook.logs()
            .contains("key: app.kubernetes.io/managed-by, operator: NotIn, values: [certkeel]")
    });
    let selector = json!({
        "matchExpressions": [
            {"key": "app.kubernetes.io/managed-by", "operator": "NotIn", "values": ["certkeel"]},
        ],
    });
    patch(
        &hook.configuration_path(),
        json!([{"op": "add", "path": "/webhooks/0/objectSelector", "value": selector}]),
    );
    hook.wait_until_admitting();
}
