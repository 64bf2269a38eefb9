//! The election as a state machine. All times are on this process's monotonic clock.

use std::time::Duration;

use crate::{clock::backoff, model::snapshot::ResourceVersion};

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// How long a renewal is good for. The rest of the term is a margin for writes in flight and for clock drift.
const GOOD_FOR: Duration = Duration::from_secs(12);

/// One version of the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    pub version: ResourceVersion,
    pub holder: Option<String>,
    pub term: Duration,
    pub transitions: i32,
}

/// An unbroken stretch of leadership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub since: Duration,
    pub until: Duration,
}

/// A write that takes or renews the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bid {
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<ResourceVersion>,
    pub transitions: i32,
    pub takeover: bool,
}

#[derive(Clone, Debug)]
pub struct Election {
    identity: String,
    record: Option<LeaseRecord>,
    /// When the Lease may be ours. `MAX` until it has been read.
    free_at: Duration,
    next_try: Duration,
    failures: u32,
    tenure: Option<Leadership>,
    /// What the watch delivered last. `None` until it has delivered anything.
    delivered: Option<Option<LeaseRecord>>,
    /// Since when our own requests have known better than the watch.
    watch_behind_since: Option<Duration>,
}

impl Election {
    pub fn new(identity: String) -> Self {
        Self {
            identity,
            record: None,
            free_at: Duration::MAX,
            next_try: Duration::ZERO,
            failures: 0,
            tenure: None,
            delivered: None,
            watch_behind_since: None,
        }
    }

    pub fn leadership(&self, now: Duration) -> Option<Leadership> {
        self.tenure.filter(|tenure| now < tenure.until)
    }

    /// When to bid next.
    pub fn due(&self) -> Duration {
        self.free_at.max(self.next_try)
    }

    pub fn bid(&self) -> Bid {
        let takeover = !self.is_ours(self.record.as_ref());
        let transitions = self.record.as_ref().map_or(0, |record| {
            record.transitions.saturating_add(takeover.into())
        });
        Bid {
            version: self.record.as_ref().map(|record| record.version.clone()),
            transitions,
            takeover,
        }
    }

    /// What a watch delivered. It may be older than our own last write, so a leader only checks by renewing.
    pub fn watched(&mut self, record: Option<LeaseRecord>, now: Duration) {
        if self.delivered.as_ref() == Some(&record) {
            return;
        }
        self.delivered = Some(record.clone());
        self.watch_behind_since = None;
        if self.leadership(now).is_none() {
            self.read(record, now);
        } else if !self.is_ours(record.as_ref()) {
            self.hurry(now);
        }
    }

    /// What a live read found.
    pub fn read(&mut self, record: Option<LeaseRecord>, now: Duration) {
        if record == self.record && self.free_at != Duration::MAX {
            return;
        }
        // Deleting the Lease does not tell its holder to stop, so that holder's term still has to run out.
        let held = record
            .as_ref()
            .or(self.record.as_ref())
            .filter(|record| record.holder.is_some());
        self.free_at = held
            .filter(|held| !self.is_ours(Some(held)))
            .map_or(now, |held| now + held.term);
        if !self.is_ours(record.as_ref()) {
            self.tenure = None;
            if self.failures == 0 {
                self.next_try = now;
            }
        }
        self.record = record;
    }

    /// Whether the watch has delivered nothing for `patience`, although the Lease has changed. It says so once.
    pub fn take_silence(&mut self, patience: Duration, now: Duration) -> bool {
        if self
            .delivered
            .as_ref()
            .is_none_or(|delivered| *delivered == self.record)
        {
            self.watch_behind_since = None;
            return false;
        }
        let is_silent = now >= *self.watch_behind_since.get_or_insert(now) + patience;
        if is_silent {
            self.watch_behind_since = None;
        }
        is_silent
    }

    /// Bids now, although another holds the Lease. Its watch tells it so, and its late writes conflict.
    pub fn seize(&mut self, now: Duration) {
        self.free_at = now;
        self.next_try = now;
    }

