//! Single decisions. The simulation covers their sequences.

use std::sync::Arc;

use super::*;
use crate::pki::{
    self,
    tests::{NOW, ca, leaf},
};

const DAY: i64 = 86_400;

pub fn settings() -> Settings {
    Settings::new("hook").namespace("ns").validating("a")
}

pub fn at(days: i64, seconds: u64) -> Now {
    Now { wall: NOW + days * DAY, mono: Duration::from_secs(seconds) }
}

/// The next version of the one target.
pub fn set_bundle(world: &mut Snapshot, cas: &[&Pair], second: u64) {
    let entry = Entry { cas: cas.iter().map(|ca| ca.cert().clone()).collect(), ..Entry::default() };
    let known = &mut world.targets[0].known;
    *known = Some(Target::new("1".into(), vec![entry], None).after(known.get(), Duration::from_secs(second))).into();
}

pub fn set_leaf(world: &mut Snapshot, pair: &Pair, cas: &[&Pair]) {
    let cas = cas.iter().map(|ca| ca.cert().clone()).collect();
    world.serving =
        Some(ServingSecret { pair: Some(pair.clone()), cas, origin: Origin::Issued, ..Default::default() }).into();
}

fn set_list(world: &mut Snapshot, next: Option<&Pair>, current: &Pair, old: &[&Pair]) {
    let keyed = |ca: &Pair| Ca { cert: ca.cert().clone(), key: Some(ca.key().clone()) };
    let old = old.iter().map(|ca| Ca::keyless(ca.cert())).collect();
    let list = CaList { next: next.map(keyed), current: Some(keyed(current)), old, forced: false };
    world.store = Some(CaSecret { list, ..Default::default() }).into();
}

fn serving(pair: Option<&Pair>) -> Arc<Pod> {
    Arc::new(Pod { name: "pod".into(), runs_certkeel: true, serves: pair.map(|pair| pair.chain().clone()) })
}

/// A healthy webhook on `ca`.
pub fn steady(ca: &Pair) -> Snapshot {
    let id = settings().targets.pop_first().unwrap();
    let mut world =
        Snapshot { targets: vec![TargetSlot { id, known: Known::Unread, fault: None }], ..Default::default() };
    set_bundle(&mut world, &[ca], 0);
    set_leaf(&mut world, &leaf(ca), &[ca]);
    set_list(&mut world, None, ca, &[]);
    world.pods = Some(vec![serving(world.pair())]);
    world
}

fn reasons(world: &Snapshot, now: Now) -> String {
    plan(world, &settings(), &Ledger::default(), now).actions.iter().map(|action| action.reason.as_str()).collect()
}

#[test]
fn an_unchanged_world_gets_no_write_until_the_leaf_or_the_ca_is_due() {
    let world = steady(&ca());
    assert_eq!(reasons(&world, at(59, 100)), "");
    assert!(reasons(&world, at(60, 100)).starts_with("leaf"));
    assert!(reasons(&world, at(200, 100)).starts_with("CA"));
}

#[test]
fn an_unread_secret_is_not_a_missing_one() {
    let world = Snapshot { store: Known::Unread, serving: Known::Absent, ..steady(&ca()) };
    assert_eq!(reasons(&world, at(0, 100)), "");
}

#[test]
fn the_wait_for_api_servers_starts_again_after_a_gap_and_with_a_new_leader() {
    let (old, new) = (ca(), ca());
    let mut world = steady(&old);
    set_list(&mut world, Some(&new), &old, &[]);
    set_leaf(&mut world, &leaf(&old), &[&new, &old]);
    for (cas, second) in [(&[&new, &old][..], 10), (&[&old], 13), (&[&new, &old], 14)] {
        set_bundle(&mut world, cas, second);
    }
    let waiting = plan(&world, &settings(), &Ledger::default(), at(0, 18));
    assert_eq!((waiting.stage, waiting.wake.as_secs(), waiting.actions.len()), (Stage::Settling, 19, 0));
    assert!(reasons(&world, at(0, 19)).contains("now signs"));
    assert_eq!(plan(&world, &settings(), &Ledger::new(Duration::from_secs(17)), at(0, 19)).wake.as_secs(), 22);
}

