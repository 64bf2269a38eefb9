//! Leaves under a CA Issuer, whose CA is a Certificate itself or a Secret of the user's.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::*;

/// The path of the `ca.crt` that a Pod has mounted, through `/proc` and the webhook's process.
fn mounted_ca_file(pod: &Value) -> PathBuf {
    let wanted = format!("POD_IP={}", text(&pod["status"]["podIP"]));
    let is_in_pod = |process: &PathBuf| {
        let variables = std::fs::read_to_string(process.join("environ")).unwrap_or_default();
        variables.split('\0').any(|variable| variable == wanted)
    };
    let mut processes = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    processes.find(is_in_pod).unwrap().join("root/certs/ca.crt")
}

/// The CAs in a file of a Secret volume.
fn cas_in(file: &Path) -> Vec<Der> {
    // A read can fail while the kubelet updates the volume, because it removes the old directory
    // just after it has moved the link. So try twice.
    let pem = std::fs::read_to_string(file).or_else(|_| std::fs::read_to_string(file));
    parse_certificates(&pem.unwrap())
}

/// A Pod that serves TLS, and verifies other Pods with the `ca.crt` that it has mounted.
struct Peer {
    host: String,
    address: String,
    ca_file: PathBuf,
}

impl Peer {
    /// Waits for the ready Pod of the webhook with that name.
    fn find(hook: &TestWebhook, name: &str) -> Self {
        let pod = hook
            .wait_for_ready_pods(&format!("app%3D{name}"), 1)
            .remove(0);
        Self {
            host: format!("{name}.{}.svc", hook.ns),
            address: pod_address(&pod, WEBHOOK_PORT),
            ca_file: mounted_ca_file(&pod),
        }
    }

    fn trusts(&self, server: &Self) -> bool {
        connect_tls(&server.address, &server.host, &cas_in(&self.ca_file)).is_some()
    }
}

/// Stops a scoped thread even if the test panics. Otherwise the scope would wait forever.
struct SetWhenDropped<'a>(&'a AtomicBool);

