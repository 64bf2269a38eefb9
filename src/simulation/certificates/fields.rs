//! What a Certificate's fields do to its Secret and its status, where cert-manager is the measure.

use serde_json::{Value, json};

use super::{objects::named, world::World};
use crate::pki::{Chain, Pair};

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

    let ca = world.foreign_ca(3650, None);
    world.put_pair(ROOT, &ca, &[]);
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
