//! The tests that play fixed histories, which the random search cannot make or is unlikely to.
//!
//! Each history passes, and most are shown to fail once the rule that they need is switched off.

use super::{
    history::{
        CertLifetimes, Expectation, Fault, History, LONG_LIVED, PodKind, TimedFault, after,
        watch_bits,
    },
    player::play,
    without::Without,
};

const ROTATE_CA: Fault = Fault::RotateCa { force: false };

#[test]
fn a_leader_that_cannot_issue_gives_way() {
    let inject_only = PodKind {
        cannot_issue: true,
        ..sidecar()
    };
    let faults = vec![
        after(40, Fault::AddPod(sidecar())),
        after(120, Fault::Expect(Expectation::EveryPodServesAValidLeaf)),
    ];
    let history = with_replicas(vec![inject_only], faults);
    assert_needs(Without::Seizing, "does not hold", history);
}

#[test]
fn a_slow_pod_outside_the_service_keeps_its_ca() {
    let outsider = PodKind {
        outsider: true,
        reload_delay: 120,
        ..sidecar()
    };
    let history = with_replicas(vec![sidecar(), outsider], vec![after(120, ROTATE_CA)]);
    assert_needs(Without::Outsiders, "does not verify", history);
}

#[test]
fn a_slow_worker_keeps_its_ca() {
    let slow = PodKind {
        worker_delay: 120,
        ..sidecar()
    };
    let history = with_replicas(vec![slow], vec![after(120, ROTATE_CA)]);
    assert_needs(Without::WholePod, "does not verify", history);
}

#[test]
fn a_renewal_keeps_the_names_of_the_other_revision() {
    let with_address = PodKind {
        needs_address: true,
        ..sidecar()
    };
    // The sidecar that needs the name is down, so the other one leads.
    let crash = Fault::Crash {
        pod: 0,
        after_writes: 0,
        ticks: 600,
    };
    let faults = vec![
        after(40, Fault::AddPod(sidecar())),
        after(40, crash),
        after(0, Fault::Renew),
        after(120, Fault::Renew),
    ];
    let history = with_replicas(vec![with_address], faults);
    assert_needs(Without::Needs, "lacks the name", history);
}

#[test]
fn after_a_restore_to_before_a_rotation_trust_comes_back_and_stays() {
    let slow = PodKind {
        reload_delay: 80,
        ..sidecar()
    };
    let slow_and_lagging = PodKind {
        watch_lag: 6,
        ..slow
    };
    let history = |ticks_back| {
        let faults = vec![
            after(120, ROTATE_CA),
            after(240, Fault::RestoreEverything { ticks_back }),
            after(60, Fault::Expect(Expectation::EveryPodIsTrusted)),
        ];
        with_replicas(vec![slow, slow_and_lagging], faults)
    };
    for ticks_back in (0..300).step_by(10) {
        let result = play(&history(ticks_back), Without::Nothing);
        assert_eq!(result, Ok(()), "{ticks_back} ticks back");
    }
    assert_needs(Without::FreshReports, "does not", history(260));
}

#[test]
fn renewals_go_on_when_a_target_can_no_longer_be_read() {
    let hide_target = Fault::HideTarget {
        target: 0,
        ticks: 1000,
    };
    let faults = vec![
        after(120, ROTATE_CA),
        after(10, hide_target),
        after(900, Fault::Expect(Expectation::EveryPodServesAValidLeaf)),
    ];
    let history = History {
        lifetimes: CertLifetimes {
            leaf_seconds: 150,
            ..LONG_LIVED
        },
        ..with_replicas(vec![sidecar()], faults)
    };
    assert_needs(Without::Unreadable, "does not hold", history);
}

#[test]
fn a_pod_on_a_dead_node_holds_back_only_the_ca_that_it_knew() {
    let strand = Fault::StrandPod {
        pod: 1,
        ticks: 1000,
    };
    let faults = vec![
        after(120, strand),
        after(120, ROTATE_CA),
        after(120, ROTATE_CA),
        after(120, ROTATE_CA),
        after(120, ROTATE_CA),
        after(120, Fault::Expect(Expectation::AtMostCas(2))),
    ];
    let history = with_replicas(vec![sidecar(); 2], faults);
    assert_needs(Without::Deadlines, "does not hold", history);
}

#[test]
fn the_controller_waits_for_a_slow_worker_of_a_plain_pod() {
    let slow = PodKind {
        worker_delay: 120,
        ..sidecar()
    };
    let history = with_controller(vec![slow], vec![after(120, ROTATE_CA)]);
    assert_needs(Without::WholePod, "does not verify", history);
}

