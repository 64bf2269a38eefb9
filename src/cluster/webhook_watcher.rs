//! Holds the watches that one webhook needs, and publishes a new view whenever one of them changes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, watch};

#[cfg(feature = "cli")]
use super::catalog::Catalog;
use super::{
    mutex::lock,
    watch_cache::{WatchCache, WatchCaches},
};
#[cfg(feature = "cli")]
use crate::model::assigned::AssignedObjects;
use crate::{
    model::{
        kind::{Kind, Query, Selector},
        known::Known,
        lease::{self, Lease},
        pod::PodInfo,
        secret::Secret,
        service::Service,
        target_object::TargetObject,
        view::{View, project},
        watched::Watched,
        watched_objects::{AssignedCertificate, WatchError, WatchedObjects},
        workload::{Workload, WorkloadId},
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

/// The source of one webhook's [`View`]s. New views come only while [`run`](Self::run) is polled.
pub struct WebhookWatcher {
    pub spec: Arc<WebhookSpec>,
    caches: Arc<WatchCaches>,
    /// Notified by every cache in `watches`.
    changed: Arc<Notify>,
    /// `None` once the watcher is closed.
    watches: Mutex<Option<WebhookWatches>>,
    views: watch::Sender<Arc<View>>,
}

/// The caches that a view is made from. Dropping one ends its watch, unless others share it.
struct WebhookWatches {
    serving_secret: Arc<WatchCache<Secret>>,
    services_and_targets: ObjectSource,
    leader: Option<LeaderWatches>,
}

/// Where the Services and the targets come from.
enum ObjectSource {
    /// A replica or a command watches each object by name.
    Named(NamedWatches),
    /// The controller watches the whole cluster, and assigns each webhook its objects.
    #[cfg(feature = "cli")]
    Assigned {
        catalog: Arc<Catalog>,
        objects: AssignedObjects,
    },
}

struct NamedWatches {
    lease: Arc<WatchCache<Lease>>,
    /// The Services that the leaf serves, with their names. The webhook's own is the first.
    services: Vec<(String, Arc<WatchCache<Service>>)>,
    own_pod: Option<Arc<WatchCache<PodInfo>>>,
    targets: BTreeMap<TargetId, Arc<WatchCache<TargetObject>>>,
    /// The Certificate that a command has found behind the Service.
    certificate: Option<AssignedCertificate>,
}

/// What only a leader watches. A follower never holds a CA's key.
#[derive(Default)]
struct LeaderWatches {
    ca_secret: Option<Arc<WatchCache<Secret>>>,
    user_ca: Option<Arc<WatchCache<Secret>>>,
    /// One cache for each Service that has a selector.
    selected_pods: Vec<Arc<WatchCache<PodInfo>>>,
    /// One cache for each called Service. Most of them are among the caches above.
    called_pods: Vec<Arc<WatchCache<PodInfo>>>,
    /// Every Pod of the namespace, only while [`View::needs_namespace_pods`].
    namespace_pods: Option<Arc<WatchCache<PodInfo>>>,
    all_targets: Vec<(TargetKind, Arc<WatchCache<TargetObject>>)>,
    workloads: BTreeMap<WorkloadId, Arc<WatchCache<Workload>>>,
}

impl WebhookWatcher {
    /// Starts the watches that every replica needs. `own_pod` names the Pod that we run in.
    pub fn new(
        caches: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        own_pod: Option<&str>,
    ) -> Arc<Self> {
        let changed = Arc::new(Notify::new());
        let by_name = |kind: Kind, name: &str| kind.named(&spec.namespace, name).query();
        let mut named = NamedWatches {
            lease: caches.watch(lease::object_ref_for(&spec).query(), &changed),
            services: Vec::new(),
            own_pod: None,
            targets: BTreeMap::new(),
            certificate: None,
        };
        for name in spec.services() {
            let cache = caches.watch(by_name(Kind::SERVICE, name), &changed);
            named.services.push((name.clone(), cache));
        }
        if let Some(name) = own_pod {
            named.own_pod = Some(caches.watch(by_name(Kind::POD, name), &changed));
        }
        for id in &spec.targets {
            let cache = caches.watch(by_name(id.kind.into(), &id.name), &changed);
            named.targets.insert(id.clone(), cache);
        }
        Self::start(caches, spec, changed, ObjectSource::Named(named))
    }

    /// A watcher that gets its Services and targets through [`assign`](Self::assign). It does not
    /// listen to the catalog, so a change there makes new views only for the webhooks it concerns.
    #[cfg(feature = "cli")]
    pub fn for_controller(
        caches: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        catalog: Arc<Catalog>,
        objects: AssignedObjects,
    ) -> Arc<Self> {
        let assigned = ObjectSource::Assigned { catalog, objects };
        Self::start(caches, spec, Arc::default(), assigned)
    }

    /// Replaces the objects of a watcher that was made [`for_controller`](Self::for_controller).
    #[cfg(feature = "cli")]
    pub fn assign(&self, next: AssignedObjects) {
        if let Some(watches) = &mut *lock(&self.watches)
            && let ObjectSource::Assigned { objects, .. } = &mut watches.services_and_targets
            && !objects.is_same_as(&next)
        {
            *objects = next;
            self.changed.notify_one();
        }
    }

    /// Gives a command's watcher the Certificate that its spec was made from.
    #[cfg(feature = "cli")]
    pub fn set_certificate(&self, certificate: AssignedCertificate) {
        if let Some(watches) = &mut *lock(&self.watches)
            && let ObjectSource::Named(named) = &mut watches.services_and_targets
        {
            named.certificate = Some(certificate);
        }
        self.publish_view();
    }

    /// Publishes a new view after each change. Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.changed.notified().await;
            self.publish_view();
        }
    }

    /// A receiver that always has the latest view.
    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    /// The latest view.
    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    /// Also watches what a leader plans from: the CA Secrets, the Pods and their workloads.
    pub fn watch_leader_objects(&self) {
        let spec = &self.spec;
        let mut leader = LeaderWatches::default();
        if !spec.signer.is_other_issuer() {
            let secret = Kind::SECRET.named(&spec.namespace, &spec.ca_secret_name());
            leader.ca_secret = Some(self.watch(secret.query()));
        }
        if let Some(name) = spec.signer.user_ca_secret() {
            let namespace = match spec.owner.certificate() {
                Some(certificate) => &certificate.ca_namespace,
                None => &spec.namespace,
            };
            leader.user_ca = Some(self.watch(Kind::SECRET.named(namespace, name).query()));
        }
        self.set_leader_watches(Some(leader));
    }

    /// Also watches every object of these kinds, to find entries that no flag names. It has no
    /// effect unless the leader's objects are watched.
    pub fn watch_all_targets(&self, kinds: &[TargetKind]) {
        if let Some(watches) = &mut *lock(&self.watches)
            && let Some(leader) = &mut watches.leader
        {
            leader.all_targets = kinds
                .iter()
                .map(|kind| (*kind, self.watch(Kind::from(*kind).everywhere())))
                .collect();
        }
        self.publish_view();
    }

    /// Ends the watches that only a leader needs, and publishes a view without their objects.
    pub fn unwatch_leader_objects(&self) {
        self.set_leader_watches(None);
    }

    /// Ends every watch. The last view stays, without the leader's objects.
    pub fn close(&self) {
        self.unwatch_leader_objects();
        *lock(&self.watches) = None;
    }

    /// Lists again the objects that plans are made from. This is for when live reads keep
    /// disagreeing with the watches.
    ///
    /// All webhooks share the controller's watches of targets, and anyone can make a Secret differ by
    /// rewriting it. So of those watches, only that of `target_kind` starts again.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn resync(&self, target_kind: Option<TargetKind>) {
        let Some(watches) = &*lock(&self.watches) else {
            return;
        };
        watches.serving_secret.list_again();
        match &watches.services_and_targets {
            ObjectSource::Named(named) => {
                for (_, service) in &named.services {
                    service.list_again();
                }
                for target in named.targets.values() {
                    target.list_again();
                }
            }
            #[cfg(feature = "cli")]
            ObjectSource::Assigned { catalog, .. } => {
                if let Some(kind) = target_kind {
                    catalog.list_again(kind);
                }
            }
        }
        if let Some(leader) = &watches.leader {
            for secret in leader.ca_secret.iter().chain(&leader.user_ca) {
                secret.list_again();
            }
            for pods in leader.selected_pods.iter().chain(&leader.namespace_pods) {
                pods.list_again();
            }
        }
    }

    fn start(
        caches: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        changed: Arc<Notify>,
        services_and_targets: ObjectSource,
    ) -> Arc<Self> {
        let serving_secret = Kind::SECRET.named(&spec.namespace, &spec.secret);
        let watches = WebhookWatches {
            serving_secret: caches.watch(serving_secret.query(), &changed),
            services_and_targets,
            leader: None,
        };
        let watcher = Self {
            spec,
            caches,
            changed,
            watches: Mutex::new(Some(watches)),
            views: watch::Sender::default(),
        };
        watcher.publish_view();
        Arc::new(watcher)
    }

    fn set_leader_watches(&self, leader: Option<LeaderWatches>) {
        if let Some(watches) = &mut *lock(&self.watches) {
            watches.leader = leader;
        }
        self.publish_view();
    }

    fn publish_view(&self) {
        let Some(watches) = &mut *lock(&self.watches) else {
            return;
        };
        let mut view = self.build_view(watches);
        // The view says whether the namespace's Pods are needed, and they are part of the view. So
        // the view is built again when that watch starts or ends.
        if let Some(leader) = &mut watches.leader {
            let is_needed = view.needs_namespace_pods(&self.spec);
            if is_needed != leader.namespace_pods.is_some() {
                let query = Kind::POD.within(&self.spec.namespace);
                leader.namespace_pods = is_needed.then(|| self.watch(query));
                view = self.build_view(watches);
            }
        }
        self.views.send_replace(Arc::new(view));
    }

    fn build_view(&self, watches: &mut WebhookWatches) -> View {
        let mut inputs = WatchedObjects::default();
        inputs.serving = read_single(&watches.serving_secret, &mut inputs);
        match &watches.services_and_targets {
            ObjectSource::Named(named) => read_named(named, &mut inputs),
            #[cfg(feature = "cli")]
            ObjectSource::Assigned { objects, .. } => objects.add_to(&mut inputs),
        }
        if let Some(leader) = &mut watches.leader {
            self.read_leader_objects(leader, &mut inputs);
        }
        project(&self.spec, inputs, self.view().owner_reference.as_ref())
    }

    /// The order matters: the Services say which Pods to watch, and the Pods say which workloads.
    fn read_leader_objects(&self, leader: &mut LeaderWatches, inputs: &mut WatchedObjects) {
        if let Some(cache) = &leader.ca_secret {
            inputs.ca_secret = read_single(cache, inputs);
        }
        if let Some(cache) = &leader.user_ca {
            inputs.user_ca = read_single(cache, inputs);
        }
        // The new caches are looked up before the old ones are dropped, so a watch that is still
        // needed keeps running.
        leader.selected_pods = self.watch_selected_pods(inputs);
        inputs.selected = read_selected_pods(&leader.selected_pods, inputs);
        leader.called_pods = self.read_called_pods(inputs);
        if let Some(cache) = &leader.namespace_pods {
            inputs.namespace = read_all(cache, inputs).unwrap_or_default();
        }
        for (kind, cache) in &leader.all_targets {
            read_all_targets(*kind, cache, inputs);
        }
        leader.workloads = self.watch_workloads(inputs);
        for (id, cache) in &leader.workloads {
            let workload = read_single(cache, inputs);
            inputs.workloads.insert(id.clone(), workload);
        }
    }

    fn watch_selected_pods(&self, inputs: &WatchedObjects) -> Vec<Arc<WatchCache<PodInfo>>> {
        let other_services = inputs.shared.iter().map(Arc::as_ref);
        let services = inputs.service.get().into_iter().chain(other_services);
        services
            .filter_map(Service::pod_query)
            .map(|query| self.watch(query))
            .collect()
    }

    /// Fills in the Pods behind each called Service, and returns the caches that they come from.
    fn read_called_pods(&self, inputs: &mut WatchedObjects) -> Vec<Arc<WatchCache<PodInfo>>> {
        let mut caches = Vec::new();
        for called in inputs.called_services.values_mut() {
            if let Some(query) = called.service.get().and_then(Service::pod_query) {
                let cache = self.watch::<PodInfo>(query);
                called.pods = cache.listing().all();
                caches.push(cache);
            }
        }
        caches
    }

    fn watch_workloads(
        &self,
        inputs: &WatchedObjects,
    ) -> BTreeMap<WorkloadId, Arc<WatchCache<Workload>>> {
        let mut workloads = BTreeMap::new();
        for pod in inputs.selected.iter().flatten() {
            if let Some(id) = &pod.workload {
                let workload = id.kind.named(&self.spec.namespace, &id.name);
                workloads.insert(id.clone(), self.watch(workload.query()));
            }
        }
        workloads
    }

    fn watch<T: Watched>(&self, query: Query) -> Arc<WatchCache<T>> {
        self.caches.watch(query, &self.changed)
    }
}

