//! Upgrades commit 3704765's controller to this build and back, by changing only its image.
//!
//! Each change comes in the middle of a CA rotation of both webhooks that `two_webhooks.rs`
//! describes. So one version starts each rotation, and the other must finish it.

use super::{
    pins::read_json_pin,
    releases::{PRESENT_IMAGE, RELEASE_3704765, set_certkeel_image},
    two_webhooks::{CERTIFIED, NextCas, signing_root, start_traffic_to_both},
};
use crate::support::*;

#[test]
fn only_the_controllers_image_changes_in_mid_rotation_and_changes_back_and_nothing_fails() {
    let hook = TestWebhook::new("controller-upgrade", Mode::Bare, 1, "");
    install_released_controller(&hook);
    assert_crds_are_those_of_the_release();
    let idle_targets = install_both_webhooks(&hook);

    let traffic_to_both = start_traffic_to_both(&hook);
    for image in [PRESENT_IMAGE, &RELEASE_3704765.image()] {
        // A CA signs no leaf until every target trusts it. Refusing writes to the idle targets
        // thus keeps both rotations from finishing, however long the rollout takes.
        let blocks: Vec<_> = idle_targets
            .iter()
            .map(|path| hook.block_updates(path))
            .collect();
        let leaves_before = leaves(&hook);
        let next_cas = start_both_rotations(&hook);

        set_certkeel_image(&hook, "certkeel-controller", image);
        wait_until_all_controllers_run(&hook, image);
        assert_eq!(leaves(&hook), leaves_before, "a rotation did not wait");

        drop(blocks);
        next_cas.wait_until_rotations_finish(&hook);
        // Each version's commands must read what the other version's controller stores.
        let status = format!("status --wait --service hook -n {}", hook.ns);
        if image == PRESENT_IMAGE {
            RELEASE_3704765.run(&status, "");
        } else {
            run_line(&format!("certkeel {status}"), "").expect_success();
        }
        wait_until("no problem to be left", || {
            hook.status()["problems"] == json!([])
        });
    }
    // The release could not carry this out, so nothing is requested.
    let force = format!(
        "certkeel rotate --certificate {CERTIFIED} -n {} --ca --force",
        hook.ns
    );
    let refusal = run_line(&force, "");
    assert_eq!(refusal.code, 1);
    assert!(
        refusal.stderr.contains("an earlier release leads"),
        "{}",
        refusal.stderr
    );

    for traffic in traffic_to_both {
        traffic.assert_none_failed();
    }
    assert_eq!(hook.restarted_for(), Value::Null);
}

/// Installs what the release's `manifests` prints. Its RBAC and policy stay for the whole test.
fn install_released_controller(hook: &TestWebhook) {
    let arguments = format!(
        "manifests --image {image} --certificates -n {namespace} --namespaces {namespace} \
         --cluster-resource-namespace {namespace}",
        image = RELEASE_3704765.image(),
        namespace = hook.ns,
    );
    let yaml = RELEASE_3704765.run(&arguments, "");

    let mut objects = Vec::new();
    for document in yaml.split("---\n") {
        let Some(mut object) = serde_saphyr::from_str::<Option<Value>>(document).unwrap() else {
            continue;
        };
        // The test has its namespace already.
        if object["kind"] != "Namespace" {
            // The label has the policy deleted when the test ends.
            object["metadata"]["labels"]["test"] = json!(hook.ns);
            objects.push(object);
        }
    }
    let flags = &mut pod_spec(&mut objects)["containers"][0]["args"];
    flags.as_array_mut().unwrap().push("--settle=2s".into());
    apply(&objects);
    wait_until_all_controllers_run(hook, &RELEASE_3704765.image());
}

/// All tests share the CRDs, and the first controller to start creates them.
///
/// That is often this build's. Its CRDs differ from the release's only in their check of durations,
/// which `crds.rs` tests alone. So this test need not have the cluster to itself.
fn assert_crds_are_those_of_the_release() {
    for released_crd in items(&read_json_pin("3704765/crds.json")) {
        let mut served_crd = get(&format!("{CRDS}/{}", name(released_crd)));
        let schema = &mut served_crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"]
            .as_object_mut()
            .unwrap()
            .remove("properties");
        assert_eq!(
            served_crd["spec"], released_crd["spec"],
            "this build's CRDs differ from the release's: make this test run alone, and have it \
             delete the CRDs when it starts and when it ends"
        );
    }
}

/// Returns the paths of two idle targets, one for each webhook, which get no admissions.
fn install_both_webhooks(hook: &TestWebhook) -> Vec<String> {
    let mut labelled = hook.manifests();
    let mut certified = hook.sibling(CERTIFIED);
    let target = find_kind(&mut certified, "ValidatingWebhookConfiguration");
    *target = hook.with_ca_injected_from(CERTIFIED, target.take());

    let idle_targets = [idle_copy(&mut labelled), idle_copy(&mut certified)];
    let mut objects = hook.ca_chain();
    objects.push(hook.certificate(CERTIFIED, "ca", json!({})));
    objects.extend(labelled);
    objects.extend(certified);
    objects.extend(idle_targets.clone());
    apply(&objects);
    hook.label_for_controller("hook");

    let mut paths = Vec::new();
    for idle_target in &idle_targets {
        let path = format!("{VALIDATING}/{}", name(idle_target));
        wait_until("a bundle in the idle target", || {
            !bundle_of(&path).is_empty()
        });
        paths.push(path);
    }
    paths
}

/// Copies the target among a webhook's manifests, with no rule that matches a request.
fn idle_copy(manifests: &mut [Value]) -> Value {
    let mut target = find_kind(manifests, "ValidatingWebhookConfiguration").clone();
    target["metadata"]["name"] = format!("{}-idle", name(&target)).into();
    target["webhooks"][0]["rules"] = json!([]);
    target
}

/// Starts a CA rotation of each webhook, and waits until each next CA is in a bundle.
fn start_both_rotations(hook: &TestWebhook) -> NextCas {
    let old_root = signing_root(hook);
    hook.certkeel("rotate --ca").expect_success();
    hook.request_renewal("root");
    let next_cas = NextCas::wait_until_stored(hook, &old_root);
    let certified_target = format!("{VALIDATING}/{}", hook.sibling_configuration(CERTIFIED));
    wait_until("the next CAs in the bundles", || {
        hook.bundle().contains(&next_cas.of_service)
            && bundle_of(&certified_target).contains(&next_cas.of_root)
    });
    next_cas
}

/// The leaf of each webhook, as PEM.
fn leaves(hook: &TestWebhook) -> [String; 2] {
    [
        hook.secret_value("hook-tls", "tls.crt"),
        hook.secret_value(&format!("{CERTIFIED}-tls"), "tls.crt"),
    ]
}

/// Waits until the controller is ready, and no Pod with another image is left to finish a rotation.
fn wait_until_all_controllers_run(hook: &TestWebhook, image: &str) {
    wait_until(&format!("every controller to run {image}"), || {
        let replicas = get(&hook.controller_deployment_path())["spec"]["replicas"].clone();
        let pods = hook.controller_pods();
        let is_ready_with_image = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image
                && condition(pod, "Ready")["status"] == "True"
        };
        replicas == pods.len() && pods.iter().all(is_ready_with_image)
    });
}
