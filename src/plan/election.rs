//! Leader election on a Lease, as a state machine. All times are on the monotonic clock.
//!
//! The caller passes in each version of the Lease that it sees. When [`Election::due`] has come, it
//! sends the write that [`Election::bid`] describes, and then calls `won` or `failed`.

use std::time::Duration;

use crate::{clock::backoff, model::meta::ResourceVersion};

/// How long others wait after the last change of the Lease before they take it.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// How long the leader may write after a renewal. The rest of [`LEASE_DURATION`] is a margin for
/// writes in flight and for clock drift.
const RENEW_DEADLINE: Duration = Duration::from_secs(12);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const MAX_RETRY: Duration = Duration::from_secs(2);

/// One version of the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    pub version: ResourceVersion,
    /// `holderIdentity`. It is `None` in a Lease that was released.
    pub holder: Option<String>,
    /// `leaseDurationSeconds`. This is not the length of a [`Leadership`], which renewals extend.
    pub duration: Duration,
    /// `leaseTransitions`.
    pub transitions: i32,
}

/// One term, which is an unbroken period as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub since: Duration,
    /// When the term ends, unless the Lease is renewed before.
    pub until: Duration,
}

/// A write that takes or renews the Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bid {
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<ResourceVersion>,
    /// The new `leaseTransitions`.
    pub transitions: i32,
    /// The Lease is absent, released or another's, so this is no renewal.
    pub takeover: bool,
}

/// One candidate's knowledge of the Lease, and when it bids next.
#[derive(Clone, Debug)]
pub struct Election {
    identity: String,
    /// The Lease as last known. `None` if it is absent or has not been read.
    record: Option<LeaseRecord>,
    /// When the Lease may be taken. `None` until it has been read.
    free_at: Option<Duration>,
    /// When the next renewal or retry is due.
    next_try: Duration,
    /// How many bids in a row have failed.
    failures: u32,
    /// Our latest term, which may have run out.
    term: Option<Leadership>,
    /// What the watch delivered last. The outer `None` says that it has delivered nothing.
    last_watched: Option<Option<LeaseRecord>>,
    /// Since when our own requests have shown another Lease than the watch.
    watch_behind_since: Option<Duration>,
}

impl Election {
    pub fn new(identity: String) -> Self {
        Self {
            identity,
            record: None,
            free_at: None,
            next_try: Duration::ZERO,
            failures: 0,
            term: None,
            last_watched: None,
            watch_behind_since: None,
        }
    }

    /// The present term, if this process is the leader.
    pub fn leadership(&self, now: Duration) -> Option<Leadership> {
        self.term.filter(|term| now < term.until)
    }

    /// When to bid next. It is `Duration::MAX` until the Lease has been read.
    pub fn due(&self) -> Duration {
        self.free_at.unwrap_or(Duration::MAX).max(self.next_try)
    }

    /// The write to send once [`due`](Self::due) has come.
    pub fn bid(&self) -> Bid {
        let record = self.record.as_ref();
        let takeover = !self.is_ours(record);
        let transitions = match record {
            None => 0,
            Some(record) if takeover => record.transitions.saturating_add(1),
            Some(record) => record.transitions,
        };
        Bid {
            version: record.map(|record| record.version.clone()),
            transitions,
            takeover,
        }
    }

    /// Records what the watch delivered.
    ///
    /// That may be older than our own last write. So a leader does not step down on it, and checks
    /// by renewing at once.
    pub fn watched(&mut self, record: Option<LeaseRecord>, now: Duration) {
        if self.last_watched.as_ref() == Some(&record) {
            return;
        }
        self.last_watched = Some(record.clone());
        self.watch_behind_since = None;
        if self.leadership(now).is_none() {
            self.read(record, now);
        } else if !self.is_ours(record.as_ref()) {
            self.hurry(now);
        }
    }

    /// Records what a live read found.
    pub fn read(&mut self, record: Option<LeaseRecord>, now: Duration) {
        if record == self.record && self.free_at.is_some() {
            return;
        }
        // Deleting the Lease does not tell its holder to stop, so its duration must still run out.
        let last_existing = record.as_ref().or(self.record.as_ref());
        let wait = match last_existing {
            Some(lease) if lease.holder.is_some() && !self.is_ours(Some(lease)) => lease.duration,
            _ => Duration::ZERO,
        };
        self.free_at = Some(now + wait);
        if !self.is_ours(record.as_ref()) {
            self.term = None;
            if self.failures == 0 {
                self.next_try = now;
            }
        }
        self.record = record;
    }

