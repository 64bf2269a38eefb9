//! Tests of a replica's and the controller's decisions for one Pod.

use std::time::Duration;

use super::{
    annotator::is_proof_awaited,
    context::{DeliveryContext, PodState},
    handshakes::ServedChains,
    pod_agent::PodAgent,
    ports::PodProbes,
    replica::{Replica, ReplicaActions},
};
use crate::{
    model::{counted_pod::ReportDetails, pod_report::PodReport, snapshot::Snapshot},
    pki::{Chain, tests::ca},
    plan::rotation::tests::{at, leaf, set_bundle, set_leaf, settings, steady},
    settings::{Delivery, ReplicaOptions},
};

const READY_POD: PodState<'static> = PodState {
    reports: None,
    ready: true,
    terminating: false,
};

fn mounted() -> ReplicaOptions {
    ReplicaOptions {
        cert_dir: Some("/certs".into()),
        ..ReplicaOptions::default()
    }
}

/// A replica that has loaded the Secret's pair.
fn started(snapshot: &Snapshot) -> Replica {
    Replica {
        loaded: snapshot.pair().cloned(),
        ..Replica::default()
    }
}

fn decide(
    replica: &mut Replica,
    snapshot: &Snapshot,
    options: &ReplicaOptions,
    second: u64,
) -> ReplicaActions {
    let spec = settings();
    let context = DeliveryContext::new(snapshot, &spec, options, at(0, second));
    replica.decide(context, Some(READY_POD))
}

fn wakes(actions: &ReplicaActions) -> bool {
    actions.annotate.as_ref().is_some_and(|update| update.wake)
}

fn reported(replica: &mut Replica, snapshot: &Snapshot, options: &ReplicaOptions) -> Option<Chain> {
    let update = decide(replica, snapshot, options, 0).annotate?;
    update.report.serves
}

/// Whether the controller wakes a Pod whose workers serve these chains.
fn controller_wakes(snapshot: &Snapshot, chains: Vec<Chain>) -> bool {
    let spec = settings();
    let options = ReplicaOptions::default();
    let mut context = DeliveryContext::new(snapshot, &spec, &options, at(0, 60));
    let mut agent = PodAgent::default();
    let mut probes = PodProbes::default();
    probes.result.served = ServedChains::of(chains);
    agent.probed = Some(probes);
    let update = agent.decide(READY_POD, &mut context).unwrap();
    update.wake
}

#[test]
fn a_leaf_of_an_untrusted_ca_is_neither_fetched_nor_loaded_until_the_bundle_has_settled() {
    let old_ca = ca();
    let new_ca = ca();
    let next = leaf(&new_ca);
    let options = mounted();
    let mut snapshot = steady(&old_ca);
    let mut replica = started(&snapshot);
    replica.files = snapshot.pair().cloned();
    replica.terminates_tls = true;

    set_leaf(&mut snapshot, &next, &[&new_ca]);
    assert!(!wakes(&decide(&mut replica, &snapshot, &options, 10)));
    let actions = decide(&mut replica, &snapshot, &options, 11);
    assert_eq!(
        actions.add_trust.len(),
        1,
        "with no leader, the replica adds the CA itself"
    );

    set_bundle(&mut snapshot, &[&new_ca, &old_ca], 11);
    assert!(!wakes(&decide(&mut replica, &snapshot, &options, 15)));
    assert!(wakes(&decide(&mut replica, &snapshot, &options, 16)));

    replica.files = Some(next.clone());
    let while_settling = decide(&mut replica, &snapshot, &options, 15);
    assert_eq!(while_settling.load, None);
    let once_settled = decide(&mut replica, &snapshot, &options, 16);
    assert_eq!(once_settled.load, Some(next));
}

#[test]
fn waking_the_kubelet_backs_off_never_gives_up_and_stops_when_the_pod_terminates() {
    let snapshot = steady(&ca());
    let options = mounted();
    let mut replica = Replica::default();
    let mut seconds = Vec::new();
    for second in 0..10_000 {
        if let Some(update) = decide(&mut replica, &snapshot, &options, second).annotate {
            let now = Duration::from_secs(second);
            replica.annotator.sending(&update, now);
            replica.annotator.succeeded(update, now);
            seconds.push(second);
        }
    }
    assert_eq!(seconds[1], 1, "{seconds:?}");
    assert!(seconds.len() < 350, "{seconds:?}");
    assert!(seconds[seconds.len() - 1] >= 9970, "{seconds:?}");

    let terminating = PodState {
        terminating: true,
        ..READY_POD
    };
    let spec = settings();
    let context = DeliveryContext::new(&snapshot, &spec, &options, at(0, 20_000));
    let actions = replica.decide(context, Some(terminating));
    assert!(!wakes(&actions));
}

#[test]
fn a_sidecar_reports_only_what_a_handshake_showed() {
    let snapshot = steady(&ca());
    let options = ReplicaOptions {
        verify_port: Some(8443),
        ..ReplicaOptions::default()
    };
    let mut replica = started(&snapshot);
    assert!(reported(&mut replica, &snapshot, &options).is_none());

    let shown = leaf(&ca()).chain().clone();
    replica.probed = ServedChains::of(vec![shown.clone()]);
    assert_eq!(reported(&mut replica, &snapshot, &options), Some(shown));
}

#[test]
fn a_pair_that_is_only_written_or_handed_over_is_not_reported() {
    let snapshot = steady(&ca());
    let options = ReplicaOptions {
        delivery: Some(Delivery::Direct),
        ..mounted()
    };
    let mut replica = started(&snapshot);
    assert!(reported(&mut replica, &snapshot, &options).is_none());

    replica.terminates_tls = true;
    assert!(reported(&mut replica, &snapshot, &options).is_some());
}

#[test]
fn the_controller_stops_waking_a_kubelet_once_a_worker_serves_the_new_leaf() {
    let authority = ca();
    let mut snapshot = steady(&authority);
    let old = snapshot.pair().unwrap().chain().clone();
    let next = leaf(&authority);
    set_leaf(&mut snapshot, &next, &[&authority]);

    assert!(controller_wakes(&snapshot, vec![old.clone()]));
    let both = vec![old, next.chain().clone()];
    assert!(!controller_wakes(&snapshot, both));
}

#[test]
fn a_new_leader_proves_only_what_a_report_does_not_settle() {
    let first_ca = ca();
    let second_ca = ca();
    let mut snapshot = steady(&first_ca);
    let proven = PodReport {
        owner: "webhook".into(),
        secret: "tls".into(),
        serves: snapshot.pair().map(|pair| pair.chain().clone()),
        details: ReportDetails::default(),
    };
    let mut partial = proven.clone();
    partial.details.is_partial = true;
    let mut stale = proven.clone();
    stale.serves = Some(leaf(&first_ca).chain().clone());

    assert!(!is_proof_awaited(Some(&proven), &snapshot));
    assert!(is_proof_awaited(Some(&partial), &snapshot));
    assert!(is_proof_awaited(Some(&stale), &snapshot));
    assert!(is_proof_awaited(None, &snapshot));

    set_bundle(&mut snapshot, &[&first_ca, &second_ca], 0);
    assert!(
        is_proof_awaited(Some(&proven), &snapshot),
        "the report is from before the second CA"
    );
}
