//! Histories of awkward clusters. Each passes, and fails once the rule that it needs is switched off.

use super::{
    Without,
    history::{Expectation, Fault, History, PodKind},
    player::play,
};

const LONG_LIVED: (u64, u64) = (86_400, 864_000);
const ROTATE_CA: Fault = Fault::RotateCa { force: false };

fn sidecar() -> PodKind {
    PodKind {
        sidecar: true,
        mounted: true,
        ..PodKind::default()
    }
}

#[track_caller]
fn assert_needs(rule: Without, symptom: &str, history: History) {
    assert_eq!(play(&history, Without::Nothing), Ok(()));
    let why = play(&history, rule).expect_err("no counterexample without the rule");
    assert!(why.contains(symptom), "{why}");
}

#[test]
fn a_leader_that_cannot_issue_gives_way() {
    let pods = vec![PodKind {
        cannot_issue: true,
        ..sidecar()
    }];
    let faults = vec![
        (40, Fault::AddPod(sidecar())),
        (120, Fault::Expect(Expectation::EveryPodServesAValidLeaf)),
    ];
    assert_needs(
        Without::Seizing,
        "does not hold",
        History {
            is_controlled: false,
            lifetimes: LONG_LIVED,
            pods,
            faults,
        },
    );
}

#[test]
fn a_slow_pod_outside_the_service_keeps_its_ca() {
    let pods = vec![
        sidecar(),
        PodKind {
            outsider: true,
            reload_delay: 120,
            ..sidecar()
        },
    ];
    let faults = vec![(120, ROTATE_CA)];
    assert_needs(
        Without::Outsiders,
        "does not verify",
        History {
            is_controlled: false,
            lifetimes: LONG_LIVED,
            pods,
            faults,
        },
    );
}

#[test]
fn a_slow_worker_keeps_its_ca() {
    let (pods, faults) = (
        vec![PodKind {
            worker_delay: 120,
            ..sidecar()
        }],
        vec![(120, ROTATE_CA)],
    );
    assert_needs(
        Without::WholePod,
        "does not verify",
        History {
            is_controlled: false,
            lifetimes: LONG_LIVED,
            pods,
            faults,
        },
    );
}

#[test]
fn a_renewal_keeps_the_names_of_the_other_revision() {
    let pods = vec![PodKind {
        needs_address: true,
        ..sidecar()
    }];
    // The sidecar that needs the name is down, so the other one leads.
    let crash = Fault::Crash {
        pod: 0,
        after_writes: 0,
        ticks: 600,
    };
    let faults = vec![
        (40, Fault::AddPod(sidecar())),
        (40, crash),
        (0, Fault::Renew),
        (120, Fault::Renew),
    ];
    assert_needs(
        Without::Needs,
        "lacks the name",
        History {
            is_controlled: false,
            lifetimes: LONG_LIVED,
            pods,
            faults,
        },
    );
}

#[test]
fn after_a_restore_to_before_a_rotation_trust_comes_back_and_stays() {
    let slow = PodKind {
        reload_delay: 80,
        ..sidecar()
    };
    let history = |ticks_back| History {
        is_controlled: false,
        lifetimes: LONG_LIVED,
        pods: vec![
            slow,
            PodKind {
                watch_lag: 6,
                ..slow
            },
        ],
        faults: vec![
            (120, ROTATE_CA),
            (240, Fault::RestoreEverything { ticks_back }),
            (60, Fault::Expect(Expectation::EveryPodIsTrusted)),
        ],
    };
    for ticks_back in (0..300).step_by(10) {
        assert_eq!(
            play(&history(ticks_back), Without::Nothing),
            Ok(()),
            "{ticks_back} ticks back"
        );
    }
    assert_needs(Without::FreshReports, "does not", history(260));
}

#[test]
fn renewals_go_on_when_a_target_can_no_longer_be_read() {
    let faults = vec![
        (120, ROTATE_CA),
        (
            10,
            Fault::HideTarget {
                target: 0,
                ticks: 1000,
            },
        ),
        (900, Fault::Expect(Expectation::EveryPodServesAValidLeaf)),
    ];
    assert_needs(
        Without::Unreadable,
        "does not hold",
        History {
            is_controlled: false,
            lifetimes: (150, 864_000),
            pods: vec![sidecar()],
            faults,
        },
    );
}

#[test]
fn a_pod_on_a_dead_node_holds_back_only_the_ca_that_it_knew() {
    let mut faults = vec![(
        120,
        Fault::StrandPod {
            pod: 1,
            ticks: 1000,
        },
    )];
    faults.extend(std::iter::repeat_n((120, ROTATE_CA), 4));
    faults.push((120, Fault::Expect(Expectation::AtMostCas(2))));
    assert_needs(
        Without::Deadlines,
        "does not hold",
        History {
            is_controlled: false,
            lifetimes: LONG_LIVED,
            pods: vec![sidecar(); 2],
            faults,
        },
    );
}

#[test]
fn the_controller_waits_for_a_slow_worker_of_a_plain_pod() {
    let (pods, faults) = (
        vec![PodKind {
            worker_delay: 120,
            ..sidecar()
        }],
        vec![(120, ROTATE_CA)],
    );
    assert_needs(
        Without::WholePod,
        "does not verify",
        History {
            is_controlled: true,
            lifetimes: LONG_LIVED,
            pods,
            faults,
        },
    );
}

#[test]
fn the_controller_wakes_the_kubelet() {
    let faults = vec![
        (40, ROTATE_CA),
        (80, Fault::Expect(Expectation::AtMostCas(1))),
    ];
    let history = History {
        is_controlled: true,
        lifetimes: LONG_LIVED,
        pods: vec![sidecar()],
        faults,
    };
    assert_needs(Without::Waking, "does not hold", history);
}

#[test]
fn a_sidecar_that_has_not_heard_of_the_new_leaf_does_not_vouch_for_a_slow_worker() {
    const BOTH_SECRETS: u8 = 0b11;
    let pods = vec![
        PodKind::default(),
        PodKind {
            worker_delay: 200,
            ..sidecar()
        },
    ];
    // The kubelet's own sync brings the leaf.
    let faults = vec![
        (
            120,
            Fault::FreezeWatch {
                pod: 1,
                objects: BOTH_SECRETS,
                ticks: 400,
                relist: false,
            },
        ),
        (0, ROTATE_CA),
    ];
    let history = History {
        is_controlled: false,
        lifetimes: LONG_LIVED,
        pods,
        faults,
    };
    assert_needs(Without::PartialReports, "does not verify", history);
}

#[test]
fn a_lost_secret_is_no_reason_to_leave_a_target_behind_while_the_old_ca_can_sign() {
    let faults = vec![
        (
            8,
            Fault::HideTarget {
                target: 0,
                ticks: 2,
            },
        ),
        (
            1,
            Fault::LoseSecrets {
                serving: true,
                store: false,
                delete: false,
            },
        ),
        (0, ROTATE_CA),
        (
            0,
            Fault::DeleteTarget {
                target: 1,
                ticks: 1,
            },
        ),
        (
            3,
            Fault::ReplacePod {
                pod: 0,
                kind: PodKind::default(),
            },
        ),
        (
            1,
            Fault::BlockTarget {
                target: 0,
                ticks: 1,
            },
        ),
    ];
    let pods = vec![PodKind {
        watch_lag: 1,
        ..PodKind::default()
    }];
    let history = History {
        is_controlled: false,
        lifetimes: LONG_LIVED,
        pods,
        faults,
    };
    assert_eq!(play(&history, Without::Nothing), Ok(()));
}
