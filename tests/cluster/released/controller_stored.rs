//! Checks this build's controller against what commit 3704765's controller stored and showed.
//!
//! The stored objects are the two webhooks that `two_webhooks.rs` describes, each in a CA rotation:
//! the next CA is in the bundle, and has signed nothing yet.

use std::collections::BTreeMap;

use super::{
    pins::{
        assert_has_fields, assert_has_series, get_metrics_page, get_status_page,
        leader_health_address, read_json_pin, wait_until_routes_answer,
    },
    two_webhooks::{CERTIFIED, NextCas, signing_root, start_traffic_to_both},
};
use crate::support::*;

/// The stored leaves are valid only for Services in the namespace that they were issued in.
const STORED_NAMESPACE: &str = "stored-3704765";

#[test]
fn rotations_that_3704765_stored_are_finished_and_every_field_series_and_route_is_still_there() {
    let hook = hook_in_stored_namespace();
    create_missing_crds(&hook);
    restore(&hook, "3704765/stored/controller-lease.json");
    restore(&hook, "3704765/stored/labelled-service.json");
    restore(&hook, "3704765/stored/certificate.json");
    let next_cas = NextCas::wait_until_stored(&hook, &signing_root(&hook));
    let traffic_to_both = start_traffic_to_both(&hook);
    assert_status_reads_the_stored_objects(&hook);

    // Releasing the Lease saves the controller from waiting for it to expire.
    let released = json!({"spec": {"holderIdentity": ""}});
    patch(&hook.controller_lease_path(), released);
    hook.install_certificates_controller();
    next_cas.wait_until_rotations_finish(&hook);
    for traffic in traffic_to_both {
        traffic.assert_none_failed();
    }
    // Each was stored at revision 1, and one rotation issues each once more.
    for certificate in ["root", CERTIFIED] {
        let path = hook.cert_manager_path(&format!("certificates/{certificate}"));
        wait_until(&format!("{certificate} to be at revision 2"), || {
            get(&path)["status"]["revision"] == 2
        });
    }

    assert_health_port_shows_what_is_pinned(&hook);
    assert_status_of_all_namespaces_has_the_pinned_fields();
}

/// Returns a `TestWebhook` that has the stored namespace in place of its random one.
fn hook_in_stored_namespace() -> TestWebhook {
    let mut hook = TestWebhook::new("stored", Mode::Bare, 0, "");
    delete(&format!("/api/v1/namespaces/{}", hook.ns));
    hook.ns = STORED_NAMESPACE.into();

    // On a lab that is kept up, the namespace of an earlier run may still be terminating.
    wait_until("the namespace of an earlier run to go", || {
        get(&format!("/api/v1/namespaces/{STORED_NAMESPACE}")).is_null()
    });
    let namespace = json!({"metadata": {"name": STORED_NAMESPACE}});
    create("/api/v1/namespaces", &namespace);
    let service_account = json!({"metadata": {"name": "hook"}});
    create(&hook.path("serviceaccounts"), &service_account);
    hook
}

/// The Certificates are restored before the controller runs, so it cannot create their CRDs.
fn create_missing_crds(hook: &TestWebhook) {
    for crd in items(&read_json_pin("3704765/crds.json")) {
        if let Err(error) = call("POST", CRDS, Some(crd)) {
            assert!(error.contains("AlreadyExists"), "{error}");
        }
    }
    wait_until("the CRDs to be served", || {
        call("GET", &hook.cert_manager_path("certificates"), None).is_ok()
            && call("GET", &hook.cert_manager_path("issuers"), None).is_ok()
    });
}

