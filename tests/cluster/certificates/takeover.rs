//! The controller takes over the Secrets that cert-manager left, and writes nothing while
//! cert-manager is installed. The tests make those Secrets with OpenSSL.

use crate::support::*;

const CERT_MANAGER_LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cert-manager-controller";

/// Creates a Secret with the type and the annotations that cert-manager gives it.
fn leave_secret(
    hook: &TestWebhook,
    certificate: &str,
    issuer: &str,
    pair: &CertAndKey,
    ca: &CertAndKey,
) {
    let annotations = json!({
        "cert-manager.io/certificate-name": certificate,
        "cert-manager.io/issuer-name": issuer,
        "cert-manager.io/issuer-kind": "",
        "cert-manager.io/issuer-group": "",
    });
    let data = json!({"tls.crt": pair.cert, "tls.key": pair.traditional_key(), "ca.crt": ca.cert});
    let metadata = json!({"name": format!("{certificate}-tls"), "annotations": annotations});
    create(
        &hook.path("secrets"),
        &json!({"type": "kubernetes.io/tls", "metadata": metadata, "stringData": data}),
    );
}

/// Returns the manifests with `ca` in the bundle, as cert-manager's injector would leave them.
fn with_bundle(mut objects: Vec<Value>, ca: &CertAndKey) -> Vec<Value> {
    let configuration = find_kind(&mut objects, "ValidatingWebhookConfiguration");
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = encode_base64(&ca.cert).into();
    objects
}

/// OpenSSL's options for a certificate that is halfway through cert-manager's default 90 days.
fn half_used_options() -> String {
    let date = |days: i64| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days))
            .strftime("%Y%m%d%H%M%SZ")
    };
    format!("{RSA} -not_before {} -not_after {}", date(-45), date(45))
}

#[test]
fn what_cert_manager_left_is_kept_until_it_is_due_and_then_moves_under_traffic() {
    let hook = TestWebhook::with_certificates("takeover", 1);

    // cert-manager has left a self-signed leaf, a CA, and a leaf under that CA.
    let names = format!(
        "-addext subjectAltName=critical,DNS:{} -addext basicConstraints=critical,CA:FALSE",
        hook.host()
    );
    let self_signed = issue("/", &format!("{} {names}", half_used_options()), None);
    leave_secret(&hook, "hook", "self", &self_signed, &self_signed);
    let root = new_ca("/CN=root", &half_used_options(), None);
    let peer_leaf = root.issue_leaf("/", &format!("peer.{}.svc", hook.ns), &half_used_options());
    leave_secret(&hook, "root", "self", &root, &root);
    leave_secret(&hook, "peer", "ca", &peer_leaf, &root);
    let mut peer = with_bundle(hook.sibling("peer"), &root);
    let configuration = find_kind(&mut peer, "ValidatingWebhookConfiguration");
    *configuration = hook.with_ca_injected_from("peer", configuration.take());
    apply(&[with_bundle(hook.annotated_manifests(), &self_signed), peer].concat());
    hook.wait_until_admitting();
    hook.wait_until_sibling_called("peer");

    // The Certificates adopt those Secrets without reissuing anything.
    let traffic = [
        Traffic::start(&hook),
        Traffic::to(&hook, &hook.sibling_configuration("peer")),
    ];
    let leaves = [
        hook.certificate("hook", "self", json!({})),
        hook.certificate("peer", "ca", json!({})),
    ];
    apply(&[&hook.ca_chain(), &leaves[..]].concat());
    for (name, left) in [
        ("hook", &self_signed),
        ("root", &root),
        ("peer", &peer_leaf),
    ] {
        hook.wait_until_issued(name);
        let secret = format!("{name}-tls");
        wait_until("adoption", || {
            let stored = get(&hook.path(&format!("secrets/{secret}")));
            stored["metadata"]["annotations"]["certkeel.io/adopted"] == "true"
        });
        assert_eq!(
            parse_certificates(&hook.secret_value(&secret, "tls.crt")),
            [left.der()],
            "{name}"
        );
    }
    assert_eq!(hook.bundle(), [self_signed.der()]);

    // Make the self-signed leaf due, and renew the CA.
    hook.change_certificate("hook", json!({"renewBefore": "1200h"}));
    hook.renew("root");
    wait_until("both leaves to move", || {
        hook.leaf() != Some(self_signed.der()) && hook.is_signed_by("peer-tls", "root-tls")
    });
    assert_ne!(
        parse_certificates(&hook.secret_value("peer-tls", "tls.crt")),
        [peer_leaf.der()]
    );
    hook.wait_until_served();
    for to_one_webhook in traffic {
        to_one_webhook.assert_none_failed();
    }
}

