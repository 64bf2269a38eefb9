//! The reconciler for `--certificates`. It starts and stops the tasks of each Certificate, and
//! writes the status of Certificates and Issuers. `plan::certificates` has the decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Notify;

use super::{
    certificate_watches::CertificateWatches,
    shared::{CertificatesPhase, Controller},
    tasks::WebhookTasks,
    write_queue::WriteQueue,
};
use crate::{
    clock::{NextWake, Now, Unix},
    cluster::{catalog::Catalog, events::EventSubject, watch_cache::WatchCache},
    model::{
        assigned::AssignedObjects,
        cert_manager::CertManagerObject,
        kind::Kind,
        lease::{self, Lease},
        name::NamespacedName,
        pending_write::PendingWrite,
        report::Report,
        target_object::Targets,
    },
    plan::certificates::{
        api_server_ca, claims, crds, health,
        injection::{self, CalledServices, Injection},
        objects::CertificateObjects,
        presence,
        resolve::{Resolution, Resolutions, accepted, resolve},
        scope::CertificateScope,
        status::StatusPlanner,
    },
    runtime::channel::{publish, wait_until},
    settings::WebhookSpec,
};

/// Changes come in bursts, and after this pause one pass takes them all.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// A pass grows with the number of objects. Pausing this many times as long as it took leaves two
/// thirds of the thread to the other tasks.
const PAUSE_FACTOR: u32 = 2;

struct CertificateReconciler<'a> {
    controller: &'a Arc<Controller>,
    scope: CertificateScope,
    /// Every watch of this reconciler notifies it, and so does each Certificate's new report.
    changed: Arc<Notify>,
    catalog: Arc<Catalog>,
    /// cert-manager's own Leases, which show whether it runs.
    cert_manager_leases: Arc<WatchCache<Lease>>,
    /// When this process last stood back from all Certificates, or 0.
    cert_manager_seen_at: Unix,
    /// It is `None` while the CRDs are missing.
    watches: Option<CertificateWatches>,
    running: BTreeMap<NamespacedName, WebhookTasks>,
    logged_warnings: BTreeSet<String>,
}

/// Reconciles whenever anything changes. It never returns.
pub async fn run(controller: Arc<Controller>, scope: CertificateScope) {
    let api = &controller.api;
    let changed = Arc::new(Notify::new());
    let mut reconciler = CertificateReconciler::new(&controller, scope, &changed);
    let mut writes = WriteQueue::default();
    let mut elections = controller.candidate.state.subscribe();
    let mut labelled_secrets = controller.labelled_secrets.subscribe();
    loop {
        let now = api.now();
        let was_leading = elections.borrow().leadership.is_some();
        let mut next_wake = NextWake::new(now);
        let wanted = reconciler.reconcile(now, &mut next_wake);
        writes.send(api, wanted, &mut next_wake);
        reconciler.publish_outputs();

        let duration = api.now().mono - now.mono;
        tokio::time::sleep(MIN_PAUSE.max(PAUSE_FACTOR * duration)).await;
        let leadership_changed = wait_until(&mut elections, |election| {
            election.leadership.is_some() != was_leading
        });
        tokio::select! {
            () = changed.notified() => {}
            _ = labelled_secrets.changed() => {}
            () = writes.wait_for_results(api) => {}
            () = leadership_changed => {}
            () = api.sleep_until(next_wake.at()) => {}
        }
    }
}

impl<'a> CertificateReconciler<'a> {
    fn new(
        controller: &'a Arc<Controller>,
        scope: CertificateScope,
        changed: &Arc<Notify>,
    ) -> Self {
        let caches = &controller.caches;
        let lease_in_any_namespace = Kind::LEASE.cluster_wide().named("", lease::CERT_MANAGER);
        Self {
            controller,
            changed: changed.clone(),
            catalog: Arc::new(Catalog::watch(caches, &scope.namespaces, changed)),
            cert_manager_leases: caches.watch(lease_in_any_namespace.query(), changed),
            cert_manager_seen_at: 0,
            scope,
            watches: None,
            running: BTreeMap::new(),
            logged_warnings: BTreeSet::new(),
        }
    }

