//! One entry (`clientConfig`) of a target, and the history of the CAs in its bundle.
//!
//! The history tells how long a CA has been trusted, and whether another writer keeps removing it.
//! It does not depend on any webhook's settings. All times are on the monotonic clock.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use super::pod_hook::PodHook;
use crate::{
    clock::{Unix, backoff},
    pki::{Cert, Chain, Fingerprint, Name, verify},
    settings::WebhookSpec,
};

/// A CA that stays in a bundle for this long ends a run of reverts.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// The longest pause between repairs.
const MAX_BACKOFF: Duration = STABLE_AFTER;
/// How long the history of a removed CA is kept.
const FORGET_AFTER: Duration = STABLE_AFTER.saturating_mul(4);
/// After this many reverts in a row, the other writer counts as a rival.
const RIVAL_AFTER: u32 = 3;
/// This many reverts are repaired with no backoff, since each second without a CA is an outage.
const IMMEDIATE_REPAIRS: u32 = 10;

/// One place in a target that has a `caBundle`.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The webhook's name in a webhook configuration, and empty in the other kinds.
    pub name: String,
    /// The position among the object's webhooks, which a JSON patch needs.
    pub index: usize,
    pub destination: Destination,
    /// The CAs in its bundle.
    pub cas: Vec<Cert>,
    /// It is an APIService with `insecureSkipTLSVerify`, which trusts every certificate.
    pub insecure: bool,
    /// Helm or a GitOps tool will apply its object again, with every field that it has now.
    pub is_reapplied: bool,
    /// Its `failurePolicy` is `Ignore`.
    pub fails_open: bool,
    /// Its bundle is not this webhook's to write. See [`EntryOwnership`](super::entry_ownership::EntryOwnership).
    pub is_read_only: bool,
    /// Set if it fails closed, and is called when a Pod is created.
    pub pod_hook: Option<Arc<PodHook>>,
    /// The field manager, other than certkeel, that most likely removed a CA last.
    pub other_manager: Option<String>,
    history: Vec<CaHistory>,
    /// No entry with this destination has held a CA since the object was first seen.
    always_blank: bool,
}

/// Where an API server sends an entry's requests.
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

/// Since when an entry has held a CA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Since {
    /// The CA went into an entry that had none. No API server has an older bundle that works, so
    /// there is nothing to wait for.
    Blank,
    /// The CA was already there when the entry was first seen, at this time.
    Found(Duration),
    /// The CA was seen to arrive at this time.
    Added(Duration),
}

impl Entry {
    /// An entry with no history, which verifies certificates and fails closed.
    pub fn new(name: String, index: usize, destination: Destination, cas: Vec<Cert>) -> Self {
        Self {
            name,
            index,
            destination,
            cas,
            insecure: false,
            is_reapplied: false,
            fails_open: false,
            is_read_only: false,
            pod_hook: None,
            other_manager: None,
            history: Vec::new(),
            always_blank: false,
        }
    }

    /// Continues the history from `earlier`, the entries of the object's previous version. Pass
    /// `None` if versions may have been missed.
    pub fn follow(&mut self, earlier: Option<&[Arc<Self>]>, now: Duration) {
        let same_destination: Vec<&Arc<Self>> = earlier
            .unwrap_or_default()
            .iter()
            .filter(|entry| entry.destination == self.destination)
            .collect();
        let same_name = same_destination
            .iter()
            .find(|entry| entry.name == self.name);
        // A renamed webhook takes over the history of another one with the same destination.
        if let Some(predecessor) = same_name.or(same_destination.first()) {
            self.inherit_from(predecessor);
        }

        let was_blank = same_destination.iter().all(|entry| entry.always_blank);
        let arrival = match earlier {
            None => Since::Found(now),
            Some(_) if was_blank => Since::Blank,
            Some(_) => Since::Added(now),
        };
        self.record_losses(now);
        self.record_arrivals(arrival, now);
        self.always_blank = was_blank && self.cas.is_empty();
    }

    /// Whether the API server verifies its calls with the roots of its own machine. It does so for
    /// an empty bundle, and no public CA signs the name of a Service.
    pub fn uses_system_roots(&self) -> bool {
        self.cas.is_empty() && matches!(self.destination, Destination::Url { .. })
    }

    /// Whether its own bundle accepts `chain` for its host. An entry that verifies nothing does not.
    #[cfg(feature = "cli")]
    pub fn vouches_for(&self, chain: &Chain, now: Unix) -> bool {
        let host = self.destination.host();
        !self.cas.is_empty() && verify(chain, Some(&host), &self.cas, now).may_work()
    }

    /// The certificate, of `chain` or of the bundle, with whose expiry calls begin to fail.
    ///
    /// Both may hold certificates that the path does not need, so only verification shows whose
    /// expiry matters.
    pub fn first_to_expire<'a>(&'a self, chain: &'a Chain, now: Unix) -> &'a Cert {
        let leaf = chain.leaf();
        let mut earlier: Vec<&Cert> = chain.certs().iter().chain(&self.cas).collect();
        earlier.retain(|cert| cert.not_after > now && cert.not_after < leaf.not_after);
        earlier.sort_by_key(|cert| cert.not_after);
        let works_at = |time: Unix| verify(chain, None, &self.cas, time).may_work();
        if earlier.is_empty() || !works_at(now) {
            return leaf;
        }
        let first = earlier.into_iter().find(|cert| !works_at(cert.not_after));
        first.unwrap_or(leaf)
    }

