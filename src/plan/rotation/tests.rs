//! Single decisions. The simulation covers their sequences.

use std::sync::Arc;

use super::*;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    pki,
    pki::{
        Pair,
        tests::{NOW, ca},
    },
    settings::{TargetId, TargetKind},
};

const DAY: i64 = 86_400;

/// A leaf for the webhook of `spec`, issued at `now`.
pub fn issue_leaf(spec: &WebhookSpec, ca: &Pair, now: i64) -> Pair {
    let profile = spec.leaf_profile(&spec.coverage());
    profile.issue(None, Some(ca), now).unwrap()
}

pub fn settings() -> WebhookSpec {
    WebhookSpec {
        targets: [target_id()].into(),
        ..WebhookSpec::new("ns", "hook")
    }
}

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

pub fn at(days: i64, seconds: u64) -> Now {
    Now {
        wall: NOW + days * DAY,
        mono: Duration::from_secs(seconds),
    }
}

/// The next version of the one target.
pub fn set_bundle(snapshot: &mut Snapshot, cas: &[&Pair], second: u64) {
    let next = target("1".into(), cas.iter().map(|ca| ca.cert().clone()).collect());
    let known = &mut snapshot.targets.entry(target_id()).or_default().known;
    *known = Some(next.after(known.get(), Duration::from_secs(second))).into();
}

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
    let keyed = |ca: &Pair| Ca {
        cert: ca.cert().clone(),
        key: Some(ca.key().clone()),
    };
    let old = old.iter().map(|ca| Ca::keyless(ca.cert())).collect();
    let list = CaList {
        next: next.map(keyed),
        current: Some(keyed(current)),
        old,
        ..CaList::default()
    };
    snapshot.ca_secret = Some(CaSecret {
        list,
        ..Default::default()
    })
    .into();
}

fn serving(pair: Option<&Pair>) -> Arc<CountedPod> {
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
    snapshot.pods = Some(vec![serving(snapshot.pair())]);
    snapshot
}

fn reasons(snapshot: &Snapshot, now: Now) -> String {
    plan(snapshot, &settings(), &WriterHistory::default(), now)
        .actions
        .iter()
        .map(|action| action.reason.as_str())
        .collect()
}

#[test]
fn an_unchanged_world_gets_no_write_until_the_leaf_or_the_ca_is_due() {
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
    let (old, new) = (ca(), ca());
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    set_leaf(&mut snapshot, &leaf(&old), &[&old, &new]);
    for (cas, second) in [(&[&new, &old][..], 10), (&[&old], 13), (&[&new, &old], 14)] {
        set_bundle(&mut snapshot, cas, second);
    }
    let waiting = plan(&snapshot, &settings(), &WriterHistory::default(), at(0, 18));
    assert_eq!(
        (
            waiting.stage(),
            waiting.next_wake.as_secs(),
            waiting.actions.len()
        ),
        (Stage::Settling, 19, 0)
    );
    assert!(reasons(&snapshot, at(0, 19)).contains("now signs"));
    assert_eq!(
        plan(
            &snapshot,
            &settings(),
            &WriterHistory::new(Duration::from_secs(17)),
            at(0, 19)
        )
        .next_wake
        .as_secs(),
        22
    );
}

#[test]
fn an_old_ca_stays_without_a_report_from_every_pod_and_leaves_the_bundle_last() {
    let (old, new) = (ca(), ca());
    let (mut snapshot, pair) = (steady(&new), leaf(&new));
    set_list(&mut snapshot, None, &new, &[&old]);
    set_leaf(&mut snapshot, &pair, &[&new, &old]);
    set_bundle(&mut snapshot, &[&new, &old], 1);
    for pods in [
        None,
        Some(vec![]),
        Some(vec![serving(Some(&pair)), serving(None)]),
        Some(vec![serving(Some(&leaf(&old)))]),
        Some(vec![serving(Some(&leaf(&new)))]),
    ] {
        assert_eq!(
            reasons(
                &Snapshot {
                    pods,
                    ..snapshot.clone()
                },
                at(0, 100)
            ),
            ""
        );
    }
    snapshot.pods = Some(vec![serving(Some(&pair))]);
    let touched = |snapshot: &Snapshot| {
        plan(snapshot, &settings(), &WriterHistory::default(), at(0, 100)).wanted
    };
    assert_eq!(touched(&snapshot), [ManagedObject::CaSecret]);
    set_list(&mut snapshot, None, &new, &[]);
    assert_eq!(touched(&snapshot), [ManagedObject::ServingSecret]);
    set_leaf(&mut snapshot, &pair, &[&new]);
    assert_eq!(touched(&snapshot), [ManagedObject::Target(target_id())]);
}

