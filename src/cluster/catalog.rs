//! What the controller watches once for all webhooks: the labelled Services, and every target.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::{Kind, Service, Store, Stores, service::MANAGED, targets::TargetObject};
use crate::{
    fault::Fault,
    plan::Destination,
    settings::{TargetId, TargetKind},
};

pub struct Catalog {
    services: Vec<Arc<Store<Service>>>,
    targets: Vec<(TargetKind, Arc<Store<TargetObject>>)>,
}

/// Each target, with the fault of its watch.
pub type Targets = BTreeMap<TargetId, (Arc<TargetObject>, Option<Fault>)>;

/// One webhook's part of the catalog.
#[derive(Clone, Default)]
pub struct Share {
    /// Its own first.
    pub services: Vec<Arc<Service>>,
    pub targets: Targets,
}

impl Catalog {
    /// With no `namespaces`, it follows the Services of all.
    pub fn follow(stores: &Arc<Stores>, namespaces: &[String], changed: &Arc<Notify>) -> Self {
        let mut queries: Vec<_> = namespaces.iter().map(|namespace| Kind::SERVICE.within(namespace)).collect();
        if queries.is_empty() {
            queries.push(Kind::SERVICE.everywhere());
        }
        let labelled = queries.into_iter().map(|query| query.labelled(format!("{MANAGED}=true")));
        Self {
            services: labelled.map(|query| stores.follow(query, changed)).collect(),
            targets: TargetKind::ALL.map(|kind| (kind, stores.follow(Kind::from(kind).everywhere(), changed))).into(),
        }
    }

    /// As last seen. A namespace that cannot be read holds up no other.
    pub fn services(&self) -> Vec<Arc<Service>> {
        self.services.iter().flat_map(|store| store.listing().last_seen().unwrap_or_default()).collect()
    }

    /// The targets by `NAMESPACE/NAME` of each Service that they call or name. `None` until every kind is listed.
    pub fn targets_by_service(&self) -> Option<BTreeMap<String, Targets>> {
        let mut index = BTreeMap::<String, Targets>::new();
        for (kind, store) in &self.targets {
            let listing = store.listing();
            for object in listing.last_seen()? {
                let called = object.whole.entries.iter().filter_map(|entry| match &entry.destination {
                    Destination::Service { namespace, name, .. } => Some(format!("{namespace}/{name}")),
                    Destination::Url { .. } => object.claimed_by.clone(),
                });
                for service in called {
                    let slot = (object.clone(), listing.fault.clone());
                    index.entry(service).or_default().insert(kind.named(&object.name), slot);
                }
            }
        }
        Some(index)
    }

    pub fn faults(&self) -> Vec<Fault> {
        let of_services = self.services.iter().map(|store| store.listing().fault.clone());
        of_services.chain(self.targets.iter().map(|(_, store)| store.listing().fault.clone())).flatten().collect()
    }

    pub(super) fn list_again(&self) {
        self.services.iter().for_each(|store| store.list_again());
        self.targets.iter().for_each(|(_, store)| store.list_again());
    }
}

impl Share {
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let same_targets = self.targets.values().zip(other.targets.values());
        self.services.iter().map(Arc::as_ptr).eq(other.services.iter().map(Arc::as_ptr))
            && self.targets.len() == other.targets.len()
            && same_targets.into_iter().all(|(one, two)| Arc::ptr_eq(&one.0, &two.0) && one.1 == two.1)
    }
}
