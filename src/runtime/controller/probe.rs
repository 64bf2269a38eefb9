//! Probing one port of a Pod from outside, to find out what it serves.

use std::{collections::BTreeMap, io, net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{
    cluster::webhook_watcher::WebhookWatcher,
    limiter::Limiter,
    model::call::Call,
    pki::{Cert, Chain},
    plan::delivery::{
        annotator::is_proof_awaited,
        handshakes::{HandshakeCounter, ProbeFailure, ProbeResult, ServedChains},
    },
    runtime::{
        channel::wait_until,
        probe::{Handshake, ProbeSchedule, ProbedPort},
    },
    tls,
};

/// A new leader has a first handshake to make with every Pod of every webhook. Such a burst would
/// delay the Lease's renewal and the health port's answers, which share the thread.
static HANDSHAKES: Limiter = Limiter::new(5, 4);
/// A handshake that takes longer waits for its peer and not for the CPU, so it stops counting.
const LONGEST_HANDSHAKE: Duration = Duration::from_millis(25);

/// The latest result for each call of one webhook.
pub type ProbeResults = Arc<watch::Sender<BTreeMap<Call, ProbeResult>>>;

/// What matters of a Pod to its probes. They start afresh when any of this changes.
#[derive(Clone, PartialEq)]
pub struct PodFacts {
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    /// The controller writes this Pod's report, for which it may need a proof.
    pub is_reported: bool,
}

/// A port that the controller probes.
pub struct RemotePort {
    pub call: Call,
    pub pod: PodFacts,
    pub watcher: Arc<WebhookWatcher>,
    pub results: ProbeResults,
}

impl RemotePort {
    /// Whether a rotation waits for a proof from this Pod.
    fn is_proof_awaited(&self) -> bool {
        let view = self.watcher.view();
        let mut pods = view.counted_pods.iter();
        let pod = pods.find(|pod| pod.name == self.call.pod);
        let report = pod.and_then(|pod| {
            let mut reports = pod.reports.iter();
            reports.find(|report| report.is_by(&self.watcher.spec))
        });
        is_proof_awaited(report, &view.snapshot)
    }
}

impl ProbedPort for RemotePort {
    const SCHEDULE: ProbeSchedule = ProbeSchedule {
        first: Duration::from_millis(50),
        growth: 1.1,
        longest: Duration::from_millis(2500),
        settled: Duration::from_secs(10),
    };

    fn namespace(&self) -> &str {
        &self.watcher.spec.namespace
    }

    fn expected_leaf(&self) -> Option<Cert> {
        self.watcher.view().snapshot.leaf().cloned()
    }

    async fn leaf_replaced(&self, leaf: Option<&Cert>) {
        let mut views = self.watcher.subscribe();
        wait_until(&mut views, |view| view.snapshot.leaf() != leaf).await;
    }

    async fn handshake(&self) -> Handshake {
        handshake(self.namespace(), &self.call, &self.pod.addresses).await
    }

    /// A proof costs many handshakes, so one is made only if a rotation waits for it.
    fn is_settled(&self, served: &ServedChains, expected: &Cert) -> bool {
        if !self.pod.is_reported {
            return served.latest.is_some();
        }
        served.is_only(expected) || (served.seems_only(expected) && !self.is_proof_awaited())
    }

    /// Any other leaf than the expected one is reported without a proof.
    fn wants_proof(&self, served: &ServedChains, expected: &Cert) -> bool {
        served.last_showed(expected)
    }

    fn publish(&self, result: ProbeResult) {
        self.results.send_if_modified(|by_call| {
            let has_changed = by_call.get(&self.call) != Some(&result);
            by_call.insert(self.call.clone(), result);
            has_changed
        });
    }
}

/// What a single handshake shows of a call to a Pod with these `addresses`.
pub async fn probe_once(namespace: &str, call: &Call, addresses: &[IpAddr]) -> ProbeResult {
    let handshake = handshake(namespace, call, addresses).await;
    let mut counter = HandshakeCounter::default();
    if let Ok(chain) = &handshake.chain {
        counter.count(chain.clone(), Duration::ZERO);
    }
    ProbeResult {
        served: counter.served,
        failure: handshake.chain.err(),
        only_on_other_address: handshake.only_on_other_address,
    }
}

/// Tries the address that an API server calls first, and then that of the other IP family.
async fn handshake(namespace: &str, call: &Call, addresses: &[IpAddr]) -> Handshake {
    let called = [call.address];
    let mut result = probe(namespace, call, &called).await;
    let mut only_on_other_address = false;

    let mut others = addresses.to_vec();
    others.retain(|address| *address != call.address);
    if is_refused(&result)
        && !others.is_empty()
        && let Ok(chain) = probe(namespace, call, &others).await
    {
        // The webhook may have begun to listen between the two probes.
        result = probe(namespace, call, &called).await;
        if is_refused(&result) {
            only_on_other_address = true;
            result = Ok(chain);
        }
    }
    let chain = result.map_err(|error| ProbeFailure {
        port: call.to.port,
        kind: error.kind(),
    });
    Handshake {
        chain,
        only_on_other_address,
    }
}

async fn probe(namespace: &str, call: &Call, addresses: &[IpAddr]) -> io::Result<Chain> {
    let host = call.to.host.to_string();
    let handshake = tls::probe_addresses(addresses, call.to.port, &host);
    let permit = Box::pin(HANDSHAKES.acquire(namespace)).await;
    Box::pin(permit.run_for_up_to(LONGEST_HANDSHAKE, handshake)).await
}

fn is_refused(result: &io::Result<Chain>) -> bool {
    matches!(result, Err(error) if error.kind() == io::ErrorKind::ConnectionRefused)
}
