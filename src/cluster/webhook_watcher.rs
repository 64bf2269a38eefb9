//! Follows the stores that one webhook needs, and publishes its view whenever one of them changes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{Notify, watch};

use super::{
    catalog::Catalog,
    transport::lock,
    watch_cache::{WatchCache, WatchCaches},
};
use crate::{
    model::{
        assigned::AssignedObjects,
        kind::{Kind, Query, Selector},
        lease,
        lease::Lease,
        pod::PodInfo,
        secret::Secret,
        service::Service,
        snapshot::Known,
        target_object::TargetObject,
        view::{View, WatchError, WatchedObjects, project},
        watched::Watched,
        workload::{Workload, WorkloadId},
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

pub struct WebhookWatcher {
    pub spec: Arc<WebhookSpec>,
    stores: Arc<WatchCaches>,
    changed: Arc<Notify>,
    /// `None` once it is closed.
    sources: Mutex<Option<Sources>>,
    views: watch::Sender<Arc<View>>,
}

struct Sources {
    serving: Arc<WatchCache<Secret>>,
    surroundings: Surroundings,
    leader: Option<LeaderSources>,
}

/// Where the Services and the targets come from.
enum Surroundings {
    /// One watch for each name.
    Named(NamedSources),
    /// The controller's watches of the whole cluster, and this webhook's part of what they hold.
    Shared(Arc<Catalog>, AssignedObjects),
}

struct NamedSources {
    lease: Arc<WatchCache<Lease>>,
    service: Arc<WatchCache<Service>>,
    shared: Vec<Arc<WatchCache<Service>>>,
    own_pod: Option<Arc<WatchCache<PodInfo>>>,
    targets: BTreeMap<TargetId, Arc<WatchCache<TargetObject>>>,
}

/// What only a leader follows. A follower never holds a CA key.
#[derive(Default)]
struct LeaderSources {
    store: Option<Arc<WatchCache<Secret>>>,
    user_ca: Option<Arc<WatchCache<Secret>>>,
    /// One for each Service that has a selector.
    selected: Vec<Arc<WatchCache<PodInfo>>>,
    namespace: Option<Arc<WatchCache<PodInfo>>>,
    all_targets: Vec<(TargetKind, Arc<WatchCache<TargetObject>>)>,
    workloads: BTreeMap<WorkloadId, Arc<WatchCache<Workload>>>,
}

impl WebhookWatcher {
    /// Starts the watches that every replica needs. Views come only while [`run`](Self::run) is polled.
    pub fn new(
        stores: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        own_pod: Option<&str>,
    ) -> Arc<Self> {
        let changed = Arc::new(Notify::new());
        let named = |kind: Kind, name: &str| kind.named(&spec.namespace, name).query();
        let target = |id: &TargetId| {
            (
                id.clone(),
                stores.watch(named(id.kind.into(), &id.name), &changed),
            )
        };
        let sources = NamedSources {
            lease: stores.watch(lease::object_ref_for(&spec).query(), &changed),
            service: stores.watch(named(Kind::SERVICE, spec.owner.name()), &changed),
            shared: spec
                .shared_with
                .iter()
                .map(|name| stores.watch(named(Kind::SERVICE, name), &changed))
                .collect(),
            own_pod: own_pod.map(|name| stores.watch(named(Kind::POD, name), &changed)),
            targets: spec.targets.iter().map(target).collect(),
        };
        Self::start(stores, spec, changed, Surroundings::Named(sources))
    }

    /// For the controller, which hands each webhook its share so that a change wakes only those that it concerns.
    pub fn for_controller(
        stores: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        catalog: Arc<Catalog>,
        share: AssignedObjects,
    ) -> Arc<Self> {
        Self::start(
            stores,
            spec,
            Arc::default(),
            Surroundings::Shared(catalog, share),
        )
    }

    pub fn assign(&self, next: AssignedObjects) {
        if let Some(Sources {
            surroundings: Surroundings::Shared(_, share),
            ..
        }) = &mut *lock(&self.sources)
            && !share.is_same_as(&next)
        {
            *share = next;
            self.changed.notify_one();
        }
    }

    fn start(
        stores: Arc<WatchCaches>,
        spec: Arc<WebhookSpec>,
        changed: Arc<Notify>,
        surroundings: Surroundings,
    ) -> Arc<Self> {
        let serving = stores.watch(
            Kind::SECRET.named(&spec.namespace, &spec.secret).query(),
            &changed,
        );
        let sources = Some(Sources {
            serving,
            surroundings,
            leader: None,
        })
        .into();
        let watcher = Self {
            spec,
            stores,
            changed,
            sources,
            views: watch::Sender::default(),
        };
        watcher.refresh();
        Arc::new(watcher)
    }

    /// It never ends.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.changed.notified().await;
            self.refresh();
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.views.subscribe()
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    pub fn watch_leader_objects(&self) {
        let mut leader = LeaderSources::default();
        if !self.spec.signer.is_other_issuer() {
            leader.store = Some(
                self.follow(
                    Kind::SECRET
                        .named(&self.spec.namespace, &self.spec.ca_secret_name())
                        .query(),
                ),
            );
        }
        let home = self
            .spec
            .owner
            .certificate()
            .map_or(&self.spec.namespace, |it| &it.ca_namespace);
        leader.user_ca = self
            .spec
            .signer
            .user_ca_secret()
            .map(|name| self.follow(Kind::SECRET.named(home, name).query()));
        self.set_leader_sources(Some(leader));
    }

    /// Also follows every object of these kinds, to see entries that no flag names.
    pub fn watch_all_targets(&self, kinds: &[TargetKind]) {
        if let Some(Sources {
            leader: Some(leader),
            ..
        }) = &mut *lock(&self.sources)
        {
            leader.all_targets = kinds
                .iter()
                .map(|kind| (*kind, self.follow(Kind::from(*kind).everywhere())))
                .collect();
        }
        self.refresh();
    }

    pub fn unwatch_leader_objects(&self) {
        self.set_leader_sources(None);
    }

    /// Ends every watch. The last view stays, without the leader's objects.
    pub fn close(&self) {
        self.unwatch_leader_objects();
        lock(&self.sources).take();
    }

    /// Lists again what plans rest on. For when live reads keep disagreeing with the watches.
    pub fn resync(&self) {
        let Some(sources) = &*lock(&self.sources) else {
            return;
        };
        sources.serving.list_again();
        match &sources.surroundings {
            Surroundings::Named(named) => {
                named.service.list_again();
                named.targets.values().for_each(|store| store.list_again());
            }
            Surroundings::Shared(catalog, _) => catalog.list_again(),
        }
        if let Some(leader) = &sources.leader {
            leader
                .store
                .iter()
                .chain(&leader.user_ca)
                .for_each(|store| store.list_again());
            leader
                .selected
                .iter()
                .chain(&leader.namespace)
                .for_each(|store| store.list_again());
        }
    }

    fn set_leader_sources(&self, leader: Option<LeaderSources>) {
        if let Some(sources) = &mut *lock(&self.sources) {
            sources.leader = leader;
        }
        self.refresh();
    }

    fn refresh(&self) {
        let Some(sources) = &mut *lock(&self.sources) else {
            return;
        };
        let mut view = self.project(sources);
        if let Some(leader) = &mut sources.leader
            && leader.namespace.is_some() != view.needs_namespace_pods(&self.spec)
        {
            leader.namespace = match leader.namespace {
                Some(_) => None,
                None => Some(self.follow(Kind::POD.within(&self.spec.namespace))),
            };
            view = self.project(sources);
        }
        self.views.send_replace(Arc::new(view));
    }

    fn project(&self, sources: &mut Sources) -> View {
        let mut inputs = WatchedObjects::default();
        inputs.serving = inputs.only(&sources.serving);
        match &sources.surroundings {
            Surroundings::Named(named) => inputs.read_named(named),
            Surroundings::Shared(_, share) => inputs.read_share(share),
        }
        if let Some(leader) = &mut sources.leader {
            self.read_leader_objects(leader, &mut inputs);
        }
        project(&self.spec, inputs, self.view().owner_reference.as_ref())
    }

    /// The Service says which Pods to follow, and the Pods say which workloads.
    fn read_leader_objects(&self, leader: &mut LeaderSources, inputs: &mut WatchedObjects) {
        if let Some(store) = &leader.store {
            inputs.ca_secret = inputs.only(store);
        }
        if let Some(store) = &leader.user_ca {
            inputs.user_ca = inputs.only(store);
        }
        let services = inputs
            .service
            .get()
            .into_iter()
            .chain(inputs.shared.iter().map(Arc::as_ref));
        leader.selected = services
            .filter_map(Service::pod_query)
            .map(|query| self.follow(query))
            .collect();
        let selections: Vec<_> = leader
            .selected
            .iter()
            .map(|store| inputs.all(store))
            .collect();
        if let (true, Some(selections)) = (
            inputs.service.is_read(),
            selections.into_iter().collect::<Option<Vec<_>>>(),
        ) {
            let by_name: BTreeMap<_, _> = selections
                .concat()
                .into_iter()
                .map(|pod| (pod.name.clone(), pod))
                .collect();
            inputs.selected = Some(by_name.into_values().collect());
        }
        if let Some(store) = &leader.namespace {
            inputs.namespace = inputs.all(store).unwrap_or_default();
        }
        for (kind, store) in &leader.all_targets {
            // What we may not read is no fault.
            let listing = store.listing();
            inputs.unanswered += usize::from(!listing.has_answered());
            inputs.all_targets.extend(
                listing
                    .all()
                    .into_iter()
                    .flatten()
                    .map(|object| (*kind, object)),
            );
        }
        let ids = inputs
            .selected
            .iter()
            .flatten()
            .filter_map(|member| member.workload.clone());
        let follow = |id: WorkloadId| {
            (
                id.clone(),
                self.follow(id.kind.named(&self.spec.namespace, &id.name).query()),
            )
        };
        leader.workloads = ids.map(follow).collect();
        for (id, store) in &leader.workloads {
            let workload = inputs.only(store);
            inputs.workloads.insert(id.clone(), workload);
        }
    }

    fn follow<T: Watched>(&self, query: Query) -> Arc<WatchCache<T>> {
        self.stores.watch(query, &self.changed)
    }
}

impl WatchedObjects {
    fn read_named(&mut self, named: &NamedSources) {
        self.lease = self.only(&named.lease);
        self.service = self.only(&named.service);
        for store in &named.shared {
            let found = self.all(store);
            self.shared.extend(found.into_iter().flatten());
        }
        if let Some(store) = &named.own_pod {
            self.own_pod = self.only(store);
        }
        for (id, store) in &named.targets {
            let object = self.only(store);
            self.targets
                .insert(id.clone(), (object, store.listing().watch_error.clone()));
        }
    }

    fn read_share(&mut self, share: &AssignedObjects) {
        let mut services = share.services.iter().cloned();
        self.service = services.next().map_or(Known::Absent, Known::Present);
        self.shared = services.collect();
        self.certificate.clone_from(&share.certificate);
        for (id, (object, fault)) in &share.targets {
            self.targets
                .insert(id.clone(), (Known::Present(object.clone()), fault.clone()));
        }
    }

    fn only<T>(&mut self, store: &WatchCache<T>) -> Known<T> {
        self.note_health(store);
        store.listing().single()
    }

    fn all<T>(&mut self, store: &WatchCache<T>) -> Option<Vec<Arc<T>>> {
        self.note_health(store);
        store.listing().all()
    }

    fn note_health<T>(&mut self, store: &WatchCache<T>) {
        let listing = store.listing();
        if !listing.has_answered() {
            self.unanswered += 1;
        }
        if let Some(fault) = listing.watch_error.clone() {
            let name = match &store.query.selector {
                Selector::Name(name) => Some(name.clone()),
                _ => None,
            };
            self.watch_errors.push(WatchError {
                kind: store.query.kind,
                name,
                error: fault,
            });
        }
    }
}
