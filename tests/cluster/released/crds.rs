//! The CRDs that commit 3704765 created, and what was stored under them. These are shared by the
//! whole cluster, so the test runs alone.

use super::pins::read_json_pin;
use crate::support::*;

#[test]
fn a_stored_duration_goes_on_with_a_warning_and_a_new_one_is_refused() {
    let hook = TestWebhook::new("alone-durations", Mode::Bare, 0, "");
    for released in items(&read_json_pin("3704765/crds.json")) {
        let path = format!("{CRDS}/{}", name(released));
        delete(&path);
        wait_until("the CRD to go", || get(&path).is_null());
        let labels = json!({"app.kubernetes.io/managed-by": "certkeel"});
        let metadata = json!({"name": name(released), "labels": labels});
        create(
            CRDS,
            &json!({"metadata": metadata, "spec": released["spec"]}),
        );
    }
    let certificates = hook.cert_manager_path("certificates");
    let in_words = |name: &str| hook.certificate(name, "self", json!({"duration": "24 hours"}));
    wait_until("the Certificate CRD", || {
        call("POST", &certificates, Some(&in_words("hook"))).is_ok()
    });

    hook.install_certificates_controller();
    apply(&[hook.issuer("self", None)]);
    let dry_run = format!("{certificates}?dryRun=All");
    wait_until("the CRD to refuse it", || {
        let result = call("POST", &dry_run, Some(&in_words("new")));
        result.is_err_and(|error| error.contains("spec.duration"))
    });
    create(
        &dry_run,
        &hook.certificate("new", "self", json!({"duration": "1.5h30m"})),
    );

    hook.renew("hook");
    hook.wait_for_warning("hook", "InvalidDuration", "write 24h0m0s");
}
