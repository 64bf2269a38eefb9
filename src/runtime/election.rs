//! The Lease: a pure state machine, and the loop that drives it.

use std::{sync::Arc, time::Duration};

use crate::plan::election::{Bid, Election, LEASE_DURATION, Leadership, LeaseRecord};
use tokio::sync::{Notify, watch};

use super::channel::publish;
use crate::{
    api_error::ApiError,
    cluster::{
        api::Api,
        leases::{LeaseUpdate, read, release},
        watch_cache::WatchCaches,
    },
    model::{
        kind::ObjectRef,
        lease::{Lease, PublishedStatus},
        snapshot::Known,
    },
};

/// A third of the term, less a second, so that a request that hangs leaves time for another.
const DEADLINE: Duration = Duration::from_secs(4);
/// The Lease changes all the time. A watch that stays this far behind it has fallen silent.
const SILENCE: Duration = Duration::from_secs(8);
/// A changed posting brings the next renewal forward to this long after the last.
const POSTING_DELAY: Duration = Duration::from_millis(500);

/// This process's part in the election for one Lease.
pub struct Candidate {
    pub identity: String,
    pub lease: ObjectRef,
    pub standing: watch::Sender<Standing>,
    pub posting: watch::Sender<PublishedStatus>,
    /// No Lease is made again during an uninstall.
    pub uninstalling: watch::Sender<bool>,
    /// Makes this candidate take the Lease from its holder.
    pub seize: Notify,
    /// A bid has been sent, so the Lease may be ours even without a tenure.
    has_bid: watch::Sender<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub tenure: Option<Leadership>,
    /// Why the last bid failed.
    pub fault: Option<ApiError>,
}

impl Candidate {
    pub fn new(lease: ObjectRef, pod_name: Option<&str>, posting: PublishedStatus) -> Self {
        let host = pod_name
            .map(String::from)
            .or_else(|| std::env::var("HOSTNAME").ok());
        Self {
            // The random part tells a restarted container from the one before it.
            identity: format!(
                "{}_{:08x}",
                host.as_deref().unwrap_or("certkeel"),
                fastrand::u32(..)
            ),
            lease,
            standing: watch::Sender::default(),
            posting: watch::Sender::new(posting),
            uninstalling: watch::Sender::default(),
            seize: Notify::new(),
            has_bid: watch::Sender::default(),
        }
    }

    /// Whether the tenure that began at `since` still runs.
    pub fn holds(&self, since: Duration, now: Duration) -> bool {
        self.standing
            .borrow()
            .tenure
            .is_some_and(|tenure| tenure.since == since && now < tenure.until)
    }

    pub fn is_leading(&self, api: &Api) -> bool {
        self.standing
            .borrow()
            .tenure
            .is_some_and(|tenure| api.now().mono < tenure.until)
    }

    /// Waits for a tenure, and returns when it began.
    pub async fn elected(&self, api: &Api) -> Duration {
        let mut standings = self.standing.subscribe();
        loop {
            if let Some(tenure) = standings
                .borrow_and_update()
                .tenure
                .filter(|tenure| api.now().mono < tenure.until)
            {
                return tenure.since;
            }
            drop(standings.changed().await);
        }
    }

    /// Waits for the end of the tenure that began at `since`.
    pub async fn deposed(&self, api: &Api, since: Duration) {
        let mut standings = self.standing.subscribe();
        while self.holds(since, api.now().mono) {
            let until = standings
                .borrow_and_update()
                .tenure
                .map_or(since, |tenure| tenure.until);
            tokio::select! {
                _ = standings.changed() => {}
                () = api.sleep_until(until) => {}
            }
        }
    }

