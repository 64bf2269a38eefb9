//! Starts a replica's tasks in order, and stops them together.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    context::Context,
    election::Candidate,
    health::{Health, Metrics, monitor::Monitor, server::Endpoints},
    leader, replica,
    replica::Local,
};
use crate::{
    Error, Settings,
    cluster::{
        api::Api,
        events::{EventSubject, Recorder},
        permissions,
        watch_cache::WatchCaches,
        webhook_watcher::WebhookWatcher,
    },
    model::{kind::Kind, lease::PublishedStatus, rbac::for_replica},
    net,
    settings::Runner,
};

/// A started replica.
pub struct Running {
    pub context: Context,
    pub local: Arc<Local>,
    stores: Arc<WatchCaches>,
}

pub async fn start(mut settings: Settings, stop: CancellationToken) -> Result<Arc<Running>, Error> {
    settings = settings.checked()?;
    let (api, default_namespace) = Api::connect(&settings.process.connection).await?;
    if settings.spec.namespace.is_empty() {
        settings.spec.namespace = default_namespace;
        settings = settings.checked()?;
    }
    let listener = match settings.process.health_addr {
        Some(address) => Some(net::listen("health-addr", address).await?),
        None => None,
    };

    let spec = Arc::new(settings.spec);
    let pod_name = settings.replica.pod_name.as_deref();
    let stores = WatchCaches::new(api.clone());
    let watcher = WebhookWatcher::new(stores.clone(), spec.clone(), pod_name);
    let mut posting = PublishedStatus {
        service: spec.owner.name().to_owned(),
        flags: spec.to_flags(),
        ..PublishedStatus::default()
    };
    settings.replica.write_flags(&mut posting.flags);
    let candidate = Arc::new(Candidate::new(
        Kind::LEASE.named(&spec.namespace, &spec.secret),
        pod_name,
        posting,
    ));
    let (recorder, recording) = Recorder::new(
        api.clone(),
        EventSubject::Watched(watcher.clone()),
        pod_name.map(Into::into),
    );
    let health = Arc::new(Health::new(Metrics::new(&api), recorder));

    let mut services = JoinSet::new();
    services.spawn(watcher.clone().run());
    services.spawn(recording);
    services.spawn(api.clone().keep_time(candidate.lease.clone()));
    if let Some(listener) = listener {
        let endpoints = Endpoints {
            health: health.clone(),
            api: api.clone(),
            identity: candidate.identity.clone(),
        };
        services.spawn(crate::runtime::health::server::serve(
            listener,
            Arc::new(endpoints),
        ));
    }
    let context = Context {
        spec,
        watcher,
        health,
        api,
        candidate,
    };
    let running = Arc::new(Running {
        context,
        local: Arc::new(Local::new(settings.replica)),
        stores,
    });
    tokio::spawn(supervise(running.clone(), services, stop));
    Ok(running)
}

async fn supervise(running: Arc<Running>, mut services: JoinSet<()>, stop: CancellationToken) {
    let Context {
        api,
        watcher,
        candidate,
        health,
        ..
    } = &running.context;
    let mut workers = JoinSet::new();
    let work = async {
        let waived = check_permissions(&running.context).await?;
        running.start_workers(&mut workers, waived);
        // No task ends by itself.
        let ended = tokio::select! { ended = workers.join_next() => ended, ended = services.join_next() => ended };
        Err(Error::Local(format!(
            "a task of certkeel has ended, which is a bug; restart the process: {ended:?}"
        )))
    };
    let result = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
    workers.shutdown().await;
    candidate.release(api, watcher.view().lease.get()).await;
    drop(tokio::time::timeout(Duration::from_millis(500), health.recorder.flush()).await);
    watcher.close();
    // After a failure the health server stays up, so that /livez can say why.
    if result.is_ok() {
        services.shutdown().await;
    }
    health.ended.send_replace(Some(result));
    stop.cancelled().await;
}

impl Running {
    fn start_workers(self: &Arc<Self>, workers: &mut JoinSet<()>, waived: BTreeSet<Kind>) {
        let Context {
            api,
            watcher,
            candidate,
            health,
            spec,
        } = self.context.clone();
        workers.spawn(Monitor::new(api.clone(), watcher, candidate.clone(), health, waived).run());
        let stores = self.stores.clone();
        workers.spawn(async move { candidate.stand(&api, &stores).await });
        workers.spawn(leader::run(self.context.clone()));
        if spec.runner == Runner::Replica {
            workers.spawn(replica::run(self.context.clone(), self.local.clone()));
        }
    }
}

/// Returns the kinds that we lack optional access to.
async fn check_permissions(context: &Context) -> Result<BTreeSet<Kind>, Error> {
    let reads_work = || {
        let view = context.watcher.view();
        view.lease.is_read()
            && view
                .watch_errors
                .iter()
                .all(|watch| watch.error.is_refusal())
    };
    let rules = for_replica(&context.spec);
    permissions::check_at_start(&context.api, &context.spec.namespace, rules, reads_work).await
}
