//! What the controller watches once for all webhooks: the labelled Services, the sidecars' Leases, and every target.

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

pub struct Catalog {
    services: Vec<Arc<WatchCache<Service>>>,
    leases: Vec<Arc<WatchCache<ObservedLease>>>,
    targets: Vec<(TargetKind, Arc<WatchCache<TargetObject>>)>,
}

impl Catalog {
    /// With no `namespaces`, it follows the Services of all.
    pub fn watch(stores: &Arc<WatchCaches>, namespaces: &[String], changed: &Arc<Notify>) -> Self {
        let services = Query::in_each(Kind::SERVICE, namespaces).into_iter();
        let leases = Query::in_each(Kind::LEASE, namespaces).into_iter();
        Self {
            services: services
                .map(|query| stores.watch(query.labelled(format!("{MANAGED}=true")), changed))
                .collect(),
            leases: leases
                .map(|query| stores.watch(query.labelled(labels::SERVICE.into()), changed))
                .collect(),
            targets: TargetKind::ALL
                .map(|kind| (kind, stores.watch(Kind::from(kind).everywhere(), changed)))
                .into(),
        }
    }

    /// As last seen. A namespace that cannot be read holds up no other.
    pub fn services(&self) -> Vec<Arc<Service>> {
        self.services
            .iter()
            .flat_map(|store| store.listing().last_seen().unwrap_or_default())
            .collect()
    }

    /// The Leases of a Service's sidecars, past or present. `None` while that is still to be found out.
    pub fn leases_of(&self, namespace: &str, service: &str) -> Option<Vec<Arc<ObservedLease>>> {
        let store = self.leases.iter().find(|store| {
            store
                .query
                .namespace
                .as_ref()
                .is_none_or(|it| it == namespace)
        })?;
        let listing = store.listing();
        let is_refused = listing
            .watch_error
            .as_ref()
            .is_some_and(ApiError::is_refusal);
        let mut leases = listing.last_seen().or(is_refused.then(Vec::new))?;
        leases.retain(|lease| {
            let metadata = &lease.0.metadata;
            metadata.namespace == namespace
                && metadata
                    .labels
                    .get(labels::SERVICE)
                    .is_some_and(|it| it == service)
        });
        Some(leases)
    }

    /// The targets by `NAMESPACE/NAME` of each Service that they call or name. `None` until every kind is listed.
    pub fn targets_by_service(&self) -> Option<BTreeMap<String, Targets>> {
        let mut index = BTreeMap::<String, Targets>::new();
        for (id, watched) in self.targets()? {
            let object = &watched.object;
            let called =
                object
                    .target
                    .entries
                    .iter()
                    .filter_map(|entry| match &entry.destination {
                        Destination::Service {
                            namespace, name, ..
                        } => Some(format!("{namespace}/{name}")),
                        Destination::Url { .. } => object.claimed_by.clone(),
                    });
            for service in called {
                index
                    .entry(service)
                    .or_default()
                    .insert(id.clone(), watched.clone());
            }
        }
        Some(index)
    }

    /// As last seen, with or without entries. `None` until every kind is listed.
    pub fn targets(&self) -> Option<Targets> {
        let mut targets = Targets::new();
        for (kind, store) in &self.targets {
            let listing = store.listing();
            for object in listing.last_seen()? {
                targets.insert(
                    kind.named(&object.name),
                    WatchedTarget {
                        object,
                        watch_error: listing.watch_error.clone(),
                    },
                );
            }
        }
        Some(targets)
    }

    pub fn webhook_configurations_watch_error(&self) -> Option<ApiError> {
        let is_one =
            |kind: &TargetKind| matches!(kind, TargetKind::Validating | TargetKind::Mutating);
        self.targets
            .iter()
            .filter(|(kind, _)| is_one(kind))
            .find_map(|(_, store)| store.listing().watch_error.clone())
    }

    pub fn watch_errors(&self) -> Vec<ApiError> {
        let of_services = self
            .services
            .iter()
            .map(|store| store.listing().watch_error.clone());
        of_services
            .chain(
                self.targets
                    .iter()
                    .map(|(_, store)| store.listing().watch_error.clone()),
            )
            .flatten()
            .collect()
    }

    pub fn list_again(&self) {
        self.services.iter().for_each(|store| store.list_again());
        self.targets
            .iter()
            .for_each(|(_, store)| store.list_again());
    }
}
