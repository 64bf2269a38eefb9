//! Tests of single plans, and fixtures that other tests share. The simulation covers sequences.

use std::{sync::Arc, time::Duration};

use super::{
    action::{Change, Write},
    awaited::Stage,
    decide::plan,
    history::WriterHistory,
    output::Plan,
};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::Now,
    model::{
        counted_pod::CountedPod,
        entry::{Destination, Entry},
        known::Known,
        meta::ResourceVersion,
        problem::Cause,
        snapshot::{Ca, CaList, CaSecret, ManagedObject, Origin, ServingSecret, Snapshot},
        target::Target,
    },
    pki::{
        Cert, KeyEncoding, KeyType, Pair, Profile,
        tests::{NOW, ca},
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

const DAY: i64 = 86_400;

/// A leaf for the webhook of `spec`, issued at `now`.
pub fn issue_leaf(spec: &WebhookSpec, ca: &Pair, now: i64) -> Pair {
    let profile = spec.leaf_profile(&spec.coverage());
    profile.issue(None, Some(ca), now).unwrap()
}

/// A webhook with one target and default settings.
pub fn settings() -> WebhookSpec {
    WebhookSpec {
        targets: [target_id()].into(),
        ..WebhookSpec::new("ns", "hook")
    }
}

/// The one target of [`settings`].
pub fn target_id() -> TargetId {
    TargetKind::Validating.named("a")
}

/// A target with one entry, which calls the webhook.
pub fn target(version: ResourceVersion, cas: Vec<Cert>) -> Target {
    let destination = Destination::Service {
        namespace: "ns".into(),
        name: "hook".into(),
        port: 443,
    };
    Target {
        version,
        entries: vec![Arc::new(Entry::new(String::new(), 0, destination, cas))],
    }
}

/// A leaf with every name of the webhook.
pub fn leaf(ca: &Pair) -> Pair {
    issue_leaf(&settings(), ca, NOW)
}

/// The wall clock at `days` after `NOW`, and the monotonic clock at `seconds`.
pub fn at(days: i64, seconds: u64) -> Now {
    Now {
        wall: NOW + days * DAY,
        mono: Duration::from_secs(seconds),
    }
}

/// Gives the one target a new version with this bundle, seen at `second` on the monotonic clock.
pub fn set_bundle(snapshot: &mut Snapshot, cas: &[&Pair], second: u64) {
    let next = target("1".into(), cas.iter().map(|ca| ca.cert().clone()).collect());
    let known = &mut snapshot.targets.entry(target_id()).or_default().known;
    *known = Some(next.after(known.get(), Duration::from_secs(second))).into();
}

/// Puts `pair` into the serving Secret as a leaf that certkeel issued, with `cas` as its `ca.crt`.
pub fn set_leaf(snapshot: &mut Snapshot, pair: &Pair, cas: &[&Pair]) {
    let cas = cas.iter().map(|ca| ca.cert().clone()).collect();
    snapshot.serving = Some(ServingSecret {
        pair: Some(pair.clone()),
        cas,
        origin: Origin::Issued,
        ..Default::default()
    })
    .into();
}

fn set_list(snapshot: &mut Snapshot, next: Option<&Pair>, current: &Pair, old: &[&Pair]) {
    let old = old.iter().map(|ca| Ca::keyless(ca.cert())).collect();
    let list = CaList {
        next: next.map(Ca::with_key),
        current: Some(Ca::with_key(current)),
        old,
        ..CaList::default()
    };
    snapshot.ca_secret = Some(CaSecret {
        list,
        ..Default::default()
    })
    .into();
}

fn pod_serving(pair: Option<&Pair>) -> Arc<CountedPod> {
    Arc::new(CountedPod {
        name: "pod".into(),
        runs_certkeel: true,
        serves: pair.map(|pair| pair.chain().clone()),
        ..CountedPod::default()
    })
}

/// A healthy webhook on `ca`.
pub fn steady(ca: &Pair) -> Snapshot {
    let mut snapshot = Snapshot::default();
    set_bundle(&mut snapshot, &[ca], 0);
    set_leaf(&mut snapshot, &leaf(ca), &[ca]);
    set_list(&mut snapshot, None, ca, &[]);
    snapshot.pods = Some(vec![pod_serving(snapshot.pair())]);
    snapshot
}

/// The plan of a leader that has run since second 0 and has seen no failure.
fn plan_for(snapshot: &Snapshot, spec: &WebhookSpec, now: Now) -> Plan {
    plan(snapshot, spec, &WriterHistory::default(), now)
}

/// The reasons of all planned writes, joined.
fn reasons(snapshot: &Snapshot, now: Now) -> String {
    let actions = plan_for(snapshot, &settings(), now).actions;
    actions.into_iter().map(|action| action.reason).collect()
}

#[test]
fn a_steady_webhook_gets_no_write_until_the_leaf_or_the_ca_is_due() {
    let snapshot = steady(&ca());
    assert_eq!(reasons(&snapshot, at(59, 100)), "");
    assert!(reasons(&snapshot, at(60, 100)).starts_with("leaf"));
    assert!(reasons(&snapshot, at(200, 100)).starts_with("CA"));
}

#[test]
fn an_unread_secret_is_not_a_missing_one() {
    let snapshot = Snapshot {
        ca_secret: Known::Unread,
        serving: Known::Absent,
        ..steady(&ca())
    };
    assert_eq!(reasons(&snapshot, at(0, 100)), "");
}

#[test]
fn the_wait_for_api_servers_starts_again_after_a_gap_and_with_a_new_leader() {
    let old = ca();
    let new = ca();
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    set_leaf(&mut snapshot, &leaf(&old), &[&old, &new]);
    set_bundle(&mut snapshot, &[&new, &old], 10);
    set_bundle(&mut snapshot, &[&old], 13);
    set_bundle(&mut snapshot, &[&new, &old], 14);

    let waiting = plan_for(&snapshot, &settings(), at(0, 18));
    assert_eq!(waiting.stage(), Stage::Settling);
    assert_eq!(waiting.next_wake.as_secs(), 19);
    assert!(waiting.actions.is_empty());
    assert!(reasons(&snapshot, at(0, 19)).contains("now signs"));

    let new_leader = WriterHistory::new(Duration::from_secs(17));
    let waiting_again = plan(&snapshot, &settings(), &new_leader, at(0, 19));
    assert_eq!(waiting_again.next_wake.as_secs(), 22);
}

#[test]
fn an_old_ca_stays_without_a_report_from_every_pod_and_leaves_the_bundle_last() {
    let old = ca();
    let new = ca();
    let pair = leaf(&new);
    let mut snapshot = steady(&new);
    set_list(&mut snapshot, None, &new, &[&old]);
    set_leaf(&mut snapshot, &pair, &[&new, &old]);
    set_bundle(&mut snapshot, &[&new, &old], 1);
    for pods in [
        None,
        Some(vec![]),
        Some(vec![pod_serving(Some(&pair)), pod_serving(None)]),
        Some(vec![pod_serving(Some(&leaf(&old)))]),
        Some(vec![pod_serving(Some(&leaf(&new)))]),
    ] {
        snapshot.pods = pods;
        assert_eq!(reasons(&snapshot, at(0, 100)), "");
    }

    snapshot.pods = Some(vec![pod_serving(Some(&pair))]);
    let wanted = |snapshot: &Snapshot| plan_for(snapshot, &settings(), at(0, 100)).wanted;
    assert_eq!(wanted(&snapshot), [ManagedObject::CaSecret]);
    set_list(&mut snapshot, None, &new, &[]);
    assert_eq!(wanted(&snapshot), [ManagedObject::ServingSecret]);
    set_leaf(&mut snapshot, &pair, &[&new]);
    assert_eq!(wanted(&snapshot), [ManagedObject::Target(target_id())]);
}

#[test]
fn a_blocked_target_is_left_behind_only_in_the_last_sixth_of_a_leaf_that_cannot_be_extended() {
    let old = ca();
    let long_lived = Profile::for_ca(KeyType::default(), Duration::from_secs(900 * DAY as u64));
    let new = long_lived.issue(None, None, NOW).unwrap();
    let last_leaf = issue_leaf(&settings(), &old, NOW + 240 * DAY);
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    set_leaf(&mut snapshot, &last_leaf, &[&old, &new]);
    let blocked = ManagedObject::Target(target_id());
    let refusal = ApiError::new(ApiErrorKind::Refused, "no");
    let mut history = WriterHistory::default();
    history.record(blocked.clone(), Some(&refusal), Duration::ZERO);

    let early = plan(&snapshot, &settings(), &history, at(289, 100));
    assert_eq!(early.stage(), Stage::AddingTrust);
    assert_eq!(early.wanted, [blocked]);
    let mut causes = early.problems.iter().map(|problem| &problem.cause);
    assert!(causes.any(|cause| *cause == Cause::TargetBlocked));

    let late = plan(&snapshot, &settings(), &history, at(290, 100));
    assert_eq!(late.stage(), Stage::Switching);
}

#[test]
fn the_manager_that_removed_a_ca_is_still_named_after_the_repair() {
    let bundle = vec![ca().cert().clone()];
    let mut latest = None;
    for (cas, manager) in [
        (bundle.clone(), "installer"),
        (vec![], "rival"),
        (bundle, "installer"),
    ] {
        let mut version = target("1".into(), cas);
        Arc::make_mut(&mut version.entries[0]).other_manager = Some(manager.into());
        latest = Some(version.after(latest.as_ref(), Duration::ZERO));
    }
    assert_eq!(latest.unwrap().reverted_by(), Some("rival"));
}

#[test]
fn a_surplus_name_or_another_key_type_waits_for_the_next_renewal() {
    let ca = ca();
    let mut snapshot = steady(&ca);
    let more_names = WebhookSpec {
        dns_names: vec!["more.example.com".into()],
        ..settings()
    };
    let actions = plan_for(&snapshot, &more_names, at(0, 0)).actions;
    assert!(
        actions[0]
            .reason
            .contains("lacks the name more.example.com")
    );

    set_leaf(&mut snapshot, &issue_leaf(&more_names, &ca, NOW), &[&ca]);
    let rsa = WebhookSpec {
        key_type: KeyType::Rsa2048,
        ..settings()
    };
    assert!(plan_for(&snapshot, &rsa, at(0, 0)).actions.is_empty());
}

#[test]
fn a_key_is_replaced_at_once_for_pkcs1_and_stays_for_pkcs8() {
    let ca = ca();
    let mut snapshot = steady(&ca);
    let pkcs1 = WebhookSpec {
        key_encoding: KeyEncoding::Pkcs1,
        ..settings()
    };
    let actions = plan_for(&snapshot, &pkcs1, at(0, 0)).actions;
    assert!(actions[0].reason.contains("not in PKCS#1"));

    let pair = issue_leaf(&pkcs1, &ca, NOW);
    assert!(pair.key().to_pem().starts_with("-----BEGIN EC PRIVATE KEY"));
    set_leaf(&mut snapshot, &pair, &[&ca]);
    for spec in [pkcs1, settings()] {
        assert!(plan_for(&snapshot, &spec, at(0, 0)).actions.is_empty());
    }
}

#[test]
fn the_signer_of_the_leaf_comes_first_in_ca_crt() {
    let old = ca();
    let new = ca();
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    let actions = plan_for(&snapshot, &settings(), at(0, 0)).actions;
    let Change::Write(Write::Publish(cas)) = &actions[0].change else {
        panic!("the first write is not to ca.crt: {:?}", actions[0]);
    };
    assert_eq!(*cas, [old.cert().clone(), new.cert().clone()]);
}

#[test]
fn an_insecure_api_service_gets_a_bundle_unless_its_chart_would_then_fail() {
    for is_reapplied in [false, true] {
        let mut snapshot = steady(&ca());
        let mut insecure = target("1".into(), Vec::new());
        let entry = Arc::make_mut(&mut insecure.entries[0]);
        entry.insecure = true;
        entry.is_reapplied = is_reapplied;
        snapshot.targets.get_mut(&target_id()).unwrap().known = Some(insecure).into();

        let plan = plan_for(&snapshot, &settings(), at(0, 100));
        assert_eq!(plan.actions.is_empty(), is_reapplied);
        let warns = plan
            .problems
            .iter()
            .any(|problem| problem.cause == Cause::VerificationOff);
        assert_eq!(warns, is_reapplied);
    }
}