fn read_named(named: &NamedWatches, inputs: &mut WatchedObjects) {
    inputs.lease = read_single(&named.lease, inputs);
    inputs.certificate.clone_from(&named.certificate);
    for (index, (name, cache)) in named.services.iter().enumerate() {
        let service = read_single(cache, inputs);
        inputs.add_called_service(name, service.clone());
        if index == 0 {
            inputs.service = service;
        } else if let Known::Present(service) = service {
            inputs.shared.push(service);
        }
    }
    if let Some(cache) = &named.own_pod {
        inputs.own_pod = read_single(cache, inputs);
    }
    for (id, cache) in &named.targets {
        let target = read_single(cache, inputs);
        let watch_error = cache.listing().watch_error.clone();
        inputs.targets.insert(id.clone(), (target, watch_error));
    }
}

/// The Pods that any of the Services selects, each once. `None` unless all of them are known.
fn read_selected_pods(
    caches: &[Arc<WatchCache<PodInfo>>],
    inputs: &mut WatchedObjects,
) -> Option<Vec<Arc<PodInfo>>> {
    let mut is_complete = inputs.service.is_read();
    let mut by_name = BTreeMap::new();
    // Every cache is read even after one has failed, so that each watch error is noted.
    for cache in caches {
        match read_all(cache, inputs) {
            Some(pods) => by_name.extend(pods.into_iter().map(|pod| (pod.name.clone(), pod))),
            None => is_complete = false,
        }
    }
    is_complete.then(|| by_name.into_values().collect())
}

