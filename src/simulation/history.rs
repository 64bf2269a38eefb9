//! What can go wrong, and when. Times are in ticks.

use proptest::{collection::vec, prelude::*};

pub const TICKS_PER_SECOND: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The lifetimes of the leaf and the CA, in seconds.
    pub lifetimes: (u64, u64),
    /// The Pods are plain, and each node's process is a replica of the controller.
    pub is_controlled: bool,
    pub pods: Vec<PodKind>,
    /// Each fault, and how long after the one before it.
    pub faults: Vec<(u32, Fault)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PodKind {
    pub sidecar: bool,
    pub mounted: bool,
    pub watch_lag: u32,
    /// From an annotation to the kubelet's sync.
    pub kubelet_delay: u32,
    /// How old the kubelet's own copy of the Secret is.
    pub kubelet_lag: u32,
    /// For a sidecar's webhook.
    pub reload_delay: u32,
    /// How much longer its second worker takes.
    pub worker_delay: u32,
    /// The Service does not select it today, and may at any moment.
    pub outsider: bool,
    /// Its revision has an `--ip-address`.
    pub needs_address: bool,
    /// Its revision has `--inject-only`, and there is no other issuer.
    pub cannot_issue: bool,
    /// In seconds. More than this is corrected by the API server's clock.
    pub skew: i64,
}

/// A `pod` counts from the leader, which is 0.
#[derive(Clone, Debug)]
pub enum Fault {
    Renew,
    RotateCa {
        force: bool,
    },
    /// Deletes or empties.
    LoseSecrets {
        serving: bool,
        store: bool,
        delete: bool,
    },
    RestoreStore {
        versions_back: usize,
    },
    DeleteLease,
    DeleteTarget {
        target: usize,
        ticks: u32,
    },
    /// Puts an earlier bundle back. The first one is empty.
    ResetTarget {
        target: usize,
        versions_back: usize,
    },
    BlockTarget {
        target: usize,
        ticks: u32,
    },
    /// Comes when the process has made this many more writes.
    Crash {
        pod: usize,
        after_writes: u32,
        ticks: u32,
    },
    /// Comes while a write is on its way, which lands when the process resumes.
    Stall {
        pod: usize,
        after_writes: u32,
        ticks: u32,
    },
    /// `objects` is a bit mask. With `relist`, the versions in between are never seen.
    FreezeWatch {
        pod: usize,
        objects: u8,
        ticks: u32,
        relist: bool,
    },
    JumpClock {
        pod: usize,
        seconds: i64,
    },
    ReplacePod {
        pod: usize,
        kind: PodKind,
    },
    AddPod(PodKind),
    /// Its node dies, and it stays Terminating for this long.
    StrandPod {
        pod: usize,
        ticks: u32,
    },
    /// `get` is refused.
    HideTarget {
        target: usize,
        ticks: u32,
    },
    /// Puts the Secrets, the targets and the Pods' reports back as they were.
    RestoreEverything {
        ticks_back: u32,
    },
    /// Not a fault: the history fails unless this holds now.
    Expect(Expectation),
}

#[derive(Clone, Copy, Debug)]
pub enum Expectation {
    EveryPodServesAValidLeaf,
    EveryPodIsTrusted,
    AtMostCas(usize),
}

pub fn any() -> impl Strategy<Value = History> {
    let lifetimes = prop_oneof![Just((150, 300)), Just((200, 200)), Just((86_400, 864_000))];
    let pause = prop_oneof![0..4u32, 0..40u32, 0..160u32];
    (
        lifetimes,
        prop::bool::weighted(0.3),
        vec(pod(), 1..4),
        vec((pause, fault()), 0..16),
    )
        .prop_map(|(lifetimes, is_controlled, pods, faults)| History {
            lifetimes,
            is_controlled,
            pods,
            faults,
        })
}

fn pod() -> impl Strategy<Value = PodKind> {
    let delay = |longest: u32| prop_oneof![0..2u32, 0..longest];
    let delays = (delay(8), delay(40), delay(20), delay(60), delay(60));
    (
        prop::bool::ANY,
        prop::bool::weighted(0.7),
        prop::bool::weighted(0.2),
        delays,
        -4..=4i64,
    )
        .prop_map(
            |(
                sidecar,
                mounted,
                outsider,
                (watch_lag, kubelet_delay, kubelet_lag, reload_delay, worker_delay),
                skew,
            )| {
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
            },
        )
}

fn fault() -> impl Strategy<Value = Fault> {
    let (flag, who, ticks) = (
        prop::bool::ANY,
        || prop_oneof![Just(0usize), 0..4usize],
        || 1..160u32,
    );
    prop_oneof![
        1 => Just(Fault::Renew),
        5 => prop::bool::weighted(0.1).prop_map(|force| Fault::RotateCa { force }),
        3 => (1..4u8, flag).prop_map(|(which, delete)| Fault::LoseSecrets { serving: which & 1 != 0, store: which & 2 != 0, delete }),
        1 => (1..6usize).prop_map(|versions_back| Fault::RestoreStore { versions_back }),
        1 => Just(Fault::DeleteLease),
        1 => (0..2usize, 0..40u32).prop_map(|(target, ticks)| Fault::DeleteTarget { target, ticks }),
        2 => (0..2usize, 1..6usize).prop_map(|(target, versions_back)| Fault::ResetTarget { target, versions_back }),
        1 => (0..2usize, ticks()).prop_map(|(target, ticks)| Fault::BlockTarget { target, ticks }),
        2 => (who(), 0..8u32, ticks()).prop_map(|(pod, after_writes, ticks)| Fault::Crash { pod, after_writes, ticks }),
        4 => (who(), 0..8u32, ticks()).prop_map(|(pod, after_writes, ticks)| Fault::Stall { pod, after_writes, ticks }),
        3 => (who(), 1..64u8, ticks(), flag).prop_map(|(pod, objects, ticks, relist)| Fault::FreezeWatch { pod, objects, ticks, relist }),
        1 => (who(), -1_000_000..1_000_000i64).prop_map(|(pod, seconds)| Fault::JumpClock { pod, seconds }),
        2 => (who(), pod()).prop_map(|(pod, kind)| Fault::ReplacePod { pod, kind }),
        1 => pod().prop_map(Fault::AddPod),
        1 => (0..2usize, ticks()).prop_map(|(target, ticks)| Fault::HideTarget { target, ticks }),
    ]
}
