//! The controller: one process for the webhooks of a whole cluster.
//!
//! Two reconcilers decide what it serves: [`services`] follows the labelled Services, and
//! [`certificates`] follows cert-manager's Certificates. For each, they start the [`tasks`] of one
//! webhook: the same leader and monitor that a sidecar runs, and a loop that looks after the
//! webhook's [`pods`] from outside.
//!
//! With `--unmanaged`, a third reconciler in [`unmanaged`] watches over every webhook of the cluster.

mod certificate_watches;
mod certificates;
mod crd_upgrade;
mod health;
pub mod options;
mod pacer;
mod permissions;
mod pods;
mod probe;
mod probes;
mod reports;
mod service_tasks;
mod service_watches;
mod services;
mod shared;
mod tasks;
mod unmanaged;
mod wake;
mod write_queue;

use std::sync::Arc;

use tokio::{sync::Notify, task::JoinSet};

use super::health::server;
use crate::{
    Error,
    cluster::{api::Api, catalog::Catalog},
    net,
    settings::{UnmanagedMode, flags},
};
use options::ControllerOptions;
use shared::Controller;

/// Runs until `stop` ends or a task fails, and then releases the Lease.
pub async fn run(options: ControllerOptions, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (api, default_namespace) = Api::connect(&options.connection).await?;
    let listener = net::listen(flags::HEALTH_ADDR.name, options.health_addr).await?;
    let namespace = options.namespace.clone().unwrap_or(default_namespace);
    let controller = Arc::new(Controller::new(api.clone(), namespace, &options));

    let mut tasks = JoinSet::new();
    tasks.spawn(server::serve(listener, controller.clone()));
    tasks.spawn(api.clone().keep_time(controller.candidate.lease.clone()));
    let result = tokio::select! {
        result = reconcile(&controller, &options, &mut tasks) => result,
        () = stop => Ok(()),
    };
    controller.candidate.release(&api, None).await;
    result
}

/// Checks the permissions, and then runs the election and the reconcilers. It only returns errors.
async fn reconcile(
    controller: &Arc<Controller>,
    options: &ControllerOptions,
    tasks: &mut JoinSet<()>,
) -> Result<(), Error> {
    let changed = Arc::new(Notify::new());
    let catalog = if options.is_read_only {
        // With no labelled Services to see, their reconciler does nothing.
        Catalog::watch_targets(&controller.caches, &changed)
    } else {
        Catalog::watch(&controller.caches, &options.namespaces, &changed)
    };
    let catalog = Arc::new(catalog);
    permissions::check(controller, options, &catalog).await?;

    if let Some(scope) = options.certificate_scope(&controller.namespace) {
        let controller = controller.clone();
        tasks.spawn(async move {
            let upgrade = Box::pin(crd_upgrade::run(&controller));
            tokio::join!(certificates::run(controller.clone(), scope), upgrade);
        });
    }
    if options.unmanaged != UnmanagedMode::Ignore {
        let settings = unmanaged::MonitorSettings {
            namespaces: options.namespaces.clone(),
            assists: options.unmanaged == UnmanagedMode::Assist,
            defaults: options.default_spec(&controller.namespace),
        };
        tasks.spawn(unmanaged::run(controller.clone(), settings));
    }
    let api = &controller.api;
    let candidate = &controller.candidate;
    tokio::select! {
        () = candidate.run(api, &controller.caches) => {}
        () = candidate.announce_terms(api, |message| tracing::info!("{message}")) => {}
        () = services::run(controller, catalog, changed) => {}
        _ = tasks.join_next() => {}
    }
    Err(Error::Local(
        "a task of certkeel has ended, which is a bug; restart the process".into(),
    ))
}
