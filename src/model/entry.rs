//! One entry of a target, and what has been seen to happen to its bundle. It belongs to no one webhook.

use std::time::Duration;

use crate::{
    clock::backoff,
    pki::{Cert, Fingerprint, Name},
    settings::WebhookSpec,
};

/// A CA that stays this long ends a run of reverts.
const CALM: Duration = Duration::from_secs(30);
/// This many reverts in a row make a rival.
const RIVAL_AFTER: u32 = 3;
/// This many are repaired at once, since each second without a CA is an outage.
const FREE_REPAIRS: u32 = 10;

#[derive(Clone, Debug)]
pub struct Entry {
    /// The webhook's name in a configuration, and empty in the other kinds.
    pub name: String,
    /// The position among the object's webhooks, which a patch needs.
    pub index: usize,
    pub destination: Destination,
    pub cas: Vec<Cert>,
    /// An APIService with `insecureSkipTLSVerify`, which trusts everything.
    pub insecure: bool,
    /// Its `failurePolicy` is `Ignore`.
    pub fails_open: bool,
    /// The field manager, other than certkeel, that most likely took a CA out last.
    pub other_manager: Option<String>,
    history: Vec<CaHistory>,
    /// No entry with this destination has held a CA since the object was first seen.
    always_blank: bool,
}

/// Where an API server sends an entry's calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    Url {
        host: Name,
        port: u16,
    },
}

/// Since when an entry has held a CA, on the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    /// It went into an entry that held no CA, so no API server has a working older copy.
    Blank,
    /// It was already there at this first sight.
    Found(Duration),
    Added(Duration),
}

#[derive(Clone, Debug)]
struct CaHistory {
    ca: Fingerprint,
    /// `None` while it is out.
    since: Option<Since>,
    losses: u32,
    lost_at: Duration,
}

impl Entry {
    pub fn new(name: String, index: usize, destination: Destination, cas: Vec<Cert>) -> Self {
        let history = Vec::new();
        Self {
            name,
            index,
            destination,
            cas,
            insecure: false,
            fails_open: false,
            other_manager: None,
            history,
            always_blank: false,
        }
    }

    /// Carries the history over from the entries of the version just before. `None` if versions may have been missed.
    pub fn follow(&mut self, earlier: Option<&[std::sync::Arc<Self>]>, now: Duration) {
        let alike = || {
            earlier
                .into_iter()
                .flatten()
                .filter(|entry| entry.destination == self.destination)
        };
        let was_blank = alike().all(|entry| entry.always_blank);
        // A renamed webhook takes over from another one that calls the same place.
        let before = alike()
            .find(|entry| entry.name == self.name)
            .or_else(|| alike().next())
            .cloned();

        let held: Vec<Fingerprint> = self.cas.iter().map(|ca| ca.fingerprint).collect();
        if let Some(before) = before {
            self.history.clone_from(&before.history);
            // A repair makes the field ours again, so only the version that loses a CA still names who did it.
            if before.cas.iter().all(|ca| held.contains(&ca.fingerprint)) {
                self.other_manager.clone_from(&before.other_manager);
            }
        }
        self.history
            .retain(|history| history.since.is_some() || now < history.lost_at + 4 * CALM);
        for history in self
            .history
            .iter_mut()
            .filter(|history| !held.contains(&history.ca))
        {
            history.note_loss(now);
        }
        let arrival = match earlier {
            None => Since::Found(now),
            Some(_) if was_blank => Since::Blank,
            Some(_) => Since::Added(now),
        };
        for ca in held {
            match self.history.iter_mut().find(|history| history.ca == ca) {
                Some(history) => history.since = history.since.or(Some(arrival)),
                None => self.history.push(CaHistory {
                    ca,
                    since: Some(arrival),
                    losses: 0,
                    lost_at: now,
                }),
            }
        }
        self.always_blank = was_blank && self.cas.is_empty();
    }

    pub fn since(&self, ca: &Cert) -> Option<Since> {
        self.history_of(ca)?.since
    }

    /// Whether `ca` was here and was taken out.
    pub fn has_lost(&self, ca: &Cert) -> bool {
        self.history_of(ca)
            .is_some_and(|history| history.since.is_none())
    }

    /// Until when someone counts as reverting `ca`, if they have done so repeatedly.
    pub fn contested_until(&self, ca: &Cert) -> Option<Duration> {
        let history = self
            .history_of(ca)
            .filter(|history| history.losses >= RIVAL_AFTER)?;
        Some(
            history
                .since
                .map_or(Duration::MAX, |since| since.moment() + CALM),
        )
    }

    /// When `ca` may next be put in or taken out. Every replica sees the same reverts, so all back off together.
    pub fn writable_at(&self, ca: &Cert) -> Duration {
        match self.history_of(ca) {
            Some(history) if history.losses > FREE_REPAIRS => {
                history.lost_at
                    + backoff(
                        Duration::from_secs(1),
                        history.losses - FREE_REPAIRS - 1,
                        CALM,
                    )
            }
            _ => Duration::ZERO,
        }
    }

    pub fn last_loss(&self) -> Option<Duration> {
        self.history
            .iter()
            .filter(|history| history.losses > 0)
            .map(|history| history.lost_at)
            .max()
    }

    fn history_of(&self, ca: &Cert) -> Option<&CaHistory> {
        self.history
            .iter()
            .find(|history| history.ca == ca.fingerprint)
    }
}

impl CaHistory {
    fn note_loss(&mut self, now: Duration) {
        let Some(since) = self.since.take() else {
            return;
        };
        let was_calm = now >= since.moment() + CALM;
        self.losses = if was_calm { 1 } else { self.losses + 1 };
        self.lost_at = now;
    }
}

impl Destination {
    /// The name that the API server verifies.
    pub fn host(&self) -> Name {
        match self {
            Self::Service {
                namespace, name, ..
            } => Name::Dns(format!("{name}.{namespace}.svc")),
            Self::Url { host, .. } => host.clone(),
        }
    }

    pub fn is(&self, spec: &WebhookSpec) -> bool {
        match self {
            Self::Service {
                namespace, name, ..
            } => *namespace == spec.namespace && spec.services().any(|service| service == name),
            Self::Url { host, .. } => spec.names().iter().any(|name| name.covers(host)),
        }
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
        if self == Self::Blank {
            Duration::ZERO
        } else {
            self.moment().max(start) + settle
        }
    }

    /// The one that needs the longer wait.
    pub fn later(self, other: Self) -> Self {
        match (self, other) {
            (Self::Blank, since) | (since, Self::Blank) => since,
            (Self::Found(one), Self::Found(two)) => Self::Found(one.max(two)),
            _ => Self::Added(self.moment().max(other.moment())),
        }
    }
}