#[test]
fn the_controller_wakes_the_kubelet() {
    let faults = vec![
        after(40, ROTATE_CA),
        after(80, Fault::Expect(Expectation::AtMostCas(1))),
    ];
    let history = with_controller(vec![sidecar()], faults);
    assert_needs(Without::Waking, "does not hold", history);
}

#[test]
fn a_sidecar_that_has_not_heard_of_the_new_leaf_does_not_vouch_for_a_slow_worker() {
    let slow = PodKind {
        worker_delay: 200,
        ..sidecar()
    };
    // The sidecar's watches are frozen, so it is the kubelet's own sync that brings the leaf.
    let freeze_secrets = Fault::FreezeWatch {
        pod: 1,
        objects: watch_bits::SERVING_SECRET | watch_bits::CA_SECRET,
        ticks: 400,
        relist: false,
    };
    let faults = vec![after(120, freeze_secrets), after(0, ROTATE_CA)];
    let history = with_replicas(vec![PodKind::default(), slow], faults);
    assert_needs(Without::PartialReports, "does not verify", history);
}

#[test]
fn a_lost_secret_is_no_reason_to_leave_a_target_behind_while_the_old_ca_can_sign() {
    let lagging = PodKind {
        watch_lag: 1,
        ..PodKind::default()
    };
    let hide_target = Fault::HideTarget {
        target: 0,
        ticks: 2,
    };
    let empty_serving_secret = Fault::LoseSecrets {
        serving: true,
        ca: false,
        delete: false,
    };
    let delete_other_target = Fault::DeleteTarget {
        target: 1,
        ticks: 1,
    };
    let replace_leader = Fault::ReplacePod {
        pod: 0,
        kind: PodKind::default(),
    };
    let block_target = Fault::BlockTarget {
        target: 0,
        ticks: 1,
    };
    let faults = vec![
        after(8, hide_target),
        after(1, empty_serving_secret),
        after(0, ROTATE_CA),
        after(0, delete_other_target),
        after(3, replace_leader),
        after(1, block_target),
    ];
    let history = with_replicas(vec![lagging], faults);
    assert_eq!(play(&history, Without::Nothing), Ok(()));
}

/// The Pod must start on the kubelet's old copy while the leader's watch is behind. That window is
/// narrow, so this tries a range of moments.
#[test]
fn only_a_live_read_shows_a_pod_that_starts_on_the_old_leaf_just_before_its_ca_would_go() {
    let leader = PodKind {
        watch_lag: 7,
        ..PodKind::default()
    };
    let late = PodKind {
        sidecar: true,
        mounted: true,
        kubelet_lag: 19,
        kubelet_delay: 39,
        reload_delay: 59,
        ..leader
    };
    let history = |pause| {
        let freeze_pods = Fault::FreezeWatch {
            pod: 0,
            objects: watch_bits::PODS,
            ticks: 100,
            relist: false,
        };
        let faults = vec![
            after(120, ROTATE_CA),
            after(pause, freeze_pods),
            after(0, Fault::AddPod(late)),
        ];
        with_replicas(vec![leader], faults)
    };
    let count_failures = |without| {
        let pauses = 50..110;
        pauses
            .filter(|pause| play(&history(*pause), without).is_err())
            .count()
    };
    assert_eq!(count_failures(Without::Nothing), 0);
    assert!(count_failures(Without::LiveReads) > 0);
}

/// Asserts that the history passes, and that without the rule it fails with this symptom.
#[track_caller]
fn assert_needs(rule: Without, symptom: &str, history: History) {
    assert_eq!(play(&history, Without::Nothing), Ok(()));
    let why = play(&history, rule).expect_err("no counterexample without the rule");
    assert!(why.contains(symptom), "{why}");
}

/// A history in which each Pod runs certkeel itself.
fn with_replicas(pods: Vec<PodKind>, faults: Vec<TimedFault>) -> History {
    History {
        lifetimes: LONG_LIVED,
        is_controlled: false,
        pods,
        faults,
    }
}

/// A history in which the controller serves plain Pods.
fn with_controller(pods: Vec<PodKind>, faults: Vec<TimedFault>) -> History {
    History {
        is_controlled: true,
        ..with_replicas(pods, faults)
    }
}

/// A sidecar with a mounted Secret and no delays.
fn sidecar() -> PodKind {
    PodKind {
        sidecar: true,
        mounted: true,
        ..PodKind::default()
    }
}
