//! One Pod: its kubelet, its webhook, and the certkeel process in it.

use std::sync::Arc;

use super::{
    Without,
    cluster::Cluster,
    history::{PodKind, TICKS_PER_SECOND},
    process::Process,
};
use crate::{
    Delivery,
    model::{
        counted_pod::{CountedPod, Termination},
        pod_report::{PodReport, PodUpdate},
    },
    pki::{Chain, Pair},
    plan::delivery::{handshakes::ServedChains, replica::ReplicaActions},
    settings::{ReplicaOptions, Signer, WebhookSpec},
};

const KUBELET_SYNC: u32 = 70 * TICKS_PER_SECOND;

pub struct Node {
    pub pod: Arc<CountedPod>,
    pub process: Option<Process>,
    pub mishap: Option<Mishap>,
    pub gone_at: u32,
    pub kind: PodKind,
    pub spec: WebhookSpec,
    options: ReplicaOptions,
    restart_at: u32,
    files: Option<Pair>,
    sync_at: u32,
    /// Of the webhook beside a sidecar.
    workers: [Worker; 2],
}

#[derive(Default)]
struct Worker {
    loaded: Option<Pair>,
    reload_at: Option<u32>,
}

/// A crash or a stall that is still to come.
pub struct Mishap {
    pub is_crash: bool,
    pub after_writes: u32,
    pub ticks: u32,
}

impl Node {
    pub fn new(name: String, kind: PodKind, spec: &WebhookSpec, tick: u32) -> Self {
        let kind = if spec.runner.is_controller() {
            PodKind {
                sidecar: true,
                mounted: true,
                ..kind
            }
        } else {
            kind
        };
        let options = ReplicaOptions {
            cert_dir: Some("/certs".into()),
            delivery: Some(if kind.mounted {
                Delivery::Mount
            } else {
                Delivery::Direct
            }),
            pod_name: Some(name.clone()),
            verify_port: kind.sidecar.then_some(8443),
            forward: None,
        };
        let mut spec = spec.clone();
        if kind.cannot_issue {
            spec.signer = Signer::OtherIssuer;
        }
        spec.ip_addresses.extend(
            kind.needs_address
                .then_some(std::net::IpAddr::from([192, 0, 2, 1])),
        );
        Self {
            pod: Arc::new(CountedPod {
                name,
                ..CountedPod::default()
            }),
            process: None,
            mishap: None,
            gone_at: u32::MAX,
            kind,
            spec,
            options,
            restart_at: tick,
            files: None,
            sync_at: tick,
            workers: Default::default(),
        }
    }

    /// What a request to this Pod may meet. A sidecar's webhook goes on serving when the sidecar is down.
    pub fn serves(&self) -> Vec<&Chain> {
        let pairs: Vec<&Pair> = if self.kind.sidecar {
            self.workers
                .iter()
                .filter_map(|worker| worker.loaded.as_ref())
                .collect()
        } else {
            self.process
                .iter()
                .filter_map(|process| process.replica.loaded.as_ref())
                .collect()
        };
        pairs.into_iter().map(Pair::chain).collect()
    }

    pub fn is_stranded(&self) -> bool {
        self.pod.termination.is_some()
    }

    /// Nothing runs on it any more, and its Pod stays as it is.
    pub fn strand(&mut self, cluster: &Cluster) {
        let leaving = Some(Termination {
            since: cluster.wall(),
            deadline: cluster.wall() + 5,
        });
        self.pod = Arc::new(CountedPod {
            termination: leaving,
            ..CountedPod::clone(&self.pod)
        });
        self.process = None;
        self.files = None;
        self.workers = Default::default();
    }

    /// What is on disk, and so may be served next.
    pub fn pending(&self) -> impl Iterator<Item = &Chain> {
        self.files.iter().map(Pair::chain)
    }

