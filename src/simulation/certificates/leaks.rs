//! Fixed histories in which a key has leaked, and a CA is forced out.

use serde_json::json;

use super::{objects::target_of, world::World};
use crate::{
    model::{
        forced_out::ForcedOut,
        kind::Kind,
        problem::Cause,
        secret::{FORCED_OUT, Rotation},
        snapshot::CaRequest,
    },
    pki::{Cert, Pair, PkiError, Shape},
};

const HOOK: &str = "a/hook";
const ROOT: &str = "a/root";
const MIDDLE: &str = "a/middle";
const FORCE: Rotation = Rotation::Ca(CaRequest::Forced);

/// A running webhook whose Issuer signs with a CA that the user keeps, and that CA.
fn webhook_under_users_ca() -> (World, Pair) {
    let mut world = World::new();
    let ca = world.put_new_user_ca(ROOT);
    world.add_issuer(ROOT);
    world.add_certificate(HOOK, Some(ROOT), json!({}));
    world.add_webhook(HOOK, Some(HOOK));
    world.start();
    (world, ca)
}

#[test]
fn the_ca_of_a_self_signed_leaf_is_forced_out_with_no_failed_call() {
    let mut world = World::new();
    world.add_certificate(HOOK, None, json!({}));
    world.add_webhook(HOOK, Some(HOOK));
    world.start();
    let leaked = world.bundle(HOOK)[0].clone();
    let goal = world.rotate(HOOK, FORCE).unwrap();
    assert!(world.awaited(&goal).is_some());
    world.run(30);
    assert_eq!(world.awaited(&goal), None);
    assert_gone_for_good(&mut world, &leaked, &[HOOK]);
}

#[test]
fn a_forced_root_gets_a_new_key_and_those_below_keep_their_policy() {
    for source in [HOOK, ROOT] {
        let mut world = three_levels(source);
        let [root, middle] = [ROOT, MIDDLE].map(|name| world.pair(name));
        // A root that is waiting to sign has the same key, and must go too.
        world.renew(ROOT);
        world.run(2);
        let goal = world.rotate(ROOT, FORCE).unwrap();
        world.run(35);
        assert_eq!(world.awaited(&goal), None);
        assert!(!root.key().matches(world.pair(ROOT).cert()));
        assert!(middle.key().matches(world.pair(MIDDLE).cert()));
        assert_gone_for_good(&mut world, root.cert(), &[ROOT, MIDDLE, HOOK]);
    }
}

#[test]
fn a_restored_root_is_replaced_again() {
    let mut world = three_levels(HOOK);
    let leaked = world.pair(ROOT);
    world.rotate(ROOT, FORCE).unwrap();
    world.run(60);

    world.excused.push("a".into());
    let annotations = json!({FORCED_OUT: null, "certkeel.io/leaf": leaked.cert().fingerprint});
    world.put_pair(ROOT, &leaked, &[leaked.cert().clone()]);
    world.put_secret(ROOT, json!({"metadata": {"annotations": annotations}}));
    world.run(90);
    assert!(!leaked.key().matches(world.pair(ROOT).cert()));
    assert!(
        world
            .pair(HOOK)
            .chain()
            .is_anchored_by(world.pair(ROOT).cert())
    );
    assert!(!world.bundle(HOOK).contains(leaked.cert()));
    for name in [ROOT, MIDDLE, HOOK] {
        assert!(
            !world.secret(name).ca_crt().contains(leaked.cert()),
            "{name}"
        );
    }
}

#[test]
fn a_users_ca_that_comes_back_signs_nothing() {
    let (mut world, leaked) = webhook_under_users_ca();
    world.put_new_user_ca(ROOT);
    world.force_user_ca(ROOT).unwrap();
    world.run(35);

    world.put_pair(ROOT, &leaked, &[]);
    let shape = Shape::for_clients();
    assert_eq!(
        world.secret(ROOT).ca_for(&shape).err(),
        Some(PkiError::ForcedOut)
    );

    // Without the record, the task's own list still knows.
    world.put_secret(
        ROOT,
        json!({"metadata": {"annotations": {FORCED_OUT: null}}}),
    );
    world.run(30);
    assert!(
        world
            .problem("a/hook-tls", Cause::InvalidCaSecret)
            .unwrap()
            .contains("forced out")
    );
    assert!(!world.bundle(HOOK).contains(leaked.cert()));
}

#[test]
fn a_forced_out_ca_in_a_bundle_set_by_hand_is_reported() {
    let mut world = World::new();
    world.add_certificate(HOOK, None, json!({}));
    world.add_webhook(HOOK, None);
    world.excused.push("a".into());
    world.run(10);
    let follow_by_hand = |world: &mut World| {
        let cas = world.secret(HOOK).ca_crt().to_vec();
        world.set_bundle(HOOK, &cas);
        world.run(90);
    };
    follow_by_hand(&mut world);
    world.rotate(HOOK, FORCE).unwrap();
    world.run(10);
    follow_by_hand(&mut world);
    assert!(
        world
            .problem("a/hook-tls", Cause::TargetBlocked)
            .unwrap()
            .contains("forced out")
    );
    follow_by_hand(&mut world);
    assert_eq!(world.problem("a/hook-tls", Cause::TargetBlocked), None);
}