    /// Renews early.
    pub fn hurry(&mut self, moment: Duration) {
        if self.failures == 0 {
            self.next_try = self.next_try.min(moment);
        }
    }

    /// The term counts from when the bid was sent, since others may have seen it from then on.
    pub fn won(&mut self, bid: &Bid, version: ResourceVersion, sent: Duration, now: Duration) {
        let since = self.leadership(now).map_or(now, |tenure| tenure.since);
        self.tenure = Some(Leadership {
            since,
            until: sent + GOOD_FOR,
        });
        self.record = Some(LeaseRecord {
            version,
            holder: Some(self.identity.clone()),
            term: LEASE_DURATION,
            transitions: bid.transitions,
        });
        self.free_at = now;
        self.next_try = sent + RENEW_EVERY;
        self.failures = 0;
    }

    pub fn failed(&mut self, now: Duration) {
        self.next_try = now
            + backoff(
                Duration::from_millis(20),
                self.failures,
                Duration::from_secs(2),
            );
        self.failures = self.failures.saturating_add(1);
    }

    /// Someone else has taken the Lease, so past failures say nothing about the next bid.
    pub fn is_taken(&self, now: Duration) -> bool {
        self.free_at > now && self.free_at != Duration::MAX
    }

    fn is_ours(&self, record: Option<&LeaseRecord>) -> bool {
        record.is_some_and(|record| record.holder.as_ref() == Some(&self.identity))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn held(version: &str, holder: Option<&str>) -> Option<LeaseRecord> {
        Some(LeaseRecord {
            version: version.into(),
            holder: holder.map(Into::into),
            term: LEASE_DURATION,
            transitions: 4,
        })
    }

    fn leader() -> Election {
        let mut election = Election::new("me".into());
        election.watched(None, at(0));
        election.won(&election.bid(), "1".into(), at(0), at(1));
        election
    }

    #[test]
    fn a_follower_waits_a_term_from_the_last_change_it_saw() {
        let mut election = Election::new("me".into());
        assert_eq!(election.due(), Duration::MAX);
        election.watched(held("1", Some("other")), at(100));
        election.watched(held("1", Some("other")), at(105));
        assert_eq!(election.due(), at(115));
        election.watched(held("2", Some("other")), at(110));
        assert_eq!(election.due(), at(125));
        assert_eq!(
            election.bid(),
            Bid {
                version: Some("2".into()),
                transitions: 5,
                takeover: true
            }
        );
    }

    #[test]
    fn a_released_lease_is_free_at_once_and_a_deleted_one_only_after_the_term() {
        let mut election = Election::new("me".into());
        election.watched(held("1", Some("other")), at(0));
        election.watched(None, at(3));
        assert_eq!(election.due(), at(18));
        election.watched(held("3", None), at(4));
        assert_eq!(election.due(), at(4));
    }

    #[test]
    fn a_leader_that_cannot_renew_stops_before_its_term_ends_and_then_starts_a_new_tenure() {
        let mut election = leader();
        assert!(
            election.leadership(at(11)).is_some()
                && election.leadership(LEASE_DURATION - at(2)).is_none()
        );
        election.won(&election.bid(), "2".into(), at(20), at(20));
        assert_eq!(election.leadership(at(20)).unwrap().since, at(20));
    }

    #[test]
    fn a_watch_that_does_not_show_our_own_renewal_has_fallen_silent() {
        let mut election = leader();
        assert_eq!(
            [1, 8, 9].map(|second| election.take_silence(at(8), at(second))),
            [false, false, true]
        );
        election.watched(election.record.clone(), at(10));
        assert_eq!(
            [10, 30].map(|second| election.take_silence(at(8), at(second))),
            [false, false]
        );
    }

    #[test]
    fn an_old_watch_event_makes_a_leader_check_and_only_a_live_read_deposes_it() {
        let mut election = leader();
        election.watched(held("0", Some("other")), at(2));
        assert!(election.leadership(at(2)).is_some() && election.due() == at(2));
        election.read(held("2", Some("other")), at(3));
        assert!(election.leadership(at(3)).is_none() && election.due() == at(18));
    }
}
