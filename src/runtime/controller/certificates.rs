//! `--certificates`: follows cert-manager's objects, and keeps the tasks and the status of each in step.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, task::JoinSet};
use tracing::Instrument;

use super::{Controller, chores::WriteQueue, webhook};
use crate::{
    clock::{NextWake, Now},
    cluster::{
        catalog::Catalog,
        events::{EventSubject, Recorder},
        watch_cache::WatchCache,
        webhook_watcher::WebhookWatcher,
    },
    model::{
        assigned::{AssignedCertificate, AssignedObjects},
        cert_manager::CertManagerObject,
        kind::{Kind, Query},
        lease,
        lease::Lease,
        name::NamespacedName,
        pending_write::PendingWrite,
        report::Report,
        secret::Secret,
        service::Service,
        target_object::Targets,
        watched::Watched,
    },
    plan::certificates::{
        crds,
        injection::assign_targets,
        objects::{CertificateObjects, WatchedSecret},
        presence,
        resolve::{Resolution, Resolutions, resolve},
        scope::CertificateScope,
        status::StatusPlanner,
    },
    runtime::{
        channel::publish,
        health::{Health, Metrics},
    },
    settings::WebhookSpec,
};

/// What the health port says of this part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    StandingBack(String),
    Serving,
}

struct Directory<'a> {
    controller: &'a Arc<Controller>,
    scope: CertificateScope,
    changed: Arc<Notify>,
    catalog: Arc<Catalog>,
    their_leases: Arc<WatchCache<Lease>>,
    /// Empty while it stands back, or the CRDs are missing.
    resources: Vec<Arc<WatchCache<CertManagerObject>>>,
    secrets: BTreeMap<NamespacedName, Arc<WatchCache<Secret>>>,
    services: BTreeMap<NamespacedName, Arc<WatchCache<Service>>>,
    running: BTreeMap<NamespacedName, Running>,
}

/// Its tasks end when it is dropped.
struct Running {
    watcher: Arc<WebhookWatcher>,
    health: Arc<Health>,
    _tasks: JoinSet<()>,
}

/// It never ends.
pub async fn run(controller: Arc<Controller>, scope: CertificateScope) {
    let controller = &controller;
    let (
        Controller {
            api,
            stores,
            candidate,
            ..
        },
        changed,
    ) = (&**controller, Arc::new(Notify::new()));
    let mut directory = Directory {
        catalog: Arc::new(Catalog::watch(stores, &scope.namespaces, &changed)),
        their_leases: stores.watch(
            Kind::LEASE
                .cluster_wide()
                .named("", lease::CERT_MANAGER)
                .query(),
            &changed,
        ),
        controller,
        scope,
        changed: changed.clone(),
        resources: Vec::new(),
        secrets: BTreeMap::new(),
        services: BTreeMap::new(),
        running: BTreeMap::new(),
    };
    let (mut chores, mut standings) = (WriteQueue::default(), candidate.standing.subscribe());
    loop {
        let (now, had_tenure) = (api.now(), standings.borrow().tenure.is_some());
        let mut next_wake = NextWake::new(now);
        let wanted = directory.reconcile(now, &mut next_wake);
        chores.send(api, wanted, &mut next_wake);
        let healths = directory.running.iter().map(|(place, running)| {
            (
                (place.namespace.clone(), place.name.clone()),
                running.health.clone(),
            )
        });
        controller.certificates.send_replace(healths.collect());
        // Changes come in bursts, and one pass takes them all. With many objects, passes must leave time for the rest.
        tokio::time::sleep((api.now().mono - now.mono).max(Duration::from_millis(5)) * 2).await;
        tokio::select! {
            () = changed.notified() => {}
            () = chores.finished(api) => {}
            _ = async { standings.wait_for(|it| it.tenure.is_some() != had_tenure).await.is_ok() } => {}
            () = api.sleep_until(next_wake.at()) => {}
        }
    }
}

