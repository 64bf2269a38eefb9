//! Reads what `plan::assist` needs for one webhook, and sends the wakes and restarts that it asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use tokio::sync::watch;

use super::{records::RestartRecords, watches::MonitorWatches};
use crate::{
    EventKind,
    api_error::ApiError,
    clock::{NextWake, Unix},
    cluster::{
        events::{EventSubject, NewEvent, Recorder},
        pods,
        write::restart,
    },
    model::{
        call::{Call, CalledService},
        known::Known,
        name::NamespacedName,
        pod::mounted_secrets,
        report::RestartRecord,
        secret::Secret,
        service::Service,
        target_object::Targets,
        workload::WorkloadId,
    },
    plan::{
        assist::{AssistActions, AssistPlanner, objects::UnmanagedObjects},
        delivery::handshakes::ProbeResult,
        services::labelled::MAX_MOUNTED_SECRETS,
    },
    runtime::{
        channel::wait_until, controller::shared::Controller, election::Term,
        rollout_slots::SlotGuard,
    },
    settings::WebhookSpec,
};

/// How often to look whether the Lease has a restart's record yet.
const RECORD_POLL_INTERVAL: Duration = Duration::from_millis(700);

/// What all assisted webhooks share during one term.
pub struct SharedAssistState {
    pub defaults: WebhookSpec,
    pub records: RestartRecords,
    pub term: Term,
}

/// Carries out what one webhook's [`AssistPlanner`] decides.
pub struct AssistRunner<'a> {
    controller: &'a Controller,
    shared: &'a SharedAssistState,
    name: &'a NamespacedName,
    planner: AssistPlanner,
    slots: SlotGuard<'a>,
    /// Workloads are watched only while this is set, since most webhooks never need a restart.
    needs_workloads: bool,
    /// The last round left a Secret to another of the controller's tasks.
    skipped_managed_secret: bool,
    labelled_secrets: watch::Receiver<BTreeMap<NamespacedName, String>>,
    certificate_secrets: watch::Receiver<BTreeSet<NamespacedName>>,
}

impl<'a> AssistRunner<'a> {
    pub fn new(
        controller: &'a Controller,
        shared: &'a SharedAssistState,
        name: &'a NamespacedName,
    ) -> Self {
        Self {
            controller,
            shared,
            name,
            planner: AssistPlanner::new(shared.defaults.clone(), shared.records.of(name)),
            slots: controller
                .rollout_slots
                .guard(&name.namespace, name.name.clone()),
            needs_workloads: false,
            skipped_managed_secret: false,
            labelled_secrets: controller.labelled_secrets.subscribe(),
            certificate_secrets: controller.certificate_secrets.subscribe(),
        }
    }

    /// Decides and acts. `probes` must have been made just now.
    pub async fn assist(
        &mut self,
        watches: &mut MonitorWatches,
        called: &CalledService,
        targets: Targets,
        probes: BTreeMap<Call, ProbeResult>,
        next_wake: &mut NextWake,
    ) -> AssistActions {
        let Some(objects) = self.read(watches, called, targets, probes) else {
            let restarts = self.planner.keep_slots(next_wake);
            self.slots.occupy(restarts.rolling);
            return AssistActions::default();
        };
        let mut actions = self
            .planner
            .decide(&objects, self.slots.available(), next_wake);
        let stored = self.store_records(next_wake.now().wall);
        self.planner.cancel_unstored_restarts(&stored, &mut actions);
        self.slots.occupy(actions.restarts.rolling);

        let controller = self.controller;
        if controller
            .candidate
            .is_in(self.shared.term, &controller.api)
        {
            let results = join_all(actions.wakes.iter().map(|pod| self.wake(pod))).await;
            for (pod, result) in actions.wakes.iter().zip(results) {
                self.planner.woke(pod, &result);
            }
            if let Some((workload, mark)) = actions.restarts.start.take() {
                self.restart(&objects.service, &workload, &mark).await;
            }
        }

        let now = next_wake.now();
        let stored = self.store_records(now.wall);
        let awaits_lease = stored.iter().any(|record| !record.is_started);
        if awaits_lease && actions.restarts.rolling > 0 {
            next_wake.no_later_than(now.mono + RECORD_POLL_INTERVAL);
        }
        let is_open = |record: &RestartRecord| !record.is_over || record.failures > 0;
        self.needs_workloads = actions.has_stale_pod || self.planner.records().iter().any(is_open);
        actions
    }

