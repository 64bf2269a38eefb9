//! The reconciler for labelled Services. It gives each an [`Assignment`], and starts and stops
//! their tasks to match.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{
    service_tasks::ServiceTasks,
    service_watches::{NotRead, ServiceWatches},
    shared::Controller,
};
use crate::{
    api_error::ApiErrorKind,
    clock::NextWake,
    cluster::catalog::Catalog,
    model::{
        assigned::AssignedObjects,
        entry_ownership::EntryOwnership,
        known::Known,
        lease,
        name::NamespacedName,
        problem::{Cause, Problem},
        service::Service,
        target_object::Targets,
    },
    plan::services::{
        assign::{Assignment, assign},
        labelled::LabelledService,
        other_controller,
    },
    runtime::{channel::publish, watch_log::WatchLog},
    settings::{Flags, flags},
};

/// Changes come in bursts, and after this pause one pass takes them all.
const MIN_PAUSE: Duration = Duration::from_millis(5);
/// A pass grows with the number of Services. Pausing this many times as long as it took leaves
/// nine tenths of the thread to the webhooks' tasks.
const PAUSE_FACTOR: u32 = 9;

struct ServiceReconciler<'a> {
    controller: &'a Arc<Controller>,
    catalog: Arc<Catalog>,
    /// Every watch of this reconciler notifies it.
    changed: Arc<Notify>,
    /// The controller's defaults, and the flag that marks a spec as the controller's.
    defaults: Flags,
    watches: BTreeMap<NamespacedName, ServiceWatches>,
    running: BTreeMap<NamespacedName, ServiceTasks>,
}

/// The labelled Services and the targets that call them, as one pass sees them.
struct CatalogContents {
    services: BTreeMap<NamespacedName, Arc<Service>>,
    /// The key is the `namespace/name` of the Service that the targets call.
    targets: BTreeMap<String, Targets>,
    entry_ownership: BTreeMap<NamespacedName, EntryOwnership>,
}

type Assignments = BTreeMap<NamespacedName, Assignment>;

/// Reconciles whenever `changed` is notified. It never returns.
pub async fn run(controller: &Arc<Controller>, catalog: Arc<Catalog>, changed: Arc<Notify>) {
    let mut defaults = controller.defaults.clone();
    flags::CONTROLLER.write(&mut defaults, Some(&controller.namespace));
    let mut reconciler = ServiceReconciler {
        controller,
        catalog,
        changed,
        defaults,
        watches: BTreeMap::new(),
        running: BTreeMap::new(),
    };
    let mut watch_log = WatchLog::default();
    let mut entry_ownership = controller.labelled_entry_ownership.subscribe();
    loop {
        let began = Instant::now();
        let mut next_wake = NextWake::new(controller.api.now());
        reconciler.reconcile(&mut next_wake);
        watch_log.update(reconciler.catalog.watch_errors().first());
        tokio::time::sleep(MIN_PAUSE + PAUSE_FACTOR * began.elapsed()).await;
        tokio::select! {
            () = reconciler.changed.notified() => {}
            _ = entry_ownership.changed() => {}
            () = controller.api.sleep_until(next_wake.at()) => {}
        }
    }
}

