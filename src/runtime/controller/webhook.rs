//! The tasks of one Service. They share nothing with another's but the connection, so none can delay another.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet};
use tracing::{Instrument, Span};

use super::{Controller, deliver, pods};
use crate::{
    api_error::ApiError,
    clock::backoff,
    cluster::{
        catalog::Catalog,
        events::{EventSubject, Recorder},
        webhook_watcher::WebhookWatcher,
    },
    model::{
        assigned::AssignedObjects,
        problem::Problem,
        report::{NotReadyReason, Report},
        service::Service,
        snapshot::Snapshot,
    },
    plan::services::assign::Assignment,
    runtime::{
        channel::publish,
        context::Context,
        health::{Health, Metrics, monitor::Monitor},
        leader,
    },
    settings::{Flags, WebhookSpec, flags},
};

/// Between two postings on one Service.
const POSTING_DELAY: Duration = Duration::from_millis(500);

/// Its tasks end when it is dropped.
pub struct Running {
    pub assignment: Assignment,
    service: watch::Sender<Arc<Service>>,
    watcher: Option<Arc<WebhookWatcher>>,
    health: Arc<Health>,
    _tasks: JoinSet<()>,
}

impl Running {
    pub fn start(
        controller: &Arc<Controller>,
        catalog: &Arc<Catalog>,
        service: &Arc<Service>,
        assignment: Assignment,
        share: AssignedObjects,
    ) -> Self {
        let Controller {
            api,
            stores,
            pod_name,
            ..
        } = &**controller;
        let span = tracing::info_span!("webhook", namespace = %service.metadata.namespace, service = %service.metadata.name);
        let (recorder, recording) = Recorder::new(
            api.clone(),
            EventSubject::Service(service.clone()),
            pod_name.clone(),
        );
        let health = Arc::new(Health::new(Metrics::new(api), recorder));
        let (mut tasks, mut watcher, service) =
            (JoinSet::new(), None, watch::Sender::new(service.clone()));
        tasks.spawn(recording.instrument(span.clone()));
        match &assignment {
            Assignment::Serve(spec, warning) => {
                span.in_scope(|| tracing::info!("the webhook's Secret is {}", spec.secret));
                health.set_concerns("settings", warning.iter().cloned().collect());
                let spec = Arc::new(WebhookSpec::clone(spec));
                let watcher = watcher
                    .insert(WebhookWatcher::for_controller(
                        stores.clone(),
                        spec.clone(),
                        catalog.clone(),
                        share,
                    ))
                    .clone();
                serve(controller, &watcher, &health, &mut tasks, span);
            }
            Assignment::Wait(problem) => {
                let telling = keep_told(
                    controller.clone(),
                    service.subscribe(),
                    health.clone(),
                    Some(problem.clone()),
                );
                tasks.spawn(telling.instrument(span));
            }
            Assignment::StandBack => {
                span.in_scope(|| tracing::info!("standing back while a Pod runs certkeel itself"));
                tasks.spawn(
                    keep_told(
                        controller.clone(),
                        service.subscribe(),
                        health.clone(),
                        None,
                    )
                    .instrument(span),
                );
            }
            Assignment::Shared => {}
        }
        Self {
            assignment,
            service,
            watcher,
            health,
            _tasks: tasks,
        }
    }

    /// A Service that was made again under the same name is another one.
    pub fn is_for(&self, service: &Service) -> bool {
        self.service.borrow().metadata.uid == service.metadata.uid
    }

    pub fn can_do(&self, assignment: &Assignment) -> bool {
        match (&self.assignment, assignment) {
            (Assignment::Serve(present, _), Assignment::Serve(next, _)) => present == next,
            (present, next) => present == next,
        }
    }

    pub fn update(&mut self, assignment: Assignment, share: AssignedObjects) {
        if let Assignment::Serve(_, warning) = &assignment {
            self.health
                .set_concerns("settings", warning.iter().cloned().collect());
        }
        if let Some(service) = share
            .services
            .first()
            .filter(|it| !Arc::ptr_eq(it, &self.service.borrow()))
        {
            self.service.send_replace(service.clone());
        }
        self.watcher
            .iter()
            .for_each(|watcher| watcher.assign(share.clone()));
        self.assignment = assignment;
    }

    /// `None` where another Service or a sidecar has the metrics.
    pub fn health(&self) -> Option<Arc<Health>> {
        matches!(self.assignment, Assignment::Serve(..) | Assignment::Wait(_))
            .then(|| self.health.clone())
    }
}

/// Starts the tasks that keep one Secret, for a Service or for a Certificate.
pub fn serve(
    controller: &Arc<Controller>,
    watcher: &Arc<WebhookWatcher>,
    health: &Arc<Health>,
    tasks: &mut JoinSet<()>,
    span: Span,
) {
    let context = Context {
        spec: watcher.spec.clone(),
        watcher: watcher.clone(),
        health: health.clone(),
        api: controller.api.clone(),
        candidate: controller.candidate.clone(),
    };
    tasks.spawn(watcher.clone().run());
    tasks.spawn(pods::attend(context.clone()).instrument(span.clone()));
    tasks.spawn(lead_in_turn(controller.clone(), context).instrument(span));
}

