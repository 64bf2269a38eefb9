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
    pki::{Chain, Pair},
    plan::Pod,
    replica::Orders,
    settings::{ReplicaOptions, WebhookSpec},
};

const KUBELET_SYNC: u32 = 70 * TICKS_PER_SECOND;

pub struct Node {
    pub pod: Arc<Pod>,
    pub process: Option<Process>,
    pub mishap: Option<Mishap>,
    pub gone_at: u32,
    kind: PodKind,
    spec: WebhookSpec,
    options: ReplicaOptions,
    restart_at: u32,
    files: Option<Pair>,
    sync_at: u32,
    /// What the webhook beside a sidecar has loaded.
    webhook: Option<Pair>,
    reload_at: u32,
}

/// A crash or a stall that is still to come.
pub struct Mishap {
    pub is_crash: bool,
    pub after_writes: u32,
    pub ticks: u32,
}

impl Node {
    pub fn new(name: String, kind: PodKind, spec: &WebhookSpec, tick: u32) -> Self {
        let options = ReplicaOptions {
            cert_dir: Some("/certs".into()),
            delivery: Some(if kind.mounted { Delivery::Mount } else { Delivery::Direct }),
            pod_name: Some(name.clone()),
            verify_port: kind.sidecar.then_some(8443),
        };
        Self {
            pod: Arc::new(Pod { name, ..Pod::default() }),
            process: None,
            mishap: None,
            gone_at: u32::MAX,
            kind,
            spec: spec.clone(),
            options,
            restart_at: tick,
            files: None,
            sync_at: tick,
            webhook: None,
            reload_at: u32::MAX,
        }
    }

    /// What a request to this Pod would meet. A sidecar's webhook goes on serving when the sidecar is down.
    pub fn serves(&self) -> Option<&Chain> {
        let pair = if self.kind.sidecar { &self.webhook } else { &self.process.as_ref()?.replica.loaded };
        pair.as_ref().map(Pair::chain)
    }

    /// What is on disk, and so may be served next.
    pub fn pending(&self) -> impl Iterator<Item = &Chain> {
        self.files.iter().map(Pair::chain)
    }

    pub fn step(&mut self, cluster: &mut Cluster, without: Without) -> Result<(), String> {
        let tick = cluster.tick;
        self.kubelet_and_webhook(cluster);
        if self.process.is_none() && tick >= self.restart_at {
            self.process = Some(Process::new(&self.pod.name, self.kind, &self.spec, without, tick));
        }
        self.suffer_mishap(tick);
        let Some(process) = self.process.as_mut().filter(|process| tick >= process.stalled_until) else {
            return Ok(());
        };
        process.land(cluster);
        let files = if self.kind.mounted { self.files.as_ref() } else { None };
        let witnessed = self.webhook.as_ref().map(Pair::chain);
        if process.replica.files.as_ref() != files || process.replica.witnessed.as_ref() != witnessed {
            process.replica.files = files.cloned();
            process.replica.witnessed = witnessed.cloned();
            process.stirred = true;
        }
        if let Some(orders) = process.step(cluster, &self.pod, &self.options)? {
            self.obey(orders, cluster);
        }
        Ok(())
    }

    fn suffer_mishap(&mut self, tick: u32) {
        let (Some(process), Some(mishap)) = (&mut self.process, &mut self.mishap) else { return };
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

    fn obey(&mut self, orders: Orders, cluster: &mut Cluster) {
        let Some(process) = &mut self.process else { return };
        if let Some(pair) = orders.load {
            if !self.kind.mounted {
                self.files = Some(pair.clone());
            }
            // The startup probe has passed, so the webhook's container starts.
            self.webhook.get_or_insert_with(|| pair.clone());
            process.replica.loaded = Some(pair);
            process.stirred = true;
        }
        if let Some(annotation) = orders.annotate {
            let now = process.now(cluster).mono;
            let serves = annotation.serves.clone().or(self.pod.serves.clone());
            self.pod = Arc::new(Pod { name: self.pod.name.clone(), runs_certkeel: true, serves });
            self.sync_at = self.sync_at.min(cluster.tick + self.kind.kubelet_delay);
            process.replica.annotator.sending(&annotation, now);
            process.replica.annotator.succeeded(annotation, now);
            process.stirred = true;
            process.jump = 0;
            cluster.last_write = cluster.tick;
        }
    }

    fn kubelet_and_webhook(&mut self, cluster: &Cluster) {
        let tick = cluster.tick;
        if self.kind.mounted && tick >= self.sync_at {
            let copy = cluster.serving.at(tick.saturating_sub(self.kind.kubelet_lag));
            self.files = copy.get().and_then(|secret| secret.pair.clone());
            self.sync_at = tick + KUBELET_SYNC;
        }
        if self.webhook.is_some() && self.files.is_some() && self.webhook != self.files {
            self.reload_at = self.reload_at.min(tick + self.kind.reload_delay);
            if tick >= self.reload_at {
                self.webhook = self.files.clone();
                self.reload_at = u32::MAX;
            }
        }
    }
}
