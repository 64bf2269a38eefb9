//! One picture of the cluster, kept fresh by watches that select only our own objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    Api, Kind, Service, WorkloadId,
    api::{by_labels, by_name},
    lease::Lease,
    meta::Object,
    pods::{self, Member, RawPod},
    secrets::RawSecret,
    targets::RawTarget,
    watch::{Update, follow},
    workload::Workload,
};
use crate::{
    Settings,
    plan::{Fault, Known, Snapshot, TargetSlot},
};

/// Everything that the watches have seen.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub world: Snapshot,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    /// The Service as it was last seen, as an owner reference.
    pub owner: Option<Value>,
    pub own_pod: Known<Member>,
    /// The Pods that the Service selects, by name.
    pub members: Known<BTreeMap<String, Member>>,
    /// What each workload of those Pods lacks for a complete rollout.
    pub workloads: BTreeMap<WorkloadId, Known<Option<String>>>,
    /// The watches that fail, by kind and name. A selection of Pods has no name.
    pub faults: BTreeMap<(Kind, String), Fault>,
}

/// Watches run for as long as the `JoinSet` that holds them.
#[derive(Clone)]
pub struct Cache {
    api: Arc<Api>,
    settings: Arc<Settings>,
    view: watch::Sender<View>,
    resync: Arc<Notify>,
}

/// What a watch by name has learned.
enum Seen<T> {
    /// `gap` says that versions may have been missed.
    Object {
        object: Option<T>,
        gap: bool,
    },
    Fault(Fault),
}

