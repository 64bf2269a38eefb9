//! Checks the sidecar against commit da3bfa1: what that stored, what it showed, and an upgrade
//! from it and back.

use super::{
    pins::{
        assert_has_fields, assert_has_series, get_metrics_page, get_status_page, read_json_pin,
        wait_until_routes_answer,
    },
    releases::{PRESENT_IMAGE, RELEASE_DA3BFA1, set_certkeel_image},
};
use crate::support::*;

#[test]
fn a_rotation_that_the_release_stored_is_finished_and_every_field_series_and_route_is_still_there()
{
    let hook = TestWebhook::new("golden", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let next_ca = restore_secrets(&hook);
    restore_lease(&hook);
    restore_pods(&hook);

    let mut status = hook.status();
    assert_eq!(
        status["replicas"][0]["serves"],
        status["leaf"]["fingerprint"]
    );
    // Only an old CA has Pods in `heldBy`, so the pinned fields are looked for in an old one.
    let extra_cas = status["extraCas"].as_array_mut().unwrap();
    extra_cas.retain(|ca| ca["next"] == false);
    // The stored Lease ran out long ago, so `problems` has an item too.
    assert_has_fields(&status, "status-fields.txt");

    // Releasing the Lease saves the replica from waiting for it to expire.
    patch(&hook.lease_path(), json!({"spec": {"holderIdentity": ""}}));
    let replica = hook.start_local("run");
    wait_until("the stored next CA to be the only one", || {
        hook.bundle() == next_ca && hook.cas() == next_ca
    });

    wait_until_routes_answer(&replica.health_address, "routes.txt");
    let status_page = get_status_page(&replica.health_address);
    assert_has_fields(&status_page, "replica-status-fields.txt");
    let metrics_page = get_metrics_page(&replica.health_address);
    assert_has_series(&metrics_page, "metrics.txt");
    assert_has_series(&metrics_page, "3704765/replica-metrics.txt");
}

#[test]
fn only_the_image_changes_in_mid_rotation_and_changes_back_and_nothing_fails() {
    let hook = TestWebhook::new("upgrade", Mode::Sidecar, 2, "");
    let released_image = RELEASE_DA3BFA1.image();
    // The release's own RBAC and policy stay for the whole test.
    let manifests = RELEASE_DA3BFA1.run(
        &format!("inject --image {released_image}"),
        &as_list(&hook.bare_manifests()),
    );
    let manifests = manifests.replace("--adopt", "--settle=4s");
    run_line("kubectl apply --validate=false -f -", &manifests).expect_success();
    hook.wait_until_admitting();

    let traffic = Traffic::start(&hook);
    for image in [PRESENT_IMAGE, &released_image] {
        let old_ca = hook.ca();
        hook.certkeel("rotate --ca").expect_success();
        wait_until("the new CA in the bundle", || hook.bundle().len() == 2);
        set_certkeel_image(&hook, "hook", image);
        hook.wait_until_rolled_out();
        hook.wait_until_ca_replaced(&old_ca);

        // Each version's commands must read what the other version's replicas store.
        hook.certkeel("status --wait").expect_success();
        let rotate = format!("rotate --ca --wait --service hook -n {}", hook.ns);
        RELEASE_DA3BFA1.run(&rotate, "");
        assert_eq!(hook.status()["problems"], json!([]));
    }
    traffic.assert_none_failed();
    assert_eq!(hook.restarts(), 0);
}

/// Reads a stored object, without the metadata that tied it to the cluster that it came from.
fn stored_object(name: &str) -> Value {
    let mut object = read_json_pin(&format!("stored/{name}.json"));
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
    object
}

/// Creates both stored Secrets, and returns the CA that their rotation is bringing in.
fn restore_secrets(hook: &TestWebhook) -> Vec<Der> {
    let mut ca_secret = stored_object("ca-secret");
    // The pending request would start another rotation, which would replace the stored next CA.
    let annotations = ca_secret["metadata"]["annotations"].as_object_mut();
    annotations.unwrap().remove("certkeel.io/rotate");
    create(&hook.path("secrets"), &ca_secret);
    create(&hook.path("secrets"), &stored_object("serving-secret"));
    parse_certificates(&decode_base64(&ca_secret["data"]["next.crt"]))
}

fn restore_lease(hook: &TestWebhook) {
    let mut lease = stored_object("lease");
    // The settings name the target, which is called after the namespace. That was `golden`.
    let settings = &mut lease["metadata"]["annotations"]["certkeel.io/settings"];
    *settings = text(settings).replace("golden", &hook.ns).into();
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", hook.ns);
    create(&leases, &lease);
}

/// Creates the stored Pod, which reports its leaf, and one that reports nothing. Neither starts.
fn restore_pods(hook: &TestWebhook) {
    let mut pod = stored_object("pod");
    pod["spec"]["serviceAccountName"] = "hook".into();
    pod["spec"]["containers"] = json!([{"name": "c", "image": "none", "imagePullPolicy": "Never"}]);
    pod["spec"]["nodeName"] = "lab".into();
    create(&hook.path("pods"), &pod);

    let pod_without_report = json!({
        "metadata": {"name": "silent", "labels": {"app": "hook"}},
        "spec": pod["spec"],
    });
    create(&hook.path("pods"), &pod_without_report);
}
