//! One Pod on a node of its own: its kubelet, its webhook, and its certkeel process.
//!
//! Under the controller the process is a replica of the controller, which does not touch this Pod's
//! files. It lives here only so that the same faults apply to it.

use std::{net::IpAddr, sync::Arc};

use super::{
    cluster::Cluster,
    history::PodKind,
    process::{Process, WEBHOOK_PORT},
    timeline::{TICKS_PER_SECOND, Tick},
    without::Without,
};
use crate::{
    model::{
        counted_pod::{CountedPod, Termination},
        pod_report::{PodReport, PodUpdate},
    },
    pki::{Chain, Pair},
    plan::delivery::{handshakes::ServedChains, replica::ReplicaActions},
    settings::{Delivery, ReplicaOptions, Signer, WebhookSpec},
};

/// How often a kubelet refreshes a volume when nothing wakes it.
const KUBELET_SYNC_PERIOD: Tick = 70 * TICKS_PER_SECOND;
/// The grace period of a Pod that is deleted.
const GRACE_SECONDS: i64 = 5;

/// One Pod, and what runs in it.
pub struct Node {
    /// The Pod as the API server has it.
    pub pod: Arc<CountedPod>,
    /// `None` before the first tick, after a crash, and once the Pod is stranded.
    pub process: Option<Process>,
    pub interruption: Option<Interruption>,
    /// When the Pod is removed.
    pub gone_at: Tick,
    pub kind: PodKind,
    /// The spec of this Pod's revision.
    pub spec: WebhookSpec,
    options: ReplicaOptions,
    start_process_at: Tick,
    /// The pair in the certificate directory.
    files: Option<Pair>,
    next_kubelet_sync: Tick,
    /// The workers of the webhook beside a sidecar. Each reloads the files in its own time.
    workers: [WebhookWorker; 2],
}

/// A crash or a stall that is still to come.
pub struct Interruption {
    pub is_crash: bool,
    /// How many more writes land before it comes.
    pub after_writes: u32,
    /// How long it lasts.
    pub ticks: Tick,
}

#[derive(Default)]
struct WebhookWorker {
    loaded: Option<Pair>,
    /// Set once the worker has noticed new files.
    reload_at: Option<Tick>,
}

impl Node {
    /// A Pod that has just been scheduled. Its process starts at the next step.
    pub fn new(name: String, mut kind: PodKind, spec: &WebhookSpec, tick: Tick) -> Self {
        // A plain Pod reads a mounted Secret and reloads by itself, as a sidecar's webhook does.
        if spec.runner.is_controller() {
            kind.sidecar = true;
            kind.mounted = true;
        }
        let delivery = if kind.mounted {
            Delivery::Mount
        } else {
            Delivery::Direct
        };
        let options = ReplicaOptions {
            cert_dir: Some("/certs".into()),
            delivery: Some(delivery),
            pod_name: Some(name.clone()),
            verify_port: kind.sidecar.then_some(WEBHOOK_PORT),
            forward: None,
            listen_port: None,
        };
        let mut spec = spec.clone();
        if kind.cannot_issue {
            spec.signer = Signer::OtherIssuer;
        }
        if kind.needs_address {
            spec.ip_addresses.push(IpAddr::from([192, 0, 2, 1]));
        }
        Self {
            pod: Arc::new(CountedPod {
                name,
                ..CountedPod::default()
            }),
            process: None,
            interruption: None,
            gone_at: Tick::MAX,
            kind,
            spec,
            options,
            start_process_at: tick,
            files: None,
            next_kubelet_sync: tick,
            workers: Default::default(),
        }
    }

    /// Advances the kubelet, the webhook and the process by one tick.
    pub fn step(&mut self, cluster: &mut Cluster, without: Without) -> Result<(), String> {
        if self.is_stranded() {
            return Ok(());
        }
        let tick = cluster.tick;
        self.step_kubelet(cluster);
        self.step_workers(tick);
        if self.process.is_none() && tick >= self.start_process_at {
            let process = Process::new(&self.pod.name, self.kind, &self.spec, without, tick);
            self.process = Some(process);
        }
        self.step_interruption(tick);
        self.step_process(cluster, without)
    }

    /// The chains that a request to this Pod may meet.
    ///
    /// A sidecar's webhook goes on serving while the sidecar is down.
    pub fn served_chains(&self) -> Vec<&Chain> {
        if self.kind.sidecar {
            return self
                .workers
                .iter()
                .filter_map(WebhookWorker::chain)
                .collect();
        }
        let loaded = self
            .process
            .as_ref()
            .and_then(|process| process.replica.loaded.as_ref());
        loaded.map(Pair::chain).into_iter().collect()
    }

    /// The chain in the files, which may be served next.
    pub fn chain_on_disk(&self) -> Option<&Chain> {
        self.files.as_ref().map(Pair::chain)
    }

    /// The identity under which the process would hold the Lease.
    pub fn identity(&self) -> Option<&str> {
        self.process
            .as_ref()
            .map(|process| process.identity.as_str())
    }

    /// What handshakes with the webhook's workers show.
    pub fn probe(&self, without: Without) -> ServedChains {
        let reached = if without == Without::WholePod {
            &self.workers[..1]
        } else {
            &self.workers
        };
        let chains = reached.iter().filter_map(WebhookWorker::chain);
        ServedChains::of(chains.cloned().collect())
    }

    /// The report in the Pod's annotations.
    pub fn report(&self) -> Option<PodReport> {
        let details = self.pod.details.clone()?;
        Some(PodReport {
            owner: self.spec.owner.name().to_owned(),
            secret: self.spec.secret.clone(),
            serves: self.pod.serves.clone(),
            details,
        })
    }

