//! The watches that the controller keeps once for all webhooks.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::watch_cache::{WatchCache, WatchCaches};
use crate::{
    api_error::ApiError,
    model::{
        entry::Destination,
        kind::{Kind, Query},
        labels,
        lease::ObservedLease,
        service::{MANAGED, Service},
        target_object::{TargetObject, Targets, WatchedTarget},
    },
    settings::TargetKind,
};

/// The labelled Services, the sidecars' Leases, and every target of the cluster.
///
/// Objects are returned as they were last seen, even while their watch fails.
pub struct Catalog {
    /// One cache for each served namespace, or a single one for all namespaces.
    services: Vec<Arc<WatchCache<Service>>>,
    /// Divided like `services`.
    leases: Vec<Arc<WatchCache<ObservedLease>>>,
    targets: BTreeMap<TargetKind, Arc<WatchCache<TargetObject>>>,
}

impl Catalog {
    /// Starts the watches, which notify `changed`. Empty `namespaces` means all of them.
    pub fn watch(caches: &Arc<WatchCaches>, namespaces: &[String], changed: &Arc<Notify>) -> Self {
        let services = Query::in_each(Kind::SERVICE, namespaces)
            .into_iter()
            .map(|query| caches.watch(query.labelled(format!("{MANAGED}=true")), changed))
            .collect();
        let leases = Query::in_each(Kind::LEASE, namespaces)
            .into_iter()
            .map(|query| caches.watch(query.labelled(labels::SERVICE.into()), changed))
            .collect();
        Self {
            services,
            leases,
            ..Self::watch_targets(caches, changed)
        }
    }

    /// A catalog of only the targets.
    pub fn watch_targets(caches: &Arc<WatchCaches>, changed: &Arc<Notify>) -> Self {
        let targets = TargetKind::ALL
            .into_iter()
            .map(|kind| (kind, caches.watch(Kind::from(kind).everywhere(), changed)))
            .collect();
        Self {
            services: Vec::new(),
            leases: Vec::new(),
            targets,
        }
    }

    /// The labelled Services. A namespace that cannot be read is left out, and holds up no other.
    pub fn services(&self) -> Vec<Arc<Service>> {
        self.services
            .iter()
            .flat_map(|cache| cache.listing().last_seen().unwrap_or_default())
            .collect()
    }

    /// The Leases of a Service's sidecars, past or present. Returns `None` until the Leases have
    /// been listed. If the API server refuses that list, there are taken to be none.
    pub fn leases_of(&self, namespace: &str, service: &str) -> Option<Vec<Arc<ObservedLease>>> {
        let cache = self.leases.iter().find(|cache| {
            let watched_namespace = cache.query.namespace.as_ref();
            watched_namespace.is_none_or(|watched| watched == namespace)
        })?;
        let listing = cache.listing();
        let Some(mut leases) = listing.last_seen() else {
            let error = listing.watch_error.as_ref()?;
            return error.is_refusal().then(Vec::new);
        };
        leases.retain(|lease| {
            let metadata = &lease.0.metadata;
            let label = metadata.labels.get(labels::SERVICE);
            metadata.namespace == namespace && label.is_some_and(|name| name == service)
        });
        Some(leases)
    }

    /// Every target, even one without entries. Returns `None` until every kind has been listed.
    pub fn targets(&self) -> Option<Targets> {
        let mut targets = Targets::new();
        for (kind, cache) in &self.targets {
            let listing = cache.listing();
            for object in listing.last_seen()? {
                let id = kind.named(&object.name);
                let watch_error = listing.watch_error.clone();
                targets.insert(
                    id,
                    WatchedTarget {
                        object,
                        watch_error,
                    },
                );
            }
        }
        Some(targets)
    }

    /// The targets under the `NAMESPACE/NAME` of each Service that they refer to. Returns `None`
    /// until every kind has been listed.
    pub fn targets_by_service(&self) -> Option<BTreeMap<String, Targets>> {
        let mut by_service = BTreeMap::<String, Targets>::new();
        for (id, target) in self.targets()? {
            for service in referenced_services(&target.object) {
                let targets = by_service.entry(service).or_default();
                targets.insert(id.clone(), target.clone());
            }
        }
        Some(by_service)
    }

    /// The error of a failing watch of validating or mutating webhook configurations.
    pub fn webhook_configurations_watch_error(&self) -> Option<ApiError> {
        self.targets
            .iter()
            .filter(|(kind, _)| matches!(kind, TargetKind::Validating | TargetKind::Mutating))
            .find_map(|(_, cache)| cache.listing().watch_error.clone())
    }

    /// The errors of the failing watches of Services and targets.
    pub fn watch_errors(&self) -> Vec<ApiError> {
        let mut errors = Vec::new();
        for cache in &self.services {
            errors.extend(cache.listing().watch_error.clone());
        }
        for cache in self.targets.values() {
            errors.extend(cache.listing().watch_error.clone());
        }
        errors
    }

    /// Makes the watch of one kind of target start again with a fresh list.
    pub fn list_again(&self, kind: TargetKind) {
        if let Some(cache) = self.targets.get(&kind) {
            cache.list_again();
        }
    }
}

/// For each entry, the Service that it calls. An entry with a `url` counts for the Service that the
/// target's annotation names, if there is one.
fn referenced_services(object: &TargetObject) -> impl Iterator<Item = String> {
    let entries = object.target.entries.iter();
    entries.filter_map(|entry| match &entry.destination {
        Destination::Service {
            namespace, name, ..
        } => Some(format!("{namespace}/{name}")),
        Destination::Url { .. } => object.claimed_by.clone(),
    })
}
