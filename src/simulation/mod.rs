//! The real planner, election and replica logic against a model world, on simulated time.
//!
//! `docs/rotation.md` says what is checked. `SIMULATE_HISTORIES` sets how many histories run.

mod cluster;
mod history;
mod node;
mod player;
mod process;
mod situations;
mod watches;

use history::{Fault, History, PodKind};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

/// A rule, switched off to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Without {
    Nothing,
    /// Rule 1: the leader is told that API servers need no time.
    Settling,
    /// Rule 2: the leader is told that every Pod serves the Secret's leaf.
    Reports,
    /// Half of rule 5: reads are answered from the watches.
    LiveReads,
    /// Rule 5: no live reads, and no conditions on writes.
    Conditions,
    /// Of rule 2: only the Pods that the Service selects count.
    Outsiders,
    /// Of rule 2: a Pod that is stuck Terminating might serve anything.
    Deadlines,
    /// Of rule 2: a report from before a restore is believed, and replicas forget their CAs.
    FreshReports,
    /// Of rule 8: a target that cannot be read is asked for again and again.
    Unreadable,
    /// Rule 9: the leader knows only its own names.
    Needs,
    /// Of a replica's rule 6: one handshake stands for the Pod.
    WholePod,
    /// Of a replica's rule 6: a report does not say that it is only about some workers.
    PartialReports,
    /// A replica's rule 8: the Lease stays with its holder.
    Seizing,
    /// A replica's rule 2: an annotation does not wake the kubelet.
    Waking,
}

fn search(seed: u64, cases: u32, without: Without) -> Result<(), TestError<History>> {
    let max_shrink_iters = if without == Without::Nothing { 2000 } else { 0 };
    let config = Config {
        cases,
        max_shrink_iters,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&history::any(), |history| {
        player::play(&history, without).map_err(TestCaseError::fail)
    })
}

#[test]
fn every_history_keeps_the_promise_and_converges() {
    // A fixed number of seeds, so that the histories are the same on any machine.
    const SEEDS: u32 = 4;
    let histories =
        std::env::var("SIMULATE_HISTORIES").map_or(200, |count| count.parse::<u32>().unwrap());
    std::thread::scope(|scope| {
        for seed in 0..SEEDS {
            scope.spawn(move || {
                search(seed.into(), histories.div_ceil(SEEDS), Without::Nothing).unwrap()
            });
        }
    });
    println!("{histories} histories, no counterexample");
}

#[test]
fn each_rule_is_needed() {
    for without in [
        Without::Settling,
        Without::Reports,
        Without::Conditions,
        Without::Outsiders,
        Without::WholePod,
    ] {
        let Err(TestError::Fail(why, _)) = search(0, 5000, without) else {
            panic!("no counterexample without {without:?}")
        };
        assert!(
            why.message().contains("does not verify"),
            "without {without:?}: {why}"
        );
        println!("without {without:?}: {why}");
    }
}

/// Too narrow a window for the random search: the Pod starts on an old copy while the leader's watch is behind.
#[test]
fn only_a_live_read_shows_a_pod_that_starts_on_the_old_leaf_just_before_its_ca_would_go() {
    const PODS_WATCH: u8 = 1 << 2;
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
    let histories = (50..110).map(|pause| History {
        is_controlled: false,
        lifetimes: (86_400, 864_000),
        pods: vec![leader],
        faults: vec![
            (120, Fault::RotateCa { force: false }),
            (
                pause,
                Fault::FreezeWatch {
                    pod: 0,
                    objects: PODS_WATCH,
                    ticks: 100,
                    relist: false,
                },
            ),
            (0, Fault::AddPod(late)),
        ],
    });
    let failures = |without| {
        histories
            .clone()
            .filter_map(|history| player::play(&history, without).err())
            .count()
    };
    assert_eq!(failures(Without::Nothing), 0);
    assert!(failures(Without::LiveReads) > 0);
}
