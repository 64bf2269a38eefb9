//! Fixed histories of Certificates. Every second of each is also checked as `mod.rs` says.

use serde_json::json;

use super::{
    api::USER,
    objects::{host_of, object, target_of},
    world::World,
};
use crate::{
    model::{kind::Kind, meta::base64, problem::Cause},
    pki::Cert,
};

const HOOK: &str = "a/hook";
const ROOT: &str = "a/root";
const SHARED_ROOT: &str = "cert-manager/root";

#[test]
fn a_renewal_fails_no_call_from_an_api_server_whose_clock_lags() {
    let mut world = self_signed();
    world.clock_lag = 45;
    world.start();
    let before = world.pair(HOOK);
    world.renew(HOOK);
    world.run(60);
    assert_ne!(world.pair(HOOK), before);
    assert!(world.serves_latest_leaf());
}

#[test]
fn a_short_intermediate_under_a_long_leaf_gets_a_stale_webhook_restarted_in_time() {
    let mut world = World::new();
    world.add_ca(ROOT, None, json!({}));
    world.add_ca("a/middle", Some(ROOT), json!({"duration": "3m"}));
    world.add_certificate(HOOK, Some("a/middle"), json!({}));
    world.add_webhook(HOOK, Some(HOOK)).reloads = false;
    world.start();
    world.run(600);
    assert!(world.workloads[0].was_restarted(&world.api));
}

#[test]
fn of_two_leaves_with_the_services_name_the_mounted_one_gets_the_webhook_restarted() {
    let mut world = World::new();
    world.add_ca(ROOT, None, json!({}));
    world.add_certificate(
        "a/another",
        Some(ROOT),
        json!({"dnsNames": [host_of(HOOK)]}),
    );
    world.add_certificate(HOOK, Some(ROOT), json!({"duration": "3m"}));
    world.add_webhook(HOOK, Some(ROOT)).reloads = false;
    world.start();
    world.run(400);
    assert!(world.workloads[0].was_restarted(&world.api));
}

#[test]
fn a_webhook_whose_bundle_is_set_by_hand_is_restarted_and_its_bundle_is_never_written() {
    let mut world = World::new();
    world.add_certificate(HOOK, None, json!({"duration": "3m"}));
    world.add_webhook(HOOK, None).reloads = false;
    world.run(5);
    let cas = world.secret(HOOK).ca_crt().to_vec();
    world.set_bundle(HOOK, &cas);
    world.start();
    world.run(400);
    assert!(world.workloads[0].was_restarted(&world.api));

    // A new CA waits for the user, and signs once the bundle has it.
    world.rotate_own_ca(HOOK);
    world.run(200);
    let stall = world.problem("a/hook-tls", Cause::RotationStalled).unwrap();
    assert!(stall.contains("a-hook"), "{stall}");
    let both = world.secret(HOOK).ca_crt().to_vec();
    world.set_bundle(HOOK, &both);
    world.run(30);
    assert!(!world.pair(HOOK).chain().is_anchored_by(&cas[0]));
    assert_eq!(world.api.bundle_writes, 0);
}

#[test]
fn a_webhook_behind_a_url_is_restarted_if_its_service_is_named() {
    let mut world = World::new();
    world.add_certificate(
        HOOK,
        None,
        json!({"duration": "3m", "dnsNames": ["example.com"]}),
    );
    world.add_webhook(HOOK, Some(HOOK)).reloads = false;
    let by_url =
        json!({"webhooks": [{"name": "hook", "clientConfig": {"url": "https://example.com"}}]});
    world.api.patch(&target_of(HOOK), by_url, USER).unwrap();
    world.start();
    let unknown = world.problem("a/hook-tls", Cause::ServiceUnknown).unwrap();
    assert!(unknown.contains("certkeel.io/service=a/"), "{unknown}");

    let claim = json!({"metadata": {"annotations": {"certkeel.io/service": HOOK}}});
    world.api.patch(&target_of(HOOK), claim, USER).unwrap();
    world.run(400);
    assert!(world.workloads[0].was_restarted(&world.api));
    assert_eq!(world.problem("a/hook-tls", Cause::ServiceUnknown), None);
}