/// This watch is optional, so its failure is not noted as a watch error.
fn read_all_targets(
    kind: TargetKind,
    cache: &WatchCache<TargetObject>,
    inputs: &mut WatchedObjects,
) {
    let listing = cache.listing();
    if !listing.has_answered() {
        inputs.unanswered += 1;
    }
    for target in listing.all().unwrap_or_default() {
        inputs.all_targets.push((kind, target));
    }
}

fn read_single<T>(cache: &WatchCache<T>, inputs: &mut WatchedObjects) -> Known<T> {
    note_health(cache, inputs);
    cache.listing().single()
}

fn read_all<T>(cache: &WatchCache<T>, inputs: &mut WatchedObjects) -> Option<Vec<Arc<T>>> {
    note_health(cache, inputs);
    cache.listing().all()
}

/// Records in `inputs` whether the watch has yet to answer, or fails.
fn note_health<T>(cache: &WatchCache<T>, inputs: &mut WatchedObjects) {
    let listing = cache.listing();
    if !listing.has_answered() {
        inputs.unanswered += 1;
    }
    if let Some(error) = listing.error().cloned() {
        let name = match &cache.query.selector {
            Selector::Name(name) => Some(name.clone()),
            _ => None,
        };
        let kind = cache.query.kind;
        inputs.watch_errors.push(WatchError { kind, name, error });
    }
}