    /// Returns all writes that are still to be made, other than those of the Certificates' tasks.
    fn reconcile(&mut self, now: Now, next_wake: &mut NextWake) -> Vec<PendingWrite> {
        let Some(targets) = self.catalog.targets() else {
            return Vec::new();
        };
        if !self.cert_manager_leases.listing().has_answered() {
            return Vec::new();
        }
        let leases = self
            .cert_manager_leases
            .listing()
            .last_seen()
            .unwrap_or_default();
        let leases: Vec<&Lease> = leases.iter().map(Arc::as_ref).collect();
        let why_stand_back = self.why_stand_back(&targets, &leases, next_wake);
        let was_standing_back = matches!(
            *self.controller.certificates_phase.borrow(),
            Some(CertificatesPhase::StandingBack(_))
        );
        if was_standing_back {
            self.cert_manager_seen_at = now.wall;
        }
        let crds_to_create = crds::missing_from(&targets);
        if !crds_to_create.is_empty() {
            self.watches = None;
        } else if self.watches.is_none() {
            let caches = &self.controller.caches;
            self.watches = Some(CertificateWatches::open(caches, &self.scope, &self.changed));
        }
        if let Some(reason) = why_stand_back {
            self.stop_serving(CertificatesPhase::StandingBack(reason), next_wake);
            return Vec::new();
        }
        let Some(watches) = &mut self.watches else {
            self.stop_serving(CertificatesPhase::Starting, next_wake);
            return crds_to_create;
        };

        let Some(mut objects) = watches.read(&self.scope, targets) else {
            return Vec::new();
        };
        objects.labelled_services = self.controller.labelled_secrets.borrow().clone();
        objects.cert_manager_seen_at = self.cert_manager_seen_at;
        let mut resolutions = resolve(&objects, &self.scope);
        presence::stand_back_in_namespaces(&mut resolutions, &leases, next_wake);
        let claims = claims::find(&objects, &resolutions);
        let services = watches.read_services(injection::services_to_read(&claims));
        let mut injection = injection::assign(&claims, &objects, &services, next_wake);
        self.set_phase(CertificatesPhase::Serving);
        self.update_tasks(&objects, &resolutions, &services, &mut injection);
        let secrets = accepted(&resolutions).map(|certificate| certificate.secret.clone());
        publish(&self.controller.certificate_secrets, secrets.collect());
        publish(
            &self.controller.labelled_entry_ownership,
            injection.by_labelled_service,
        );

        if !self.controller.is_leading() {
            return Vec::new();
        }
        let health = health::of_all(&objects, &resolutions, next_wake);
        publish(&self.controller.certificate_health, health);
        self.log_new_warnings(&objects);
        // These are the bundles that no Certificate's tasks fill.
        let mut writes = injection.copies;
        writes.extend(api_server_ca::events(&objects.targets, &self.scope));
        writes.extend(self.status_writes(&objects, &resolutions, now, next_wake));
        writes
    }

    fn why_stand_back(
        &self,
        targets: &Targets,
        leases: &[&Lease],
        next_wake: &mut NextWake,
    ) -> Option<String> {
        let lease_error = self.cert_manager_leases.listing().watch_error.clone();
        let watch_error = lease_error.or_else(|| self.catalog.webhook_configurations_watch_error());
        let resource_namespace = &self.scope.resource_namespace;
        presence::why_stand_back(targets, leases, resource_namespace, watch_error, next_wake)
    }

    /// The metrics go on, since a cert-manager that is installed may renew nothing.
    fn stop_serving(&mut self, phase: CertificatesPhase, next_wake: &mut NextWake) {
        self.running.clear();
        publish(&self.controller.certificate_secrets, BTreeSet::new());
        publish(&self.controller.labelled_entry_ownership, BTreeMap::new());
        let objects = self
            .watches
            .as_mut()
            .and_then(CertificateWatches::read_without_secrets);
        let health = health::of_all(&objects.unwrap_or_default(), &Resolutions::new(), next_wake);
        publish(&self.controller.certificate_health, health);
        self.set_phase(phase);
    }