    /// Writes a report to the Pod, which also wakes its kubelet.
    pub fn annotate(&mut self, update: &PodUpdate, cluster: &mut Cluster, without: Without) {
        self.pod = Arc::new(CountedPod {
            runs_certkeel: true,
            serves: update.report.serves.clone(),
            details: Some(update.report.details.clone()),
            ..CountedPod::clone(&self.pod)
        });
        // The first files come even with waking switched off, so that the Pod starts in time.
        if without != Without::Waking || self.files.is_none() {
            let woken_at = cluster.tick + self.kind.kubelet_delay;
            self.next_kubelet_sync = self.next_kubelet_sync.min(woken_at);
        }
        cluster.last_write = cluster.tick;
    }

    /// The node dies. Nothing runs on it any more, and its Pod stays Terminating with its last
    /// report.
    pub fn strand(&mut self, cluster: &Cluster) {
        let termination = Termination {
            since: cluster.wall(),
            deadline: cluster.wall() + GRACE_SECONDS,
        };
        self.pod = Arc::new(CountedPod {
            termination: Some(termination),
            ..CountedPod::clone(&self.pod)
        });
        self.process = None;
        self.files = None;
        self.workers = Default::default();
    }

    /// Whether [`strand`](Self::strand) has happened.
    pub fn is_stranded(&self) -> bool {
        self.pod.termination.is_some()
    }

    fn step_kubelet(&mut self, cluster: &Cluster) {
        if !self.kind.mounted || cluster.tick < self.next_kubelet_sync {
            return;
        }
        let cached_at = cluster.tick.saturating_sub(self.kind.kubelet_lag);
        let secret = cluster.serving_secret.at(cached_at).get();
        self.files = secret.and_then(|secret| secret.pair.clone());
        self.next_kubelet_sync = cluster.tick + KUBELET_SYNC_PERIOD;
    }

    fn step_workers(&mut self, tick: Tick) {
        let delays = [
            self.kind.reload_delay,
            self.kind.reload_delay + self.kind.worker_delay,
        ];
        for (worker, delay) in self.workers.iter_mut().zip(delays) {
            // No startup probe holds a plain Pod back, so it starts on whatever the kubelet brings.
            if self.spec.runner.is_controller() && worker.loaded.is_none() {
                worker.loaded.clone_from(&self.files);
            }
            let is_behind =
                worker.loaded.is_some() && self.files.is_some() && worker.loaded != self.files;
            if !is_behind {
                continue;
            }
            let reload_at = *worker.reload_at.get_or_insert(tick + delay);
            if tick >= reload_at {
                worker.loaded.clone_from(&self.files);
                worker.reload_at = None;
            }
        }
    }

    /// Counts the write that is about to land, or starts the interruption just before it does.
    fn step_interruption(&mut self, tick: Tick) {
        let (Some(process), Some(interruption)) = (&mut self.process, &mut self.interruption)
        else {
            return;
        };
        if process.is_stalled(tick) || !process.has_writes_in_flight() {
            return;
        }
        if interruption.after_writes > 0 {
            interruption.after_writes -= 1;
            return;
        }
        let ends_at = tick + interruption.ticks;
        if interruption.is_crash {
            self.process = None;
            self.start_process_at = ends_at;
        } else {
            process.stalled_until = ends_at;
        }
        self.interruption = None;
    }

    fn step_process(&mut self, cluster: &mut Cluster, without: Without) -> Result<(), String> {
        let probed = self.probe(without);
        let report = self.report();
        let Some(process) = &mut self.process else {
            return Ok(());
        };
        if process.is_stalled(cluster.tick) {
            return Ok(());
        }
        process.land_one_write(cluster);
        if self.spec.runner.is_controller() {
            // Of a replica's actions the controller only adds trust, which `step` does itself.
            process.step(cluster, &[], &self.options)?;
            return Ok(());
        }

        // With direct delivery the replica writes the files, and does not read them.
        let mounted_files = if self.kind.mounted {
            self.files.as_ref()
        } else {
            None
        };
        if process.replica.files.as_ref() != mounted_files || process.replica.probed != probed {
            process.replica.files = mounted_files.cloned();
            process.replica.probed = probed;
            process.must_decide = true;
        }
        if let Some(actions) = process.step(cluster, report.as_slice(), &self.options)? {
            self.carry_out(actions, cluster, without);
        }
        Ok(())
    }

    fn carry_out(&mut self, actions: ReplicaActions, cluster: &mut Cluster, without: Without) {
        if let Some(update) = &actions.annotate {
            self.annotate(update, cluster, without);
        }
        let Some(process) = &mut self.process else {
            return;
        };
        if let Some(pair) = actions.load {
            if !self.kind.mounted {
                self.files = Some(pair.clone());
            }
            // The startup probe passes with the first pair, so the webhook's container starts on
            // it.
            for worker in &mut self.workers {
                if worker.loaded.is_none() {
                    worker.loaded = Some(pair.clone());
                }
            }
            process.replica.loaded = Some(pair);
            process.must_decide = true;
        }
        if let Some(update) = actions.annotate {
            let now = process.now(cluster).mono;
            process.replica.annotator.sending(&update, now);
            process.replica.annotator.succeeded(update, now);
            process.must_decide = true;
            // The response carries the API server's time.
            process.clock_jump = 0;
        }
    }
}

impl WebhookWorker {
    fn chain(&self) -> Option<&Chain> {
        self.loaded.as_ref().map(Pair::chain)
    }
}