    /// Stands for election, and renews when elected. It never ends.
    pub async fn stand(&self, api: &Api, stores: &Arc<WatchCaches>) {
        let lease_changed = Arc::new(Notify::new());
        let store = stores.watch::<Lease>(self.lease.query(), &lease_changed);
        let mut postings = self.posting.subscribe();
        let mut uninstalling = self.uninstalling.subscribe();
        let mut election = Election::new(self.identity.clone());
        let mut last_bid = Duration::ZERO;
        loop {
            let now = api.now().mono;
            let lease = store.listing().single();
            if lease.is_read() {
                election.watched(lease.get().map(record), now);
            }
            if election.take_silence(SILENCE, now) && store.listing().watch_error.is_none() {
                tracing::warn!(
                    "the watches have fallen silent, so they start again on a new connection"
                );
                stores.reconnect();
            }
            let due = if self.is_barred(&lease) {
                Duration::MAX
            } else {
                election.due()
            };
            if due <= now {
                last_bid = now;
                let fault = self.bid(api, &mut election, lease.get()).await.err();
                self.note(&election, fault, api.now().mono);
                continue;
            }
            let fault = if election.is_taken(now) {
                None
            } else {
                self.standing.borrow().fault.clone()
            };
            self.note(&election, fault, now);
            tokio::select! {
                () = lease_changed.notified() => {}
                () = self.seize.notified() => election.seize(now),
                _ = uninstalling.changed() => {}
                _ = postings.changed() => if election.leadership(now).is_some() {
                    election.hurry(last_bid + POSTING_DELAY);
                },
                () = api.sleep_until(due.min(now + SILENCE)) => {}
            }
        }
    }

    /// Call it after [`stand`](Self::stand) and every write of the leader have been stopped.
    pub async fn release(&self, api: &Api, last_seen: Option<&Lease>) {
        let was_leading = self
            .standing
            .send_replace(Standing::default())
            .tenure
            .is_some();
        let is_taken = last_seen
            .and_then(Lease::holder)
            .is_some_and(|holder| holder != self.identity);
        if !was_leading && (is_taken || !*self.has_bid.borrow()) {
            return;
        }
        let report = self.posting.borrow().report.clone();
        match bounded(release(api, &self.lease, &self.identity, report.as_ref())).await {
            Ok(()) => tracing::info!("released Lease {}", self.lease.name),
            Err(fault) if fault.is_stale_read() || !was_leading => {}
            Err(fault) => tracing::warn!(
                "Lease {} was not released, and will run out: {fault}",
                self.lease.name
            ),
        }
    }

    /// A Lease of a later release is left alone.
    fn is_barred(&self, lease: &Known<Lease>) -> bool {
        match lease.get() {
            Some(lease) => lease.metadata.unknown_format("Lease").is_some(),
            None => *self.uninstalling.borrow(),
        }
    }

    async fn bid(
        &self,
        api: &Api,
        election: &mut Election,
        present: Option<&Lease>,
    ) -> Result<(), ApiError> {
        let bid: Bid = election.bid();
        let posting = self.posting.borrow().clone();
        let claim = LeaseUpdate {
            identity: &self.identity,
            term: LEASE_DURATION,
            version: bid.version.as_ref(),
            transitions: bid.takeover.then_some(bid.transitions),
            posting: &posting,
            present,
        };
        self.has_bid.send_replace(true);
        let sent = api.now().mono;
        let fault = match bounded(claim.send(api, &self.lease)).await {
            Ok(version) => {
                election.won(&bid, version, sent, api.now().mono);
                return Ok(());
            }
            Err(fault) => fault,
        };
        election.failed(api.now().mono);
        if !fault.is_stale_read() {
            return Err(fault);
        }
        let live = bounded(read(api, &self.lease)).await?;
        election.read(live.as_ref().map(record), api.now().mono);
        // Nothing to replace and nothing created: the namespace is missing.
        if live.is_none() && bid.version.is_none() {
            Err(fault)
        } else {
            Ok(())
        }
    }

    fn note(&self, election: &Election, fault: Option<ApiError>, now: Duration) {
        let kind_before = self
            .standing
            .borrow()
            .fault
            .as_ref()
            .map(|fault| fault.kind);
        if let Some(fault) = fault
            .as_ref()
            .filter(|fault| Some(fault.kind) != kind_before)
        {
            tracing::warn!("the Lease cannot be written: {fault}");
        }
        publish(
            &self.standing,
            Standing {
                tenure: election.leadership(now),
                fault,
            },
        );
    }
}

fn record(lease: &Lease) -> LeaseRecord {
    LeaseRecord {
        version: lease.metadata.resource_version.clone(),
        holder: lease.holder().map(Into::into),
        term: lease.term(),
        transitions: lease.transitions(),
    }
}

async fn bounded<T>(request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(DEADLINE, request)
        .await
        .unwrap_or_else(|_| Err(ApiError::no_answer()))
}
