//! Starts a replica's tasks in order, and stops them together.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    announcer::Announcer,
    context::Context,
    election::Candidate,
    health, leader,
    metrics::Metrics,
    monitor,
    replica::{self, handover::Handover},
    rollout_slots::RolloutSlots,
};
use crate::{
    Error, EventKind, Settings,
    cluster::{
        api::Api,
        events::{EventSubject, Recorder},
        permissions,
        watch_cache::WatchCaches,
        webhook_watcher::WebhookWatcher,
    },
    model::{kind::Kind, lease::PublishedStatus, rbac},
    net,
    settings::{Runner, TargetKind},
};

/// How long a shutdown waits for the last Events to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// A replica whose tasks have been started.
pub struct RunningReplica {
    pub context: Context,
    pub handover: Arc<Handover>,
    caches: Arc<WatchCaches>,
}

/// Starts a replica that runs until `stop` is cancelled. It sends no request before it returns.
pub async fn start(
    settings: Settings,
    stop: CancellationToken,
) -> Result<Arc<RunningReplica>, Error> {
    let mut settings = settings.checked()?;
    let (api, default_namespace) = Api::connect(&settings.process.connection).await?;
    if settings.spec.namespace.is_empty() {
        settings.spec.namespace = default_namespace;
        settings = settings.checked()?;
    }
    let listener = match settings.process.health_addr {
        Some(address) => Some(net::listen("health-addr", address).await?),
        None => None,
    };

    let candidate = Arc::new(new_candidate(&settings));
    let spec = Arc::new(settings.spec);
    let pod_name = settings.replica.pod_name.clone();
    let caches = WatchCaches::new(api.clone());
    let watcher = WebhookWatcher::new(caches.clone(), spec.clone(), pod_name.as_deref());
    let subject = EventSubject::Watched(watcher.clone());
    let (recorder, send_events) = Recorder::new(api.clone(), subject, pod_name);
    let metrics = Arc::new(Metrics::new(&api));
    let context = Context {
        spec,
        watcher,
        state: Arc::default(),
        announcer: Arc::new(Announcer::new(metrics.clone(), recorder)),
        metrics,
        api,
        candidate,
    };

    // These tasks start before the permission check. They stop after those of `start_workers`, so
    // that a shutdown can still release the Lease and send its Events.
    let mut support = JoinSet::new();
    let lease = context.candidate.lease.clone();
    support.spawn(context.watcher.clone().run());
    support.spawn(send_events);
    support.spawn(context.api.clone().keep_time(lease));
    if let Some(listener) = listener {
        support.spawn(health::server::serve(listener, Arc::new(context.clone())));
    }

    let replica = Arc::new(RunningReplica {
        context,
        handover: Arc::new(Handover::new(settings.replica)),
        caches,
    });
    tokio::spawn(supervise(replica.clone(), support, stop));
    Ok(replica)
}

/// The Lease has the Secret's name, and publishes the leader's flags for the commands.
fn new_candidate(settings: &Settings) -> Candidate {
    let spec = &settings.spec;
    let mut status = PublishedStatus {
        service: spec.owner.name().to_owned(),
        flags: spec.to_flags(),
        ..PublishedStatus::default()
    };
    settings.replica.write_flags(&mut status.flags);
    let lease = Kind::LEASE.named(&spec.namespace, &spec.secret);
    Candidate::new(lease, settings.replica.pod_name.as_deref(), status)
}

/// Checks the permissions, runs the tasks until `stop` or a failure, and then releases the Lease.
async fn supervise(
    replica: Arc<RunningReplica>,
    mut support: JoinSet<()>,
    stop: CancellationToken,
) {
    let context = &replica.context;
    let mut workers = JoinSet::new();
    let work = async {
        let never_allowed = check_permissions(context).await?;
        start_workers(&replica, &mut workers, never_allowed);
        let ended = tokio::select! {
            ended = workers.join_next() => ended,
            ended = support.join_next() => ended,
        };
        Err(Error::Local(format!(
            "a task of certkeel has ended, which is a bug; restart the process: {ended:?}"
        )))
    };
    let result = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));

    workers.shutdown().await;
    let view = context.watcher.view();
    let candidate = &context.candidate;
    candidate.release(&context.api, view.lease.get()).await;
    // Events are not worth delaying a shutdown for.
    let _ = timeout(FLUSH_TIMEOUT, context.announcer.flush()).await;
    context.watcher.close();

    // After a failure the health server stays up, so that /livez can say why.
    if result.is_ok() {
        support.shutdown().await;
    }
    context.state.ended.send_replace(Some(result));
    stop.cancelled().await;
}

fn start_workers(
    replica: &RunningReplica,
    workers: &mut JoinSet<()>,
    never_allowed: BTreeSet<Kind>,
) {
    let context = &replica.context;
    workers.spawn(monitor::run(context.clone(), never_allowed));
    workers.spawn(run_election(context.clone(), replica.caches.clone()));
    workers.spawn(run_leader(context.clone()));
    if context.spec.runner == Runner::Replica {
        workers.spawn(replica::run(context.clone(), replica.handover.clone()));
    }
}

async fn run_election(context: Context, caches: Arc<WatchCaches>) {
    context.candidate.run(&context.api, &caches).await;
}

async fn run_leader(context: Context) {
    let slots = RolloutSlots::default();
    let announce = |message| {
        let announcer = &context.announcer;
        announcer.announce(EventKind::LeaderElected, message);
    };
    tokio::join!(
        biased;
        context.candidate.announce_terms(&context.api, announce),
        leader::run(&context, &slots, || watch_unnamed_targets(&context)),
    );
}

/// Also watches the targets that the flags do not name, so that the `Ready` condition covers every
/// entry that calls the webhook. That takes more RBAC than the shipped rules give.
async fn watch_unnamed_targets(context: &Context) {
    // `ensure` answers only for the targets that it was given.
    if context.spec.runner == Runner::Ensure {
        return;
    }
    let listable = permissions::listable_targets(&context.api).await;
    let mut kinds = listable.unwrap_or_default();
    // A watch of every CRD would make the idle cost grow with the whole cluster's schemas.
    kinds.retain(|kind| *kind != TargetKind::Crd);
    context.watcher.watch_all_targets(&kinds);
}

/// Fails if a needed permission is missing. Returns the kinds whose optional access is missing.
async fn check_permissions(context: &Context) -> Result<BTreeSet<Kind>, Error> {
    let api_server_answers = || {
        let view = context.watcher.view();
        let mut errors = view.watch_errors.iter();
        view.lease.is_read() && errors.all(|watch| watch.error.is_refusal())
    };
    let namespace = &context.spec.namespace;
    let rules = rbac::for_replica(&context.spec);
    permissions::check_at_start(&context.api, namespace, rules, api_server_answers).await
}
