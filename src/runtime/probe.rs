//! The loop that probes one port of a Pod, to find out what it serves.
//!
//! A sidecar runs it for its own Pod, and the controller for each call of a webhook. It probes
//! rarely while the Pod serves the expected leaf, and often after that leaf has changed. A *proof*
//! is a quick series of probes, long enough to have reached every worker process of the webhook.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    limiter::Limiter,
    pki::{Cert, Chain},
    plan::delivery::handshakes::{HandshakeCounter, ProbeFailure, ProbeResult, ServedChains},
};

/// A proof is worth nothing until its last handshake. If the proofs of all Pods shared a busy
/// thread, none would end before the next leaf came. So only a few run at a time.
static PROOFS: Limiter = Limiter::new(10, 8);
/// A proof that takes longer than this stops counting towards that limit.
const LONGEST_PROOF: Duration = Duration::from_secs(30);

/// What differs between a sidecar and the controller when they probe a Pod.
pub trait ProbedPort: Send + Sync {
    const SCHEDULE: ProbeSchedule;

    /// The Pod's namespace.
    fn namespace(&self) -> &str;

    /// The leaf that the Pod should serve.
    fn expected_leaf(&self) -> Option<Cert>;

    /// Waits until the expected leaf is another than `leaf`.
    fn leaf_replaced(&self, leaf: Option<&Cert>) -> impl Future<Output = ()> + Send;

    /// Makes one handshake.
    fn handshake(&self) -> impl Future<Output = Handshake> + Send;

    /// Whether more probes would tell nobody anything new.
    fn is_settled(&self, served: &ServedChains, expected: &Cert) -> bool;

    /// Whether the chain that the last probe showed is worth a proof.
    fn wants_proof(&self, served: &ServedChains, expected: &Cert) -> bool;

    /// Passes on what the probes have shown so far.
    fn publish(&self, result: ProbeResult);
}

/// The pauses between probes.
pub struct ProbeSchedule {
    /// The first pause after the expected leaf has changed.
    pub first: Duration,
    /// Each pause is this many times the one before, until the Pod has settled.
    pub growth: f64,
    /// The longest pause until the Pod has settled.
    pub longest: Duration,
    /// The pause once the Pod has settled.
    pub settled: Duration,
}

/// The outcome of one handshake.
pub struct Handshake {
    pub chain: Result<Chain, ProbeFailure>,
    /// The address that an API server calls refused, and `chain` is from another of the Pod's.
    pub only_on_other_address: bool,
}

struct Prober<'a, P> {
    port: &'a P,
    started: Instant,
    counter: HandshakeCounter,
}

/// Probes a port for as long as it is polled. It never returns.
pub async fn run<P: ProbedPort>(port: P) {
    let schedule = P::SCHEDULE;
    let mut prober = Prober {
        port: &port,
        started: Instant::now(),
        counter: HandshakeCounter::default(),
    };
    let mut pause = schedule.first;
    loop {
        let leaf = port.expected_leaf();
        let probe_and_pause = async {
            let is_settled = prober.probe_and_prove(leaf.as_ref()).await;
            sleep(if is_settled { schedule.settled } else { pause }).await;
        };
        // A new leaf also takes the Pod out of the queue for a proof of the last one.
        pause = tokio::select! {
            () = port.leaf_replaced(leaf.as_ref()) => schedule.first,
            () = probe_and_pause => pause.mul_f64(schedule.growth).min(schedule.longest),
        };
    }
}

impl<P: ProbedPort> Prober<'_, P> {
    /// Probes once, and goes on with a proof if one is wanted. Returns whether the Pod has settled.
    async fn probe_and_prove(&mut self, expected: Option<&Cert>) -> bool {
        let next_in = self.probe().await;
        let Some(expected) = expected else {
            return false;
        };
        if self.port.is_settled(&self.counter.served, expected) {
            return true;
        }
        if let Some(pause) = next_in
            && self.port.wants_proof(&self.counter.served, expected)
        {
            // Pods outside the Service are found last. If proofs ran in the order of arrival, each
            // new leader would put those Pods last again, so the oldest leaf goes first.
            let permit =
                Box::pin(PROOFS.acquire_oldest_first(self.port.namespace(), expected.not_before))
                    .await;
            Box::pin(permit.run_for_up_to(LONGEST_PROOF, self.prove(pause))).await;
        }
        self.port.is_settled(&self.counter.served, expected)
    }

    /// Probes until all workers are shown to serve one leaf, or are shown to differ.
    async fn prove(&mut self, first_pause: Duration) {
        sleep(first_pause).await;
        while let Some(pause) = self.probe().await {
            sleep(pause).await;
        }
    }

    /// Probes once. Returns the pause before the next probe, if a proof could go on from here.
    async fn probe(&mut self) -> Option<Duration> {
        let handshake = self.port.handshake().await;
        let now = self.started.elapsed();
        let mut next_in = None;
        let mut failure = None;
        match handshake.chain {
            Ok(chain) => next_in = self.counter.count(chain, now),
            Err(error) => {
                self.counter.count_failure();
                // The counter overlooks a single failure, and so does the result.
                if self.counter.served.latest.is_none() {
                    failure = Some(error);
                }
            }
        }
        self.port.publish(ProbeResult {
            served: self.counter.served.clone(),
            failure,
            only_on_other_address: handshake.only_on_other_address,
        });
        next_in
    }
}
