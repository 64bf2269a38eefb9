//! The loops that store reports where the commands and the next leader find them.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::shared::{Controller, WebhookOutputs};
use crate::{
    api_error::ApiError,
    clock::backoff,
    cluster::reports,
    model::{
        problem::Problem,
        report::{NotReadyReason, Report},
        service::Service,
        snapshot::Snapshot,
    },
    plan::services::other_controller::other_controller_namespace,
    runtime::{
        announcer::Announcer,
        channel::{publish, wait_for_change, wait_until},
        context::Context,
    },
    settings::{Runner, WebhookSpec, flags},
};

/// The shortest time between two writes of one report.
const WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// While a leaf stays overdue, two controllers both serve it. Each then replaces the other's
/// settings only this often.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(60);
const MAX_RETRY: Duration = Duration::from_secs(60);
/// How long the first report waits for the first certificate, which is more urgent.
const FIRST_REPORT_DELAY: Duration = Duration::from_secs(1);
/// An install creates its Service a moment before its Pods, so a new problem may pass by itself.
const NEW_PROBLEM_DELAY: Duration = Duration::from_secs(2);

/// Spaces out the writes of one loop, and backs off while they fail.
#[derive(Default)]
struct WritePacer {
    failures: u32,
}

impl WritePacer {
    /// Waits until the next write may be sent. Only the first failure in a row is logged.
    async fn pause_after(&mut self, result: &Result<(), ApiError>) {
        match result {
            Ok(()) => self.failures = 0,
            Err(error) => {
                if self.failures == 0 && !error.is_stale_read() {
                    tracing::warn!(
                        "the report cannot be stored, so `certkeel status` may show an old one: {error}"
                    );
                }
                self.failures += 1;
            }
        }
        sleep(backoff(WRITE_INTERVAL, self.failures, MAX_RETRY)).await;
    }
}

/// Keeps the settings and the report on each Service of a served webhook. It never returns.
pub async fn store_on_services(context: &Context) {
    let mut views = context.watcher.subscribe();
    let mut reports = context.state.report.subscribe();
    let mut leaders = context.state.leader.subscribe();
    let leader_is_idle = wait_until(&mut leaders, |leader| {
        leader.as_ref().is_some_and(|leader| leader.is_idle)
    });
    // A leader that stays busy must be reported on too.
    let _ = timeout(FIRST_REPORT_DELAY, leader_is_idle).await;
    wait_until(&mut leaders, Option::is_some).await;

    let mut pacer = WritePacer::default();
    let mut next_takeover = Instant::now();
    loop {
        if is_claimed_by_other_controller(context) {
            sleep_until(next_takeover).await;
            next_takeover = Instant::now() + TAKEOVER_INTERVAL;
        }
        // The monitor runs in the same task, and should see the latest change first.
        tokio::task::yield_now().await;
        views.mark_unchanged();
        reports.mark_unchanged();
        let result = Box::pin(write_to_services(context)).await;
        pacer.pause_after(&result).await;
        if result.is_ok() {
            tokio::select! {
                _ = views.changed() => {}
                _ = reports.changed() => {}
            }
        }
    }
}

fn is_claimed_by_other_controller(context: &Context) -> bool {
    let Runner::Controller(own_namespace) = &context.spec.runner else {
        return false;
    };
    let view = context.watcher.view();
    let mut services = view.services();
    services.any(|service| other_controller_namespace(service, own_namespace).is_some())
}

/// Tries every Service, and returns the first error.
async fn write_to_services(context: &Context) -> Result<(), ApiError> {
    let view = context.watcher.view();
    let mut spec = WebhookSpec::clone(&context.spec);
    spec.targets = view.snapshot.targets.keys().cloned().collect();
    let settings = json!(spec.to_flags()).to_string();
    let report = json!(*context.state.report.borrow()).to_string();

    let mut result = Ok(());
    for service in view.services() {
        let write = reports::store_on_service(&context.api, service, &settings, &report);
        result = result.and(write.await);
    }
    result
}

/// Keeps a Certificate's restart records on its CA Secret, since it has no Service of its own.
/// It never returns.
pub async fn store_restarts_on_ca_secret(context: &Context) {
    let mut views = context.watcher.subscribe();
    let mut restarts = context.state.restarts.subscribe();
    let mut pacer = WritePacer::default();
    loop {
        let records = restarts.borrow_and_update().clone();
        let view = views.borrow_and_update().clone();
        if let Some(records) = records
            && records != Report::stored_in(&view).restarts
        {
            let report = json!({"restarts": records}).to_string();
            let write = reports::store_on_ca_secret(&context.api, &view, &report);
            let result = Box::pin(write).await;
            pacer.pause_after(&result).await;
            if result.is_err() {
                continue;
            }
        }
        drop(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = restarts.changed() => {}
        }
    }
}

/// Keeps a report on a Service that is not served because of `problem`. It never returns.
pub async fn store_problem(
    controller: Arc<Controller>,
    mut services: watch::Receiver<Arc<Service>>,
    outputs: WebhookOutputs,
    problem: Problem,
) {
    let api = &controller.api;
    let mut pacer = WritePacer::default();
    let mut is_first_report = true;
    sleep(NEW_PROBLEM_DELAY).await;
    loop {
        controller.candidate.elected(api).await;
        let service = services.borrow_and_update().clone();
        let before = Report::from_service(Some(&service));
        if is_first_report && !problem.is_among(&before.problems) {
            outputs.announcer.warn(&problem);
        }
        is_first_report = false;

        let now = api.now().wall;
        let not_ready = NotReadyReason::Certificate.because(&problem.message);
        let mut report = before.next(Err(not_ready), [problem.clone()], now);
        report.version = Some(env!("CARGO_PKG_VERSION").into());
        let report_json = json!(report).to_string();
        let metrics = &outputs.metrics;
        metrics.observe(&Snapshot::default(), None, &report, now);
        publish(&outputs.state.report, report);

        let settings = settings_while_unserved(&controller, &service);
        let write = reports::store_on_service(api, &service, &settings, &report_json);
        let result = Box::pin(write).await;
        pacer.pause_after(&result).await;
        if result.is_ok() {
            wait_for_change(&mut services).await;
        }
    }
}

/// Announces a problem of a Service whose report belongs to another controller.
pub async fn warn_as_leader(
    controller: Arc<Controller>,
    announcer: Arc<Announcer>,
    problem: Problem,
) {
    sleep(NEW_PROBLEM_DELAY).await;
    controller.candidate.elected(&controller.api).await;
    announcer.warn(&problem);
}

/// The settings that were last in force, so that the commands still find the Service's Secret.
fn settings_while_unserved(controller: &Controller, service: &Service) -> String {
    let mut settings = service.published_flags().unwrap_or_default();
    settings.retain(|flag, _| flag != flags::SHARED_WITH.name);
    flags::SERVICE.write(&mut settings, Some(&service.metadata.name));
    flags::CONTROLLER.write(&mut settings, Some(&controller.namespace));
    json!(settings).to_string()
}

/// Keeps the controller's report off a Service whose sidecars report for themselves. It never
/// returns.
pub async fn remove_from_service(
    controller: Arc<Controller>,
    mut services: watch::Receiver<Arc<Service>>,
) {
    let api = &controller.api;
    let mut pacer = WritePacer::default();
    loop {
        controller.candidate.elected(api).await;
        let service = services.borrow_and_update().clone();
        let result = Box::pin(reports::remove_from_service(api, &service)).await;
        pacer.pause_after(&result).await;
        if result.is_ok() {
            wait_for_change(&mut services).await;
        }
    }
}
