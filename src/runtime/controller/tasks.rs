//! The tasks that the controller runs for one Service or one Certificate.
//!
//! Each webhook has tasks of its own, so one that waits for a request does not delay another.
//! They share the connection, the watches, the Lease and the limits on probes and restarts.

use std::{collections::BTreeSet, sync::Arc};

use tokio::task::JoinSet;
use tracing::{Instrument, Span};

use super::{
    pacer::NamespacePacer,
    pods, reports,
    shared::{Controller, WebhookOutputs},
    wake,
};
use crate::{
    cluster::{
        catalog::Catalog,
        events::{EventSubject, Recorder},
        webhook_watcher::WebhookWatcher,
    },
    model::assigned::AssignedObjects,
    runtime::{announcer::Announcer, context::Context, leader, metrics::Metrics, monitor},
    settings::{ReportStore, WebhookSpec},
};

/// Dropping this stops the tasks.
pub struct WebhookTasks {
    pub outputs: WebhookOutputs,
    /// It is `None` until [`serve`](Self::serve) is called.
    watcher: Option<Arc<WebhookWatcher>>,
    /// Adds the webhook's name to each line that its tasks log.
    span: Span,
    namespace: Arc<str>,
    pacer: NamespacePacer,
    tasks: JoinSet<()>,
}

impl WebhookTasks {
    /// Starts only the task that sends Events about `subject`.
    pub fn new(
        controller: &Controller,
        namespace: &str,
        subject: EventSubject,
        span: Span,
    ) -> Self {
        let api = &controller.api;
        let pod_name = controller.pod_name.clone();
        let (recorder, send_events) = Recorder::new(api.clone(), subject, pod_name);
        let metrics = Arc::new(Metrics::new(api));
        let outputs = WebhookOutputs {
            state: Arc::default(),
            announcer: Arc::new(Announcer::new(metrics.clone(), recorder)),
            metrics,
        };
        let mut this = Self {
            outputs,
            watcher: None,
            span,
            namespace: namespace.into(),
            pacer: controller.pacer.clone(),
            tasks: JoinSet::new(),
        };
        this.spawn(send_events);
        this
    }

    /// Starts one more task.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_outside_span(task.instrument(self.span.clone()));
    }

    fn spawn_outside_span(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        let paced = self
            .pacer
            .clone()
            .run(self.namespace.clone(), Box::pin(task));
        self.tasks.spawn(paced);
    }

    /// Starts the tasks that keep the Secret and the bundles of `spec` up to date.
    pub fn serve(
        &mut self,
        controller: &Arc<Controller>,
        catalog: &Arc<Catalog>,
        spec: WebhookSpec,
        objects: AssignedObjects,
    ) {
        let spec = Arc::new(spec);
        let caches = controller.caches.clone();
        let watcher =
            WebhookWatcher::for_controller(caches, spec.clone(), catalog.clone(), objects);
        let context = Context {
            spec,
            watcher: watcher.clone(),
            state: self.outputs.state.clone(),
            announcer: self.outputs.announcer.clone(),
            metrics: self.outputs.metrics.clone(),
            api: controller.api.clone(),
            candidate: controller.candidate.clone(),
        };
        // The watcher opens watches that other webhooks share, so it runs outside the span.
        self.spawn_outside_span(watcher.clone().run());
        self.spawn(pods::run(context.clone()));
        self.spawn(run_leader(controller.clone(), context));
        self.watcher = Some(watcher);
    }

    /// Whether the tasks serve exactly these settings.
    pub fn serves(&self, spec: &WebhookSpec) -> bool {
        let watcher = self.watcher.as_ref();
        watcher.is_some_and(|watcher| *watcher.spec == *spec)
    }

    /// Gives the tasks the current versions of the webhook's objects.
    pub fn assign(&self, objects: AssignedObjects) {
        if let Some(watcher) = &self.watcher {
            watcher.assign(objects);
        }
    }
}

/// Runs the leader's loops, the monitor and the loop that stores the report. A follower shows no
/// webhook on its health port, so it needs no monitor.
async fn run_leader(controller: Arc<Controller>, context: Context) {
    let extra_work = || async {
        let monitor = monitor::run(context.clone(), BTreeSet::new());
        if context.spec.rules().report_store == ReportStore::Service {
            tokio::join!(monitor, reports::store_on_services(&context));
        } else {
            // A Certificate's Secret may be mounted by Pods that no webhook's Service selects.
            let wakes = Box::pin(wake::run(&context));
            let restarts = Box::pin(reports::store_restarts_on_ca_secret(&context));
            tokio::join!(monitor, wakes, restarts);
        }
    };
    leader::run(&context, &controller.rollout_slots, extra_work).await;
}