    /// Whether the watch has delivered nothing for `timeout`, although the Lease has changed.
    ///
    /// After it has returned `true`, the timeout starts again.
    pub fn take_silence(&mut self, timeout: Duration, now: Duration) -> bool {
        let last_watched = self.last_watched.as_ref();
        let is_behind = last_watched.is_some_and(|watched| *watched != self.record);
        if !is_behind {
            self.watch_behind_since = None;
            return false;
        }
        let behind_since = self.watch_behind_since.unwrap_or(now);
        let is_silent = now >= behind_since + timeout;
        self.watch_behind_since = if is_silent { None } else { Some(behind_since) };
        is_silent
    }

    /// The rule "Take over the Lease": bids now, although another process holds it.
    ///
    /// That is safe, because the holder learns of it from its watch, and its late writes conflict.
    pub fn seize(&mut self, now: Duration) {
        self.free_at = Some(now);
        self.next_try = now;
    }

    /// Renews at `moment` at the latest, unless failed bids are backing off.
    pub fn hurry(&mut self, moment: Duration) {
        if self.failures == 0 {
            self.next_try = self.next_try.min(moment);
        }
    }

    /// Records the success of `bid`. The deadline counts from when it was `sent`, because others
    /// may have seen it from then on.
    pub fn won(&mut self, bid: &Bid, version: ResourceVersion, sent: Duration, now: Duration) {
        let since = self.leadership(now).map_or(now, |term| term.since);
        self.term = Some(Leadership {
            since,
            until: sent + RENEW_DEADLINE,
        });
        self.record = Some(LeaseRecord {
            version,
            holder: Some(self.identity.clone()),
            duration: LEASE_DURATION,
            transitions: bid.transitions,
        });
        self.free_at = Some(now);
        self.next_try = sent + RENEW_EVERY;
        self.failures = 0;
    }

    /// Records the failure of a bid, and backs off.
    pub fn failed(&mut self, now: Duration) {
        self.next_try = now + backoff(FIRST_RETRY, self.failures, MAX_RETRY);
        self.failures = self.failures.saturating_add(1);
    }

    /// Whether another process holds the Lease. Past failures then say nothing about the next bid.
    pub fn is_taken(&self, now: Duration) -> bool {
        self.free_at.is_some_and(|free_at| free_at > now)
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

    fn lease(version: &str, holder: Option<&str>) -> Option<LeaseRecord> {
        Some(LeaseRecord {
            version: version.into(),
            holder: holder.map(Into::into),
            duration: LEASE_DURATION,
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
    fn a_follower_waits_the_lease_duration_from_the_last_change_it_saw() {
        let mut election = Election::new("me".into());
        assert_eq!(election.due(), Duration::MAX);
        election.watched(lease("1", Some("other")), at(100));
        election.watched(lease("1", Some("other")), at(105));
        assert_eq!(election.due(), at(115));
        election.watched(lease("2", Some("other")), at(110));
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
    fn a_released_lease_is_free_at_once_and_a_deleted_one_only_after_its_duration() {
        let mut election = Election::new("me".into());
        election.watched(lease("1", Some("other")), at(0));
        election.watched(None, at(3));
        assert_eq!(election.due(), at(18));
        election.watched(lease("3", None), at(4));
        assert_eq!(election.due(), at(4));
    }

    #[test]
    fn a_leader_that_cannot_renew_stops_before_its_lease_expires_and_then_starts_a_new_term() {
        let mut election = leader();
        assert!(election.leadership(at(11)).is_some());
        assert!(election.leadership(LEASE_DURATION - at(2)).is_none());
        election.won(&election.bid(), "2".into(), at(20), at(20));
        assert_eq!(election.leadership(at(20)).unwrap().since, at(20));
    }

    #[test]
    fn a_watch_that_does_not_show_our_own_renewal_has_fallen_silent() {
        let mut election = leader();
        let timeout = at(8);
        assert!(!election.take_silence(timeout, at(1)));
        assert!(!election.take_silence(timeout, at(8)));
        assert!(election.take_silence(timeout, at(9)));
        election.watched(election.record.clone(), at(10));
        assert!(!election.take_silence(timeout, at(10)));
        assert!(!election.take_silence(timeout, at(30)));
    }

    #[test]
    fn an_old_watch_event_makes_a_leader_check_and_only_a_live_read_deposes_it() {
        let mut election = leader();
        election.watched(lease("0", Some("other")), at(2));
        assert!(election.leadership(at(2)).is_some());
        assert_eq!(election.due(), at(2));
        election.read(lease("2", Some("other")), at(3));
        assert!(election.leadership(at(3)).is_none());
        assert_eq!(election.due(), at(18));
    }
}