#[test]
fn nothing_is_written_while_cert_manager_is_installed_restarts_or_comes_back() {
    let hook = TestWebhook::with_certificates("alone-cert-manager", 0);
    let wait_for_state = |state: &str| {
        let pod = hook.leading_controller();
        wait_until(state, || {
            http_get(&pod_address(&pod, HEALTH_PORT), "/status")
                .body
                .contains(state)
        });
    };

    // cert-manager's webhook configuration shows that it is installed.
    let mut cert_manager_webhook = hook.configuration("Validating", "cert-manager-webhook");
    cert_manager_webhook["webhooks"][0]["name"] = "webhook.cert-manager.io".into();
    create(VALIDATING, &cert_manager_webhook);
    wait_for_state("cert-manager-webhook exists");
    let written =
        || ["secrets", "certificates", "issuers"].map(|resource| hook.writes(resource).len());
    apply(&[
        hook.issuer("self", None),
        hook.certificate("hook", "self", json!({})),
    ]);

    // cert-manager restarts, so its Lease is held, released and held again. Then its webhook
    // configuration is deleted, and only the Lease shows that it runs.
    let held = || {
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%S.000000Z")
            .to_string();
        json!({"holderIdentity": "cert-manager", "renewTime": now, "leaseDurationSeconds": 60})
    };
    let lease = json!({"metadata": {"name": "cert-manager-controller"}, "spec": held()});
    let (leases, _name) = CERT_MANAGER_LEASE.rsplit_once('/').unwrap();
    create(leases, &lease);
    patch(CERT_MANAGER_LEASE, json!({"spec": {"holderIdentity": ""}}));
    let renewed = get(&hook.controller_lease_path())["spec"]["renewTime"].clone();
    wait_until("the controller to have had time", || {
        get(&hook.controller_lease_path())["spec"]["renewTime"] != renewed
    });
    patch(CERT_MANAGER_LEASE, json!({"spec": held()}));
    delete(&format!("{VALIDATING}/cert-manager-webhook"));
    wait_for_state("cert-manager-controller is held");
    assert_eq!(written(), [0; 3]);

    // Once cert-manager is gone, the controller issues.
    delete(CERT_MANAGER_LEASE);
    hook.wait_until_issued("hook");

    // When cert-manager comes back, a request for renewal waits until it is gone again.
    create(VALIDATING, &cert_manager_webhook);
    wait_for_state("cert-manager-webhook exists");
    let leaf = hook.leaf();
    hook.request_renewal("hook");
    let renewed = get(&hook.controller_lease_path())["spec"]["renewTime"].clone();
    wait_until("the controller to have had time", || {
        get(&hook.controller_lease_path())["spec"]["renewTime"] != renewed
    });
    assert_eq!(hook.leaf(), leaf);
    // The metrics say so, and still show when the leaf expires.
    let page = http_get(
        &pod_address(&hook.leading_controller(), HEALTH_PORT),
        "/metrics",
    )
    .body;
    assert_eq!(
        metric(&page, "certkeel_certificates_standing_back"),
        Some(1.0)
    );
    let expiry = format!(
        r#"certkeel_certificate_expiry_timestamp_seconds{{namespace="{}",certificate="hook"}}"#,
        hook.ns
    );
    assert!(metric(&page, &expiry) > Some(0.0), "{page}");
    delete(&format!("{VALIDATING}/cert-manager-webhook"));
    wait_until("the request to be answered", || hook.leaf() != leaf);
}