#[test]
fn the_only_ready_pod_of_a_stateful_set_is_not_restarted() {
    let mut world = self_signed();
    let webhook = &mut world.workloads[0];
    webhook.is_stateful = true;
    webhook.reloads = false;
    webhook.unready = 1;
    world.start();
    world.renew(HOOK);
    world.run(200);
    assert!(
        world
            .problem("a/hook-tls", Cause::RestartDeferred)
            .is_some()
    );

    world.workloads[0].unready = 0;
    world.run(30);
    assert!(world.serves_latest_leaf());
}

#[test]
fn a_root_above_an_immutable_intermediate_starts_no_fight_and_names_the_cause() {
    let mut world = World::new();
    world.add_ca(ROOT, None, json!({}));
    world.add_ca("a/middle", Some(ROOT), json!({}));
    world.add_certificate(HOOK, Some("a/middle"), json!({}));
    world.add_webhook(HOOK, Some(ROOT));
    world.start();
    world.put_secret("a/middle", json!({"immutable": true}));
    let before = world.api.bundle_writes;
    world.renew(ROOT);
    world.run(240);
    assert_eq!(world.api.bundle_writes - before, 1);
    assert_eq!(world.bundle(HOOK).len(), 2);
    assert_eq!(world.problem("a/root-tls", Cause::RivalInjector), None);
    let stall = world.problem("a/root-tls", Cause::RotationStalled).unwrap();
    assert!(stall.contains("Certificate a/middle"), "{stall}");
}

#[test]
fn of_a_label_and_a_certificate_the_mounted_one_writes_and_the_other_says_why() {
    for (mounted, other) in [("hook-own", "hook-tls"), ("hook-tls", "hook-own")] {
        let mut world = self_signed();
        world.workloads[0].secret = mounted.into();
        let label = json!({"metadata": {"labels": {"certkeel.io/managed": "true"}}});
        world.change(Kind::SERVICE, HOOK, label);
        world.start();
        world.run_until_bundles_rest();
        assert_eq!(world.bundle(HOOK).len(), 1);
        let why = world.problem(&format!("a/{other}"), Cause::OtherWriter);
        assert!(why.unwrap().contains(mounted), "{why:?}");

        // The Pods move to the other Secret one at a time, and the writer changes with them.
        let green = world.add_workload("a/green");
        green.service = "hook".into();
        green.secret = other.into();
        world.excused.push("a".into());
        world.run(3);
        world.excused.clear();
        world.run(60);
        assert_eq!(world.bundle(HOOK).len(), 2);
        world.workloads[0].replicas = 0;
        for _ in 0..2 {
            world.workloads[0].delete_pod(0, &mut world.api);
        }
        world.run_until_bundles_rest();
        assert_eq!(world.bundle(HOOK).len(), 1);
        assert!(world.api.bundle_writes <= 4, "{}", world.api.bundle_writes);
    }
}

#[test]
fn each_root_leaves_the_bundle_when_its_own_leaves_have_expired() {
    for (source, is_reachable) in [(HOOK, true), (ROOT, true), (HOOK, false)] {
        let mut world = World::new();
        world.most_cas = 6;
        world.add_ca(ROOT, None, json!({}));
        world.add_certificate(HOOK, Some(ROOT), json!({"duration": "90s"}));
        world.add_webhook(HOOK, Some(source)).is_reachable = is_reachable;
        world.start();
        for _ in 0..10 {
            world.renew(ROOT);
            world.run(30);
        }
        world.run(120);
        assert_eq!(world.bundle(HOOK), [world.pair(ROOT).cert().clone()]);
    }
}

#[test]
fn another_namespaces_long_leaf_keeps_an_old_ca_here_for_ninety_days_at_most() {
    let plant: fn(&mut World) = |world| world.plant_pair("b/hook", 36_500);
    let ask: fn(&mut World) = |world| {
        world.change(
            Kind::CERTIFICATE,
            "b/hook",
            json!({"spec": {"duration": "1752000h"}}),
        );
    };
    for make_it_long in [plant, ask] {
        let mut world = shared_issuer();
        let old_root = world.pair(SHARED_ROOT).cert().clone();
        make_it_long(&mut world);
        world.renew(SHARED_ROOT);
        world.run(60);
        world.run_days(89);
        assert!(trusts(&world, HOOK, &old_root));
        world.run_days(2);
        assert!(!trusts(&world, HOOK, &old_root));
    }
}

