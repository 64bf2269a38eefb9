//! Java's own `keytool` opens the PKCS#12 files of a Certificate.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

#[test]
fn keytool_opens_the_keystore_and_the_truststore_of_each_profile() {
    let hook = TestWebhook::with_certificates("keystores", 0);
    hook.put_secret("password", &[("text", "changeit")]);
    let cases = [
        ("legacy", "RSA", Value::Null),
        ("modern", "ECDSA", json!("Modern2023")),
    ];
    let mut objects = hook.ca_chain();
    for (name, algorithm, profile) in &cases {
        let reference = json!({"name": "password", "key": "text"});
        let pkcs12 = json!({"create": true, "passwordSecretRef": reference, "profile": profile});
        let spec = json!({"privateKey": {"algorithm": algorithm}, "keystores": {"pkcs12": pkcs12}});
        objects.push(hook.certificate(name, "ca", spec));
    }
    objects.push(hook.certificate(
        "refused",
        "ca",
        json!({"keystores": {"jks": {"create": true}}}),
    ));
    apply(&objects);

    for (name, ..) in cases {
        hook.renew(name);
        let secret = get(&hook.path(&format!("secrets/{name}-tls")));
        let pem = |key: &str| parse_certificates(&decode_base64(&secret["data"][key]));
        let keytool = |key: &str, arguments: &str| {
            let file = hook.files.path().join(key);
            std::fs::write(
                &file,
                BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap(),
            )
            .unwrap();
            let line = format!(
                "keytool {arguments} -keystore {} -storepass changeit",
                file.display()
            );
            run_line(&line, "").expect_success()
        };
        let in_keystore = parse_certificates(&keytool("keystore.p12", "-list -rfc"));
        assert_eq!(in_keystore, [pem("tls.crt"), pem("ca.crt")].concat());
        // To sign a request, Java must decrypt the key.
        assert!(
            keytool("keystore.p12", "-certreq -alias 1 -dname CN=a")
                .contains("CERTIFICATE REQUEST")
        );
        let trusted = keytool("truststore.p12", "-list -rfc");
        assert!(trusted.contains("trustedCertEntry"), "{trusted}");
        assert_eq!(parse_certificates(&trusted), pem("ca.crt"));
    }

    // A Certificate that is refused has no tasks, and has metrics all the same.
    let page = http_get(
        &pod_address(&hook.leading_controller(), HEALTH_PORT),
        "/metrics",
    )
    .body;
    let value = |what: &str, name: &str| {
        metric(
            &page,
            &format!(
                r#"certkeel_certificate_{what}{{namespace="{}",certificate="{name}"}}"#,
                hook.ns
            ),
        )
    };
    assert_eq!(
        [value("ready", "legacy"), value("refused", "legacy")],
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(
        [value("ready", "refused"), value("refused", "refused")],
        [Some(0.0), Some(1.0)]
    );
}
