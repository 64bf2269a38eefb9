//! `certkeel doctor --certificates`. It looks at the whole cluster, so the test runs alone.

use crate::support::*;

#[test]
fn doctor_lists_what_would_stop_without_cert_manager() {
    let hook = TestWebhook::with_certificates("alone-preflight", 0);
    // Earlier tests' namespaces may still be terminating.
    let check = || run_line("certkeel doctor --certificates", "");
    apply(
        &[
            hook.ca_chain(),
            vec![hook.certificate("hook", "ca", json!({}))],
        ]
        .concat(),
    );
    hook.wait_until_issued("hook");
    wait_until("a clean result", || {
        check().stdout.starts_with("No findings for")
    });

    // Neither of these stops a renewal.
    let mut acme = hook.issuer("acme", None);
    acme["spec"] = json!({"acme": {"server": "https://acme.example.com"}});
    let ingress = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": "web", "namespace": hook.ns, "annotations": {"cert-manager.io/issuer": "ca"}},
        "spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}},
    });
    let mut target = hook.configuration("Validating", &hook.ns);
    target["metadata"]["annotations"] = json!({"cert-manager.io/inject-apiserver-ca": "true"});
    apply(&[acme, ingress, target]);
    let warnings = check().expect_success();
    for expected in [
        "warning IssuerNotServed",
        "warning NeedsCertManager: Ingress",
        "inject-apiserver-ca",
    ] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    hook.wait_for_warning("hook", "Unsupported", "inject-apiserver-ca");

    apply(&[hook.certificate("public", "acme", json!({}))]);
    let crd = format!("{CRDS}/issuers.cert-manager.io");
    let set_release = |release: Value| {
        patch(
            &crd,
            json!({"metadata": {"annotations": {"meta.helm.sh/release-name": release}}}),
        )
    };
    set_release(json!("cert-manager"));
    let errors = check();
    set_release(Value::Null);
    assert_eq!(errors.code, 1);
    let unserved = format!("error CertificateNotServed: Certificate {}/public", hook.ns);
    for expected in [unserved.as_str(), "error CrdWouldBeDeleted", "Errors: 2."] {
        assert!(errors.stdout.contains(expected), "{}", errors.stdout);
    }
}
