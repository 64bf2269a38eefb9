//! When a monitored webhook gets its next round of handshakes, which its Pods may log.

use std::time::Duration;

use crate::clock::backoff;

/// The pause while nothing changes and nothing is wrong.
const IDLE_PAUSE: Duration = Duration::from_secs(300);
/// While something is wrong, the pause doubles from this after each change.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause while calls fail or a Pod is stale.
const LONGEST_PAUSE_IN_TROUBLE: Duration = Duration::from_secs(30);
/// However often the objects change, rounds come no faster than this once a burst is used up.
const SUSTAINED_INTERVAL: Duration = Duration::from_secs(1);
const BURST: u32 = 20;

#[derive(Default)]
pub struct RoundSchedule {
    rounds_since_change: u32,
    /// When the rounds so far would have ended, had each taken [`SUSTAINED_INTERVAL`].
    paid_until: Duration,
}

impl RoundSchedule {
    /// Counts a round. Returns when it may begin, on the monotonic clock.
    pub fn begin_round(&mut self, now: Duration) -> Duration {
        self.paid_until = self.paid_until.max(now) + SUSTAINED_INTERVAL;
        self.paid_until.saturating_sub(BURST * SUSTAINED_INTERVAL)
    }

    pub fn note_change(&mut self) {
        self.rounds_since_change = 0;
    }

    /// The pause after a round. A Pod that has not answered may be starting, or may be behind a
    /// NetworkPolicy for good.
    pub fn pause(&mut self, is_in_trouble: bool, is_any_unanswered: bool) -> Duration {
        let earlier_rounds = self.rounds_since_change;
        self.rounds_since_change = earlier_rounds.saturating_add(1);
        if is_in_trouble {
            backoff(FIRST_PAUSE, earlier_rounds, LONGEST_PAUSE_IN_TROUBLE)
        } else if is_any_unanswered {
            backoff(FIRST_PAUSE, earlier_rounds, IDLE_PAUSE)
        } else {
            IDLE_PAUSE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rounds begin in the first ten minutes.
    fn rounds(is_in_trouble: bool, changes_all_the_time: bool) -> u32 {
        let mut schedule = RoundSchedule::default();
        let mut now = Duration::ZERO;
        let mut rounds = 0;
        loop {
            now = now.max(schedule.begin_round(now));
            if now >= Duration::from_secs(600) {
                return rounds;
            }
            rounds += 1;
            if !changes_all_the_time {
                now += schedule.pause(is_in_trouble, false);
            }
        }
    }

    #[test]
    fn rounds_are_rare_when_idle_and_bounded_otherwise() {
        assert_eq!(rounds(false, false), 2);
        assert_eq!(rounds(true, false), 28);
        assert_eq!(rounds(false, true), 619);
    }
}
