//! Certificates that the controller refuses to issue, and writes that its admission policy refuses.

use crate::support::*;

#[test]
fn each_refusal_names_its_cause_and_disturbs_nothing_else() {
    let hook = TestWebhook::with_certificates("refusals", 1);
    apply(
        &[
            hook.ca_chain(),
            vec![hook.certificate("hook", "ca", json!({}))],
            hook.annotated_manifests(),
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    let traffic = Traffic::start(&hook);
    let leaf = hook.leaf();

    // Make Issuers that cannot sign. `up` and `down` each need the other's Certificate.
    let expired = new_ca("/CN=expired", &format!("{P256} {EXPIRED}"), None);
    hook.put_secret(
        "expired",
        &[("tls.crt", &expired.cert), ("tls.key", &expired.key)],
    );
    let mut acme = hook.issuer("acme", None);
    acme["spec"] = json!({"acme": {"server": "https://acme.example.com"}});
    let issuers = [
        ("expired", "expired"),
        ("up", "down-tls"),
        ("down", "up-tls"),
        ("abroad", "kube-system/ca"),
        ("void", "void"),
    ];
    let mut objects = vec![acme];
    for (name, ca_secret) in issuers {
        objects.push(hook.issuer(name, Some(ca_secret)));
    }
    apply(&objects);

    // Each case has the Certificate's name, its Issuer, the changes to its spec, the expected
    // reason, and a part of the expected message.
    let cases = [
        (
            "keystore",
            "self",
            json!({"keystores": {"jks": {"create": true}}}),
            "Unsupported",
            "spec.keystores",
        ),
        (
            "typo",
            "self",
            json!({"privateKey": {"algoritm": "RSA"}}),
            "Unsupported",
            "spec.privateKey.algoritm",
        ),
        ("acme", "acme", json!({}), "Unsupported", "spec.acme"),
        (
            "days",
            "self",
            json!({"duration": "1s"}),
            "InvalidSpec",
            "as in 2160h",
        ),
        (
            "orphan",
            "nobody",
            json!({}),
            "IssuerNotFound",
            "Issuer nobody does not exist",
        ),
        (
            "late",
            "expired",
            json!({}),
            "IssuerNotReady",
            "expired at 2021",
        ),
        (
            "early",
            "void",
            json!({}),
            "IssuerNotReady",
            "does not exist",
        ),
        (
            "up",
            "up",
            json!({"isCA": true}),
            "IssuerCircle",
            "use a selfSigned Issuer",
        ),
        (
            "down",
            "down",
            json!({"isCA": true}),
            "IssuerCircle",
            "use a selfSigned Issuer",
        ),
        (
            "abroad",
            "abroad",
            json!({}),
            "InvalidSpec",
            "without a namespace",
        ),
        (
            "thief",
            "self",
            json!({"secretName": "hook-tls"}),
            "IncorrectCertificate",
            "belongs to Certificate hook",
        ),
    ];

    // A Certificate for an external issuer is left alone, without even a status.
    let foreign = hook.certificate(
        "foreign",
        "pca",
        json!({"issuerRef": {"group": "example.com", "kind": "Other"}}),
    );
    let mut certificates = vec![foreign];
    for (name, issuer, overrides, ..) in &cases {
        certificates.push(hook.certificate(name, issuer, overrides.clone()));
    }
    apply(&certificates);
    for (name, _, _, reason, detail) in cases {
        let message = hook.wait_for_ready_reason(&format!("certificates/{name}"), reason);
        assert!(message.contains(detail), "{name}: {message}");
        assert!(
            get(&hook.path(&format!("secrets/{name}-tls"))).is_null(),
            "{name}"
        );
    }
    hook.wait_for_ready_reason("issuers/expired", "ErrInvalidKeyPair");
    assert!(get(&hook.cert_manager_path("certificates/foreign"))["status"].is_null());
    assert_eq!(hook.leaf(), leaf);

    // A Certificate that was issued before its spec became unsupported keeps its Secret and stays
    // Ready.
    hook.change_certificate("hook", json!({"literalSubject": "CN=hook"}));
    hook.wait_for_warning("hook", "Unsupported", "spec.literalSubject");
    assert_eq!(
        condition(&get(&hook.cert_manager_path("certificates/hook")), "Ready")["status"],
        "True"
    );
    assert_eq!(hook.leaf(), leaf);
    traffic.assert_none_failed();

    // A refused Certificate is issued once its spec is corrected.
    hook.change_certificate("keystore", json!({"keystores": null}));
    hook.wait_until_issued("keystore");
}

#[test]
fn the_policy_lets_the_controller_create_no_other_crd_and_overwrite_no_other_secret() {
    let hook = TestWebhook::with_certificates("certified-policy", 0);
    hook.put_secret("password", &[("password", "x")]);
    let try_to = |method: &str, path: &str, body: Value| {
        call_as(
            Some(&hook.controller_account()),
            method,
            &format!("{path}?dryRun=All"),
            Some(&body),
        )
    };
    wait_until("the policy to refuse a CRD", || {
        try_to("POST", CRDS, hook.crd("things", Conversion::None))
            .is_err_and(|why| why.contains("may create only"))
    });
    let overwrite = try_to(
        "PATCH",
        &hook.path("secrets/password"),
        json!({"data": {"password": encode_base64("y")}}),
    );
    assert!(overwrite.unwrap_err().contains("may change only a Secret"));
    let token = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {
            "name": "token.certkeel",
            "annotations": {"kubernetes.io/service-account.name": "default"},
        },
    });
    assert!(
        try_to("POST", &hook.path("secrets"), token)
            .unwrap_err()
            .contains("may create only")
    );
}