/// Creates the objects of a pin in their order, which has each owner before what it owns.
fn restore(hook: &TestWebhook, file: &str) {
    let mut new_uid_by_stored_uid = BTreeMap::<String, Value>::new();
    for stored in items(&read_json_pin(file)) {
        let mut object = without_assigned_fields(stored);
        // With the stored UID of its owner, the garbage collector would delete the object.
        if let Some(owner_uid) = object.pointer_mut("/metadata/ownerReferences/0/uid") {
            *owner_uid = new_uid_by_stored_uid[text(owner_uid)].clone();
        }

        // certkeel takes any other field manager of its Secrets and bundles for a foreign writer.
        let collection = collection_path(hook, text(&stored["kind"]));
        let created = create(&format!("{collection}?fieldManager=certkeel"), &object);
        let stored_uid = text(&stored["metadata"]["uid"]).to_owned();
        new_uid_by_stored_uid.insert(stored_uid, created["metadata"]["uid"].clone());

        // The API server ignores the status of an object that is being created.
        if stored["apiVersion"] == "cert-manager.io/v1" {
            let status_path = format!("{collection}/{}/status", name(stored));
            patch(&status_path, json!({"status": stored["status"]}));
        }
    }
}

/// Removes the fields that the API server assigned in the cluster that the object came from.
fn without_assigned_fields(stored: &Value) -> Value {
    let mut object = stored.clone();
    let metadata = object["metadata"].as_object_mut().unwrap();
    for field in ["uid", "resourceVersion", "creationTimestamp", "generation"] {
        metadata.remove(field);
    }
    if stored["kind"] == "Service" {
        let spec = object["spec"].as_object_mut().unwrap();
        spec.remove("clusterIP");
        spec.remove("clusterIPs");
    }
    object
}

fn collection_path(hook: &TestWebhook, kind: &str) -> String {
    match kind {
        "Service" => hook.path("services"),
        "Secret" => hook.path("secrets"),
        "Pod" => hook.path("pods"),
        "Issuer" => hook.cert_manager_path("issuers"),
        "Certificate" => hook.cert_manager_path("certificates"),
        "Lease" => format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", hook.ns),
        "ValidatingWebhookConfiguration" => VALIDATING.into(),
        _ => panic!("no path is known for the kind {kind}"),
    }
}

/// No controller runs yet, so all that `status` shows comes from the stored objects.
fn assert_status_reads_the_stored_objects(hook: &TestWebhook) {
    for service in ["hook", CERTIFIED] {
        let command = format!("certkeel status -o json --service {service} -n {}", hook.ns);
        let status: Value = serde_json::from_str(&run_line(&command, "").stdout).unwrap();
        let leaf = &status["leaf"]["fingerprint"];
        assert!(leaf.is_string(), "{status}");
        // This comes from the report in the Pod's annotations.
        assert_eq!(status["replicas"][0]["serves"], *leaf, "{status}");
    }

    // The Service's annotations lead to the controller's Lease, which ran out long ago.
    let lease = &read_json_pin("3704765/stored/controller-lease.json")[0];
    let (renewed_to_the_second, _fraction) =
        text(&lease["spec"]["renewTime"]).split_once('.').unwrap();
    let message = hook.status()["problems"][0]["message"].clone();
    assert!(text(&message).contains(renewed_to_the_second), "{message}");
}

fn assert_health_port_shows_what_is_pinned(hook: &TestWebhook) {
    let health_address = leader_health_address(hook);
    wait_until_routes_answer(&health_address, "3704765/controller-routes.txt");
    let metrics_page = get_metrics_page(&health_address);
    assert_has_series(&metrics_page, "3704765/controller-metrics.txt");

    let mut status_page = get_status_page(&health_address);
    let webhooks = status_page["webhooks"].as_array_mut().unwrap();
    let certificate = webhooks
        .iter()
        .find(|webhook| webhook["certificate"] == CERTIFIED)
        .expect("/status lists the Certificate");
    assert_has_fields(certificate, "3704765/controller-certificate-fields.txt");
    webhooks.retain(|webhook| webhook["service"] == "hook");
    assert_has_fields(&status_page, "3704765/controller-status-fields.txt");
}

fn assert_status_of_all_namespaces_has_the_pinned_fields() {
    // The exit code and the other rows depend on the webhooks of the tests that run meanwhile.
    let output = run_line("certkeel status -A -o json", "").stdout;
    let mut status: Value = serde_json::from_str(&output).unwrap();
    let rows = status["webhooks"].as_array_mut().unwrap();
    rows.retain(|row| row["namespace"] == STORED_NAMESPACE);
    assert_eq!(rows.len(), 2, "{output}");
    assert_has_fields(&status, "3704765/status-all-fields.txt");
}
