//! certkeel takes over a serving Secret that another tool filled, while admission requests flow.

use crate::support::*;

/// Starts a webhook that does not use certkeel, with `data` in its Secret and `ca` in its bundle.
fn install_without_certkeel(hook: &TestWebhook, ca: &CertAndKey, data: &[(&str, &str)]) {
    hook.put_secret("hook-tls", data);
    apply(&hook.manifests());
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();
}

/// Imitates the Secret that `tool` leaves, adds the sidecar, and checks that it keeps the
/// certificate until a rotation is requested.
fn adopt(tool: &str) {
    let mut hook = TestWebhook::new(tool, Mode::Bare, 1, "--adopt");

    // Each tool has its own key type, serial number, subjects, key encoding and Secret keys.
    let key_options = if matches!(tool, "knative" | "certgen") {
        P256
    } else {
        RSA
    };
    let serial = if tool == "cert-controller" {
        "-set_serial 0"
    } else {
        ""
    };
    let subject = |usual| match tool {
        "certgen" => "/O=nil",
        "knative" => "/CN=hook",
        _ => usual,
    };
    let ca = new_ca(subject("/CN=ca"), &format!("{key_options} {serial}"), None);
    let leaf = ca.issue_leaf(subject("/CN=leaf"), &hook.host(), key_options);
    let traditional = leaf.traditional_key();
    let ca_key = ca.traditional_key();
    let chain = leaf.cert.clone() + &ca.cert;
    let mislabelled = traditional.replace("RSA PRIVATE", "PRIVATE");
    let data: Vec<(&str, &str)> = match tool {
        "cert-controller" => {
            vec![
                ("tls.crt", &leaf.cert),
                ("tls.key", &traditional),
                ("ca.crt", &ca.cert),
                ("ca.key", &ca_key),
            ]
        }
        "cert-manager" => vec![
            ("tls.crt", &leaf.cert),
            ("tls.key", &traditional),
            ("ca.crt", &ca.cert),
        ],
        "knative" => vec![
            ("server-cert.pem", &leaf.cert),
            ("server-key.pem", &leaf.key),
            ("ca-cert.pem", &ca.cert),
        ],
        "certgen" => vec![
            ("cert", &leaf.cert),
            ("key", &traditional),
            ("ca", &ca.cert),
        ],
        "eck" => vec![("tls.crt", &leaf.cert), ("tls.key", &traditional)],
        "openshift" => vec![("tls.crt", &chain), ("tls.key", &traditional)],
        // Kyverno labels a PKCS#1 key as PKCS#8.
        _ => vec![("tls.crt", &leaf.cert), ("tls.key", &mislabelled)],
    };
    let ca_name = data.get(2).map_or("ca.crt", |(name, _)| name);
    hook.secret_keys = [data[0].0, data[1].0, ca_name];
    install_without_certkeel(&hook, &ca, &data);
    let secret = hook.path("secrets/hook-tls");
    let traffic = Traffic::start(&hook);
    let before = get(&secret)["data"].take();

    // Roll out the sidecar. It adopts the Secret once the Pods without it are gone.
    hook.mode = Mode::Sidecar;
    hook.install();
    wait_until("the adoption", || {
        get(&secret)["metadata"]["annotations"]["certkeel.io/adopted"] == "true"
    });
    assert_eq!(
        (&get(&secret)["data"], hook.bundle()),
        (&before, vec![ca.der()]),
        "a valid certificate stays"
    );
    assert!(
        hook.logs()
            .contains("adoption waits for Pods that do not run certkeel")
    );

    // The first rotation moves the webhook to certkeel's own CA.
    hook.certkeel("rotate --wait").expect_success();
    hook.wait_until_ca_replaced(&ca.der());
    traffic.assert_none_failed();
    assert_eq!(
        get(&secret)["data"]["ca.key"],
        before["ca.key"],
        "keys that are not ours stay"
    );
}

/// Defines one test of `adopt` for each tool.
macro_rules! adoption_tests {
    ($($test:ident: $tool:literal),*) => { $(#[test] fn $test() { adopt($tool); })* };
}

adoption_tests!(
    from_cert_controller: "cert-controller",
    from_cert_manager: "cert-manager",
    from_knative: "knative",
    from_certgen: "certgen",
    from_eck: "eck",
    from_openshift: "openshift",
    from_kyverno: "kyverno"
);

#[test]
fn a_foreign_certificate_is_served_injected_and_warned_of_but_never_overwritten() {
    let hook = TestWebhook::new("foreign", Mode::Sidecar, 1, "");
    let ca = new_ca("/CN=ca", P256, None);
    let leaf = ca.issue_leaf(
        "/CN=leaf",
        &hook.host(),
        &format!("{P256} -not_before 20200101000000Z -days 2"),
    );
    hook.put_leaf("hook-tls", &leaf, &ca);
    hook.install();
    assert!(
        hook.wait_until_degraded("ForeignCertificateExpiring")
            .contains("--adopt")
    );
    assert!(hook.certkeel("rotate").stderr.contains("did not issue"));
    assert!(hook.all_pods_serve(Some(&leaf.der())) && hook.writes("secrets").is_empty());
}

#[test]
fn inject_moves_a_cert_manager_install_over_without_a_failure() {
    let hook = TestWebhook::new("convert", Mode::Bare, 2, "");
    let manifests = std::fs::read_to_string("tests/fixtures/cert-manager.yaml")
        .unwrap()
        .replace("NAMESPACE", &hook.ns);
    // The lab has no cert-manager, so the test does what it would have done.
    let without_cert_manager: Vec<&str> = manifests
        .split("---\n")
        .filter(|document| !document.contains("apiVersion: cert-manager.io"))
        .collect();
    let ca = new_ca("/CN=ca", RSA, None);
    let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), RSA);
    hook.put_secret(
        "serving-cert",
        &[
            ("tls.crt", &leaf.cert),
            ("tls.key", &leaf.traditional_key()),
            ("ca.crt", &ca.cert),
        ],
    );
    run_line("kubectl apply -f -", &without_cert_manager.join("---\n")).expect_success();
    hook.set_bundle(&ca.cert);
    hook.wait_until_admitting();

    // The injected Pods must also pass the strictest Pod Security level.
    patch(
        &format!("/api/v1/namespaces/{}", hook.ns),
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );

    let traffic = Traffic::start(&hook);
    let injected = run_line("certkeel inject --image certkeel:dev", &manifests).expect_success();
    run_line("kubectl apply -f -", &injected).expect_success();
    hook.wait_until_rolled_out();
    hook.wait_until_ca_replaced(&ca.der());
    traffic.assert_none_failed();
    assert!(
        hook.certkeel("doctor")
            .expect_success()
            .starts_with("No findings")
    );
}