impl ServiceReconciler<'_> {
    fn reconcile(&mut self, next_wake: &mut NextWake) {
        let Some(contents) = CatalogContents::read(&self.catalog, self.controller) else {
            return;
        };
        let services = &contents.services;
        self.watches.retain(|name, _| services.contains_key(name));
        self.running.retain(|name, tasks| {
            let service = services.get(name);
            service.is_some_and(|service| tasks.is_for(service))
        });

        let mut assignments = self.assign_readable_services(&contents, next_wake);
        self.withhold_incomplete_groups(&mut assignments, &contents);
        for (name, service) in services {
            // A Service without a new assignment keeps the one that it has.
            let present = self.running.get(name).map(|tasks| &tasks.assignment);
            let Some(assignment) = assignments.get(name).or(present).cloned() else {
                continue;
            };
            let objects = contents.objects_of(name, &assignment);
            self.carry_out(name, service, assignment, objects);
        }
        self.publish_outputs();
    }

    /// Leaves out the Services whose Pods, Secrets or Leases have not been read.
    fn assign_readable_services(
        &mut self,
        contents: &CatalogContents,
        next_wake: &mut NextWake,
    ) -> Assignments {
        let mut assignments = Assignments::new();
        let mut by_namespace = BTreeMap::<&str, Vec<LabelledService>>::new();
        for (name, service) in &contents.services {
            let is_called = contents.targets_calling(name).is_some();
            let watches = self.watches.entry(name.clone()).or_default();
            let read = watches.read(
                self.controller,
                &self.catalog,
                &self.changed,
                service,
                is_called,
            );
            match read {
                Ok(labelled) => {
                    let in_namespace = by_namespace.entry(&name.namespace).or_default();
                    in_namespace.push(labelled);
                }
                Err(NotRead::Failed(error))
                    if error.is_refusal() && !self.running.contains_key(name) =>
                {
                    let message = format!(
                        "the controller cannot read the Service's Pods or Secrets: {error}"
                    );
                    let cause = match error.kind {
                        ApiErrorKind::PastLimit => Cause::LimitExceeded,
                        _ => Cause::PermissionsLost,
                    };
                    let problem = Problem::new(cause, &name.name, message);
                    assignments.insert(name.clone(), Assignment::Wait(problem));
                }
                Err(_) => {}
            }
        }

        // The Services of one namespace are assigned together, since they may share a Secret.
        for (namespace, services) in by_namespace {
            let mut by_name = assign(&services, &self.defaults);
            for labelled in &services {
                if let Some(assignment) = by_name.remove(labelled.name()) {
                    let left = self.leave_to_other_controller(labelled, &assignment, next_wake);
                    let name = NamespacedName::new(namespace, labelled.name());
                    assignments.insert(name, left.unwrap_or(assignment));
                }
            }
        }
        assignments
    }

    fn leave_to_other_controller(
        &self,
        labelled: &LabelledService,
        assignment: &Assignment,
        next_wake: &mut NextWake,
    ) -> Option<Assignment> {
        let other_namespace = other_controller::other_controller_namespace(
            &labelled.service,
            &self.controller.namespace,
        )?;
        let lease = match self.catalog.leases_of(&other_namespace, lease::CONTROLLER) {
            Some(mut leases) => leases.pop().map_or(Known::Absent, Known::Present),
            None => Known::Unread,
        };
        other_controller::yield_to(&other_namespace, &lease, labelled, assignment, next_wake)
    }

    /// While one of the Services that share a leaf has no new assignment, none of them gets one.
    /// Otherwise the leaf would lose that Service's name.
    fn withhold_incomplete_groups(
        &self,
        assignments: &mut Assignments,
        contents: &CatalogContents,
    ) {
        for (name, tasks) in &self.running {
            let Assignment::Serve(spec, _) = &tasks.assignment else {
                continue;
            };
            let group: Vec<NamespacedName> = spec
                .services()
                .map(|service| NamespacedName::new(&name.namespace, service))
                .collect();
            let is_incomplete = group.iter().any(|service| {
                contents.services.contains_key(service) && !assignments.contains_key(service)
            });
            if is_incomplete {
                assignments.retain(|service, _| !group.contains(service));
            }
        }
    }

    fn carry_out(
        &mut self,
        name: &NamespacedName,
        service: &Arc<Service>,
        assignment: Assignment,
        objects: AssignedObjects,
    ) {
        if let Some(tasks) = self.running.get_mut(name)
            && tasks.can_carry_out(&assignment)
        {
            tasks.update(assignment, objects);
            return;
        }
        let tasks =
            ServiceTasks::start(self.controller, &self.catalog, service, assignment, objects);
        self.running.insert(name.clone(), tasks);
    }

    fn publish_outputs(&self) {
        let mut by_service = BTreeMap::new();
        let mut secrets = BTreeMap::new();
        for (name, tasks) in &self.running {
            if let Assignment::Serve(spec, _) = &tasks.assignment {
                for service in spec.services() {
                    secrets.insert(
                        NamespacedName::new(&name.namespace, service),
                        spec.secret.clone(),
                    );
                }
            }
            if let Some(outputs) = tasks.outputs() {
                by_service.insert(name.clone(), outputs);
            }
        }
        self.controller.services.send_replace(Some(by_service));
        publish(&self.controller.labelled_secrets, secrets);
    }
}

impl CatalogContents {
    /// `None` until the targets have been listed.
    fn read(catalog: &Catalog, controller: &Controller) -> Option<Self> {
        let targets = catalog.targets_by_service()?;
        let mut services = BTreeMap::new();
        for service in catalog.services() {
            if !service.is_terminating() {
                let name = NamespacedName::new(&service.metadata.namespace, &service.metadata.name);
                services.insert(name, service);
            }
        }
        let entry_ownership = controller.labelled_entry_ownership.borrow().clone();
        Some(Self {
            services,
            targets,
            entry_ownership,
        })
    }

    fn targets_calling(&self, service: &NamespacedName) -> Option<&Targets> {
        let NamespacedName { namespace, name } = service;
        self.targets.get(&format!("{namespace}/{name}"))
    }

    /// The Service itself, those that share its leaf, and the targets that call any of them.
    fn objects_of(&self, name: &NamespacedName, assignment: &Assignment) -> AssignedObjects {
        let mut group = vec![name.clone()];
        if let Assignment::Serve(spec, _) = assignment {
            for other in &spec.shared_with {
                group.push(NamespacedName::new(&name.namespace, other));
            }
        }
        let mut objects = AssignedObjects::default();
        for name in &group {
            if let Some(service) = self.services.get(name) {
                objects.services.push(service.clone());
                let known = Known::Present(service.clone());
                objects.called_services.insert(name.name.clone(), known);
            }
            if let Some(targets) = self.targets_calling(name) {
                objects.targets.extend(targets.clone());
            }
            if let Some(entry_ownership) = self.entry_ownership.get(name) {
                Arc::make_mut(&mut objects.entry_ownership).merge(entry_ownership);
            }
        }
        objects
    }
}
