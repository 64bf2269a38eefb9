//! Probing a Pod from outside, to find out what it serves.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    cluster::webhook_watcher::WebhookWatcher,
    pki::Cert,
    plan::delivery::{
        annotator::is_proof_awaited,
        handshakes::{ProbeFailure, ProbeResult, ServedChains},
    },
    runtime::{
        channel::wait_until,
        limiter::Limiter,
        probe::{Handshakes, ProbeSchedule, ProbedPod},
    },
    tls,
};

/// A new leader has a first handshake to make with every Pod of every webhook.
static HANDSHAKES: Limiter = Limiter::new(4, Duration::from_millis(25));

/// The latest result for each Pod of one webhook, by the Pod's name.
pub type ProbeResults = Arc<watch::Sender<BTreeMap<String, ProbeResult>>>;

/// Where a Pod is called, and whether it is ready. Probing starts afresh when any of this changes.
#[derive(Clone, PartialEq)]
pub struct PodEndpoint {
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<u16>,
    pub ready: bool,
}

/// A Pod that the controller probes.
pub struct RemotePod {
    pub name: String,
    pub endpoint: PodEndpoint,
    pub watcher: Arc<WebhookWatcher>,
    pub results: ProbeResults,
}

impl RemotePod {
    /// Whether a rotation waits for a proof from this Pod.
    fn is_proof_awaited(&self) -> bool {
        let view = self.watcher.view();
        let pod = view.counted_pods.iter().find(|pod| pod.name == self.name);
        let report = pod.and_then(|pod| {
            let mut reports = pod.reports.iter();
            reports.find(|report| report.is_by(&self.watcher.spec))
        });
        is_proof_awaited(report, &view.snapshot)
    }
}

impl ProbedPod for RemotePod {
    const SCHEDULE: ProbeSchedule = ProbeSchedule {
        first: Duration::from_millis(50),
        growth: 1.1,
        longest: Duration::from_millis(2500),
        settled: Duration::from_secs(10),
    };

    fn expected_leaf(&self) -> Option<Cert> {
        self.watcher.view().snapshot.leaf().cloned()
    }

    async fn leaf_replaced(&self, leaf: Option<&Cert>) {
        let mut views = self.watcher.subscribe();
        wait_until(&mut views, |view| view.snapshot.leaf() != leaf).await;
    }

    async fn handshakes(&self) -> Handshakes {
        let host = self.watcher.spec.host();
        let mut chains = Vec::new();
        let mut failure = None;
        for &port in &self.endpoint.ports {
            let handshake = tls::probe_addresses(&self.endpoint.addresses, port, &host);
            match Box::pin(HANDSHAKES.run(handshake)).await {
                Ok(chain) => chains.push(chain),
                Err(error) => {
                    let kind = error.kind();
                    failure = Some(ProbeFailure { port, kind });
                }
            }
        }
        let chains = match failure {
            Some(failure) => Err(failure),
            None => Ok(chains),
        };
        Handshakes {
            chains,
            only_on_loopback: false,
        }
    }

    /// A proof costs many handshakes, so one is made only if a rotation waits for it.
    fn is_settled(&self, served: &ServedChains, expected: &Cert) -> bool {
        if self.endpoint.ports.is_empty() || served.is_only(expected) {
            return true;
        }
        served.seems_only(expected) && !self.is_proof_awaited()
    }

    /// Any other leaf than the expected one is reported without a proof.
    fn wants_proof(&self, served: &ServedChains, expected: &Cert) -> bool {
        served.last_showed(expected)
    }

    fn publish(&self, result: ProbeResult) {
        self.results.send_if_modified(|by_pod| {
            let has_changed = by_pod.get(&self.name) != Some(&result);
            by_pod.insert(self.name.clone(), result);
            has_changed
        });
    }
}