    /// Returns the records for which the Lease has room.
    fn store_records(&self, now: Unix) -> Vec<RestartRecord> {
        let records = &self.shared.records;
        if self.planner.restarter.is_some() {
            records.store(self.name, self.planner.records(), now);
        }
        records.of(self.name)
    }

    /// Waits for a change outside the webhook's own objects that could change the decision.
    pub async fn changed(&mut self, has_stale_pod: bool) {
        let Self {
            slots,
            labelled_secrets,
            certificate_secrets,
            ..
        } = self;
        // A Secret that those tasks take up needs nothing from here, so only a loss is of interest.
        let labelled = labelled_secrets.borrow().len();
        let certified = certificate_secrets.borrow().len();
        tokio::select! {
            () = slots.changed(), if has_stale_pod => {}
            () = wait_until(labelled_secrets, |secrets| secrets.len() < labelled), if self.skipped_managed_secret => {}
            () = wait_until(certificate_secrets, |secrets| secrets.len() < certified), if self.skipped_managed_secret => {}
            else => std::future::pending().await,
        }
    }

    /// `None` while the Service, its Pods or their Secrets are not known.
    fn read(
        &mut self,
        watches: &mut MonitorWatches,
        called: &CalledService,
        targets: Targets,
        probes: BTreeMap<Call, ProbeResult>,
    ) -> Option<UnmanagedObjects> {
        let namespace = &self.name.namespace;
        let (Known::Present(service), Some(pods)) = (&called.service, &called.pods) else {
            return None;
        };
        let mut names = mounted_secrets(pods);
        // Each costs a watch, so only the first few are followed.
        names.truncate(if service.has_opted_out() {
            0
        } else {
            MAX_MOUNTED_SECRETS
        });
        let mut secrets = watches.secrets(namespace, &names)?;
        let found = secrets.len();
        secrets.retain(|_, secret| !self.is_kept_by_certkeel(service, secret));
        self.skipped_managed_secret = secrets.len() < found;
        let pods_with_workloads = if self.needs_workloads {
            pods.as_slice()
        } else {
            &[]
        };
        Some(UnmanagedObjects {
            service: service.clone(),
            targets,
            pods: pods.clone(),
            secrets,
            workloads: watches.workloads(namespace, pods_with_workloads),
            lease: self.shared.records.lease(),
            probes,
        })
    }

    /// Whether the tasks of a Certificate or of a labelled Service look after the Secret's Pods. A
    /// label does nothing until the Secret consents, and until then the webhook is assisted.
    fn is_kept_by_certkeel(&self, service: &Service, secret: &Secret) -> bool {
        let name = NamespacedName::new(&self.name.namespace, &secret.metadata.name);
        let labelled = self.labelled_secrets.borrow();
        let is_kept_for_neighbour = labelled.iter().any(|(other, secret_name)| {
            other.namespace == name.namespace
                && *secret_name == name.name
                && secret.consents_to(&other.name)
        });
        // The label may be for another controller.
        let is_kept_for_service = service.is_managed() && secret.consents_to(&self.name.name);
        is_kept_for_service
            || is_kept_for_neighbour
            || self.certificate_secrets.borrow().contains(&name)
    }

    async fn wake(&self, pod: &str) -> Result<(), ApiError> {
        let NamespacedName {
            namespace,
            name: service,
        } = self.name;
        let result = pods::wake(&self.controller.api, namespace, pod).await;
        match &result {
            Ok(()) => tracing::info!(
                namespace,
                service,
                "woke Pod {pod}, whose Secret has a new leaf"
            ),
            Err(error) => tracing::warn!(namespace, service, "Pod {pod} cannot be woken: {error}"),
        }
        result
    }

    async fn restart(&mut self, service: &Arc<Service>, workload: &WorkloadId, mark: &str) {
        let api = &self.controller.api;
        let result = restart(api, &self.name.namespace, workload, mark).await;
        if result.is_ok() {
            let message = format!("restarted {workload}, whose Pods did not load the new leaf");
            tracing::info!(
                namespace = self.name.namespace,
                service = self.name.name,
                "{message}"
            );
            let subject = EventSubject::Service(service.clone());
            let (recorder, send_events) =
                Recorder::new(api.clone(), subject, self.controller.pod_name.clone());
            let reason = EventKind::WorkloadRestarted.name().into();
            recorder.record(NewEvent {
                reason,
                message,
                warning: false,
                once_for: None,
            });
            // The task ends once it has sent what the dropped recorder had queued.
            tokio::spawn(send_events);
        }
        if let Some(restarter) = &mut self.planner.restarter {
            restarter.started(workload, result, api.now());
        }
    }
}
