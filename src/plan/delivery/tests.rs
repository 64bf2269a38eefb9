use super::{
    annotate::is_proof_awaited,
    pod_agent::{PodAgent, ProbeResult},
    replica::{DeliveryContext, OwnPod, Replica, ReplicaActions},
};
use crate::{
    model::{pod_report::PodReport, snapshot::Snapshot},
    pki::tests::ca,
    plan::rotation::tests::{at, leaf, set_bundle, set_leaf, settings, steady},
    settings::ReplicaOptions,
};
use std::time::Duration;

const POD: Option<OwnPod<'static>> = Some(OwnPod {
    seen: None,
    ready: true,
    terminating: false,
});

fn mounted() -> ReplicaOptions {
    ReplicaOptions {
        cert_dir: Some("/certs".into()),
        ..ReplicaOptions::default()
    }
}

fn decide(
    replica: &mut Replica,
    snapshot: &Snapshot,
    options: &ReplicaOptions,
    second: u64,
) -> ReplicaActions {
    replica.decide(
        DeliveryContext::new(snapshot, &settings(), options, at(0, second)),
        POD,
    )
}

fn reported(
    replica: &mut Replica,
    snapshot: &Snapshot,
    options: &ReplicaOptions,
) -> Option<crate::pki::Chain> {
    decide(replica, snapshot, options, 0)
        .annotate?
        .report
        .serves
}

#[test]
fn a_leaf_of_an_untrusted_ca_is_neither_fetched_nor_loaded_until_the_bundle_has_settled() {
    let (old, new, options) = (ca(), ca(), mounted());
    let (mut snapshot, mut replica, next) = (steady(&old), Replica::default(), leaf(&new));
    replica.files = snapshot.pair().cloned();
    replica.loaded = snapshot.pair().cloned();
    replica.ends_tls = true;
    set_leaf(&mut snapshot, &next, &[&new]);
    let wakes = |replica: &mut Replica, snapshot: &_, second| {
        decide(replica, snapshot, &options, second)
            .annotate
            .is_some_and(|it| it.wake)
    };
    assert!(!wakes(&mut replica, &snapshot, 10));
    assert_eq!(
        decide(&mut replica, &snapshot, &options, 11).trust.len(),
        1,
        "with no leader, it adds the CA itself"
    );
    set_bundle(&mut snapshot, &[&new, &old], 11);
    assert!(!wakes(&mut replica, &snapshot, 15) && wakes(&mut replica, &snapshot, 16));
    replica.files = Some(next.clone());
    assert_eq!(
        [15, 16].map(|second| decide(&mut replica, &snapshot, &options, second).load),
        [None, Some(next)]
    );
}

#[test]
fn waking_the_kubelet_backs_off_never_gives_up_and_stops_when_the_pod_terminates() {
    let (snapshot, options, mut replica) = (steady(&ca()), mounted(), Replica::default());
    let mut seconds = Vec::new();
    for second in 0..10_000 {
        if let Some(annotation) = decide(&mut replica, &snapshot, &options, second).annotate {
            replica
                .annotator
                .sending(&annotation, Duration::from_secs(second));
            replica
                .annotator
                .succeeded(annotation, Duration::from_secs(second));
            seconds.push(second);
        }
    }
    assert!(
        seconds[1] == 1 && seconds.len() < 350 && seconds[seconds.len() - 1] >= 9970,
        "{seconds:?}"
    );
    let terminating = Some(OwnPod {
        seen: None,
        ready: true,
        terminating: true,
    });
    let orders = replica.decide(
        DeliveryContext::new(&snapshot, &settings(), &options, at(0, 20_000)),
        terminating,
    );
    assert!(orders.annotate.is_none_or(|annotation| !annotation.wake));
}

#[test]
fn a_sidecar_reports_only_what_a_handshake_showed() {
    let (snapshot, mut replica) = (steady(&ca()), Replica::default());
    let options = ReplicaOptions {
        verify_port: Some(8443),
        ..ReplicaOptions::default()
    };
    replica.loaded = snapshot.pair().cloned();
    assert!(reported(&mut replica, &snapshot, &options).is_none());
    let shown = leaf(&ca()).chain().clone();
    replica.witnessed = crate::plan::delivery::handshakes::ServedChains::of(vec![shown.clone()]);
    assert_eq!(reported(&mut replica, &snapshot, &options), Some(shown));
}

#[test]
fn a_pair_that_is_only_written_or_handed_over_is_not_reported() {
    let (snapshot, mut replica) = (steady(&ca()), Replica::default());
    let options = ReplicaOptions {
        delivery: Some(crate::Delivery::Direct),
        ..mounted()
    };
    replica.loaded = snapshot.pair().cloned();
    assert!(reported(&mut replica, &snapshot, &options).is_none());
    replica.ends_tls = true;
    assert!(reported(&mut replica, &snapshot, &options).is_some());
}

#[test]
fn the_controller_stops_waking_a_kubelet_once_a_worker_serves_the_new_leaf() {
    let authority = ca();
    let (mut snapshot, next) = (steady(&authority), leaf(&authority));
    let old = snapshot.pair().unwrap().chain().clone();
    set_leaf(&mut snapshot, &next, &[&authority]);
    let wakes = |chains| {
        let mut attendant = PodAgent::default();
        attendant.sighting = Some(ProbeResult {
            witnessed: crate::plan::delivery::handshakes::ServedChains::of(chains),
            failure: None,
        });
        let (spec, options) = (settings(), ReplicaOptions::default());
        let annotation = attendant.decide(
            POD.unwrap(),
            &mut DeliveryContext::new(&snapshot, &spec, &options, at(0, 60)),
        );
        annotation.unwrap().wake
    };
    assert!(wakes(vec![old.clone()]));
    assert!(!wakes(vec![old, next.chain().clone()]));
}

#[test]
fn a_new_leader_proves_only_what_a_report_does_not_settle() {
    let (first, second) = (ca(), ca());
    let mut snapshot = steady(&first);
    let serves = snapshot.pair().map(|pair| pair.chain().clone());
    let whole = PodReport {
        owner: "hook".into(),
        secret: "tls".into(),
        serves,
        details: Default::default(),
    };
    let mut partial = whole.clone();
    partial.details.is_partial = true;
    let stale = PodReport {
        serves: Some(leaf(&first).chain().clone()),
        ..whole.clone()
    };
    let awaited = [Some(&whole), Some(&partial), Some(&stale), None]
        .map(|report| is_proof_awaited(report, &snapshot));
    assert_eq!(awaited, [false, true, true, true]);
    set_bundle(&mut snapshot, &[&first, &second], 0);
    assert!(
        is_proof_awaited(Some(&whole), &snapshot),
        "the report is from before the second CA"
    );
}
