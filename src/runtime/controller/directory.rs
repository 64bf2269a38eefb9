//! Follows the labelled Services, and keeps the tasks of each in step with its assignment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{Controller, Key, webhook::Running};
use crate::{
    api_error::ApiError,
    cluster::{catalog::Catalog, watch_cache::WatchCache},
    model::{
        assigned::AssignedObjects,
        kind::Kind,
        lease,
        pod::PodInfo,
        problem::{Cause, Problem},
        secret::Secret,
        service::Service,
        target_object::Targets,
    },
    plan::services::{
        assign::{Assignment, assign},
        labelled::LabelledService,
    },
    settings::{Flags, flags},
};

struct Directory<'a> {
    controller: &'a Arc<Controller>,
    catalog: Arc<Catalog>,
    changed: Arc<Notify>,
    /// The controller's defaults, and the flag that marks a spec as the controller's.
    base: Flags,
    followed: BTreeMap<Key, Followed>,
    running: BTreeMap<Key, Running>,
}

/// The watches that one Service's assignment rests on. Its watcher shares them.
#[derive(Default)]
struct Followed {
    pods: Option<Arc<WatchCache<PodInfo>>>,
    secrets: BTreeMap<String, Arc<WatchCache<Secret>>>,
    neighbours: Option<Arc<WatchCache<PodInfo>>>,
}

/// Why a Service cannot be judged now. It then keeps the assignment that it has.
enum Unread {
    Yet,
    Because(ApiError),
}

/// It never ends.
pub async fn run(controller: &Arc<Controller>, catalog: Arc<Catalog>, changed: Arc<Notify>) {
    let mut base = controller.defaults.clone();
    flags::CONTROLLER.write(&mut base, Some(&controller.namespace));
    let mut directory = Directory {
        controller,
        catalog,
        changed,
        base,
        followed: BTreeMap::new(),
        running: BTreeMap::new(),
    };
    let mut was_failing = false;
    loop {
        let began = Instant::now();
        directory.reconcile();
        let faults = directory.catalog.watch_errors();
        match faults.first() {
            Some(fault) if !was_failing => {
                tracing::warn!("a watch failed and will be tried again: {fault}")
            }
            None if was_failing => tracing::info!("the watches work again"),
            _ => {}
        }
        was_failing = !faults.is_empty();
        // Changes come in bursts, and one pass takes them all. A pass grows with the fleet, and must not starve its tasks.
        tokio::time::sleep(Duration::from_millis(5) + 9 * began.elapsed()).await;
        directory.changed.notified().await;
    }
}

