//! The proptest strategies that make random histories.
//!
//! The order, the ranges and the weights here decide which histories a seed gives.

use proptest::{collection::vec, prelude::*};

use super::{
    cluster::TARGET_COUNT,
    history::{CertLifetimes, Fault, History, LONG_LIVED, PodKind, after},
    timeline::Tick,
};

/// One to three Pods, and up to 15 faults.
pub fn history() -> impl Strategy<Value = History> {
    let is_controlled = prop::bool::weighted(0.3);
    let pods = vec(pod_kind(), 1..4);
    // Short pauses make a fault land in the middle of the recovery from the previous one.
    let pause = prop_oneof![0..4u32, 0..40u32, 0..160u32];
    let timed_fault = (pause, fault()).prop_map(|(pause, fault)| after(pause, fault));
    let faults = vec(timed_fault, 0..16);
    (lifetimes(), is_controlled, pods, faults).prop_map(
        |(lifetimes, is_controlled, pods, faults)| History {
            lifetimes,
            is_controlled,
            pods,
            faults,
        },
    )
}

/// Two of the three choices are so short that leaves and CAs fall due during the history.
fn lifetimes() -> impl Strategy<Value = CertLifetimes> {
    let seconds = |leaf_seconds, ca_seconds| CertLifetimes {
        leaf_seconds,
        ca_seconds,
    };
    prop_oneof![
        Just(seconds(150, 300)),
        Just(seconds(200, 200)),
        Just(LONG_LIVED)
    ]
}

prop_compose! {
    fn pod_kind()(
        sidecar in prop::bool::ANY,
        mounted in prop::bool::weighted(0.7),
        outsider in prop::bool::weighted(0.2),
        watch_lag in delay_below(8),
        kubelet_delay in delay_below(40),
        kubelet_lag in delay_below(20),
        reload_delay in delay_below(60),
        worker_delay in delay_below(60),
        skew in -4..=4i64,
    ) -> PodKind {
        PodKind {
            sidecar,
            mounted,
            watch_lag,
            kubelet_delay,
            kubelet_lag,
            reload_delay,
            worker_delay,
            outsider,
            skew,
            ..PodKind::default()
        }
    }
}

/// Half of the delays are at most one tick, so that fast and slow parts meet.
fn delay_below(limit: Tick) -> impl Strategy<Value = Tick> {
    prop_oneof![0..2u32, 0..limit]
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        1 => Just(Fault::Renew),
        5 => prop::bool::weighted(0.1).prop_map(|force| Fault::RotateCa { force }),
        3 => lose_secrets(),
        1 => (1..6usize).prop_map(|versions_back| Fault::RestoreCaSecret { versions_back }),
        1 => Just(Fault::DeleteLease),
        1 => (target(), 0..40u32).prop_map(|(target, ticks)| Fault::DeleteTarget { target, ticks }),
        2 => reset_target(),
        1 => (target(), ticks()).prop_map(|(target, ticks)| Fault::BlockTarget { target, ticks }),
        2 => crash(),
        4 => stall(),
        3 => freeze_watch(),
        1 => jump_clock(),
        2 => (pod(), pod_kind()).prop_map(|(pod, kind)| Fault::ReplacePod { pod, kind }),
        1 => pod_kind().prop_map(Fault::AddPod),
        1 => (target(), ticks()).prop_map(|(target, ticks)| Fault::HideTarget { target, ticks }),
    ]
}

prop_compose! {
    fn lose_secrets()(mask in 1..4u8, delete in prop::bool::ANY) -> Fault {
        Fault::LoseSecrets { serving: mask & 1 != 0, ca: mask & 2 != 0, delete }
    }
}

prop_compose! {
    fn reset_target()(target in target(), versions_back in 1..6usize) -> Fault {
        Fault::ResetTarget { target, versions_back }
    }
}

prop_compose! {
    fn crash()(pod in pod(), after_writes in 0..8u32, ticks in ticks()) -> Fault {
        Fault::Crash { pod, after_writes, ticks }
    }
}

prop_compose! {
    fn stall()(pod in pod(), after_writes in 0..8u32, ticks in ticks()) -> Fault {
        Fault::Stall { pod, after_writes, ticks }
    }
}

prop_compose! {
    fn freeze_watch()(
        pod in pod(),
        objects in 1..64u8,
        ticks in ticks(),
        relist in prop::bool::ANY,
    ) -> Fault {
        Fault::FreezeWatch { pod, objects, ticks, relist }
    }
}

prop_compose! {
    fn jump_clock()(pod in pod(), seconds in -1_000_000..1_000_000i64) -> Fault {
        Fault::JumpClock { pod, seconds }
    }
}

/// Most faults hit the leader.
fn pod() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0usize), 0..4usize]
}

fn target() -> impl Strategy<Value = usize> {
    0..TARGET_COUNT
}

/// Up to 40 seconds, which is well past the Lease's duration.
fn ticks() -> impl Strategy<Value = Tick> {
    1..160u32
}