    /// Logs each annotation that is not followed and each object that is past a limit, once.
    fn log_new_warnings(&mut self, objects: &CertificateObjects) {
        let mut warnings = BTreeSet::new();
        for (id, target) in &objects.targets {
            warnings.extend(api_server_ca::warning(id, &target.object));
        }
        for (kind, resources) in [
            ("Certificate", &objects.certificates),
            ("Issuer", &objects.issuers),
        ] {
            for (name, resource) in resources {
                if let Err(refusal) = resource.check_limits() {
                    warnings.insert(format!(
                        "{kind} {name} is not served, since {}",
                        refusal.message
                    ));
                }
            }
        }
        for warning in warnings.difference(&self.logged_warnings) {
            tracing::warn!("{warning}");
        }
        self.logged_warnings = warnings;
    }

    /// Also logs the phase, if it has changed.
    fn set_phase(&self, phase: CertificatesPhase) {
        let channel = &self.controller.certificates_phase;
        if channel.borrow().as_ref() == Some(&phase) {
            return;
        }
        match &phase {
            CertificatesPhase::Starting => {
                tracing::info!("creating the CRDs of cert-manager.io that the cluster lacks");
            }
            CertificatesPhase::StandingBack(reason) => {
                tracing::warn!("certkeel touches no Certificate, since {reason}");
            }
            CertificatesPhase::Serving => {
                tracing::info!("cert-manager is not installed, so certkeel keeps the Certificates");
            }
        }
        publish(channel, Some(phase));
    }

    /// Afterwards each accepted Certificate has tasks for its current spec, and no other has any.
    fn update_tasks(
        &mut self,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
        services: &CalledServices,
        injection: &mut Injection,
    ) {
        // The tasks that are left in this map are stopped when it is dropped.
        let mut running_before = std::mem::take(&mut self.running);
        for (name, resource) in &objects.certificates {
            let Some(Resolution::Accepted(accepted)) = resolutions.get(name) else {
                continue;
            };
            let assigned = injection.objects_for(accepted, objects, services);
            let spec = accepted.webhook_spec(&self.scope);
            let tasks = match running_before.remove(name) {
                Some(tasks) if tasks.serves(&spec) => {
                    tasks.assign(assigned);
                    tasks
                }
                _ => self.start_tasks(resource, spec, assigned),
            };
            self.running.insert(name.clone(), tasks);
        }
    }

    fn start_tasks(
        &self,
        resource: &CertManagerObject,
        spec: WebhookSpec,
        objects: AssignedObjects,
    ) -> WebhookTasks {
        let namespace = &resource.metadata.namespace;
        let name = &resource.metadata.name;
        let span = tracing::info_span!("certificate", namespace = %namespace, certificate = %name);
        let subject = EventSubject::Other(resource.as_reference(Kind::CERTIFICATE));
        let mut tasks = WebhookTasks::new(self.controller, namespace, subject, span);

        // The Certificate's status is made from the report, so a new report needs a new pass.
        let mut reports = tasks.outputs.state.report.subscribe();
        let changed = self.changed.clone();
        tasks.spawn(async move {
            while reports.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        tasks.serve(self.controller, &self.catalog, spec, objects);
        tasks
    }

    fn status_writes(
        &self,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
        now: Now,
        next_wake: &mut NextWake,
    ) -> Vec<PendingWrite> {
        let mut planner = StatusPlanner {
            objects,
            scope: &self.scope,
            next_wake,
            now: now.wall,
        };
        let mut writes = Vec::new();
        for issuer in objects.issuers.values() {
            writes.extend(planner.issuer(issuer));
        }
        for (name, certificate) in &objects.certificates {
            let Some(resolution) = resolutions.get(name) else {
                continue;
            };
            let report = match self.running.get(name) {
                Some(tasks) => tasks.outputs.state.report.borrow().clone(),
                None => Report::default(),
            };
            writes.extend(planner.certificate(certificate, resolution, &report));
        }
        writes
    }

    fn publish_outputs(&self) {
        let mut by_certificate = BTreeMap::new();
        for (name, tasks) in &self.running {
            by_certificate.insert(name.clone(), tasks.outputs.clone());
        }
        self.controller.certificates.send_replace(by_certificate);
    }
}