impl Drop for SetWhenDropped<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_ca_is_renewed_and_gets_new_keys_while_its_leaves_verify_each_other() {
    let hook = TestWebhook::with_certificates("chain", 1);
    let mut peer = hook.sibling("peer");
    let configuration = find_kind(&mut peer, "ValidatingWebhookConfiguration");
    *configuration = hook.with_ca_injected_from("root", configuration.take());
    let leaves = ["hook", "peer"].map(|name| hook.certificate(name, "ca", json!({})));
    apply(
        &[
            &leaves[..],
            &hook.ca_chain(),
            &hook.annotated_manifests(),
            &peer,
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    hook.wait_until_sibling_called("peer");
    let hook_pod = Peer::find(&hook, "hook");
    let peer_pod = Peer::find(&hook, "peer");
    let traffic = [
        Traffic::start(&hook),
        Traffic::to(&hook, &hook.sibling_configuration("peer")),
    ];
    let public_key = || {
        run_line(
            "openssl x509 -noout -pubkey",
            &hook.secret_value("root-tls", "tls.crt"),
        )
        .expect_success()
    };
    let wait_until_leaves_follow = || {
        wait_until("the leaves to follow", || {
            ["hook-tls", "peer-tls"]
                .iter()
                .all(|secret| hook.is_signed_by(secret, "root-tls"))
        });
        hook.wait_until_served();
    };

    // Throughout, a thread checks that each Pod trusts the other's leaf.
    let should_stop = AtomicBool::new(false);
    let handshakes = std::thread::scope(|scope| {
        let peers = scope.spawn(|| {
            let mut outcomes = Vec::new();
            while !should_stop.load(Relaxed) {
                outcomes.push(hook_pod.trusts(&peer_pod));
                outcomes.push(peer_pod.trusts(&hook_pod));
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            outcomes
        });
        let stop = SetWhenDropped(&should_stop);

        // A renewal gives the CA a new key, and the leaves follow.
        let first_root = parse_certificates(&hook.secret_value("root-tls", "tls.crt")).remove(0);
        let first_key = public_key();
        hook.renew("root");
        wait_until_leaves_follow();
        let second_key = public_key();
        assert_ne!(second_key, first_key);

        // With `rotationPolicy: Never`, a renewal keeps the key.
        hook.change_certificate("root", json!({"privateKey": {"rotationPolicy": "Never"}}));
        hook.renew("root");
        assert_eq!(public_key(), second_key);

        // This `renewBefore` makes the CA due 30 s after it was issued, so the schedule renews it.
        hook.change_certificate(
            "root",
            json!({"privateKey": null, "renewBefore": "2159h59m30s"}),
        );
        wait_until("a scheduled CA", || public_key() != second_key);
        hook.change_certificate("root", json!({"renewBefore": null}));
        wait_until_leaves_follow();
        assert!(
            hook.cas().contains(&first_root),
            "a CA stays for as long as its leaves are valid"
        );
        assert_eq!(
            (
                parse_certificates(&hook.secret_value("root-tls", "tls.crt")).len(),
                hook.events("CaBundleRepaired").len()
            ),
            (1, 0)
        );
        drop(stop);
        peers.join().unwrap()
    });
    assert!(
        handshakes.len() > 20 && !handshakes.contains(&false),
        "{handshakes:?}"
    );
    for to_one_webhook in traffic {
        to_one_webhook.assert_none_failed();
    }
}

#[test]
fn a_ca_that_is_served_directly_is_renewed_under_traffic() {
    let hook = TestWebhook::with_certificates("served-ca", 1);
    let certificate = hook.certificate("hook", "self", json!({"isCA": true, "commonName": "hook"}));
    apply(
        &[
            vec![hook.issuer("self", None), certificate],
            hook.annotated_manifests(),
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    assert!(describe_certificate(&hook.secret_value("hook-tls", "tls.crt")).contains("CA:TRUE"));
    let traffic = Traffic::start(&hook);
    let before = hook.leaf();
    hook.renew("hook");
    hook.wait_until_served();
    traffic.wait_for_requests(40);
    assert_ne!(hook.leaf(), before);
    traffic.assert_none_failed();
}

#[test]
fn a_users_ca_under_a_cluster_issuer_is_replaced_under_traffic() {
    let hook = TestWebhook::with_certificates("cluster-issuer", 1);
    let put_ca = |subject: &str| {
        let ca = new_ca(subject, &format!("{P256} -days 900"), None);
        hook.put_secret(
            "own-ca",
            &[("tls.crt", &ca.cert), ("tls.key", &ca.traditional_key())],
        );
        ca
    };
    let first = put_ca("/CN=first");
    let mut issuer = hook.issuer(&hook.ns, Some("own-ca"));
    issuer["kind"] = json!("ClusterIssuer");
    issuer["metadata"] = json!({"name": hook.ns});
    let template = json!({"annotations": {"cert-manager.io/allow-direct-injection": "true"}});
    let overrides = json!({"issuerRef": {"kind": "ClusterIssuer"}, "secretTemplate": template});
    let mut objects = hook.manifests();
    find_kind(&mut objects, "ValidatingWebhookConfiguration")["metadata"]["annotations"] =
        json!({"cert-manager.io/inject-ca-from-secret": format!("{}/hook-tls", hook.ns)});
    apply(
        &[
            vec![issuer, hook.certificate("hook", &hook.ns, overrides)],
            objects,
        ]
        .concat(),
    );
    hook.wait_until_admitting();
    assert_eq!(
        (hook.cas(), hook.bundle()),
        (vec![first.der()], vec![first.der()])
    );

    let traffic = Traffic::start(&hook);
    put_ca("/CN=second");
    wait_until("the leaf to move", || {
        hook.is_signed_by("hook-tls", "own-ca")
    });
    hook.wait_until_served();
    traffic.assert_none_failed();
    let path = format!("{CLUSTER_ISSUERS}/{}", hook.ns);
    assert_eq!(condition(&get(&path), "Ready")["reason"], "KeyPairVerified");
    delete(&path);
}
