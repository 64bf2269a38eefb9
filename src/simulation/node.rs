//! One Pod: its kubelet, its webhook, and the certkeel process in it.

use std::sync::Arc;

use super::{
    Without,
    cluster::Cluster,
    history::{PodKind, TICKS_PER_SECOND},
    process::Process,
};
use crate::{
    Delivery, Settings,
    pki::{Chain, Pair},
    plan::Pod,
    settings::Server,
};

const KUBELET_SYNC: u32 = 70 * TICKS_PER_SECOND;

pub struct Node {
    pub pod: Arc<Pod>,
    pub process: Option<Process>,
    /// A crash (true) or a stall, the writes until it comes, and its length.
    pub doom: Option<(bool, u32, u32)>,
    pub gone_at: u32,
    kind: PodKind,
    settings: Settings,
    restart_at: u32,
    files: Option<Pair>,
    sync_at: u32,
    /// What the webhook beside a sidecar has loaded, and when it next loads.
    beside: (Option<Pair>, u32),
}

impl Node {
    pub fn new(name: String, kind: PodKind, settings: &Settings, tick: u32) -> Self {
        let delivery = if kind.mounted { Delivery::Mount } else { Delivery::Direct };
        let server = if kind.sidecar { Server::Beside(Some(8443)) } else { Server::Own };
        Self {
            pod: Arc::new(Pod { name, ..Pod::default() }),
            process: None,
            doom: None,
            gone_at: u32::MAX,
            kind,
            settings: Settings { server, ..settings.clone().cert_dir("/certs").delivery(delivery) },
            restart_at: tick,
            files: None,
            sync_at: tick,
            beside: (None, u32::MAX),
        }
    }

    /// What a request to this Pod would meet. A sidecar's webhook goes on serving when the sidecar is down.
    pub fn serves(&self) -> Option<&Chain> {
        let pair = if self.kind.sidecar { &self.beside.0 } else { &self.process.as_ref()?.replica.loaded };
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
            self.process = Some(Process::new(&self.pod.name, self.kind, &self.settings, tick));
        }
        let Some(process) = self.process.as_mut().filter(|process| tick >= process.stalled_until) else {
            return Ok(());
        };
        if let Some((crash, writes, ticks)) = self.doom.as_mut().filter(|_| !process.in_flight.is_empty()) {
            if *writes == 0 {
                (process.stalled_until, self.restart_at) = (tick + *ticks, tick + *ticks);
                self.process.take_if(|_| *crash);
                self.doom = None;
                return Ok(());
            }
            *writes -= 1;
        }
        process.land(cluster);
        let (files, witnessed) =
            (self.files.as_ref().filter(|_| self.kind.mounted), self.beside.0.as_ref().map(Pair::chain));
        if process.replica.files.as_ref() != files || process.replica.witnessed.as_ref() != witnessed {
            (process.replica.files, process.replica.witnessed, process.stirred) =
                (files.cloned(), witnessed.cloned(), true);
        }
        let Some(orders) = process.step(cluster, &self.pod, &self.settings, without)? else { return Ok(()) };
        if let Some(pair) = orders.load {
            if !self.kind.mounted {
                self.files = Some(pair.clone());
            }
            // The startup probe has passed, so the webhook's container starts.
            if self.beside.0.is_none() {
                self.beside.0 = Some(pair.clone());
            }
            (process.replica.loaded, process.stirred) = (Some(pair), true);
        }
        if let Some(annotation) = orders.annotate {
            let now = process.now(cluster).mono;
            let serves = annotation.serves.clone().or(self.pod.serves.clone());
            self.pod = Arc::new(Pod { name: self.pod.name.clone(), runs_certkeel: true, serves });
            self.sync_at = self.sync_at.min(tick + self.kind.kubelet_delay);
            process.replica.annotating(&annotation, now);
            process.replica.annotated(annotation, true, now);
            (process.stirred, process.jump, cluster.last_write) = (true, 0, tick);
        }
        Ok(())
    }

    fn kubelet_and_webhook(&mut self, cluster: &Cluster) {
        let tick = cluster.tick;
        if self.kind.mounted && tick >= self.sync_at {
            let copy = &cluster.serving.0[cluster.serving.index_at(tick.saturating_sub(self.kind.kubelet_lag))].1;
            (self.files, self.sync_at) = (copy.get().and_then(|secret| secret.pair.clone()), tick + KUBELET_SYNC);
        }
        let (loaded, reload_at) = &mut self.beside;
        if loaded.is_some() && self.files.is_some() && *loaded != self.files {
            *reload_at = (*reload_at).min(tick + self.kind.reload_delay);
            if tick >= *reload_at {
                self.beside = (self.files.clone(), u32::MAX);
            }
        }
    }
}