impl Directory<'_> {
    fn reconcile(&mut self, now: Now, next_wake: &mut NextWake) -> Vec<PendingWrite> {
        let Some(targets) = self
            .catalog
            .targets()
            .filter(|_| self.their_leases.listing().has_answered())
        else {
            return Vec::new();
        };
        if let Some(why) = self.why_stand_back(&targets, next_wake) {
            self.let_go(State::StandingBack(why));
            return Vec::new();
        }
        let missing = crds::missing_from(&targets);
        if !missing.is_empty() {
            self.let_go(State::Starting);
            return missing;
        }
        let Some(objects) = self.read(targets) else {
            return Vec::new();
        };
        self.enter(State::Serving);
        let resolved = resolve(&objects, &self.scope);
        let mut chores = self.keep_running(&objects, &resolved, now, next_wake);
        if !self.controller.candidate.is_leading(&self.controller.api) {
            return Vec::new();
        }
        let mut judge = StatusPlanner {
            objects: &objects,
            scope: &self.scope,
            next_wake,
            now: now.wall,
        };
        chores.extend(
            objects
                .issuers
                .values()
                .filter_map(|issuer| judge.issuer(issuer)),
        );
        for (resource, (place, outcome)) in objects.certificates.values().zip(&resolved) {
            let report = self
                .running
                .get(place)
                .map_or_else(Report::default, |it| it.health.report.borrow().clone());
            chores.extend(judge.certificate(resource, outcome, &report));
        }
        chores
    }

    fn why_stand_back(&self, targets: &Targets, next_wake: &mut NextWake) -> Option<String> {
        let listing = self.their_leases.listing();
        let leases = listing.last_seen().unwrap_or_default();
        let fault = listing
            .watch_error
            .clone()
            .or_else(|| self.catalog.webhook_configurations_watch_error());
        presence::why_stand_back(
            targets,
            &leases.iter().map(Arc::as_ref).collect::<Vec<_>>(),
            fault,
            next_wake,
        )
    }

    fn let_go(&mut self, state: State) {
        self.running.clear();
        self.resources.clear();
        self.secrets.clear();
        self.services.clear();
        self.enter(state);
    }

    fn enter(&self, state: State) {
        match &state {
            _ if self.controller.certificates_state.borrow().as_ref() == Some(&state) => {}
            State::StandingBack(why) => {
                tracing::warn!("certkeel touches no Certificate, since {why}")
            }
            State::Serving => {
                tracing::info!("cert-manager is not installed, so certkeel keeps the Certificates")
            }
            State::Starting => {
                tracing::info!("creating the CRDs of cert-manager.io that the cluster lacks")
            }
        }
        publish(&self.controller.certificates_state, Some(state));
    }

    /// `None` until each kind has been listed. A namespace that cannot be read holds up no other.
    fn read(&mut self, mut targets: Targets) -> Option<CertificateObjects> {
        let (stores, changed) = (&self.controller.stores, &self.changed);
        if self.resources.is_empty() {
            let namespaced = [Kind::ISSUER, Kind::CERTIFICATE]
                .map(|kind| Query::in_each(kind, &self.scope.namespaces));
            let queries =
                std::iter::once(Kind::CLUSTER_ISSUER.everywhere()).chain(namespaced.concat());
            self.resources = queries.map(|query| stores.watch(query, changed)).collect();
        }
        targets.retain(|_, target| target.object.source.is_some());
        let mut objects = CertificateObjects {
            targets,
            ..CertificateObjects::default()
        };
        let mut without_issuers = Vec::new();
        for store in &self.resources {
            let (
                Query {
                    kind, namespace, ..
                },
                listing,
            ) = (&store.query, store.listing());
            let Some(found) = listing.last_seen() else {
                listing
                    .watch_error
                    .as_ref()
                    .filter(|fault| fault.is_refusal() && namespace.is_some())?;
                without_issuers.push(namespace);
                continue;
            };
            let place = |it: Arc<CertManagerObject>| {
                (
                    NamespacedName::new(&it.metadata.namespace, &it.metadata.name),
                    it,
                )
            };
            match *kind {
                Kind::CERTIFICATE if without_issuers.contains(&namespace) => {}
                Kind::CERTIFICATE => objects.certificates.extend(found.into_iter().map(place)),
                _ => objects.issuers.extend(found.into_iter().map(place)),
            }
        }
        self.secrets = self.follow(
            Kind::SECRET,
            objects.secrets_to_read(&self.scope),
            &self.secrets,
        );
        for (place, store) in &self.secrets {
            let listing = store.listing();
            objects.secrets.insert(
                place.clone(),
                WatchedSecret {
                    secret: listing.single(),
                    watch_error: listing.watch_error.clone(),
                },
            );
        }
        Some(objects)
    }

    fn follow<T: Watched>(
        &self,
        kind: Kind,
        places: impl IntoIterator<Item = NamespacedName>,
        open: &BTreeMap<NamespacedName, Arc<WatchCache<T>>>,
    ) -> BTreeMap<NamespacedName, Arc<WatchCache<T>>> {
        let mut stores = BTreeMap::new();
        for place in places {
            let start = || {
                self.controller.stores.watch(
                    kind.named(&place.namespace, &place.name).query(),
                    &self.changed,
                )
            };
            let store = open.get(&place).cloned().unwrap_or_else(start);
            stores.insert(place, store);
        }
        stores
    }

    /// Returns the writes to bundles that fall to no Certificate.
    fn keep_running(
        &mut self,
        objects: &CertificateObjects,
        resolved: &Resolutions,
        now: Now,
        next_wake: &mut NextWake,
    ) -> Vec<PendingWrite> {
        let mut injection = assign_targets(objects, resolved, next_wake, now.wall);
        let called = injection
            .by_certificate
            .iter()
            .flat_map(|(certificate, part)| {
                part.services
                    .iter()
                    .map(|service| NamespacedName::new(&certificate.namespace, service))
            });
        self.services = self.follow(Kind::SERVICE, called, &self.services);
        let mut before = std::mem::take(&mut self.running);
        for (resource, (place, outcome)) in objects.certificates.values().zip(resolved) {
            let Resolution::Accepted(order) = outcome else {
                continue;
            };
            let part = injection.by_certificate.remove(place).unwrap_or_default();
            let stores = part.services.into_iter().filter_map(|name| {
                self.services
                    .get(&NamespacedName::new(&place.namespace, name))
            });
            let share = AssignedObjects::new(
                stores
                    .filter_map(|store| store.listing().last_seen()?.pop())
                    .collect(),
                part.targets,
                Some(AssignedCertificate {
                    resource: resource.clone(),
                    family: order.family.clone(),
                }),
            );
            let spec = order.webhook_spec(&self.scope);
            let running = match before
                .remove(place)
                .filter(|running| *running.watcher.spec == spec)
            {
                Some(running) => {
                    running.watcher.assign(share);
                    running
                }
                None => self.start(resource, spec, share),
            };
            self.running.insert(place.clone(), running);
        }
        injection.copies
    }

    fn start(
        &self,
        resource: &CertManagerObject,
        spec: WebhookSpec,
        share: AssignedObjects,
    ) -> Running {
        let Controller { api, pod_name, .. } = &**self.controller;
        let span = tracing::info_span!("certificate", namespace = %spec.namespace, certificate = %spec.owner.name());
        let subject = EventSubject::Other(resource.as_reference(Kind::CERTIFICATE));
        let (recorder, recording) = Recorder::new(api.clone(), subject, pod_name.clone());
        let health = Arc::new(Health::new(Metrics::new(api), recorder));
        let mut tasks = JoinSet::new();
        tasks.spawn(recording.instrument(span.clone()));
        let (mut reports, changed) = (health.report.subscribe(), self.changed.clone());
        tasks.spawn(async move {
            while reports.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        let watcher = WebhookWatcher::for_controller(
            self.controller.stores.clone(),
            Arc::new(spec),
            self.catalog.clone(),
            share,
        );
        webhook::serve(self.controller, &watcher, &health, &mut tasks, span);
        Running {
            watcher,
            health,
            _tasks: tasks,
        }
    }
}
