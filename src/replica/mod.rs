//! The half that every replica runs: annotate, watch files, load, report.

mod decide;
mod files;
#[cfg(test)]
mod tests;
mod watcher;
mod witness;

use std::{future::pending, time::Duration};

use decide::FIRST_READ;
pub use decide::{Annotation, Orders, OwnPod, Replica};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::watch;
use watcher::FileWatcher;

use crate::{
    EventKind,
    clock::rfc3339,
    cluster::{self, Kind, View, pods},
    context::Context,
    health::{ReplicaState, publish},
    pki::{Cert, Chain, Pair},
    plan::{Action, Change, Fault, FaultKind, Known, Ledger, Object, Proof},
    settings::Server,
};

/// Requests run on the side, so that a slow API server never delays a load.
enum Outcome {
    Annotated(Annotation, Result<(), Fault>),
    Trusted(Vec<(Object, Result<(), Fault>)>),
}

struct Runner<'a> {
    context: &'a Context,
    replica: Replica,
    state: ReplicaState,
    requests: FuturesUnordered<BoxFuture<'a, Outcome>>,
    annotating: bool,
    trusting: bool,
    /// What we last wrote to `--cert-dir`.
    on_disk: Option<(Chain, Vec<Cert>)>,
    disk_error: Option<String>,
}

/// It never ends.
pub async fn run(context: &Context) {
    let settings = &context.settings;
    let mut files =
        settings.cert_dir.as_ref().filter(|_| settings.mounted()).map(|path| FileWatcher::new(path, &settings.keys));
    let (delivered, served) = (watch::Sender::new(None), watch::Sender::new(None));
    let mut witnessed = served.subscribe();
    let mut witness = match settings.server {
        Server::Beside(Some(port)) => {
            witness::run(port, settings.host(), delivered.subscribe(), served.clone()).boxed()
        }
        _ => pending().boxed(),
    };
    let mut runner = Runner {
        context,
        replica: Replica::new(fastrand::f64()),
        state: ReplicaState::default(),
        requests: FuturesUnordered::new(),
        annotating: false,
        trusting: false,
        on_disk: None,
        disk_error: None,
    };
    let mut views = context.cache.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let wake = runner.step(view);
        publish(&delivered, runner.replica.loaded.as_ref().map(|pair| pair.chain().clone()));
        let next_files = async { if let Some(files) = &mut files { files.next().await } else { pending().await } };
        tokio::select! {
            _ = views.changed() => {}
            pair = next_files => runner.files_changed(pair),
            _ = witnessed.changed() => runner.replica.witnessed.clone_from(&witnessed.borrow()),
            Some(outcome) = runner.requests.next() => runner.finish(outcome),
            () = &mut witness => {}
            () = context.api.sleep_until(wake) => {}
        }
    }
}

