//! The key and the certificate match what a Certificate's spec asks for, as OpenSSL reads them.

use crate::support::*;

#[test]
fn each_key_has_the_algorithm_size_and_encoding_that_was_asked_for() {
    let hook = TestWebhook::with_certificates("keys", 0);

    // Each case has the spec's algorithm and size, the key's PEM label, and a part of OpenSSL's
    // description. Size 0 asks for the default.
    let kinds = [
        ("RSA", 0, "RSA PRIVATE KEY", "(2048 bit"),
        ("RSA", 3072, "RSA PRIVATE KEY", "(3072 bit"),
        ("RSA", 4096, "RSA PRIVATE KEY", "(4096 bit"),
        ("ECDSA", 0, "EC PRIVATE KEY", "P-256"),
        ("ECDSA", 384, "EC PRIVATE KEY", "P-384"),
        ("ECDSA", 521, "EC PRIVATE KEY", "P-521"),
        ("Ed25519", 0, "PRIVATE KEY", "ED25519"),
    ];
    apply(&[hook.issuer("self", None)]);
    for (index, (algorithm, size, ..)) in kinds.iter().enumerate() {
        let key = json!({"algorithm": algorithm, "size": size, "rotationPolicy": "Never"});
        apply(&[hook.certificate(&format!("key-{index}"), "self", json!({"privateKey": key}))]);
    }
    for (index, (_, _, label, description)) in kinds.into_iter().enumerate() {
        let name = format!("key-{index}");
        let checked_public_key = |label: &str| {
            hook.wait_until_issued(&name);
            let secret = format!("{name}-tls");
            let cert = hook.secret_value(&secret, "tls.crt");
            let key = hook.secret_value(&secret, "tls.key");
            assert!(
                key.starts_with(&format!("-----BEGIN {label}-----")),
                "{name}: {}",
                &key[..30]
            );
            assert!(describe_certificate(&cert).contains(description), "{name}");
            let public = run_line("openssl pkey -pubout", &key).expect_success();
            assert_eq!(
                run_line("openssl x509 -noout -pubkey", &cert).expect_success(),
                public
            );
            public
        };
        let public = checked_public_key(label);
        hook.change_certificate(&name, json!({"privateKey": {"encoding": "PKCS8"}}));
        assert_eq!(
            checked_public_key("PRIVATE KEY"),
            public,
            "rotationPolicy Never keeps the key"
        );
    }

    // Another algorithm needs a new key, which `rotationPolicy: Never` forbids.
    hook.change_certificate("key-0", json!({"privateKey": {"algorithm": "ECDSA"}}));
    assert!(
        hook.wait_for_ready_reason("certificates/key-0", "CannotRegenerateKey")
            .contains("make that Always")
    );
}

#[test]
fn a_served_certificate_follows_each_change_of_its_spec_under_traffic() {
    let hook = TestWebhook::with_certificates("respec", 1);
    let certificate = hook.certificate(
        "hook",
        "self",
        json!({"secretTemplate": {"labels": {"team": "a"}}}),
    );
    apply(
        &[
            vec![certificate],
            hook.ca_chain(),
            hook.annotated_manifests(),
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    let is_valid_in_days = |days: u32| {
        let line = format!("openssl x509 -noout -checkend {}", days * 86_400);
        run_line(&line, &hook.secret_value("hook-tls", "tls.crt")).code == 0
    };
    let labels = || get(&hook.path("secrets/hook-tls"))["metadata"]["labels"].clone();
    assert!(
        hook.secret_value("hook-tls", "tls.key")
            .starts_with("-----BEGIN RSA PRIVATE KEY-----")
    );
    assert!(is_valid_in_days(89) && !is_valid_in_days(90) && labels()["team"] == "a");

    // Each change must bring a new key, and a leaf whose description has the given text.
    let traffic = Traffic::start(&hook);
    for (change, shown) in [
        (
            json!({"duration": "8760h", "secretTemplate": null}),
            "Digital Signature, Key Encipherment",
        ),
        (
            json!({"privateKey": {"algorithm": "ECDSA", "size": 521}}),
            "P-521",
        ),
        (
            json!({"privateKey": {"algorithm": "Ed25519", "size": null}}),
            "ED25519",
        ),
        (
            json!({"usages": ["signing", "server auth", "client auth"]}),
            "TLS Web Client Authentication",
        ),
        (
            json!({"ipAddresses": ["10.1.2.3"], "subject": {"organizations": ["Ünïon, Inc"]}}),
            "IP Address:10.1.2.3",
        ),
        (json!({"issuerRef": {"name": "ca"}}), "Issuer: CN=root"),
    ] {
        let key = hook.secret_value("hook-tls", "tls.key");
        hook.change_certificate("hook", change);
        hook.wait_until_issued("hook");
        let description = describe_certificate(&hook.secret_value("hook-tls", "tls.crt"));
        assert!(description.contains(shown), "{description}");
        assert_ne!(hook.secret_value("hook-tls", "tls.key"), key);
        hook.wait_until_served();
        traffic.wait_for_requests(10);
    }
    assert!(is_valid_in_days(364) && !is_valid_in_days(365) && labels()["team"].is_null());
    traffic.assert_none_failed();
}