#[test]
fn an_old_ca_stays_without_a_report_from_every_pod_and_leaves_the_bundle_last() {
    let (old, new) = (ca(), ca());
    let (mut world, pair) = (steady(&new), leaf(&new));
    set_list(&mut world, None, &new, &[&old]);
    set_leaf(&mut world, &pair, &[&new, &old]);
    set_bundle(&mut world, &[&new, &old], 1);
    for pods in [
        None,
        Some(vec![]),
        Some(vec![serving(Some(&pair)), serving(None)]),
        Some(vec![serving(Some(&leaf(&old)))]),
        Some(vec![serving(Some(&leaf(&new)))]),
    ] {
        assert_eq!(reasons(&Snapshot { pods, ..world.clone() }, at(0, 100)), "");
    }
    world.pods = Some(vec![serving(Some(&pair))]);
    let touched = |world: &Snapshot| plan(world, &settings(), &Ledger::default(), at(0, 100)).wanted;
    assert_eq!(touched(&world), [Object::Store]);
    set_list(&mut world, None, &new, &[]);
    assert_eq!(touched(&world), [Object::Serving]);
    set_leaf(&mut world, &pair, &[&new]);
    assert_eq!(touched(&world), [Object::Target(0)]);
}

#[test]
fn a_blocked_target_is_passed_only_in_the_last_sixth_of_a_leaf_that_cannot_be_extended() {
    let (old, new) = (ca(), pki::new_ca(Default::default(), Duration::from_secs(900 * DAY as u64), NOW).unwrap());
    let mut world = steady(&old);
    set_list(&mut world, Some(&new), &old, &[]);
    set_leaf(&mut world, &pki::new_leaf(&pki::tests::spec(), &old, NOW + 240 * DAY).unwrap(), &[&new, &old]);
    let mut ledger = Ledger::default();
    ledger.record(Object::Target(0), Some(&Fault::new(FaultKind::Refused, "no")), Duration::ZERO);
    let [early, late] = [289, 290].map(|day| plan(&world, &settings(), &ledger, at(day, 100)));
    assert_eq!(
        (early.stage, &early.wanted[..], late.stage),
        (Stage::AddingTrust, &[Object::Target(0)][..], Stage::Switching)
    );
    assert!(early.problems.iter().any(|problem| problem.is(Cause::TargetBlocked)));
}

#[test]
fn whoever_took_a_ca_out_is_still_named_after_the_repair() {
    let (held, mut target) = (vec![ca().cert().clone()], None);
    for (cas, manager) in [(held.clone(), "installer"), (vec![], "rival"), (held, "installer")] {
        let version = Target::new("1".into(), vec![Entry { cas, ..Entry::default() }], Some(manager.into()));
        target = Some(version.after(target.as_ref(), Duration::ZERO));
    }
    assert_eq!(target.unwrap().other_manager.as_deref(), Some("rival"));
}

#[test]
fn a_surplus_name_or_another_key_type_waits_for_the_next_renewal() {
    let (ca, wider) = (ca(), settings().dns_name("more.example.com"));
    let mut world = steady(&ca);
    assert!(
        plan(&world, &wider, &Ledger::default(), at(0, 0)).actions[0]
            .reason
            .contains("lacks the name more.example.com")
    );
    set_leaf(&mut world, &pki::new_leaf(&wider.leaf_spec(), &ca, NOW).unwrap(), &[&ca]);
    assert!(
        plan(&world, &settings().key_type(crate::KeyType::Rsa2048), &Ledger::default(), at(0, 0)).actions.is_empty()
    );
}
