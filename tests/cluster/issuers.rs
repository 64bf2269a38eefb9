//! Certificates from another issuer, a CA that the user provides, each key type, and `certkeel
//! ensure`.

use crate::support::*;

#[test]
fn inject_only_follows_another_issuer_through_a_change_of_ca() {
    for (mode, delivery) in [(Mode::Library, ""), (Mode::Sidecar, "--delivery=direct")] {
        let hook = TestWebhook::new("other", mode, 2, &format!("--inject-only {delivery}"));
        let issue = || {
            let ca = new_ca("/CN=ca", P256, None);
            let leaf = ca.issue_leaf("/CN=leaf", &hook.host(), P256);
            hook.put_leaf("hook-tls", &leaf, &ca);
            ca.der()
        };
        apply(&hook.manifests());
        wait_until("the wait to be logged", || {
            hook.logs()
                .contains("another issuer to fill Secret hook-tls")
        });

        // The issuer fills the Secret, and later replaces the leaf and the CA at once.
        let ca = issue();
        hook.wait_until_admitting();
        let traffic = Traffic::start(&hook);
        issue();
        hook.wait_until_ca_replaced(&ca);
        traffic.assert_none_failed();
        assert!(hook.writes("secrets").is_empty());
    }
}

#[test]
fn a_users_ca_signs_with_its_chain_and_a_bad_one_is_refused_by_name() {
    let hook = TestWebhook::new("own-ca", Mode::Sidecar, 2, "--ca-secret=my-ca");
    let put_ca =
        |cert: &str, key: &str| hook.put_secret("my-ca", &[("tls.crt", cert), ("tls.key", key)]);
    let root = new_ca("/DC=com/DC=example/CN=root", RSA, None);
    let intermediate = new_ca("/DC=com/DC=example/CN=intermediate", P256, Some(&root));
    put_ca(
        &(intermediate.cert.clone() + &root.cert),
        &intermediate.traditional_key(),
    );
    hook.install();
    assert!(
        connect_tls(
            &pod_address(&hook.pods()[0], WEBHOOK_PORT),
            &hook.host(),
            &[root.der()]
        )
        .is_some(),
        "the chain leads to the root"
    );

    // An unusable CA is reported, and the leaf stays.
    let leaf = hook.leaf();
    let traffic = Traffic::start(&hook);
    let expired = new_ca("/CN=old", &format!("{P256} {EXPIRED}"), None);
    let not_a_ca = root.issue_leaf("/CN=x", "x", P256);
    for (cert, key, why) in [
        (&expired, &expired, "expired"),
        (&not_a_ca, &not_a_ca, "not a CA"),
        (&root, &not_a_ca, "does not match"),
    ] {
        put_ca(&cert.cert, &key.key);
        wait_until(why, || {
            let message = hook.wait_until_degraded("InvalidCaSecret");
            message.contains("Secret my-ca") && message.contains(why)
        });
        assert_eq!(hook.leaf(), leaf);
    }

    // A usable CA starts a rotation.
    put_ca(&root.cert, &root.traditional_key());
    hook.wait_until_ca_replaced(&intermediate.der());
    assert_eq!(hook.bundle(), [root.der()]);
    assert!(
        !get(&hook.path("secrets/hook-tls-ca"))["data"]
            .to_string()
            .contains(".key"),
        "the user's key is not copied"
    );
    assert!(hook.certkeel("rotate --ca").stderr.contains("my-ca"));
    traffic.assert_none_failed();
}

#[test]
fn ensure_can_run_twice_and_twice_at_once_and_beside_a_leader() {
    let hook = TestWebhook::new("ensure", Mode::Sidecar, 1, "");
    hook.install_without_pods(None);
    let mut one = hook.start_local("ensure").process;
    let mut two = hook.start_local("ensure").process;
    assert_eq!([one.wait(), two.wait()], [0, 0]);
    assert_eq!((one.log() + &two.log()).matches("issued leaf").count(), 1);
    assert_eq!(
        (hook.cas().len(), hook.bundle(), hook.lease_holder()),
        (1, hook.cas(), String::new())
    );

    // With nothing left to do, `ensure` writes nothing, whether or not a leader runs.
    let writes =
        || hook.writes("secrets").len() + hook.writes("validatingwebhookconfigurations").len();
    let before = writes();
    assert_eq!(hook.start_local("ensure").process.wait(), 0);
    let leader = hook.start_local("run").process;
    leader.wait_for_log("holds Lease");
    assert_eq!(
        (hook.start_local("ensure").process.wait(), writes()),
        (0, before)
    );
}