#[test]
fn another_namespaces_immutable_secret_holds_a_new_ca_up_for_ten_minutes_at_most() {
    let mut world = shared_issuer();
    let old_root = world.pair(SHARED_ROOT).cert().clone();
    world.put_secret("b/hook", json!({"immutable": true}));
    world.renew(SHARED_ROOT);
    world.run(590);
    assert!(world.pair(HOOK).chain().is_anchored_by(&old_root));
    let stall = world
        .problem("cert-manager/root-tls", Cause::RotationStalled)
        .unwrap();
    assert!(stall.contains("Certificate b/hook"), "{stall}");

    world.run(30);
    assert!(!world.pair(HOOK).chain().is_anchored_by(&old_root));
    assert!(
        world
            .problem("b/hook-tls", Cause::SecretNotWritable)
            .is_some()
    );
    // Its calls still work, which every second checks.
    world.run_days(50);
    world.run_until_bundles_rest();
}

#[test]
fn a_peer_keeps_a_ca_that_it_never_used_since_another_member_may_have() {
    const PEER: &str = "a/peer";
    let mut world = World::new();
    world.put_new_user_ca(ROOT);
    world.add_issuer(ROOT);
    for member in [HOOK, PEER] {
        world.add_certificate(member, Some(ROOT), json!({}));
        world.add_workload(member);
    }
    world.run(60);

    // A member that loses its Secret switches early, since the old CA's key is gone.
    let first_replacement = world.put_new_user_ca(ROOT).cert().clone();
    world.run(2);
    world.api.delete(&object(Kind::SECRET, "a/hook-tls"));
    world.run(2);
    assert!(world.pair(HOOK).chain().is_anchored_by(&first_replacement));
    assert!(!world.pair(PEER).chain().is_anchored_by(&first_replacement));

    world.put_new_user_ca(ROOT);
    world.run(2);
    assert!(world.secret(PEER).ca_crt().contains(&first_replacement));
}

#[test]
fn a_pair_from_another_ca_reaches_the_pods_only_after_the_bundle_trusts_it() {
    for is_reachable in [true, false] {
        let mut world = self_signed();
        world.workloads[0].is_reachable = is_reachable;
        world.start();
        world.plant_pair(HOOK, 90);
        world.run(30);
        assert!(world.serves_latest_leaf());
    }
}

#[test]
fn a_key_without_a_certificate_is_kept_under_rotation_policy_never() {
    for is_ca in [false, true] {
        let mut world = World::new();
        let key = world.foreign_ca(1, None).key().clone();
        let data = json!({"tls.key": base64(key.to_pem().as_bytes()), "tls.crt": ""});
        world.put_secret(HOOK, json!({"data": data}));
        let spec = json!({"isCA": is_ca, "privateKey": {"rotationPolicy": "Never"}});
        world.add_certificate(HOOK, None, spec);
        world.run(20);
        assert!(key.matches(world.pair(HOOK).cert()));
    }
}

/// A webhook with a `selfSigned` Certificate.
fn self_signed() -> World {
    let mut world = World::new();
    world.add_certificate(HOOK, None, json!({}));
    world.add_webhook(HOOK, Some(HOOK));
    world
}

/// Webhooks in the namespaces `a` and `b` under one ClusterIssuer, whose root lasts ten years.
fn shared_issuer() -> World {
    let mut world = World::new();
    world.add_ca(SHARED_ROOT, None, json!({"duration": "87600h"}));
    for webhook in [HOOK, "b/hook"] {
        world.add_certificate(webhook, Some(SHARED_ROOT), json!({}));
        world.add_webhook(webhook, Some(webhook));
    }
    world.start();
    world
}

/// Whether the webhook's `ca.crt` or its bundle holds `ca`.
fn trusts(world: &World, webhook: &str, ca: &Cert) -> bool {
    world.secret(webhook).ca_crt().contains(ca) || world.bundle(webhook).contains(ca)
}
