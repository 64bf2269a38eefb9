//! Leader election: the loop that drives `plan::election` and writes the Lease.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};

use super::channel::{publish, wait_for_change};
use crate::{
    api_error::ApiError,
    cluster::{api::Api, leases, watch_cache::WatchCaches},
    model::{
        kind::ObjectRef,
        known::Known,
        lease::{Lease, PublishedStatus},
    },
    plan::{
        election::{Election, LEASE_DURATION, Leadership, LeaseRecord},
        lease_writes::LeaseUpdate,
    },
};

/// This is under a third of the Lease's duration, so a request that hangs leaves time for another.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// The Lease changes all the time, so a watch that stays this far behind it is broken.
const MAX_WATCH_SILENCE: Duration = Duration::from_secs(8);
/// A changed status brings the next renewal forward to this long after the last one.
const STATUS_DELAY: Duration = Duration::from_millis(500);

/// This process's part in the election for one Lease.
pub struct Candidate {
    /// The Lease's `holderIdentity` while this process leads.
    pub identity: String,
    pub lease: ObjectRef,
    pub state: watch::Sender<CandidateState>,
    /// What to write into the Lease's annotations while leading.
    pub status: watch::Sender<PublishedStatus>,
    /// During an uninstall, a deleted Lease is not created again.
    pub uninstalling: watch::Sender<bool>,
    /// Notifying this makes the candidate take the Lease from its holder.
    pub take_over: Notify,
    /// A write has been sent, so the Lease may be ours even if no response said so.
    has_sent_write: watch::Sender<bool>,
}

/// How the election stands for this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CandidateState {
    /// The current term, if this process leads.
    pub leadership: Option<Leadership>,
    /// Why the last write to the Lease failed.
    pub error: Option<ApiError>,
}

/// One unbroken period as the leader. Work that was planned in one term must not be written in a
/// later one, because another process may have led in between.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// When it began, on the monotonic clock.
    since: Duration,
}

impl Candidate {
    pub fn new(lease: ObjectRef, pod_name: Option<&str>, status: PublishedStatus) -> Self {
        let host = match pod_name {
            Some(name) => name.to_owned(),
            None => std::env::var("HOSTNAME").unwrap_or_else(|_| "certkeel".into()),
        };
        Self {
            // The random part tells a restarted container from the one before it.
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            lease,
            state: watch::Sender::default(),
            status: watch::Sender::new(status),
            uninstalling: watch::Sender::default(),
            take_over: Notify::new(),
            has_sent_write: watch::Sender::default(),
        }
    }

    /// Whether `term` has not ended.
    pub fn is_in(&self, term: Term, api: &Api) -> bool {
        let current = self.current_term(api);
        current.is_some_and(|current| current.since == term.since)
    }

    /// The current term, if this process leads.
    pub fn current_term(&self, api: &Api) -> Option<Term> {
        let Leadership { since, until } = self.state.borrow().leadership?;
        (api.now().mono < until).then_some(Term { since })
    }

    /// Waits until this process leads.
    pub async fn elected(&self, api: &Api) -> Term {
        let mut states = self.state.subscribe();
        loop {
            if let Some(term) = self.current_term(api) {
                return term;
            }
            wait_for_change(&mut states).await;
        }
    }

    /// Waits until `term` has ended.
    pub async fn term_ended(&self, term: Term, api: &Api) {
        let mut states = self.state.subscribe();
        while self.is_in(term, api) {
            let leadership = states.borrow_and_update().leadership;
            let until = leadership.map_or(term.since, |leadership| leadership.until);
            tokio::select! {
                _ = states.changed() => {}
                () = api.sleep_until(until) => {}
            }
        }
    }

    /// Calls `announce` with a message at the start of each term, and logs its end. It never
    /// returns.
    pub async fn announce_terms(&self, api: &Api, announce: impl Fn(String)) {
        loop {
            let term = self.elected(api).await;
            announce(format!("{} holds Lease {}", self.identity, self.lease.name));
            self.term_ended(term, api).await;
            tracing::warn!(
                "no longer the leader: the Lease was taken, or could not be renewed in time"
            );
        }
    }

