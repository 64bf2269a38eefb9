//! Time as a value, so that decisions can be replayed.

use std::time::Duration;

/// Seconds since the Unix epoch.
pub type Unix = i64;

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For certificates. It can jump.
    pub wall: Unix,
    /// For waits. It counts from an arbitrary start and never goes back.
    pub mono: Duration,
}

/// The earliest of the moments at which a decision could change.
#[derive(Clone, Copy, Debug)]
pub struct NextWake {
    now: Now,
    at: Duration,
}

impl NextWake {
    /// A suspended machine stops timers, so no alarm is further away than this.
    const LONGEST: Duration = Duration::from_secs(60);

    pub fn new(now: Now) -> Self {
        Self {
            now,
            at: now.mono + Self::LONGEST,
        }
    }

    /// Whether a monotonic moment has come. If not, the alarm rings when it does.
    pub fn has_passed(&mut self, moment: Duration) -> bool {
        if moment > self.now.mono {
            self.at = self.at.min(moment);
        }
        moment <= self.now.mono
    }

    /// The same for a moment on the wall clock.
    pub fn has_reached(&mut self, moment: Unix) -> bool {
        let ahead = u64::try_from(moment.saturating_sub(self.now.wall)).unwrap_or(0);
        self.has_passed(self.now.mono.saturating_add(Duration::from_secs(ahead)))
    }

    /// When to decide again, on the monotonic clock.
    pub fn at(self) -> Duration {
        self.at
    }
}

/// `first`, doubled `doublings` times, up to `limit`.
pub fn backoff(first: Duration, doublings: u32, limit: Duration) -> Duration {
    first.saturating_mul(1 << doublings.min(20)).min(limit)
}

pub fn seconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_secs()).unwrap_or(i64::MAX)
}

pub fn rfc3339(time: Unix) -> String {
    // Certificates may say 9999-12-31, which is just past what jiff holds.
    jiff::Timestamp::from_second(time)
        .map_or_else(|_| "9999-12-31T23:59:59Z".into(), |time| time.to_string())
}

pub fn parse_rfc3339(text: &str) -> Option<Unix> {
    text.parse::<jiff::Timestamp>()
        .ok()
        .map(jiff::Timestamp::as_second)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_keeps_the_earliest_future_moment_and_at_most_a_minute() {
        let mut alarm = NextWake::new(Now {
            wall: 1000,
            mono: Duration::from_secs(10),
        });
        assert!(!alarm.has_reached(i64::MAX));
        assert_eq!(alarm.at(), Duration::from_secs(70));
        assert!(alarm.has_reached(1000) && alarm.has_passed(Duration::from_secs(10)));
        assert!(!alarm.has_reached(1007));
        assert_eq!(alarm.at(), Duration::from_secs(17));
    }
}
