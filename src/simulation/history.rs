//! The input of one simulation: its Pods, what goes wrong, and when.

use super::timeline::Tick;

/// Everything that distinguishes one run of the simulation from another.
#[derive(Clone, Debug)]
pub struct History {
    pub lifetimes: CertLifetimes,
    /// The Pods have no sidecar, and each node's process is a replica of the controller.
    pub is_controlled: bool,
    /// The Pods at the start.
    pub pods: Vec<PodKind>,
    pub faults: Vec<TimedFault>,
}

/// `--cert-lifetime` and `--ca-lifetime`.
#[derive(Clone, Copy, Debug)]
pub struct CertLifetimes {
    pub leaf_seconds: u64,
    pub ca_seconds: u64,
}

/// So long that nothing falls due during a history.
pub const LONG_LIVED: CertLifetimes = CertLifetimes {
    leaf_seconds: 86_400,
    ca_seconds: 864_000,
};

/// How one Pod is set up, and how slow its parts are. The default is the library with no delays.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodKind {
    /// certkeel runs beside the webhook. Otherwise it is a library inside it.
    pub sidecar: bool,
    /// The kubelet delivers the Secret. Otherwise certkeel takes it from its own watch.
    pub mounted: bool,
    /// From a write to its arrival at this Pod's watches.
    pub watch_lag: Tick,
    /// From an annotation to the kubelet's sync.
    pub kubelet_delay: Tick,
    /// How old the kubelet's own copy of the Secret is.
    pub kubelet_lag: Tick,
    /// From new files to their use by the first worker of a sidecar's webhook.
    pub reload_delay: Tick,
    /// How much longer the second worker takes.
    pub worker_delay: Tick,
    /// The Service does not select the Pod, but could at any moment.
    pub outsider: bool,
    /// Its revision has an `--ip-address`.
    pub needs_address: bool,
    /// Its revision has `--inject-only`, and there is no other issuer.
    pub cannot_issue: bool,
    /// Seconds by which its clock stays off. The API server's clock corrects any larger error.
    pub skew: i64,
}

/// A fault, and how long after the previous one it comes.
#[derive(Clone, Debug)]
pub struct TimedFault {
    pub pause: Tick,
    pub fault: Fault,
}

/// Something that happens to the cluster from outside.
///
/// A `target` is 0 or 1. A `pod` counts on from the leader, which is 0, and wraps around. `ticks`
/// is how long the fault lasts.
#[derive(Clone, Debug)]
pub enum Fault {
    /// `certkeel rotate`.
    Renew,
    /// `certkeel rotate --ca`.
    RotateCa {
        force: bool,
    },
    /// Deletes the chosen Secrets or, without `delete`, empties them.
    LoseSecrets {
        serving: bool,
        ca: bool,
        delete: bool,
    },
    /// Puts an earlier version of the CA Secret back.
    RestoreCaSecret {
        versions_back: usize,
    },
    DeleteLease,
    /// The target is created again afterwards, with an empty bundle.
    DeleteTarget {
        target: usize,
        ticks: Tick,
    },
    /// Puts an earlier bundle back. The first one is empty.
    ResetTarget {
        target: usize,
        versions_back: usize,
    },
    /// Writes to the target are refused.
    BlockTarget {
        target: usize,
        ticks: Tick,
    },
    /// The process dies when it has made this many more writes. Those in flight are lost.
    Crash {
        pod: usize,
        after_writes: u32,
        ticks: Tick,
    },
    /// Like a crash, but the process only pauses, and the write in flight lands when it resumes.
    Stall {
        pod: usize,
        after_writes: u32,
        ticks: Tick,
    },
    /// `objects` is a mask of [`watch_bits`]. With `relist`, the versions in between are never
    /// seen.
    FreezeWatch {
        pod: usize,
        objects: u8,
        ticks: Tick,
        relist: bool,
    },
    /// The process's wall clock is off until its next request.
    JumpClock {
        pod: usize,
        seconds: i64,
    },
    /// The new Pod starts at once, and the old one goes a little later.
    ReplacePod {
        pod: usize,
        kind: PodKind,
    },
    AddPod(PodKind),
    /// The Pod's node dies, and it stays Terminating. Here `pod` counts from the oldest Pod.
    StrandPod {
        pod: usize,
        ticks: Tick,
    },
    /// A `get` of the target is refused. Watches go on.
    HideTarget {
        target: usize,
        ticks: Tick,
    },
    /// A restore of etcd: puts the Secrets, the targets and the Pods' reports back as they were.
    RestoreEverything {
        ticks_back: Tick,
    },
    /// Not a fault: the history fails unless this holds at that moment.
    Expect(Expectation),
}

/// A check that a fixed history makes at one moment, in addition to those of every tick.
#[derive(Clone, Copy, Debug)]
pub enum Expectation {
    EveryPodServesAValidLeaf,
    /// Every served leaf verifies against the latest bundles, with no excuses.
    EveryPodIsTrusted,
    /// No bundle holds more CAs than this.
    AtMostCas(usize),
}

/// The watches that [`Fault::FreezeWatch`] can freeze.
pub mod watch_bits {
    pub const SERVING_SECRET: u8 = 1;
    pub const CA_SECRET: u8 = 1 << 1;
    pub const PODS: u8 = 1 << 2;
    pub const TARGETS: [u8; 2] = [1 << 3, 1 << 4];
    pub const LEASE: u8 = 1 << 5;
}

/// Shorthand for a [`TimedFault`].
pub fn after(pause: Tick, fault: Fault) -> TimedFault {
    TimedFault { pause, fault }
}