impl Cache {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        let slot = |id| TargetSlot { id, known: Known::Unread, fault: None };
        let world = Snapshot { targets: settings.targets.iter().cloned().map(slot).collect(), ..Snapshot::default() };
        Self { api, settings, view: watch::Sender::new(View { world, ..View::default() }), resync: Arc::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn read<T>(&self, pick: impl FnOnce(&View) -> T) -> T {
        pick(&self.view.borrow())
    }

    /// Starts every watch afresh. For when live reads keep disagreeing with them.
    pub fn resync(&self) {
        self.resync.notify_waiters();
    }

    /// What every replica follows.
    pub fn watch_for_replica(&self, tasks: &mut JoinSet<()>) {
        let (settings, keys) = (&self.settings, self.settings.keys.clone());
        self.watch_one(tasks, Kind::SECRET, &settings.secret, move |view, secret: Option<RawSecret>| {
            view.world.serving = secret.map(|secret| secret.serving(&keys)).into();
        });
        self.watch_one(tasks, Kind::LEASE, &settings.secret, |view, lease: Option<Lease>| view.lease = lease.into());
        self.watch_one(tasks, Kind::SERVICE, &settings.service, |view, service: Option<Service>| {
            view.world.uninstalling = service.as_ref().map_or(view.owner.is_some(), Service::is_leaving);
            view.owner = service.as_ref().map(Service::as_owner).or(view.owner.take());
            view.service = service.into();
        });
        if let Some(name) = &settings.pod_name {
            self.watch_one(tasks, Kind::POD, name, |view, pod: Option<RawPod>| {
                view.own_pod = pod.map(Into::into).into()
            });
        }
        for (index, id) in settings.targets.iter().enumerate() {
            let (api, settings) = (self.api.clone(), settings.clone());
            self.watch_named(tasks, id.kind.into(), &id.name, move |view, seen: Seen<RawTarget>| {
                let slot = &mut view.world.targets[index];
                let (object, gap) = match seen {
                    Seen::Object { object, gap } => (object, gap),
                    Seen::Fault(fault) => return slot.fault = Some(fault),
                };
                let target = object.map(|object| object.into_target(&settings));
                let before = slot
                    .known
                    .get()
                    .filter(|old| !gap || Some(&old.version) == target.as_ref().map(|new| &new.version));
                slot.known = target.map(|target| target.after(before, api.now().mono)).into();
                slot.fault = None;
            });
        }
    }

    /// What only the leader follows. A follower never holds a CA key.
    pub fn watch_for_leader(&self, tasks: &mut JoinSet<()>) {
        self.forget_leader_objects();
        let settings = self.settings.clone();
        if !settings.inject_only {
            self.watch_one(tasks, Kind::SECRET, &settings.ca_store(), |view, secret: Option<RawSecret>| {
                view.world.store = secret.map(|secret| secret.store()).into();
            });
        }
        if let Some(name) = &self.settings.ca_secret {
            self.watch_one(tasks, Kind::SECRET, name, move |view, secret: Option<RawSecret>| {
                view.world.user_ca = secret.map(|secret| secret.user_ca(&settings)).into();
            });
        }
        let selector = |view: &View| view.service.is_read().then(|| view.pod_query());
        tasks.spawn(self.clone().rewatch(selector, |cache, query, tasks| match query {
            Some(Some(query)) => cache.watch_pods(tasks, query.clone()),
            Some(None) => cache.view.send_modify(|view| view.set_members(Some(BTreeMap::new()).into())),
            None => {}
        }));
        tasks.spawn(self.clone().rewatch(View::workload_ids, |cache, ids, tasks| {
            cache.view.send_modify(|view| view.workloads.retain(|id, _| ids.contains(id)));
            for id in ids.clone() {
                cache.watch_one(tasks, id.kind, &id.name.clone(), move |view, workload: Option<Workload>| {
                    view.workloads.insert(id.clone(), workload.map(|workload| workload.unfinished()).into());
                });
            }
        }));
    }

    pub fn forget_leader_objects(&self) {
        self.view.send_modify(|view| {
            (view.world.store, view.world.user_ca) = (Known::Unread, Known::Unread);
            view.set_members(Known::Unread);
            view.workloads.clear();
            let shared = |name: &String| [&self.settings.secret, &self.settings.service].contains(&name);
            view.faults.retain(|(kind, name), _| !kind.namespaced || shared(name) && !Kind::WORKLOADS.contains(kind));
        });
    }

    /// Keeps the watches that `start` makes from `key`, and replaces them when the key changes.
    async fn rewatch<K: PartialEq>(self, key: impl Fn(&View) -> K, start: impl Fn(&Self, &K, &mut JoinSet<()>)) {
        let mut view = self.subscribe();
        loop {
            let (current, mut tasks) = (self.read(&key), JoinSet::new());
            start(&self, &current, &mut tasks);
            drop(view.wait_for(|view| key(view) != current).await);
            tasks.shutdown().await;
        }
    }

    fn watch_pods(&self, tasks: &mut JoinSet<()>, query: String) {
        self.view.send_modify(|view| view.set_members(Known::Unread));
        self.watch(tasks, (Kind::POD, String::new()), query, |view, update: Update<RawPod>| {
            let entry = |pod: RawPod| (pod.meta().name.clone(), Member::from(pod));
            let mut members = view.members.get().cloned().unwrap_or_default();
            match update {
                Update::Reset(pods) => members = pods.into_iter().map(entry).collect(),
                Update::Put(pod) => members.extend([entry(pod)]),
                Update::Gone(pod) => drop(members.remove(&pod.meta().name)),
                Update::Failed(_) => return view.set_members(Known::Unread),
            }
            view.set_members(Some(members).into());
        });
    }

    /// After a failure the last state stays, and `faults` says that it may be old.
    fn watch_one<T: Object>(
        &self,
        tasks: &mut JoinSet<()>,
        kind: Kind,
        name: &str,
        set: impl Fn(&mut View, Option<T>) + Send + Sync + 'static,
    ) {
        self.watch_named(tasks, kind, name, move |view, seen| {
            if let Seen::Object { object, .. } = seen {
                set(view, object);
            }
        });
    }

    fn watch_named<T: Object>(
        &self,
        tasks: &mut JoinSet<()>,
        kind: Kind,
        name: &str,
        set: impl Fn(&mut View, Seen<T>) + Send + Sync + 'static,
    ) {
        self.watch(tasks, (kind, name.into()), by_name(name), move |view, update| {
            let seen = match update {
                Update::Reset(mut objects) => Seen::Object { object: objects.pop(), gap: true },
                Update::Put(object) => Seen::Object { object: Some(object), gap: false },
                Update::Gone(_) => Seen::Object { object: None, gap: false },
                Update::Failed(fault) => Seen::Fault(fault),
            };
            set(view, seen);
        });
    }

    fn watch<T: Object>(
        &self,
        tasks: &mut JoinSet<()>,
        key: (Kind, String),
        query: String,
        apply: impl Fn(&mut View, Update<T>) + Send + Sync + 'static,
    ) {
        let (cache, kind) = (self.clone(), key.0);
        let mut report: Box<dyn FnMut(Update<T>) + Send> = {
            let view = self.view.clone();
            Box::new(move |update| {
                view.send_modify(|view| {
                    match &update {
                        Update::Failed(fault) => view.faults.insert(key.clone(), fault.clone()),
                        _ => view.faults.remove(&key),
                    };
                    apply(view, update);
                });
            })
        };
        tasks.spawn(async move {
            loop {
                tokio::select! {
                    () = follow(&cache.api, kind, &query, &mut *report) => {}
                    () = cache.resync.notified() => {}
                }
            }
        });
    }
}

impl View {
    /// Whether each of the leader's watches has given a first answer, good or bad.
    pub fn is_complete(&self, settings: &Settings) -> bool {
        let heard = |read: bool, kind, name: &str| read || self.faults.contains_key(&(kind, name.to_owned()));
        let workload = |id: &WorkloadId| heard(self.workloads.contains_key(id), id.kind, &id.name);
        heard(self.world.serving.is_read(), Kind::SECRET, &settings.secret)
            && heard(self.world.store.is_read() || settings.inject_only, Kind::SECRET, &settings.ca_store())
            && settings.ca_secret.iter().all(|name| heard(self.world.user_ca.is_read(), Kind::SECRET, name))
            && heard(self.lease.is_read(), Kind::LEASE, &settings.secret)
            && heard(self.service.is_read(), Kind::SERVICE, &settings.service)
            && heard(self.members.is_read() || !self.service.is_read(), Kind::POD, "")
            && self.world.targets.iter().all(|slot| slot.known.is_read() || slot.fault.is_some())
            && self.workload_ids().iter().all(workload)
    }

    /// Selects the Service's Pods. A Service with no selector has none.
    pub(super) fn pod_query(&self) -> Option<String> {
        self.service.get().map(Service::selector).filter(|selector| !selector.is_empty()).map(by_labels)
    }

    pub fn each_member(&self) -> impl Iterator<Item = &Member> {
        self.members.get().into_iter().flat_map(BTreeMap::values)
    }

    fn workload_ids(&self) -> BTreeSet<WorkloadId> {
        self.each_member().filter_map(|member| member.workload.clone()).collect()
    }

    fn set_members(&mut self, members: Known<BTreeMap<String, Member>>) {
        self.world.pods = members.get().map(|members| pods::counted(members.values()));
        self.members = members;
    }
}
