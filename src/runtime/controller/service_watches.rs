//! Reading the objects that decide a labelled Service's assignment.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::shared::Controller;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    cluster::{catalog::Catalog, watch_cache::WatchCache},
    model::{kind::Kind, lease, pod::PodInfo, secret::Secret, service::Service},
    plan::services::labelled::LabelledService,
    settings::Flags,
};

/// The watches for one Service. A watch stays open while anything holds its cache, and the
/// webhook's own watcher shares these.
#[derive(Default)]
pub struct ServiceWatches {
    selected_pods: Option<Arc<WatchCache<PodInfo>>>,
    secrets: BTreeMap<String, Arc<WatchCache<Secret>>>,
    /// All Pods of the namespace. They are watched only while a sidecar may be among them.
    namespace_pods: Option<Arc<WatchCache<PodInfo>>>,
}

/// Why a Service's objects are not known.
pub enum NotRead {
    /// A first list has not arrived yet.
    Pending,
    /// A first list has failed.
    Failed(ApiError),
}

impl ServiceWatches {
    /// Opens the watches that the Service needs now, closes the others, and returns what they show.
    ///
    /// Each watch notifies `changed`. `is_called` says whether any target calls the Service.
    pub fn read(
        &mut self,
        controller: &Controller,
        catalog: &Catalog,
        changed: &Arc<Notify>,
        service: &Arc<Service>,
        is_called: bool,
    ) -> Result<LabelledService, NotRead> {
        let caches = &controller.caches;
        let namespace = &service.metadata.namespace;
        let pod_query = service.pod_query();
        self.selected_pods = pod_query.map(|query| caches.watch(query, changed));
        let mut labelled = LabelledService {
            service: service.clone(),
            pods: pods_in(self.selected_pods.as_deref())?,
            namespace_pods: Vec::new(),
            secrets: BTreeMap::new(),
            inherited: Flags::default(),
            is_called,
        };
        if labelled.has_sidecar(None) {
            // The controller stands back, whatever the other objects say.
            self.secrets.clear();
            self.namespace_pods = None;
            return Ok(labelled);
        }

        let observed = catalog.leases_of(namespace, &service.metadata.name);
        let observed = observed.ok_or(NotRead::Pending)?;
        let leases: Vec<_> = observed.iter().map(|lease| &lease.0).collect();
        let now = controller.api.now().wall;
        let is_lease_held = leases.iter().any(|lease| lease.seems_held(now));
        labelled.inherited = lease::newest_flags(leases).unwrap_or_default();

        self.read_secrets(controller, changed, &mut labelled)?;

        // A sidecar may run in Pods that this Service does not select. Once one has been found
        // there, the watch stays open until it has gone. So the Pods are read twice: first to
        // decide on the watch, and then from the watch that is open afterwards.
        labelled.namespace_pods = pods_in(self.namespace_pods.as_deref()).unwrap_or_default();
        if is_lease_held || labelled.borrows_a_secret() || labelled.has_sidecar(None) {
            self.namespace_pods = Some(caches.watch(Kind::POD.within(namespace), changed));
        } else {
            self.namespace_pods = None;
        }
        labelled.namespace_pods = pods_in(self.namespace_pods.as_deref())?;
        Ok(labelled)
    }

    fn read_secrets(
        &mut self,
        controller: &Controller,
        changed: &Arc<Notify>,
        labelled: &mut LabelledService,
    ) -> Result<(), NotRead> {
        // The earlier watches are dropped last, so that none is opened twice.
        let _earlier = std::mem::take(&mut self.secrets);
        self.watch_secrets(labelled.secrets_to_read(), controller, changed, labelled)?;
        self.watch_secrets(labelled.ca_secrets_to_read(), controller, changed, labelled)
    }

    fn watch_secrets(
        &mut self,
        names: Vec<String>,
        controller: &Controller,
        changed: &Arc<Notify>,
        labelled: &mut LabelledService,
    ) -> Result<(), NotRead> {
        for name in names {
            let secret = Kind::SECRET.named(&labelled.service.metadata.namespace, &name);
            self.secrets
                .insert(name, controller.caches.watch(secret.query(), changed));
        }
        for (name, cache) in &self.secrets {
            // This fails until the Secret's first list has arrived.
            last_seen(cache)?;
            let secret = cache.listing().single();
            labelled.secrets.insert(name.clone(), secret);
        }
        Ok(())
    }
}

fn pods_in(cache: Option<&WatchCache<PodInfo>>) -> Result<Vec<Arc<PodInfo>>, NotRead> {
    let Some(cache) = cache else {
        return Ok(Vec::new());
    };
    // A Pod that is past a limit may be the one that runs a sidecar.
    if let Some(error) = cache.listing().error()
        && error.kind == ApiErrorKind::PastLimit
    {
        return Err(NotRead::Failed(error.clone()));
    }
    last_seen(cache)
}

/// The objects as last seen, so that a watch that fails for a while changes no assignment.
fn last_seen<T>(cache: &WatchCache<T>) -> Result<Vec<Arc<T>>, NotRead> {
    let listing = cache.listing();
    if let Some(objects) = listing.last_seen() {
        return Ok(objects);
    }
    match &listing.watch_error {
        Some(error) => Err(NotRead::Failed(error.clone())),
        None => Err(NotRead::Pending),
    }
}