#[test]
fn a_refusal_names_the_ca_to_rotate() {
    let mut world = three_levels(HOOK);
    let staged = Rotation::Ca(CaRequest::Staged);
    for (certificate, asked, expected) in [
        (HOOK, staged, "--certificate middle -n a --ca"),
        (HOOK, FORCE, "--certificate root -n a --ca --force --wait"),
        (MIDDLE, FORCE, "--certificate root -n a --ca --force --wait"),
    ] {
        let why = world.rotate(certificate, asked).err().unwrap();
        assert!(why.ends_with(expected), "{why}");
    }
    let why = world.force_user_ca(ROOT).err().unwrap();
    assert!(why.contains("--certificate root"), "{why}");
}

#[test]
fn a_root_leaves_the_bundle_of_a_leaf_that_cannot_switch_after_ten_minutes() {
    let mut world = three_levels(HOOK);
    let leaked = world.pair(ROOT).cert().clone();
    world.put_secret(HOOK, json!({"immutable": true}));
    let goal = world.rotate(ROOT, FORCE).unwrap();
    world.run(595);
    assert!(!world.secret(MIDDLE).ca_crt().contains(&leaked));

    world.excused.push("a".into());
    world.run(10);
    assert!(!world.bundle(HOOK).contains(&leaked));
    world.run_until_bundles_rest();
    assert!(
        world
            .bundle(HOOK)
            .iter()
            .all(|ca| !world.pair(HOOK).chain().is_anchored_by(ca))
    );
    assert!(world.awaited(&goal).unwrap().contains("Certificate a/hook"));

    // The second request has a deadline of its own, which is not the first root's.
    world.rotate(ROOT, FORCE).unwrap();
    world.run(60);
    assert!(!world.bundle(HOOK).contains(&leaked));
}

#[test]
fn a_forced_rotation_is_not_done_while_a_refused_certificate_trusts_the_root() {
    let mut world = three_levels(HOOK);
    world.change(
        Kind::CERTIFICATE,
        HOOK,
        json!({"spec": {"literalSubject": "CN=a"}}),
    );
    world.run(2);
    let goal = world.rotate(ROOT, FORCE).unwrap();
    world.run(60);
    let stage = world.awaited(&goal).unwrap();
    assert!(
        stage.contains("a/hook") && stage.contains("literalSubject"),
        "{stage}"
    );
}

#[test]
fn a_blocked_target_holds_a_forced_switch_up_for_five_minutes_only() {
    let mut world = three_levels(HOOK);
    let leaked = world.pair(ROOT).cert().clone();
    world.api.blocked.push(target_of(HOOK).path());
    let goal = world.rotate(ROOT, FORCE).unwrap();
    world.run(295);
    world.excused.push("a".into());
    world.run(30);
    assert!(!world.secret(HOOK).ca_crt().contains(&leaked));
    assert!(world.awaited(&goal).unwrap().contains("a-hook"));
}

#[test]
fn a_users_ca_is_forced_out_only_once_it_is_replaced() {
    let (mut world, leaked) = webhook_under_users_ca();
    assert!(world.force_user_ca(ROOT).err().unwrap().contains("new key"));

    // The user has left the old CA in their `ca.crt`.
    let new = world.foreign_ca(3650, None);
    world.put_pair(ROOT, &new, &[new.cert().clone(), leaked.cert().clone()]);
    let goal = world.force_user_ca(ROOT).unwrap();
    let version = world.secret(ROOT).metadata.resource_version.clone();
    world.run(35);
    assert_eq!(world.awaited(&goal), None);
    assert_gone_for_good(&mut world, leaked.cert(), &[HOOK]);
    assert_eq!(world.secret(ROOT).metadata.resource_version, version);
}

#[test]
fn a_record_on_any_other_secret_than_the_cas_own_forces_nothing_out() {
    let mut world = three_levels(HOOK);
    world.add_certificate("a/alone", None, json!({}));
    world.add_webhook("a/alone", Some("a/alone"));
    world.start();
    let before = [HOOK, "a/alone"].map(|webhook| world.bundle(webhook));
    let record = ForcedOut {
        cas: before.concat().iter().map(|ca| ca.fingerprint).collect(),
        ..ForcedOut::default()
    };
    for name in [MIDDLE, HOOK, "a/alone"] {
        world.put_secret(
            name,
            json!({"metadata": {"annotations": {FORCED_OUT: json!(record).to_string()}}}),
        );
    }
    world.run(700);
    assert_eq!(
        [HOOK, "a/alone"].map(|webhook| world.bundle(webhook)),
        before
    );
}

/// A root and an intermediate that keep their keys, above a webhook's leaf.
fn three_levels(source: &str) -> World {
    let mut world = World::new();
    let keeps_key = json!({"privateKey": {"rotationPolicy": "Never"}});
    world.add_ca(ROOT, None, keeps_key.clone());
    world.add_ca(MIDDLE, Some(ROOT), keeps_key);
    world.add_certificate(HOOK, Some(MIDDLE), json!({}));
    world.add_webhook(HOOK, Some(source));
    world.start();
    world
}

/// The CA does not come back with a new leader or a renewal, and is undone if someone adds it.
fn assert_gone_for_good(world: &mut World, ca: &Cert, certificates: &[&str]) {
    let with_leaked = [world.bundle(HOOK), vec![ca.clone()]].concat();
    assert_eq!(with_leaked.len(), 2);
    world.set_bundle(HOOK, &with_leaked);
    world.replace_leader(3);
    world.renew(HOOK);
    world.run_until_bundles_rest();
    assert!(!world.bundle(HOOK).contains(ca));
    for name in certificates {
        assert_eq!(world.secret(name).ca_crt(), world.bundle(HOOK), "{name}");
    }
}