    /// Acquires the Lease when it is free, and renews it while leading. It never returns.
    pub async fn run(&self, api: &Api, caches: &Arc<WatchCaches>) {
        let lease_changed = Arc::new(Notify::new());
        let cache = caches.watch::<Lease>(self.lease.query(), &lease_changed);
        let mut statuses = self.status.subscribe();
        let mut uninstalling = self.uninstalling.subscribe();
        let mut election = Election::new(self.identity.clone());
        let mut last_write_at = Duration::ZERO;
        loop {
            let now = api.now().mono;
            let lease = cache.listing().single();
            if lease.is_read() {
                election.watched(lease.get().map(to_record), now);
            }
            let is_silent = election.take_silence(MAX_WATCH_SILENCE, now);
            if is_silent && cache.listing().watch_error.is_none() {
                tracing::warn!(
                    "the watches have fallen silent, so they start again on a new connection"
                );
                caches.reconnect();
            }

            let write_at = if self.must_not_write(&lease) {
                Duration::MAX
            } else {
                election.due()
            };
            if write_at <= now {
                last_write_at = now;
                let result = self.acquire_or_renew(api, &mut election, lease.get()).await;
                self.publish_state(&election, result.err(), api.now().mono);
                continue;
            }

            // Our own failure no longer matters once another process holds the Lease.
            let error = if election.is_taken(now) {
                None
            } else {
                self.state.borrow().error.clone()
            };
            self.publish_state(&election, error, now);
            tokio::select! {
                () = lease_changed.notified() => {}
                () = self.take_over.notified() => election.seize(now),
                _ = uninstalling.changed() => {}
                _ = statuses.changed() => {
                    if election.leadership(now).is_some() {
                        election.hurry(last_write_at + STATUS_DELAY);
                    }
                }
                () = api.sleep_until(write_at.min(now + MAX_WATCH_SILENCE)) => {}
            }
        }
    }

    /// Gives the Lease up, so that another process need not wait for it to run out.
    ///
    /// Call it only after [`run`](Self::run) and every write of the leader have been stopped.
    pub async fn release(&self, api: &Api, last_seen: Option<&Lease>) {
        let before = self.state.send_replace(CandidateState::default());
        let was_leading = before.leadership.is_some();
        let holder = last_seen.and_then(Lease::holder);
        let is_held_by_another = holder.is_some_and(|holder| holder != self.identity);
        let may_be_ours = *self.has_sent_write.borrow() && !is_held_by_another;
        if !was_leading && !may_be_ours {
            return;
        }

        let name = &self.lease.name;
        let report = self.status.borrow().report.clone();
        let request = leases::release(api, &self.lease, &self.identity, report.as_ref());
        match with_timeout(request).await {
            Ok(()) => tracing::info!("released Lease {name}"),
            Err(error) if error.is_stale_read() || !was_leading => {}
            Err(error) => {
                tracing::warn!("Lease {name} was not released, and will run out: {error}");
            }
        }
    }

    /// A Lease in a later release's format is left alone, and none is created during an uninstall.
    fn must_not_write(&self, lease: &Known<Lease>) -> bool {
        match lease.get() {
            Some(lease) => lease.metadata.unknown_format("Lease").is_some(),
            None => *self.uninstalling.borrow(),
        }
    }

    async fn acquire_or_renew(
        &self,
        api: &Api,
        election: &mut Election,
        present: Option<&Lease>,
    ) -> Result<(), ApiError> {
        let bid = election.bid();
        let status = self.status.borrow().clone();
        let update = LeaseUpdate {
            identity: &self.identity,
            duration: LEASE_DURATION,
            version: bid.version.as_ref(),
            transitions: bid.takeover.then_some(bid.transitions),
            status: &status,
            present,
        };
        self.has_sent_write.send_replace(true);
        let sent_at = api.now().mono;
        let error = match with_timeout(leases::write(api, &self.lease, update)).await {
            Ok(version) => {
                election.won(&bid, version, sent_at, api.now().mono);
                return Ok(());
            }
            Err(error) => error,
        };
        election.failed(api.now().mono);
        if !error.is_stale_read() {
            return Err(error);
        }

        // The write was planned on an old version, so the election needs the current one.
        let current = with_timeout(leases::read(api, &self.lease)).await?;
        election.read(current.as_ref().map(to_record), api.now().mono);
        let was_create = bid.version.is_none();
        if was_create && current.is_none() {
            // The Lease neither exists nor can be created, so its namespace is missing.
            return Err(error);
        }
        Ok(())
    }

    /// Also logs `error`, unless the last one was of the same kind.
    fn publish_state(&self, election: &Election, error: Option<ApiError>, now: Duration) {
        let kind_before = self.state.borrow().error.as_ref().map(|error| error.kind);
        if let Some(error) = &error
            && Some(error.kind) != kind_before
        {
            let name = &self.lease.name;
            tracing::warn!("Lease {name} cannot be written, so this process cannot lead: {error}");
        }
        let leadership = election.leadership(now);
        publish(&self.state, CandidateState { leadership, error });
    }
}

fn to_record(lease: &Lease) -> LeaseRecord {
    LeaseRecord {
        version: lease.metadata.resource_version.clone(),
        holder: lease.holder().map(Into::into),
        duration: lease.duration(),
        transitions: lease.transitions(),
    }
}

async fn with_timeout<T>(
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => result,
        Err(_) => Err(ApiError::no_answer()),
    }
}
