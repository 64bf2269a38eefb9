//! The Lease: a pure state machine, and the loop that drives it.

mod machine;

use std::{collections::BTreeMap, time::Duration};

pub use machine::{Bid, Election, Sight, TERM, Tenure};
use tokio::sync::watch;

use crate::{
    Settings,
    cluster::{
        Api, Cache, Kind, View,
        lease::{self, Claim, Lease},
    },
    plan::{Fault, FaultKind},
};

/// A third of the term, less a second, so that a request that hangs leaves time for another.
const DEADLINE: Duration = Duration::from_secs(4);

/// This replica's place in the election.
pub struct Seat {
    pub identity: String,
    pub standing: watch::Sender<Standing>,
    /// What the leader wants others to read in the Lease.
    pub report: watch::Sender<Option<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub tenure: Option<Tenure>,
    /// Why the last bid failed.
    pub fault: Option<Fault>,
    /// A bid has been sent, so the Lease may be ours even without a tenure.
    has_bid: bool,
}

impl Seat {
    pub fn new(settings: &Settings) -> Self {
        let host = settings.pod_name.clone().or_else(|| std::env::var("HOSTNAME").ok());
        // The random part tells a restarted container from the one before it.
        let identity = format!("{}_{:08x}", host.as_deref().unwrap_or("certkeel"), fastrand::u32(..));
        Self { identity, standing: watch::Sender::default(), report: watch::Sender::default() }
    }

    /// Whether the tenure that began at `since` still runs.
    pub fn holds(&self, since: Duration, now: Duration) -> bool {
        self.standing.borrow().tenure.is_some_and(|tenure| tenure.since == since && now < tenure.until)
    }

    /// Stands for election, and renews when elected. It never ends.
    pub async fn stand(&self, api: &Api, cache: &Cache, settings: &Settings) {
        let mut election = Election::new(self.identity.clone());
        let (mut views, mut reports) = (cache.subscribe(), self.report.subscribe());
        let (mut watched, mut sent) = (None, Duration::ZERO);
        loop {
            let now = api.now().mono;
            let (current, barred) = {
                let view = views.borrow_and_update();
                (view.lease.is_read().then(|| view.lease.get().map(sight)), is_barred(&view))
            };
            if let Some(sight) = current.clone().filter(|_| current != watched) {
                election.watched(sight, now);
                watched = current;
            }
            if !barred && election.due() <= now {
                sent = now;
                let fault = self.bid(api, cache, settings, &mut election).await.err();
                self.note(&election, fault, api.now().mono);
                continue;
            }
            let fault = self.standing.borrow().fault.clone().filter(|_| !election.is_taken(now));
            self.note(&election, fault, now);
            let due = if barred { Duration::MAX } else { election.due() };
            tokio::select! {
                _ = views.changed() => {}
                _ = reports.changed() => if election.tenure(now).is_some() {
                    election.hurry(sent + Duration::from_millis(500));
                },
                () = api.sleep_until(due.min(now + TERM)) => {}
            }
        }
    }

    /// Call it after [`stand`](Self::stand) and every write of the leader have been stopped.
    pub async fn release(&self, api: &Api, cache: &Cache, settings: &Settings) {
        let standing = self.standing.send_replace(Standing::default());
        let taken = cache.read(|view| view.lease.get().and_then(Lease::holder).is_some_and(|it| it != self.identity));
        if standing.tenure.is_none() && (taken || !standing.has_bid) {
            return;
        }
        let report = self.report.borrow().clone();
        match bounded(lease::release(api, &settings.secret, &self.identity, report.as_ref())).await {
            Ok(()) => tracing::info!("released Lease {}", settings.secret),
            Err(fault) if fault.is_stale_read() || standing.tenure.is_none() => {}
            Err(fault) => tracing::warn!("Lease {} was not released, and will run out: {fault}", settings.secret),
        }
    }

    async fn bid(&self, api: &Api, cache: &Cache, settings: &Settings, election: &mut Election) -> Result<(), Fault> {
        let bid: Bid = election.bid();
        let mut annotations = BTreeMap::from([(lease::SETTINGS, serde_json::json!(settings.to_flags()).to_string())]);
        annotations.extend(self.report.borrow().clone().map(|report| (lease::REPORT, report)));
        let owner = cache.read(|view| view.owner.clone());
        let claim = Claim {
            identity: &self.identity,
            term: TERM,
            version: bid.version.as_ref(),
            transitions: bid.takeover.then_some(bid.transitions),
            annotations,
            owner: owner.as_ref(),
        };
        self.standing.send_if_modified(|standing| !std::mem::replace(&mut standing.has_bid, true));
        let sent = api.now().mono;
        let fault = match bounded(claim.send(api, settings)).await {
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
        let live = bounded(api.get::<Lease>(Kind::LEASE, &settings.secret)).await?;
        election.read(live.as_ref().map(sight), api.now().mono);
        // Nothing to replace and nothing created: the namespace is missing.
        if live.is_none() && bid.version.is_none() { Err(fault) } else { Ok(()) }
    }

    fn note(&self, election: &Election, fault: Option<Fault>, now: Duration) {
        self.standing.send_if_modified(|standing| {
            let before = standing.clone();
            if let Some(fault) =
                fault.as_ref().filter(|new| before.fault.as_ref().is_none_or(|old| old.kind != new.kind))
            {
                tracing::warn!("the Lease cannot be written: {fault}");
            }
            (standing.tenure, standing.fault) = (election.tenure(now), fault);
            *standing != before
        });
    }
}

/// A Lease of a later release is left alone, and none is made again during an uninstall.
fn is_barred(view: &View) -> bool {
    view.lease.get().map_or(view.world.uninstalling, |lease| lease.metadata.unknown_format("Lease").is_some())
}

fn sight(lease: &Lease) -> Sight {
    Sight {
        version: lease.metadata.resource_version.clone(),
        holder: lease.holder().map(Into::into),
        term: lease.term(),
        transitions: lease.transitions(),
    }
}

async fn bounded<T>(request: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silence = |_| Err(Fault::new(FaultKind::Unavailable, "the API server did not answer in time"));
    tokio::time::timeout(DEADLINE, request).await.unwrap_or_else(silence)
}