#[test]
fn a_blocked_target_is_passed_only_in_the_last_sixth_of_a_leaf_that_cannot_be_extended() {
    let (old, new) = (
        ca(),
        pki::Profile::for_ca(Default::default(), Duration::from_secs(900 * DAY as u64))
            .issue(None, None, NOW)
            .unwrap(),
    );
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    set_leaf(
        &mut snapshot,
        &issue_leaf(&settings(), &old, NOW + 240 * DAY),
        &[&old, &new],
    );
    let mut ledger = WriterHistory::default();
    ledger.record(
        ManagedObject::Target(target_id()),
        Some(&ApiError::new(ApiErrorKind::Refused, "no")),
        Duration::ZERO,
    );
    let [early, late] = [289, 290].map(|day| plan(&snapshot, &settings(), &ledger, at(day, 100)));
    assert_eq!(
        (early.stage(), &early.wanted[..], late.stage()),
        (
            Stage::AddingTrust,
            &[ManagedObject::Target(target_id())][..],
            Stage::Switching
        )
    );
    assert!(
        early
            .problems
            .iter()
            .any(|problem| problem.cause == Cause::TargetBlocked)
    );
}

#[test]
fn whoever_took_a_ca_out_is_still_named_after_the_repair() {
    let held = vec![ca().cert().clone()];
    let mut seen = None;
    for (cas, manager) in [
        (held.clone(), "installer"),
        (vec![], "rival"),
        (held, "installer"),
    ] {
        let mut version = target("1".into(), cas);
        Arc::make_mut(&mut version.entries[0]).other_manager = Some(manager.into());
        seen = Some(version.after(seen.as_ref(), Duration::ZERO));
    }
    assert_eq!(seen.unwrap().reverted_by(), Some("rival"));
}

#[test]
fn a_surplus_name_or_another_key_type_waits_for_the_next_renewal() {
    let (ca, wider) = (
        ca(),
        WebhookSpec {
            dns_names: vec!["more.example.com".into()],
            ..settings()
        },
    );
    let mut snapshot = steady(&ca);
    assert!(
        plan(&snapshot, &wider, &WriterHistory::default(), at(0, 0)).actions[0]
            .reason
            .contains("lacks the name more.example.com")
    );
    set_leaf(&mut snapshot, &issue_leaf(&wider, &ca, NOW), &[&ca]);
    assert!(
        plan(
            &snapshot,
            &WebhookSpec {
                key_type: crate::KeyType::Rsa2048,
                ..settings()
            },
            &WriterHistory::default(),
            at(0, 0)
        )
        .actions
        .is_empty()
    );
}

#[test]
fn a_key_is_replaced_at_once_for_pkcs1_and_stays_for_pkcs8() {
    let (ca, pkcs1) = (
        ca(),
        WebhookSpec {
            key_encoding: crate::KeyEncoding::Pkcs1,
            ..settings()
        },
    );
    let mut snapshot = steady(&ca);
    assert!(
        plan(&snapshot, &pkcs1, &WriterHistory::default(), at(0, 0)).actions[0]
            .reason
            .contains("not in PKCS#1")
    );
    let pair = issue_leaf(&pkcs1, &ca, NOW);
    assert!(pair.key().to_pem().starts_with("-----BEGIN EC PRIVATE KEY"));
    set_leaf(&mut snapshot, &pair, &[&ca]);
    for spec in [pkcs1, settings()] {
        assert!(
            plan(&snapshot, &spec, &WriterHistory::default(), at(0, 0))
                .actions
                .is_empty()
        );
    }
}

#[test]
fn the_signer_of_the_leaf_leads_the_published_cas() {
    let (old, new) = (ca(), ca());
    let mut snapshot = steady(&old);
    set_list(&mut snapshot, Some(&new), &old, &[]);
    let first = plan(&snapshot, &settings(), &WriterHistory::default(), at(0, 0))
        .actions
        .remove(0)
        .change;
    assert!(
        matches!(first, Change::Write(Write::Publish(cas)) if cas == [old.cert().clone(), new.cert().clone()])
    );
}