impl Directory<'_> {
    fn reconcile(&mut self) {
        let Some(targets) = self.catalog.targets_by_service() else {
            return;
        };
        let key = |service: &Service| {
            (
                service.metadata.namespace.clone(),
                service.metadata.name.clone(),
            )
        };
        let services: BTreeMap<Key, Arc<Service>> = self
            .catalog
            .services()
            .into_iter()
            .filter(|it| !it.is_terminating())
            .map(|it| (key(&it), it))
            .collect();
        self.followed.retain(|key, _| services.contains_key(key));
        self.running.retain(|key, running| {
            services
                .get(key)
                .is_some_and(|service| running.is_for(service))
        });

        let mut assignments = BTreeMap::<Key, Assignment>::new();
        let mut by_namespace = BTreeMap::<&String, Vec<LabelledService>>::new();
        for (key @ (namespace, name), service) in &services {
            match self.gather(
                key,
                service,
                targets.contains_key(&format!("{namespace}/{name}")),
            ) {
                Ok(evidence) => by_namespace.entry(namespace).or_default().push(evidence),
                Err(Unread::Because(fault))
                    if fault.is_refusal() && !self.running.contains_key(key) =>
                {
                    let message = format!(
                        "the controller cannot read the Service's Pods or Secrets: {fault}"
                    );
                    assignments.insert(
                        key.clone(),
                        Assignment::Wait(Problem::new(Cause::PermissionsLost, name, message)),
                    );
                }
                Err(_) => {}
            }
        }
        for (namespace, evidence) in by_namespace {
            assignments.extend(
                assign(&evidence, &self.base)
                    .into_iter()
                    .map(|(name, it)| ((namespace.clone(), name), it)),
            );
        }
        self.keep_unjudged_groups(&mut assignments, &services);

        for (key @ (namespace, name), service) in &services {
            let Some(assignment) = assignments
                .get(key)
                .or(self.running.get(key).map(|it| &it.assignment))
                .cloned()
            else {
                continue;
            };
            let mut own_services = Vec::new();
            let mut own_targets = Targets::new();
            let shared_with = if let Assignment::Serve(spec, _) = &assignment {
                &spec.shared_with[..]
            } else {
                &[]
            };
            for name in std::iter::once(name).chain(shared_with) {
                own_services.extend(services.get(&(namespace.clone(), name.clone())).cloned());
                own_targets.extend(
                    targets
                        .get(&format!("{namespace}/{name}"))
                        .cloned()
                        .unwrap_or_default(),
                );
            }
            let share = AssignedObjects::new(own_services, own_targets, None);
            match self.running.get_mut(key) {
                Some(running) if running.can_do(&assignment) => running.update(assignment, share),
                _ => {
                    let running =
                        Running::start(self.controller, &self.catalog, service, assignment, share);
                    self.running.insert(key.clone(), running);
                }
            }
        }
        let healths = self
            .running
            .iter()
            .filter_map(|(key, running)| Some((key.clone(), running.health()?)));
        self.controller
            .webhooks
            .send_replace(Some(healths.collect()));
    }

    /// While one of the Services that share a leaf cannot be judged, none of them changes. The leaf would lose a name.
    fn keep_unjudged_groups(
        &self,
        assignments: &mut BTreeMap<Key, Assignment>,
        services: &BTreeMap<Key, Arc<Service>>,
    ) {
        for ((namespace, _), running) in &self.running {
            let Assignment::Serve(spec, _) = &running.assignment else {
                continue;
            };
            let group: Vec<Key> = spec
                .services()
                .map(|name| (namespace.clone(), name.clone()))
                .collect();
            if group
                .iter()
                .any(|key| services.contains_key(key) && !assignments.contains_key(key))
            {
                assignments.retain(|key, _| !group.contains(key));
            }
        }
    }

    fn gather(
        &mut self,
        key: &Key,
        service: &Arc<Service>,
        is_called: bool,
    ) -> Result<LabelledService, Unread> {
        let ((namespace, name), stores, changed) = (key, &self.controller.stores, &self.changed);
        let followed = self.followed.entry(key.clone()).or_default();
        followed.pods = service
            .pod_query()
            .map(|query| stores.watch(query, changed));
        let pods = followed.pods.as_deref().map_or(Ok(Vec::new()), contents);
        let mut evidence = LabelledService {
            service: service.clone(),
            pods: pods?,
            namespace_pods: Vec::new(),
            secrets: BTreeMap::new(),
            inherited: Flags::default(),
            is_called,
        };
        if evidence.has_sidecar(None) {
            *followed = Followed {
                pods: followed.pods.take(),
                ..Followed::default()
            };
            return Ok(evidence);
        }
        let leases = self.catalog.leases_of(namespace, name).ok_or(Unread::Yet)?;
        let leases = || leases.iter().map(|lease| &lease.0);
        let is_lease_held = leases().any(|lease| lease.seems_held(self.controller.api.now().wall));
        evidence.inherited = lease::newest_flags(leases()).unwrap_or_default();
        let follow = |secret: String| {
            (
                secret.clone(),
                stores.watch(Kind::SECRET.named(namespace, &secret).query(), changed),
            )
        };
        followed.secrets = evidence.secrets_to_read().into_iter().map(follow).collect();
        for (secret, store) in &followed.secrets {
            contents(store)?;
            evidence
                .secrets
                .insert(secret.clone(), store.listing().single());
        }
        // A sidecar may run in Pods that this Service does not select.
        evidence.namespace_pods = followed
            .neighbours
            .as_deref()
            .and_then(|store| contents(store).ok())
            .unwrap_or_default();
        let looks_further =
            is_lease_held || evidence.borrows_a_secret() || evidence.has_sidecar(None);
        followed.neighbours =
            looks_further.then(|| stores.watch(Kind::POD.within(namespace), changed));
        evidence.namespace_pods = followed
            .neighbours
            .as_deref()
            .map_or(Ok(Vec::new()), contents)?;
        Ok(evidence)
    }
}

/// As last seen, so that a watch that fails for a while changes no assignment.
fn contents<T>(store: &WatchCache<T>) -> Result<Vec<Arc<T>>, Unread> {
    let listing = store.listing();
    listing.last_seen().ok_or_else(|| {
        listing
            .watch_error
            .clone()
            .map_or(Unread::Yet, Unread::Because)
    })
}