    pub fn step(&mut self, cluster: &mut Cluster, without: Without) -> Result<(), String> {
        let tick = cluster.tick;
        if self.is_stranded() {
            return Ok(());
        }
        self.kubelet_and_webhook(cluster);
        if self.process.is_none() && tick >= self.restart_at {
            self.process = Some(Process::new(
                &self.pod.name,
                self.kind,
                &self.spec,
                without,
                tick,
            ));
        }
        self.suffer_mishap(tick);
        let (witnessed, report) = (self.witnessed(without), self.report());
        let Some(process) = self
            .process
            .as_mut()
            .filter(|process| tick >= process.stalled_until)
        else {
            return Ok(());
        };
        process.land(cluster);
        if self.spec.runner.is_controller() {
            // Of a replica's orders, only the adding of trust applies, and the process has done that.
            return process.step(cluster, &[], &self.options).map(drop);
        }
        let files = if self.kind.mounted {
            self.files.as_ref()
        } else {
            None
        };
        if process.replica.files.as_ref() != files || process.replica.witnessed != witnessed {
            process.replica.files = files.cloned();
            process.replica.witnessed = witnessed;
            process.stirred = true;
        }
        if let Some(orders) = process.step(cluster, report.as_slice(), &self.options)? {
            self.obey(orders, cluster, without);
        }
        Ok(())
    }

    pub fn witnessed(&self, without: Without) -> ServedChains {
        let workers = if without == Without::WholePod {
            &self.workers[..1]
        } else {
            &self.workers
        };
        ServedChains::of(
            workers
                .iter()
                .filter_map(|it| Some(it.loaded.as_ref()?.chain().clone()))
                .collect(),
        )
    }

    pub fn report(&self) -> Option<PodReport> {
        let (service, secret) = (self.spec.owner.name().to_owned(), self.spec.secret.clone());
        Some(PodReport {
            owner: service,
            secret,
            serves: self.pod.serves.clone(),
            details: self.pod.details.clone()?,
        })
    }

    pub fn annotate(&mut self, annotation: &PodUpdate, cluster: &mut Cluster, without: Without) {
        let PodReport {
            serves,
            details: claims,
            ..
        } = annotation.report.clone();
        self.pod = Arc::new(CountedPod {
            runs_certkeel: true,
            serves,
            details: Some(claims),
            ..CountedPod::clone(&self.pod)
        });
        if without != Without::Waking || self.files.is_none() {
            self.sync_at = self.sync_at.min(cluster.tick + self.kind.kubelet_delay);
        }
        cluster.last_write = cluster.tick;
    }

    fn suffer_mishap(&mut self, tick: u32) {
        let (Some(process), Some(mishap)) = (&mut self.process, &mut self.mishap) else {
            return;
        };
        if tick < process.stalled_until || process.in_flight.is_empty() {
            return;
        }
        if mishap.after_writes > 0 {
            mishap.after_writes -= 1;
            return;
        }
        process.stalled_until = tick + mishap.ticks;
        self.restart_at = tick + mishap.ticks;
        if mishap.is_crash {
            self.process = None;
        }
        self.mishap = None;
    }

    fn obey(&mut self, orders: ReplicaActions, cluster: &mut Cluster, without: Without) {
        if let Some(annotation) = &orders.annotate {
            self.annotate(annotation, cluster, without);
        }
        let Some(process) = &mut self.process else {
            return;
        };
        if let Some(pair) = orders.load {
            if !self.kind.mounted {
                self.files = Some(pair.clone());
            }
            // The startup probe has passed, so the webhook's container starts.
            for worker in &mut self.workers {
                worker.loaded.get_or_insert_with(|| pair.clone());
            }
            process.replica.loaded = Some(pair);
            process.stirred = true;
        }
        if let Some(annotation) = orders.annotate {
            let now = process.now(cluster).mono;
            process.replica.annotator.sending(&annotation, now);
            process.replica.annotator.succeeded(annotation, now);
            process.stirred = true;
            process.jump = 0;
        }
    }

    fn kubelet_and_webhook(&mut self, cluster: &Cluster) {
        let tick = cluster.tick;
        if self.kind.mounted && tick >= self.sync_at {
            let copy = cluster
                .serving
                .at(tick.saturating_sub(self.kind.kubelet_lag));
            self.files = copy.get().and_then(|secret| secret.pair.clone());
            self.sync_at = tick + KUBELET_SYNC;
        }
        let delays = [
            self.kind.reload_delay,
            self.kind.reload_delay + self.kind.worker_delay,
        ];
        for (worker, delay) in self.workers.iter_mut().zip(delays) {
            // A plain Pod starts on whatever the kubelet brings.
            if self.spec.runner.is_controller() && worker.loaded.is_none() {
                worker.loaded.clone_from(&self.files);
            }
            let is_behind =
                worker.loaded.is_some() && self.files.is_some() && worker.loaded != self.files;
            if is_behind && tick >= *worker.reload_at.get_or_insert(tick + delay) {
                *worker = Worker {
                    loaded: self.files.clone(),
                    reload_at: None,
                };
            }
        }
    }
}
