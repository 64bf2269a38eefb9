//! What a series of handshakes shows about a whole Pod.
//!
//! A webhook may have several worker processes that reload at different times, and one handshake
//! reaches only one of them. A *proof* is a series that is long enough to have reached them all.

use std::{io, time::Duration};

use crate::{
    model::counted_pod::Outage,
    pki::{Cert, Chain},
};

/// This many handshakes in a row miss one stale worker in sixteen once in 30,000 times.
const PROOF_HANDSHAKES: u32 = 160;
/// A server may prefer one worker for a moment, so a proof lasts at least this long.
const PROOF_DURATION: Duration = Duration::from_secs(1);
/// The pause between the handshakes of a proof.
const PROOF_PAUSE: Duration = Duration::from_millis(6);
/// How many different chains are remembered for one Pod.
const MOST_CHAINS: usize = 4;

/// Counts the handshakes with one Pod.
#[derive(Clone, Debug, Default)]
pub struct HandshakeCounter {
    pub served: ServedChains,
    /// How many handshakes in a row have shown the latest chain.
    streak: u32,
    streak_began: Duration,
    last_failed: bool,
}

/// The chains that a Pod's workers serve, as far as handshakes have shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServedChains {
    /// Every chain that some worker may still serve, in the order of first sight.
    chains: Vec<Chain>,
    /// The chain of the last successful handshake.
    pub latest: Option<Chain>,
    /// Enough handshakes have shown `latest` and nothing else.
    pub is_proven: bool,
    /// An earlier chain has shown again since the newest first did.
    workers_differ: bool,
}

/// What the probes of one port have shown so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbeResult {
    pub served: ServedChains,
    /// Why the last probe failed. It is set only while `served` is empty.
    pub failure: Option<ProbeFailure>,
    /// The address that an API server calls refuses connections, and another accepts them. That is
    /// loopback for a sidecar, and the other IP family for the controller.
    pub only_on_other_address: bool,
}

/// A port on which no handshake succeeded, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeFailure {
    pub port: u16,
    pub kind: io::ErrorKind,
}

impl ProbeResult {
    /// The outage that the controller's probes show, if an API server would meet it too.
    pub fn outage(&self) -> Option<Outage> {
        if self.only_on_other_address {
            return Some(Outage::WrongIpFamily);
        }
        // Only here has the Pod itself answered. Any other failure may come from a NetworkPolicy or
        // a service mesh that lets API servers through.
        let is_bad_answer = self.failure?.kind == io::ErrorKind::InvalidData;
        is_bad_answer.then_some(Outage::NoHandshake)
    }
}

impl HandshakeCounter {
    /// Counts a handshake that showed `chain`. Returns the pause before the next one, if a proof
    /// could go on from here.
    pub fn count(&mut self, chain: Chain, now: Duration) -> Option<Duration> {
        self.last_failed = false;
        let served = &mut self.served;
        let continues_streak = served.latest.as_ref() == Some(&chain);
        let is_new = !served.chains.contains(&chain);
        if !continues_streak {
            self.streak = 0;
            self.streak_began = now;
            served.is_proven = false;
            served.workers_differ = !is_new;
        }
        if is_new {
            served.chains.truncate(MOST_CHAINS - 1);
            served.chains.push(chain.clone());
        }

        self.streak = self.streak.saturating_add(1);
        if self.streak >= PROOF_HANDSHAKES && now >= self.streak_began + PROOF_DURATION {
            served.chains = vec![chain.clone()];
            served.is_proven = true;
            served.workers_differ = false;
        }
        served.latest = Some(chain);

        // If an earlier chain is back, the workers differ, and more handshakes would prove nothing.
        let is_back = !continues_streak && !is_new;
        if served.is_proven || is_back {
            return None;
        }
        Some(PROOF_PAUSE)
    }

    /// Counts a failed handshake. The second in a row clears all that is known.
    pub fn count_failure(&mut self) {
        // One lost handshake with a busy webhook must not take its Pod out of the Service.
        if self.last_failed {
            *self = Self::default();
        }
        self.last_failed = true;
    }
}

impl ServedChains {
    /// The result for a server whose workers are known to serve these chains.
    #[cfg(test)]
    pub fn of(mut chains: Vec<Chain>) -> Self {
        chains.dedup();
        Self {
            latest: chains.last().cloned(),
            is_proven: chains.len() == 1,
            workers_differ: false,
            chains,
        }
    }