#[test]
fn every_key_type_works_for_a_url_webhook_with_an_ip_name() {
    for (kind, shown) in [
        ("ecdsa-p256", "P-256"),
        ("ecdsa-p384", "P-384"),
        ("rsa-2048", "(2048 bit)"),
        ("rsa-4096", "(4096 bit)"),
    ] {
        let flags = format!(
            "--key-type={kind} --client-auth --ip-address=127.0.0.1 --cert-name=c.pem --key-name=k.pem"
        );
        let hook = TestWebhook::new(kind, Mode::Sidecar, 1, &flags);
        let port = free_port();
        let plain_port = free_port();
        hook.install_without_pods(Some(port));
        let _webhook = Process::start(
            built_program("examples/test-webhook").arg(format!("--plain=127.0.0.1:{plain_port}")),
        );
        let _front = hook.start_local(&format!(
            "run --listen 127.0.0.1:{port} --forward 127.0.0.1:{plain_port}"
        ));
        hook.wait_until_called();
        let leaf = describe_certificate(&hook.secret_value("hook-tls", "c.pem"));
        let expected_parts = [
            shown,
            "IP Address:127.0.0.1",
            "TLS Web Client Authentication",
        ];
        assert!(
            expected_parts.iter().all(|part| leaf.contains(part)),
            "{leaf}"
        );
        assert!(describe_certificate(&hook.secret_value("hook-tls", "ca.crt")).contains(shown));
    }
}

#[test]
fn a_ca_for_clients_is_refused_and_p521_and_constrained_ones_work() {
    let hook = TestWebhook::new("odd-cas", Mode::Sidecar, 1, "--ca-secret=my-ca");
    let put_ca =
        |ca: &CertAndKey| hook.put_secret("my-ca", &[("tls.crt", &ca.cert), ("tls.key", &ca.key)]);
    let p521 = new_ca(
        "/CN=p521",
        "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -sha512",
        None,
    );
    put_ca(&p521);
    hook.install();

    // A CA that may sign only client certificates is refused.
    let leaf = hook.leaf();
    let traffic = Traffic::start(&hook);
    put_ca(&new_ca(
        "/CN=clients",
        &format!("{P256} -addext extendedKeyUsage=clientAuth"),
        None,
    ));
    let message = hook.wait_until_degraded("InvalidCaSecret");
    assert!(
        message.contains("Secret my-ca") && message.contains("serverAuth"),
        "{message}"
    );
    hook.wait_for_doctor_finding("InvalidCaSecret");
    assert_eq!((hook.leaf(), hook.bundle()), (leaf, vec![p521.der()]));

    // Under name constraints, the leaf gets only the names that the CA permits.
    let constraints =
        "-addext nameConstraints=critical,permitted;DNS:svc,permitted;DNS:cluster.local";
    put_ca(&new_ca(
        "/CN=constrained",
        &format!("{P256} {constraints}"),
        None,
    ));
    hook.wait_until_ca_replaced(&p521.der());
    let names = describe_certificate(&hook.secret_value("hook-tls", "tls.crt"));
    assert!(
        names.contains(&format!("DNS:{}.cluster.local", hook.host()))
            && !names.contains("DNS:hook,"),
        "{names}"
    );
    traffic.assert_none_failed();
}

#[test]
fn another_issuers_sha512_chain_keeps_its_ca() {
    let hook = TestWebhook::new("sha512", Mode::Sidecar, 1, "--inject-only");
    let ca = new_ca("/CN=ca", &format!("{P256} -sha512"), None);
    let leaf = ca.issue_leaf(
        "/CN=leaf",
        &hook.host(),
        "-newkey ec -pkeyopt ec_paramgen_curve:P-521 -sha512",
    );
    hook.put_leaf("hook-tls", &leaf, &ca);
    hook.install();
    assert_eq!(hook.bundle(), [ca.der()]);
    hook.certkeel("status --wait").expect_success();
}
