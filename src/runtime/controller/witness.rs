//! Finding out, by handshakes from outside, what one Pod serves.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::limiter::Limiter;
use crate::{
    cluster::webhook_watcher::WebhookWatcher,
    plan::delivery::{
        annotate::is_proof_awaited, handshakes::HandshakeCounter, pod_agent::ProbeResult,
    },
    tls,
};

const SOONEST: Duration = Duration::from_millis(50);
const IDLE: Duration = Duration::from_secs(10);

/// A new leader has a first handshake to make with every Pod.
static HANDSHAKES: Limiter = Limiter::new(4, Duration::from_millis(25));
/// A proof is worth nothing until its last handshake. If all shared a busy thread, none would end before the next leaf.
static PROOFS: Limiter = Limiter::new(8, Duration::from_secs(30));

/// By the Pod's name.
pub type Sightings = Arc<watch::Sender<BTreeMap<String, ProbeResult>>>;

/// Where a Pod is called. The handshakes start afresh when this changes.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<u16>,
    pub ready: bool,
}

struct Witness {
    pod: String,
    route: Route,
    host: String,
    started: Instant,
    tally: HandshakeCounter,
    sightings: Sightings,
}

/// Shakes hands with one Pod now and then, and often after the Secret's leaf has changed. It never ends.
pub async fn shake_hands(
    pod: String,
    route: Route,
    watcher: Arc<WebhookWatcher>,
    sightings: Sightings,
) {
    let host = watcher.spec.host();
    let mut witness = Witness {
        pod,
        route,
        host,
        started: Instant::now(),
        tally: HandshakeCounter::default(),
        sightings,
    };
    let mut views = watcher.subscribe();
    let mut pause = SOONEST;
    loop {
        let leaf = views.borrow_and_update().snapshot.leaf().cloned();
        let turn = async {
            let is_at_rest = witness.take_turn(&watcher).await;
            sleep(if is_at_rest { IDLE } else { pause }).await;
        };
        // A new leaf also takes the Pod out of the queue for a proof of the last one.
        tokio::select! {
            _ = async { views.wait_for(|view| view.snapshot.leaf() != leaf.as_ref()).await.is_ok() } => pause = SOONEST,
            () = turn => pause = pause.mul_f64(1.1).min(IDLE / 4),
        }
    }
}

impl Witness {
    /// One look, and a proof if someone waits for it. Returns whether there is nothing more to find out for now.
    async fn take_turn(&mut self, watcher: &WebhookWatcher) -> bool {
        let spacing = self.look().await;
        let (leaf, is_awaited) = {
            let view = watcher.view();
            let member = view
                .counted_pods
                .iter()
                .find(|member| member.name == self.pod);
            let report = member.and_then(|member| {
                member
                    .reports
                    .iter()
                    .find(|report| report.is_by(&watcher.spec))
            });
            (
                view.snapshot.leaf().cloned(),
                is_proof_awaited(report, &view.snapshot),
            )
        };
        let Some(leaf) = leaf else { return false };
        if !is_awaited && self.tally.witnessed.seems_only(&leaf) {
            return true;
        }
        // Any other leaf is reported at first sight.
        if self.tally.witnessed.last_showed(&leaf)
            && let Some(spacing) = spacing
        {
            // Pods outside the Service are found last. In the order of arrival, each new leader would put them last.
            Box::pin(PROOFS.take_oldest_first(leaf.not_before, self.prove(spacing))).await;
        }
        self.route.ports.is_empty() || self.tally.witnessed.is_only(&leaf)
    }

    /// Shakes hands until all workers are shown to serve one leaf, or are shown to differ.
    async fn prove(&mut self, spacing: Duration) {
        sleep(spacing).await;
        while let Some(spacing) = self.look().await {
            sleep(spacing).await;
        }
    }

    /// One handshake on each port that is called. Returns the pause before the next, if a proof is under way.
    async fn look(&mut self) -> Option<Duration> {
        let mut chains = Vec::new();
        let mut failure = None;
        for port in &self.route.ports {
            match Box::pin(HANDSHAKES.take(tls::probe_addresses(
                &self.route.addresses,
                *port,
                &self.host,
            )))
            .await
            {
                Ok(chain) => chains.push(chain),
                Err(error) => failure = Some((*port, error.kind())),
            }
        }
        let now = self.started.elapsed();
        let mut spacing = None;
        if failure.is_some() {
            self.tally.count(None, now);
        } else {
            for chain in chains {
                spacing = self.tally.count(Some(chain), now);
            }
        }
        let witnessed = self.tally.witnessed.clone();
        let sighting = ProbeResult {
            failure: if witnessed.latest.is_none() {
                failure
            } else {
                None
            },
            witnessed,
        };
        self.sightings.send_if_modified(|all| {
            all.insert(self.pod.clone(), sighting.clone()) != Some(sighting)
        });
        spacing
    }
}