async fn lead_in_turn(controller: Arc<Controller>, context: Context) {
    let Context {
        api,
        watcher,
        candidate,
        health,
        ..
    } = &context;
    loop {
        let since = candidate.elected(api).await;
        watcher.watch_leader_objects();
        let monitor = Monitor::new(
            api.clone(),
            watcher.clone(),
            candidate.clone(),
            health.clone(),
            BTreeSet::new(),
        );
        let besides = async {
            if context.spec.owner.certificate().is_some() {
                Box::pin(async {
                    tokio::join!(
                        deliver::wake_mounting_pods(&context),
                        deliver::record_restarts(&context)
                    )
                })
                .await;
            } else {
                keep_posted(&context).await;
            }
        };
        let work = async {
            tokio::join!(
                leader::lead(&context, since, &controller.places),
                monitor.run(),
                besides
            )
        };
        tokio::select! {
            biased;
            () = candidate.deposed(api, since) => {}
            _ = Box::pin(work) => {}
        }
        publish(&health.lead, None);
        watcher.unwatch_leader_objects();
    }
}

/// Keeps the settings and the report on the Services, where the commands and the next leader find them.
async fn keep_posted(context: &Context) {
    let Context {
        api,
        watcher,
        spec,
        health,
        ..
    } = context;
    let (mut views, mut reports, mut failures) =
        (watcher.subscribe(), health.report.subscribe(), 0);
    // The first certificate comes before any word about it.
    let mut leads = health.lead.subscribe();
    drop(
        tokio::time::timeout(
            2 * POSTING_DELAY,
            leads.wait_for(|lead| lead.as_ref().is_some_and(|it| it.is_idle)),
        )
        .await,
    );
    drop(leads.wait_for(Option::is_some).await);
    loop {
        tokio::task::yield_now().await;
        let view = views.borrow_and_update().clone();
        let targets = view.snapshot.targets.keys().cloned().collect();
        let settings = serde_json::json!(
            WebhookSpec {
                targets,
                ..WebhookSpec::clone(spec)
            }
            .to_flags()
        )
        .to_string();
        let report = serde_json::json!(*reports.borrow_and_update()).to_string();
        let mut result = Ok(());
        for service in view.services() {
            result = result.and(Box::pin(service.post(api, Some(&settings), Some(&report))).await);
        }
        drop((view, settings, report));
        if pause_after(result, &mut failures).await {
            tokio::select! {
                _ = views.changed() => {}
                _ = reports.changed() => {}
            }
        }
    }
}

/// For a Service that is not served: posts why, or takes the posting off where a sidecar has its own.
async fn keep_told(
    controller: Arc<Controller>,
    mut services: watch::Receiver<Arc<Service>>,
    health: Arc<Health>,
    why: Option<Problem>,
) {
    let (api, mut failures, mut has_warned) = (&controller.api, 0, false);
    // An install makes its Service a moment before its Pods.
    tokio::time::sleep(if why.is_some() {
        4 * POSTING_DELAY
    } else {
        Duration::ZERO
    })
    .await;
    loop {
        controller.candidate.elected(api).await;
        let service = services.borrow_and_update().clone();
        let (mut settings, mut text) = (None, None);
        if let Some(problem) = &why {
            let (before, now) = (Report::from_service(Some(&service)), api.now().wall);
            if !std::mem::replace(&mut has_warned, true) && !problem.is_among(&before.problems) {
                health.warn(problem, None);
            }
            let mut report = before.next(
                Err(NotReadyReason::Certificate.because(&problem.message)),
                [problem.clone()],
                now,
            );
            report.version = Some(env!("CARGO_PKG_VERSION").into());
            let mut posted: Flags = service.published_flags().unwrap_or_default();
            posted.retain(|flag, _| flag != flags::SHARED_WITH.name);
            flags::SERVICE.write(&mut posted, Some(&service.metadata.name));
            flags::CONTROLLER.write(&mut posted, Some(&controller.namespace));
            (settings, text) = (
                Some(serde_json::json!(posted).to_string()),
                Some(serde_json::json!(report).to_string()),
            );
            health
                .metrics
                .observe(&Snapshot::default(), None, &report, now);
            publish(&health.report, report);
        }
        if pause_after(
            Box::pin(service.post(api, settings.as_deref(), text.as_deref())).await,
            &mut failures,
        )
        .await
        {
            drop(services.changed().await);
        }
    }
}

/// Returns whether the posting was made.
pub async fn pause_after(result: Result<(), ApiError>, failures: &mut u32) -> bool {
    match &result {
        Ok(()) => *failures = 0,
        Err(fault) => {
            if *failures == 0 && !fault.is_stale_read() {
                tracing::warn!("the report cannot be posted: {fault}");
            }
            *failures += 1;
        }
    }
    tokio::time::sleep(backoff(POSTING_DELAY, *failures, Duration::from_secs(60))).await;
    result.is_ok()
}
