//! What a Certificate's fields do to its Secret and its status, where cert-manager is the measure.

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use serde_json::{Value, json};

use super::{
    objects::{named, object},
    world::World,
};
use crate::{
    model::{
        kind::Kind,
        meta::{base64, unbase64},
        problem::Cause,
    },
    pki::{Chain, Pair, certs_to_pem},
};

const HOOK: &str = "a/hook";
const ROOT: &str = "a/root";

#[test]
fn a_certificate_is_issuing_for_as_long_as_it_is_on_its_way_and_gets_one_leaf() {
    let mut world = World::new();
    world.add_certificate(HOOK, Some(ROOT), json!({}));
    world.run(2);
    assert_eq!(conditions(&world), ["Ready=False", "Issuing=True"]);
    world.add_issuer(ROOT);
    world.run(2);
    assert_eq!(conditions(&world), ["Ready=False", "Issuing=True"]);

    world.put_new_user_ca(ROOT);
    world.run(30);
    assert_eq!(conditions(&world), ["Ready=True"]);
    assert_eq!(world.secret(HOOK).revision(), 1);

    // Nothing is on its way to a Certificate that has a valid leaf and has lost its CA.
    world.put_secret(ROOT, json!({"data": {"tls.key": ""}}));
    world.run(2);
    assert_eq!(conditions(&world), ["Ready=False"]);
}

#[test]
fn tls_crt_includes_the_intermediates_that_the_ca_secret_has_only_in_ca_crt() {
    let mut world = World::new();
    let root = world.foreign_ca(3650, None);
    let upper = world.foreign_ca(3650, Some(&root));
    let lower = world.foreign_ca(3650, Some(&upper));
    let alone = Pair::new(Chain::of(lower.cert().clone()), lower.key().clone()).unwrap();
    world.put_pair(ROOT, &alone, &[upper.cert().clone(), root.cert().clone()]);
    world.add_issuer(ROOT);
    world.add_certificate(HOOK, Some(ROOT), json!({}));
    world.add_webhook(HOOK, Some(HOOK));
    world.start();
    assert_eq!(
        world.pair(HOOK).chain().certs()[1..],
        [lower.cert().clone(), upper.cert().clone()]
    );
    assert_eq!(world.secret(HOOK).ca_crt(), [root.cert().clone()]);
}

#[test]
fn the_extra_files_follow_the_pair_the_password_and_the_spec() {
    let mut world = World::new();
    let reference = json!({"name": "password-tls", "key": "text"});
    let spec = json!({
        "additionalOutputFormats": [{"type": "DER"}, {"type": "CombinedPEM"}],
        "keystores": {"pkcs12": {"create": true, "passwordSecretRef": reference}},
    });
    world.add_certificate(HOOK, None, spec);
    world.run(2);
    assert_eq!(conditions(&world), ["Ready=False", "Issuing=True"]);

    for password in ["first", "second"] {
        world.put_secret(
            "a/password",
            json!({"data": {"text": base64(password.as_bytes())}}),
        );
        world.run(2);
        world.rotate_own_ca(HOOK);
        // The files match in every second, and so also while `ca.crt` alone changes.
        for _ in 0..20 {
            world.run(1);
            assert_files_match(&world, password);
        }
    }
    assert_eq!(conditions(&world), ["Ready=True"]);

    let leaf = world.pair(HOOK);
    world.put_secret(
        HOOK,
        json!({"data": {"keystore.p12": "AAAA", "other": "AAAA"}}),
    );
    world.run(2);
    assert_files_match(&world, "second");
    let fewer = json!({"spec": {"keystores": null, "additionalOutputFormats": [{"type": "DER"}]}});
    world.change(Kind::CERTIFICATE, HOOK, fewer);
    world.run(2);
    let keys: Vec<&str> = world.secret(HOOK).keys().collect();
    assert_eq!(keys, ["ca.crt", "key.der", "other", "tls.crt", "tls.key"]);
    assert_eq!(world.pair(HOOK), leaf);
}

#[test]
fn a_file_that_was_adopted_and_is_not_asked_for_is_named_before_and_after_a_renewal() {
    let mut world = World::new();
    world.plant_pair(HOOK, 90);
    let pair = world.pair(HOOK);
    let combined = format!(
        "{}{}",
        *pair.key().to_pem(),
        certs_to_pem(pair.chain().certs())
    );
    let unrelated = certs_to_pem(&[world.foreign_ca(1, None).cert().clone()]);
    let data = json!({
        "keystore.p12": "AAAA",
        "server.pem": base64(combined.as_bytes()),
        "key.der": "AAAA",
        "clients.crt": base64(unrelated.as_bytes()),
    });
    world.put_secret(HOOK, json!({"data": data}));
    world.add_certificate(
        HOOK,
        None,
        json!({"additionalOutputFormats": [{"type": "DER"}]}),
    );
    for _ in 0..2 {
        world.run(30);
        let warning = world.problem("a/hook-tls", Cause::StaleSecretKey).unwrap();
        assert!(
            warning.contains("holds keystore.p12, server.pem, which"),
            "{warning}"
        );
        world.renew(HOOK);
    }
    assert_ne!(world.pair(HOOK), pair);

    world.put_secret(
        HOOK,
        json!({"data": {"keystore.p12": null, "server.pem": null}}),
    );
    world.run(1);
    assert_eq!(world.problem("a/hook-tls", Cause::StaleSecretKey), None);
}

#[track_caller]
fn assert_files_match(world: &World, password: &str) {
    let stored = world.api.get(&object(Kind::SECRET, "a/hook-tls")).unwrap();
    let file = |key: &str| unbase64(stored["data"][key].as_str().unwrap());
    let open = |key: &str| {
        KeyStore::from_pkcs12(&file(key), password, Pkcs12ImportPolicy::Strict).unwrap()
    };
    let pair = world.pair(HOOK);
    assert_eq!(file("key.der"), pair.key().secret_der());
    assert_eq!(
        file("tls-combined.pem"),
        [file("tls.key"), file("tls.crt")].join(&b'\n')
    );
    let keystore = open("keystore.p12");
    let (_, entry) = keystore.private_key_chain().unwrap();
    assert_eq!(entry.certs()[0].as_der(), pair.cert().der().as_ref());
    assert_eq!(
        open("truststore.p12").entries_len(),
        world.secret(HOOK).ca_crt().len()
    );
}

/// Each condition of the Certificate as `TYPE=STATUS`.
fn conditions(world: &World) -> Vec<String> {
    let describe = |condition: &Value| {
        format!("{}={}", condition["type"], condition["status"]).replace('"', "")
    };
    world.api.certificates[&named(HOOK)]
        .conditions()
        .iter()
        .map(describe)
        .collect()
}
