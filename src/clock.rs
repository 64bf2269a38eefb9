//! Time as a value. Decisions are given the time and read no clock, so tests can replay them.

use std::time::Duration;

/// Seconds since the Unix epoch.
pub type Unix = i64;

/// One reading of the wall clock and the monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For certificates. It can jump.
    pub wall: Unix,
    /// For waits. It counts from an arbitrary start and never goes back.
    pub mono: Duration,
}

/// The earliest moment at which a decision could change.
///
/// A decision compares every deadline through this type, which remembers the earliest one that is
/// still ahead. The caller sleeps until [`at`](Self::at), so no deadline is missed.
#[derive(Clone, Copy, Debug)]
pub struct NextWake {
    now: Now,
    at: Duration,
}

impl NextWake {
    /// A suspended machine stops timers, so no sleep is longer than this.
    const LONGEST_SLEEP: Duration = Duration::from_secs(60);

    /// Starts with the longest sleep.
    pub fn new(now: Now) -> Self {
        Self {
            now,
            at: now.mono + Self::LONGEST_SLEEP,
        }
    }

    /// Whether a monotonic moment has come. If not, the next wake is no later than that moment.
    #[must_use]
    pub fn has_passed(&mut self, moment: Duration) -> bool {
        if moment <= self.now.mono {
            return true;
        }
        self.at = self.at.min(moment);
        false
    }

    /// Like [`has_passed`](Self::has_passed), for a moment on the wall clock.
    #[must_use]
    pub fn has_reached(&mut self, moment: Unix) -> bool {
        let seconds_ahead = moment.saturating_sub(self.now.wall);
        let wait = Duration::from_secs(u64::try_from(seconds_ahead).unwrap_or(0));
        self.has_passed(self.now.mono.saturating_add(wait))
    }

    /// Makes the next wake no later than a monotonic moment, unless that has passed.
    #[cfg(feature = "cli")]
    pub fn no_later_than(&mut self, moment: Duration) {
        let _ = self.has_passed(moment);
    }

    /// Makes the next wake no later than a moment on the wall clock, unless that has passed.
    pub fn no_later_than_wall(&mut self, moment: Unix) {
        let _ = self.has_reached(moment);
    }

    /// The time of the decision.
    pub fn now(self) -> Now {
        self.now
    }

    /// When to decide again, on the monotonic clock.
    pub fn at(self) -> Duration {
        self.at
    }
}

/// `first`, doubled `doublings` times, up to `limit`.
pub fn backoff(first: Duration, doublings: u32, limit: Duration) -> Duration {
    // The cap keeps the shift from overflowing.
    let factor = 1 << doublings.min(20);
    first.saturating_mul(factor).min(limit)
}

/// The whole seconds of a duration, for arithmetic with [`Unix`] times. It saturates.
pub fn seconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_secs()).unwrap_or(i64::MAX)
}

/// Formats a time as Kubernetes does, such as `2027-01-15T08:00:00Z`.
pub fn rfc3339(time: Unix) -> String {
    match jiff::Timestamp::from_second(time) {
        Ok(timestamp) => timestamp.to_string(),
        // Certificates may say 9999-12-31, which is just past what jiff holds.
        Err(_) => "9999-12-31T23:59:59Z".into(),
    }
}

/// Parses an RFC 3339 time, and drops any fraction of a second.
pub fn parse_rfc3339(text: &str) -> Option<Unix> {
    let timestamp: jiff::Timestamp = text.parse().ok()?;
    Some(timestamp.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_wake_is_the_earliest_future_moment_and_at_most_a_minute_away() {
        let mut next_wake = NextWake::new(Now {
            wall: 1000,
            mono: Duration::from_secs(10),
        });
        assert!(!next_wake.has_reached(i64::MAX));
        assert_eq!(next_wake.at(), Duration::from_secs(70));
        assert!(next_wake.has_reached(1000));
        assert!(next_wake.has_passed(Duration::from_secs(10)));
        assert!(!next_wake.has_reached(1007));
        assert_eq!(next_wake.at(), Duration::from_secs(17));
    }
}