    /// Since when it has held `ca`, or `None` if it does not hold it.
    pub fn since(&self, ca: &Cert) -> Option<Since> {
        self.history_of(ca)?.since
    }

    /// Whether `ca` was in the bundle and has been removed.
    pub fn has_lost(&self, ca: &Cert) -> bool {
        self.history_of(ca)
            .is_some_and(|history| history.since.is_none())
    }

    /// If a rival has removed `ca` repeatedly, the time until which it counts as still doing so.
    /// That is `Duration::MAX` while the CA is out of the bundle.
    pub fn contested_until(&self, ca: &Cert) -> Option<Duration> {
        let history = self.history_of(ca)?;
        if history.losses < RIVAL_AFTER {
            return None;
        }
        match history.since {
            Some(since) => Some(since.moment() + STABLE_AFTER),
            None => Some(Duration::MAX),
        }
    }

    /// When `ca` may next be added or removed. Every replica sees the same reverts, so all of them
    /// back off together.
    pub fn writable_at(&self, ca: &Cert) -> Duration {
        match self.history_of(ca) {
            Some(history) if history.losses > IMMEDIATE_REPAIRS => {
                let earlier_pauses = history.losses - IMMEDIATE_REPAIRS - 1;
                history.lost_at + backoff(Duration::from_secs(1), earlier_pauses, MAX_BACKOFF)
            }
            _ => Duration::ZERO,
        }
    }

    /// When it last lost any CA.
    pub fn last_loss(&self) -> Option<Duration> {
        self.history
            .iter()
            .filter(|history| history.losses > 0)
            .map(|history| history.lost_at)
            .max()
    }

    fn inherit_from(&mut self, predecessor: &Self) {
        self.history.clone_from(&predecessor.history);
        // A repair makes certkeel the field's manager again. So only the version that loses a CA
        // names who removed it, and later versions keep that name.
        let mut earlier_cas = predecessor.cas.iter();
        if earlier_cas.all(|ca| holds(&self.cas, ca.fingerprint)) {
            self.other_manager.clone_from(&predecessor.other_manager);
        }
    }

    fn record_losses(&mut self, now: Duration) {
        self.history
            .retain(|history| history.since.is_some() || now < history.lost_at + FORGET_AFTER);
        for history in &mut self.history {
            if !holds(&self.cas, history.ca) {
                history.record_loss(now);
            }
        }
    }

    fn record_arrivals(&mut self, arrival: Since, now: Duration) {
        for ca in self.cas.iter().map(|ca| ca.fingerprint) {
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
    }

    fn history_of(&self, ca: &Cert) -> Option<&CaHistory> {
        self.history
            .iter()
            .find(|history| history.ca == ca.fingerprint)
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

    /// The same, with 0 for a Service's port, so that all ports of one Service compare equal.
    #[cfg(feature = "cli")]
    pub fn without_service_port(&self) -> Self {
        let mut destination = self.clone();
        if let Self::Service { port, .. } = &mut destination {
            *port = 0;
        }
        destination
    }

    /// Whether it is one of the webhook's Services, or a URL with one of the webhook's names.
    pub fn is(&self, spec: &WebhookSpec) -> bool {
        match self {
            Self::Service {
                namespace, name, ..
            } => *namespace == spec.namespace && spec.services().any(|service| service == name),
            Self::Url { host, .. } => spec.names().iter().any(|name| name.covers(host)),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service {
                namespace,
                name,
                port,
            } => write!(out, "{namespace}/{name}:{port}"),
            Self::Url {
                host: Name::Ip(address),
                port,
            } => write!(out, "https://{}", SocketAddr::new(*address, *port)),
            Self::Url { host, port } => write!(out, "https://{host}:{port}"),
        }
    }
}

impl Since {
    /// The time, which is zero for `Blank`.
    pub fn moment(self) -> Duration {
        match self {
            Self::Blank => Duration::ZERO,
            Self::Found(moment) | Self::Added(moment) => moment,
        }
    }

    /// When the API servers can be assumed to have the CA. The wait of `settle` begins no earlier
    /// than `start`, the time since which the caller has been watching.
    pub fn settled_at(self, settle: Duration, start: Duration) -> Duration {
        if self == Self::Blank {
            Duration::ZERO
        } else {
            self.moment().max(start) + settle
        }
    }

    /// Combines two values into the one that needs the longer wait.
    pub fn later(self, other: Self) -> Self {
        let moment = self.moment().max(other.moment());
        match (self, other) {
            (Self::Blank, since) | (since, Self::Blank) => since,
            (Self::Found(_), Self::Found(_)) => Self::Found(moment),
            _ => Self::Added(moment),
        }
    }
}

/// What has happened to one CA in one bundle.
#[derive(Clone, Debug)]
struct CaHistory {
    ca: Fingerprint,
    /// `None` while the CA is not in the bundle.
    since: Option<Since>,
    /// How many times in a row it was removed, with no stable period in between.
    losses: u32,
    /// When it was last removed. This has no meaning while `losses` is 0.
    lost_at: Duration,
}

impl CaHistory {
    fn record_loss(&mut self, now: Duration) {
        let Some(since) = self.since.take() else {
            return;
        };
        let was_stable = now >= since.moment() + STABLE_AFTER;
        self.losses = if was_stable { 1 } else { self.losses + 1 };
        self.lost_at = now;
    }
}

fn holds(bundle: &[Cert], fingerprint: Fingerprint) -> bool {
    bundle.iter().any(|ca| ca.fingerprint == fingerprint)
}
