//! Starts a replica's tasks in order, and stops them together.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Settings,
    clock::backoff,
    cluster::{Api, Cache, Kind, Recorder, permissions},
    context::Context,
    election::Seat,
    health::{self, Health, Metrics},
    leader, net,
    plan::Fault,
    replica,
};

/// An install may create the Pod a moment before its RoleBinding.
const RBAC_GRACE: Duration = Duration::from_secs(3);

type Work = Box<dyn for<'a> FnOnce(&'a Context) -> BoxFuture<'a, ()> + Send>;

pub async fn start(mut settings: Settings, stop: CancellationToken) -> Result<Arc<Context>, Error> {
    settings.check()?;
    let api = Api::connect(&mut settings).await?;
    settings.check()?;
    let listener = match settings.health_addr {
        Some(address) => Some(net::listen("health-addr", address).await?),
        None => None,
    };
    let settings = Arc::new(settings);
    let cache = Cache::new(api.clone(), settings.clone());
    let (recorder, recording) = Recorder::new(api.clone(), cache.clone(), settings.clone());
    let (seat, health) = (Seat::new(&settings), Health::new(Metrics::new(&api), recorder));
    let context = Arc::new(Context { settings, api, cache, seat, health, resolver: Arc::default() });

    let mut services = JoinSet::new();
    services.spawn(recording);
    services.spawn(context.api.clone().keep_time(context.settings.secret.clone()));
    listener.map(|listener| services.spawn(health::server::serve(listener, context.clone())));
    context.cache.watch_for_replica(&mut services);
    tokio::spawn(supervise(context.clone(), services, stop));
    Ok(context)
}

async fn supervise(context: Arc<Context>, mut services: JoinSet<()>, stop: CancellationToken) {
    let Context { api, cache, settings, seat, health, .. } = &*context;
    let mut workers = JoinSet::new();
    let work = async {
        let waived = check_permissions(&context).await?;
        let mut spawn = |work: Work| {
            let context = context.clone();
            workers.spawn(async move { work(&context).await });
        };
        spawn(Box::new(|it| it.seat.stand(&it.api, &it.cache, &it.settings).boxed()));
        spawn(Box::new(|it| leader::run(it).boxed()));
        spawn(Box::new(|it| health::monitor::run(it, waived).boxed()));
        if !settings.once {
            spawn(Box::new(|it| replica::run(it).boxed()));
        }
        // No task ends by itself.
        let ended = tokio::select! { ended = workers.join_next() => ended, ended = services.join_next() => ended };
        Err(Error::Local(format!("a task of certkeel has ended, which is a bug; restart the process: {ended:?}")))
    };
    let result = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
    workers.shutdown().await;
    seat.release(api, cache, settings).await;
    drop(tokio::time::timeout(Duration::from_millis(500), health.recorder.flush()).await);
    cache.forget_leader_objects();
    // After a failure the health server stays up, so that /livez can say why.
    if result.is_ok() {
        services.shutdown().await;
    }
    health.ended.send_replace(Some(result));
    stop.cancelled().await;
}

/// Waits for the API server's answer. Returns the kinds that we lack optional access to.
async fn check_permissions(context: &Context) -> Result<BTreeSet<Kind>, Error> {
    let Context { api, settings, cache, .. } = context;
    let reads_work = || cache.read(|view| view.lease.is_read() && view.faults.values().all(Fault::is_refusal));
    for attempt in 0.. {
        match permissions::missing_for_us(api, permissions::needed(settings)).await {
            Ok(missing) => {
                let vital = missing.iter().any(|rule| rule.vital);
                let explained = permissions::explain(&missing, &settings.namespace);
                if !vital {
                    explained.lines().for_each(|line| tracing::warn!("certkeel works less well, since it {line}"));
                    return Ok(missing.iter().map(|rule| rule.kind).collect());
                }
                if api.now().mono > RBAC_GRACE {
                    return Err(Error::Permissions(format!("the service account lacks permissions:\n{explained}")));
                }
            }
            // If reads work, it is the review that hangs, perhaps in our own fail-closed hook.
            Err(fault) if fault.is_refusal() || fault.is_stale_read() || attempt > 0 && reads_work() => {
                tracing::warn!("going on without checking our permissions: {fault}");
                break;
            }
            Err(fault) if attempt % 10 == 0 => tracing::warn!("waiting for the API server: {fault}"),
            Err(_) => {}
        }
        tokio::time::sleep(backoff(Duration::from_millis(100), attempt, Duration::from_secs(2))).await;
    }
    Ok(BTreeSet::new())
}
