//! What a series of handshakes shows about a whole Pod. One handshake is one worker. No I/O.

use std::time::Duration;

use crate::pki::{Cert, Chain};

/// This many in a row miss one stale worker in sixteen once in 30,000 times.
const ENOUGH: u32 = 160;
/// A server may prefer one worker for a moment, so the handshakes are spread over at least a second.
const SPACING: Duration = Duration::from_millis(6);
const SPREAD: Duration = Duration::from_secs(1);
const MOST_LEAVES: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct HandshakeCounter {
    pub witnessed: ServedChains,
    /// Handshakes in a row that showed the latest leaf.
    streak: u32,
    streak_began: Duration,
    misses: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServedChains {
    /// Every chain that some worker may still serve, in the order of first sight.
    chains: Vec<Chain>,
    pub latest: Option<Chain>,
    /// Enough handshakes have shown `latest` and nothing else.
    pub is_proven: bool,
    /// An earlier chain has shown again since the newest first did.
    workers_differ: bool,
}

impl HandshakeCounter {
    /// Takes the result of one handshake. Returns the pause before the next one, if that must come soon.
    pub fn count(&mut self, chain: Option<Chain>, now: Duration) -> Option<Duration> {
        let Some(chain) = chain else {
            // One lost handshake with a busy webhook must not take its Pod out of the Service.
            self.misses += 1;
            if self.misses > 1 {
                *self = Self {
                    misses: self.misses,
                    ..Self::default()
                };
            }
            return None;
        };
        self.misses = 0;
        let witnessed = &mut self.witnessed;
        let continues = witnessed.latest.as_ref() == Some(&chain);
        let is_new = !witnessed.chains.contains(&chain);
        if !continues {
            self.streak = 0;
            self.streak_began = now;
            witnessed.is_proven = false;
            witnessed.workers_differ = !is_new;
        }
        if is_new {
            witnessed.chains.truncate(MOST_LEAVES - 1);
            witnessed.chains.push(chain.clone());
        }
        self.streak = self.streak.saturating_add(1);
        if self.streak >= ENOUGH && now >= self.streak_began + SPREAD {
            witnessed.chains = vec![chain.clone()];
            witnessed.is_proven = true;
            witnessed.workers_differ = false;
        }
        witnessed.latest = Some(chain);
        // Back at a leaf that was seen before: the workers differ, and hurrying would prove nothing.
        (!witnessed.is_proven && (continues || is_new)).then_some(SPACING)
    }
}

impl ServedChains {
    /// For a server whose workers are known to serve these.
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

    /// What to report: any other leaf than the Secret's while one may be served, and the Secret's only once proven.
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

    pub fn chains(&self) -> &[Chain] {
        &self.chains
    }

    pub fn last_showed(&self, leaf: &Cert) -> bool {
        self.latest
            .as_ref()
            .is_some_and(|chain| chain.leaf() == leaf)
    }

    /// Every handshake since the first with `leaf` has shown it, though they may be too few yet for a proof.
    pub fn seems_only(&self, leaf: &Cert) -> bool {
        !self.workers_differ && self.last_showed(leaf)
    }

    pub fn is_only(&self, leaf: &Cert) -> bool {
        self.is_proven && self.last_showed(leaf)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::tests::{ca, leaf};

    #[test]
    fn one_stale_worker_in_sixteen_keeps_the_old_leaf_in_the_report_until_it_has_reloaded() {
        let [old, new] = [(); 2].map(|()| leaf(&ca()).chain().clone());
        let (mut tally, mut random) = (HandshakeCounter::default(), fastrand::Rng::with_seed(1));
        tally.count(Some(old.clone()), Duration::ZERO);
        for turn in 1..5000 {
            tally.count(
                Some(if random.u8(..16) == 0 { &old } else { &new }.clone()),
                SPACING * 2 * turn,
            );
            assert_eq!(tally.witnessed.to_report(Some(new.leaf())), Some(&old));
        }
        for turn in 5000..5000 + ENOUGH {
            tally.count(Some(new.clone()), SPACING * 2 * turn);
        }
        assert_eq!(tally.witnessed.to_report(Some(new.leaf())), Some(&new));
    }

    #[test]
    fn a_pod_seems_to_have_reloaded_until_an_old_leaf_shows_again() {
        let [old, new] = [(); 2].map(|()| leaf(&ca()).chain().clone());
        let mut tally = HandshakeCounter::default();
        let seems_new = [&old, &new, &new, &old, &new, &new].map(|chain| {
            tally.count(Some(chain.clone()), Duration::ZERO);
            tally.witnessed.seems_only(new.leaf())
        });
        assert_eq!(seems_new, [false, true, true, false, false, false]);
    }

    #[test]
    fn handshakes_in_one_instant_prove_nothing() {
        let (chain, mut tally) = (leaf(&ca()).chain().clone(), HandshakeCounter::default());
        assert!((0..1000).all(|_| tally.count(Some(chain.clone()), Duration::ZERO).is_some()));
        assert_eq!(tally.witnessed.to_report(Some(chain.leaf())), None);
    }
}