impl Runner<'_> {
    /// Decides and acts. Returns when to do so again.
    fn step(&mut self, view: View) -> Duration {
        let (context, now) = (self.context, self.context.api.now());
        let mut orders = self.decide(&view);
        if !view.lease.is_read() && self.replica.loaded.is_none() {
            (orders.load, orders.awaited) = (None, Some(format!("{FIRST_READ} Lease {}", context.settings.secret)));
        }
        let current = orders.load.as_ref().or(self.replica.loaded.as_ref()).cloned();
        if let Err(error) = current.map_or(Ok(()), |pair| self.write_files(&view, &pair)) {
            (orders.awaited, orders.wake) = (Some(error), orders.wake.min(now.mono + Duration::from_secs(1)));
        } else if let Some(pair) = orders.load.take() {
            context.resolver.load(&pair);
            let message = format!("loaded leaf {}, which ends at {}", pair.cert(), rfc3339(pair.cert().not_after));
            context.health.announce(EventKind::CertificateLoaded, message);
            self.replica.loaded = Some(pair);
            orders = self.decide(&view);
        }
        if let Some(annotation) = orders.annotate.filter(|_| !self.annotating) {
            self.replica.annotating(&annotation, now.mono);
            self.annotating = true;
            self.requests.push(annotate(context, annotation).boxed());
        }
        if !orders.trust.is_empty() && !std::mem::replace(&mut self.trusting, true) {
            self.requests.push(add_trust(context, view, orders.trust).boxed());
        }
        self.tell(orders.awaited);
        orders.wake
    }

    fn decide(&mut self, view: &View) -> Orders {
        let Context { settings, api, .. } = self.context;
        let pod = settings.pod_name.as_ref().filter(|_| !matches!(view.own_pod, Known::Absent)).map(|name| {
            let member = view.own_pod.get();
            let seen = member.filter(|_| !view.faults.contains_key(&(Kind::POD, name.clone())));
            OwnPod {
                seen: seen.map(|member| &*member.pod),
                terminating: member.is_some_and(|member| member.terminating),
            }
        });
        self.replica.decide(&view.world, pod, settings, api.now())
    }

    /// Direct delivery into `--cert-dir`. The error says what is awaited.
    fn write_files(&mut self, view: &View, pair: &Pair) -> Result<(), String> {
        let Context { settings, api, health, .. } = self.context;
        let Some(directory) = settings.cert_dir.as_ref().filter(|_| !settings.mounted()) else { return Ok(()) };
        let cas = view.world.cas_of_secret(api.now().wall);
        if self.on_disk.as_ref().is_some_and(|(chain, old)| chain == pair.chain() && (*old == cas || cas.is_empty())) {
            return Ok(());
        }
        // A Pod's volume is private to it, and its containers often run as different users.
        let key_mode = if settings.pod_name.is_some() { 0o644 } else { 0o600 };
        if let Err(error) = files::write(directory, &settings.keys, pair, &cas, key_mode) {
            let message = format!("{} to be writable ({error}): mount an emptyDir there", directory.display());
            if self.disk_error.replace(message.clone()).is_none() {
                health.metrics.error("write_files");
            }
            return Err(message);
        }
        (self.on_disk, self.disk_error) = (Some((pair.chain().clone(), cas)), None);
        Ok(())
    }

    /// Rule 5: whatever happens to the files, `loaded` stays.
    fn files_changed(&mut self, pair: Result<Option<Pair>, String>) {
        if let Err(why) = &pair {
            tracing::warn!("ignoring the files in {why}");
            self.context.health.metrics.error("load_files");
        }
        self.replica.files = pair.ok().flatten();
    }

    fn finish(&mut self, outcome: Outcome) {
        let now = self.context.api.now().mono;
        match outcome {
            Outcome::Annotated(annotation, result) => {
                self.annotating = false;
                self.replica.annotated(annotation, result.is_ok(), now);
                let fault = result.err();
                if let Some(fault) = fault.as_ref().filter(|_| self.state.pod_fault.is_none()) {
                    tracing::warn!("our Pod cannot be annotated, so files come slowly and old CAs stay: {fault}");
                }
                self.state.pod_fault = fault;
            }
            Outcome::Trusted(results) => {
                self.trusting = false;
                for (object, result) in results {
                    if self.replica.ledger.record(object, result.as_ref().err(), now)
                        && let Err(fault) = result
                    {
                        tracing::warn!("trust could not be added: {fault}");
                    }
                }
            }
        }
    }

    fn tell(&mut self, awaited: Option<String>) {
        let Context { settings, api, health, .. } = self.context;
        let served = match settings.server {
            Server::Beside(None) => self.replica.loaded.as_ref().map(Pair::chain),
            _ => self.replica.served(settings),
        };
        let served = served.map(|chain| chain.leaf().clone());
        if let Some(leaf) = served.as_ref().filter(|_| served != self.state.served && self.state.served.is_some()) {
            let offered = self.replica.offered_at(leaf);
            offered.inspect(|at| health.metrics.delivery.observe(api.now().mono.saturating_sub(*at).as_secs_f64()));
        }
        if served != self.state.served && matches!(settings.server, Server::Beside(Some(_))) {
            match &served {
                Some(leaf) => tracing::info!("the webhook serves leaf {leaf}"),
                None => tracing::warn!("the webhook answers no handshake on --verify-port"),
            }
        }
        // A first read that fails has its own line.
        if let Some(awaited) =
            awaited.as_ref().filter(|it| awaited != self.state.awaited && !it.starts_with(FIRST_READ))
        {
            tracing::info!("waiting for {awaited}");
        }
        (self.state.started, self.state.served, self.state.awaited) = (self.replica.loaded.is_some(), served, awaited);
        publish(&health.replica, self.state.clone());
    }
}

async fn annotate(context: &Context, annotation: Annotation) -> Outcome {
    let pod = context.settings.pod_name.as_deref().unwrap_or_default();
    let result = pods::annotate(&context.api, pod, annotation.wake, annotation.serves.as_ref()).await;
    Outcome::Annotated(annotation, result)
}

/// Rule 7. The Secret is read live first, or a slow watch could bring back a CA that the leader has just dropped.
async fn add_trust(context: &Context, mut view: View, actions: Vec<Action>) -> Outcome {
    let Context { api, settings, health, cache, .. } = context;
    view.world.store = Known::Unread;
    let confirmed = cluster::confirm(api, settings, &view, &Ledger::default(), Proof::Secrets).await.map(drop);
    let mut results = Vec::new();
    for action in actions {
        let result = match (&confirmed, &action.change) {
            (Ok(()), Change::Write(write)) => cluster::write(api, settings, &view, write).await,
            _ => Err(Fault::new(FaultKind::Conflict, "the Secret could not be confirmed")),
        };
        if result.is_ok() {
            health.decided(action.milestone, format!("updated a bundle without the leader: {}", action.reason));
        }
        results.push((action.object(), result));
    }
    let moved =
        |now: &View| results.iter().all(|(object, _)| now.world.version(*object) != view.world.version(*object));
    drop(tokio::time::timeout(Duration::from_millis(500), cache.subscribe().wait_for(moved)).await);
    Outcome::Trusted(results)
}
