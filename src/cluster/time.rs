//! The API server's clock, which is the one that judges certificates.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tokio::time::Instant;

use crate::clock::Now;

/// `Date` has whole seconds and takes time to arrive, so our own clock is believed within this many milliseconds.
const TOLERANCE: i64 = 4000;

/// The wall time is the last reading plus monotonic time, so a jump of this machine's clock changes nothing.
pub struct Clock {
    started: Instant,
    /// The API server's time at `started`, in milliseconds.
    origin: AtomicI64,
    /// The same by this machine's clock, as of the last reading.
    own_origin: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        let origin = jiff::Timestamp::now().as_millisecond();
        Self {
            started: Instant::now(),
            origin: origin.into(),
            own_origin: origin.into(),
        }
    }

    pub fn now(&self) -> Now {
        Now {
            wall: self.millis().div_euclid(1000),
            mono: self.started.elapsed(),
        }
    }

    pub fn millis(&self) -> i64 {
        self.origin.load(Relaxed) + self.elapsed()
    }

    /// Takes the `Date` header of an answer that came promptly.
    pub fn read(&self, date: &[u8]) {
        let own = self.own_origin_now();
        let theirs = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date);
        let theirs = theirs.map_or(own, |time| time.as_millisecond() - self.elapsed());
        self.origin.store(
            if (theirs - own).abs() > TOLERANCE {
                theirs
            } else {
                own
            },
            Relaxed,
        );
        self.own_origin.store(own, Relaxed);
    }

    /// The machine was suspended or its clock was set. Only a new reading can tell which.
    pub fn is_in_doubt(&self) -> bool {
        (self.own_origin_now() - self.own_origin.load(Relaxed)).abs() > TOLERANCE / 2
    }

    fn own_origin_now(&self) -> i64 {
        jiff::Timestamp::now().as_millisecond() - self.elapsed()
    }

    fn elapsed(&self) -> i64 {
        self.started.elapsed().as_millis().try_into().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_follows_the_api_server_and_notices_when_the_two_local_clocks_part() {
        let clock = Clock::new();
        clock.read(b"Sun, 09 Sep 2001 01:46:40 GMT");
        assert_eq!(
            (clock.now().wall, clock.is_in_doubt()),
            (1_000_000_000, false)
        );
        tokio::time::advance(std::time::Duration::from_secs(600)).await;
        assert_eq!(
            (clock.now().wall, clock.is_in_doubt()),
            (1_000_000_600, true)
        );
    }
}
