//! A target's bundles, and what has been seen to happen to them.

use std::time::Duration;

use super::Version;
use crate::{
    clock::{Unix, backoff},
    pki::{Cert, Chain, Fingerprint},
};

/// A CA that stays this long ends a run of reverts.
const CALM: Duration = Duration::from_secs(30);
/// This many reverts in a row make a rival.
const RIVAL_AFTER: u32 = 3;
/// This many are repaired at once, since each second without a CA is an outage.
const FREE_REPAIRS: u32 = 10;

/// The entries of a target that point at us.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub version: Version,
    pub entries: Vec<Entry>,
    /// The field manager, other than certkeel, that most likely took a CA out last.
    pub other_manager: Option<String>,
    history: Vec<Stay>,
    /// No entry has held a CA since this object was first seen.
    always_blank: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// The position among the object's webhooks.
    pub index: usize,
    pub cas: Vec<Cert>,
    /// An APIService with `insecureSkipTLSVerify`, which trusts everything.
    pub insecure: bool,
}

/// Since when every entry has held a CA, on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    /// It went into entries that held no CA, so no API server has a working older copy.
    Blank,
    /// It was already there at this first sight.
    Found(Duration),
    Added(Duration),
}

#[derive(Clone, Debug)]
struct Stay {
    ca: Fingerprint,
    since: Option<Since>,
    losses: u32,
    lost_at: Duration,
}

impl Target {
    pub fn new(version: Version, entries: Vec<Entry>, other_manager: Option<String>) -> Self {
        Self { version, entries, other_manager, ..Self::default() }
    }

    /// Carries the history over from the version just before. Pass `None` when versions may have been missed.
    pub fn after(mut self, before: Option<&Self>, now: Duration) -> Self {
        let held: Vec<Fingerprint> = self.cas().filter(|ca| self.holds(ca)).map(|ca| ca.fingerprint).collect();
        self.history = before.map(|before| before.history.clone()).unwrap_or_default();
        self.history.retain(|stay| stay.since.is_some() || now < stay.lost_at + 4 * CALM);
        // A repair makes the field ours again, so only the version that loses a CA still names who did it.
        let loses_one = self.history.iter().any(|stay| stay.since.is_some() && !held.contains(&stay.ca));
        if let Some(before) = before.filter(|_| !loses_one) {
            self.other_manager.clone_from(&before.other_manager);
        }
        for stay in self.history.iter_mut().filter(|stay| !held.contains(&stay.ca)) {
            if let Some(since) = stay.since.take() {
                let was_calm = now >= since.moment() + CALM;
                (stay.losses, stay.lost_at) = (if was_calm { 1 } else { stay.losses + 1 }, now);
            }
        }
        let arrival = match before {
            None => Since::Found(now),
            Some(before) if before.always_blank => Since::Blank,
            Some(_) => Since::Added(now),
        };
        for ca in held {
            match self.history.iter_mut().find(|stay| stay.ca == ca) {
                Some(stay) => stay.since = stay.since.or(Some(arrival)),
                None => self.history.push(Stay { ca, since: Some(arrival), losses: 0, lost_at: now }),
            }
        }
        self.always_blank = self.cas().next().is_none() && before.is_none_or(|before| before.always_blank);
        self
    }

    /// The entries that check certificates.
    pub fn verifying(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.insecure)
    }

    pub fn cas(&self) -> impl Iterator<Item = &Cert> {
        self.entries.iter().flat_map(|entry| &entry.cas)
    }

    pub fn holds(&self, ca: &Cert) -> bool {
        self.verifying().all(|entry| entry.cas.contains(ca))
    }

    pub fn trusts(&self, chain: &Chain, now: Unix) -> bool {
        self.verifying().all(|entry| entry.cas.iter().any(|ca| ca.not_after > now && chain.anchored_by(ca)))
    }

    pub fn since(&self, ca: &Cert) -> Option<Since> {
        if self.verifying().next().is_none() { Some(Since::Blank) } else { self.stay(ca)?.since }
    }

    /// Whether `ca` was here and was taken out.
    pub fn has_lost(&self, ca: &Cert) -> bool {
        self.stay(ca).is_some_and(|stay| stay.since.is_none())
    }

    /// Until when someone counts as reverting `ca`, if they have done so repeatedly.
    pub fn contested_until(&self, ca: &Cert) -> Option<Duration> {
        let stay = self.stay(ca).filter(|stay| stay.losses >= RIVAL_AFTER)?;
        Some(stay.since.map_or(Duration::MAX, |since| since.moment() + CALM))
    }

    /// When `ca` may next be put in or taken out. Every replica sees the same reverts, so all back off together.
    pub fn writable_at(&self, ca: &Cert) -> Duration {
        let Some(stay) = self.stay(ca).filter(|stay| stay.losses > FREE_REPAIRS) else { return Duration::ZERO };
        stay.lost_at + backoff(Duration::from_secs(1), stay.losses - FREE_REPAIRS - 1, CALM)
    }

    fn stay(&self, ca: &Cert) -> Option<&Stay> {
        self.history.iter().find(|stay| stay.ca == ca.fingerprint)
    }
}

impl Since {
    pub fn moment(self) -> Duration {
        match self {
            Self::Blank => Duration::ZERO,
            Self::Found(moment) | Self::Added(moment) => moment,
        }
    }

    /// When API servers have caught up, for someone who has been watching since `start`.
    pub fn settled_at(self, settle: Duration, start: Duration) -> Duration {
        if self == Self::Blank { Duration::ZERO } else { self.moment().max(start) + settle }
    }
}