    /// Several ports of one Pod taken together, as if they were workers on one port.
    #[cfg(feature = "cli")]
    pub fn combine(ports: &[&Self], secret_leaf: &Cert) -> Self {
        let mut all = Self::default();
        for chain in ports.iter().flat_map(|port| &port.chains) {
            if !all.chains.contains(chain) {
                all.chains.push(chain.clone());
            }
        }
        // Any port that shows the Secret's leaf shows that the files have arrived.
        let current = ports.iter().find(|port| port.last_showed(secret_leaf));
        let Some(shown) = current.or(ports.first()) else {
            return all;
        };
        all.latest.clone_from(&shown.latest);
        let differs = |port: &&Self| port.workers_differ || port.latest != shown.latest;
        all.workers_differ = ports.iter().any(differs);
        all.is_proven = !all.workers_differ && ports.iter().all(|port| port.is_proven);
        all
    }

    /// The chain for the Pod's report. The Secret's leaf is reported only once it is proven, and
    /// any other leaf for as long as a worker may serve it.
    pub fn to_report(&self, in_secret: Option<&Cert>) -> Option<&Chain> {
        let other = self
            .chains
            .iter()
            .find(|chain| Some(chain.leaf()) != in_secret);
        if other.is_none() && self.is_proven {
            self.latest.as_ref()
        } else {
            other
        }
    }

    /// Every chain that some worker may still serve.
    pub fn chains(&self) -> &[Chain] {
        &self.chains
    }

    /// Whether the last successful handshake showed `leaf`.
    pub fn last_showed(&self, leaf: &Cert) -> bool {
        self.latest
            .as_ref()
            .is_some_and(|chain| chain.leaf() == leaf)
    }

    /// Whether every handshake has shown `leaf` since one first did. They may be too few for a
    /// proof.
    #[cfg(feature = "cli")]
    pub fn seems_only(&self, leaf: &Cert) -> bool {
        !self.workers_differ && self.last_showed(leaf)
    }

    /// Whether every worker is proven to serve `leaf`.
    pub fn is_only(&self, leaf: &Cert) -> bool {
        self.is_proven && self.last_showed(leaf)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::tests::{ca, leaf};

    fn new_chain() -> Chain {
        leaf(&ca()).chain().clone()
    }

    #[test]
    fn one_stale_worker_in_sixteen_keeps_the_old_leaf_in_the_report_until_it_has_reloaded() {
        let old = new_chain();
        let new = new_chain();
        let mut random = fastrand::Rng::with_seed(1);
        let mut counter = HandshakeCounter::default();
        counter.count(old.clone(), Duration::ZERO);
        for turn in 1..5000 {
            let shown = if random.u8(..16) == 0 { &old } else { &new };
            counter.count(shown.clone(), PROOF_PAUSE * 2 * turn);
            assert_eq!(counter.served.to_report(Some(new.leaf())), Some(&old));
        }

        for turn in 5000..5000 + PROOF_HANDSHAKES {
            counter.count(new.clone(), PROOF_PAUSE * 2 * turn);
        }
        assert_eq!(counter.served.to_report(Some(new.leaf())), Some(&new));
    }

    #[test]
    fn a_pod_seems_to_have_reloaded_until_an_old_leaf_shows_again() {
        let old = new_chain();
        let new = new_chain();
        let mut counter = HandshakeCounter::default();
        let mut seems_new = Vec::new();
        for chain in [&old, &new, &new, &old, &new, &new] {
            counter.count(chain.clone(), Duration::ZERO);
            seems_new.push(counter.served.seems_only(new.leaf()));
        }
        assert_eq!(seems_new, [false, true, true, false, false, false]);
    }

    #[test]
    fn handshakes_in_one_instant_prove_nothing() {
        let chain = new_chain();
        let mut counter = HandshakeCounter::default();
        for _ in 0..1000 {
            let pause = counter.count(chain.clone(), Duration::ZERO);
            assert!(pause.is_some());
        }
        assert_eq!(counter.served.to_report(Some(chain.leaf())), None);
    }

    #[test]
    fn only_two_failures_in_a_row_clear_what_is_known() {
        let chain = new_chain();
        let mut counter = HandshakeCounter::default();
        for _ in 0..2 {
            counter.count(chain.clone(), Duration::ZERO);
            counter.count_failure();
            assert!(counter.served.last_showed(chain.leaf()));
        }

        counter.count_failure();
        assert_eq!(counter.served, ServedChains::default());
    }
}
