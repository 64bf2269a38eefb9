//! Follows the API server's clock, because the API server decides whether a certificate is valid.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use tokio::time::Instant;

use crate::clock::Now;

/// The system clock is used while it is this close to the API server's. A `Date` header has only
/// whole seconds and takes time to arrive, so a smaller difference means nothing.
const TOLERANCE_MILLIS: i64 = 4000;

/// Tells the wall time as the last reading plus the monotonic time since, so that a jump of the
/// system clock changes nothing.
pub struct ApiServerClock {
    started: Instant,
    /// The API server's time at `started`, in Unix milliseconds.
    origin: AtomicI64,
    /// The system time at `started`, as it was worked out at the last reading.
    system_origin: AtomicI64,
}

impl ApiServerClock {
    /// Starts from the system clock.
    pub fn new() -> Self {
        let origin = Timestamp::now().as_millisecond();
        Self {
            started: Instant::now(),
            origin: origin.into(),
            system_origin: origin.into(),
        }
    }

    /// The wall time, and the monotonic time since this clock was created.
    pub fn now(&self) -> Now {
        Now {
            wall: self.unix_millis().div_euclid(1000),
            mono: self.started.elapsed(),
        }
    }

    /// The wall time, with the precision that a Lease needs.
    pub fn unix_millis(&self) -> i64 {
        self.origin.load(Relaxed) + self.elapsed_millis()
    }

    /// Takes a reading from the `Date` header of a response that came promptly. If the header is
    /// empty or unreadable, the system clock is used.
    pub fn observe_date(&self, date: &[u8]) {
        let system_origin = self.origin_for(Timestamp::now());
        let mut origin = system_origin;
        if let Ok(server_time) = DateTimeParser::new().parse_timestamp(date) {
            let server_origin = self.origin_for(server_time);
            if (server_origin - system_origin).abs() > TOLERANCE_MILLIS {
                origin = server_origin;
            }
        }
        self.origin.store(origin, Relaxed);
        self.system_origin.store(system_origin, Relaxed);
    }

    /// Whether the system clock and the monotonic clock have moved apart since the last reading.
    /// The machine was suspended or its clock was set, and only a new reading can tell which.
    pub fn is_in_doubt(&self) -> bool {
        let drift = self.origin_for(Timestamp::now()) - self.system_origin.load(Relaxed);
        drift.abs() > TOLERANCE_MILLIS / 2
    }

    /// The time at `started`, by a clock that shows `now`.
    fn origin_for(&self, now: Timestamp) -> i64 {
        now.as_millisecond() - self.elapsed_millis()
    }

    fn elapsed_millis(&self) -> i64 {
        self.started.elapsed().as_millis().try_into().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_follows_the_api_server_and_notices_when_the_two_local_clocks_part() {
        let clock = ApiServerClock::new();
        clock.observe_date(b"Sun, 09 Sep 2001 01:46:40 GMT");
        assert_eq!(clock.now().wall, 1_000_000_000);
        assert!(!clock.is_in_doubt());

        tokio::time::advance(std::time::Duration::from_secs(600)).await;
        assert_eq!(clock.now().wall, 1_000_000_600);
        assert!(clock.is_in_doubt());
    }
}
