//! The watches of one monitored webhook. Those of a managed webhook are shared with its own tasks.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use crate::{
    cluster::watch_cache::{WatchCache, WatchCaches},
    model::{
        call::CalledService,
        kind::Kind,
        known::Known,
        pod::PodInfo,
        secret::Secret,
        service::Service,
        workload::{Workload, WorkloadId},
    },
    verdict::monitoring::WebhookId,
};

pub struct MonitorWatches {
    /// Every watch notifies this.
    pub changed: Arc<Notify>,
    caches: Arc<WatchCaches>,
    /// A `url` has none.
    service: Option<Arc<WatchCache<Service>>>,
    pods: Option<Arc<WatchCache<PodInfo>>>,
    secrets: Vec<Arc<WatchCache<Secret>>>,
    workloads: Vec<Arc<WatchCache<Workload>>>,
}

impl MonitorWatches {
    pub fn new(caches: &Arc<WatchCaches>, id: &WebhookId) -> Self {
        let changed = Arc::new(Notify::new());
        let service = match id {
            WebhookId::Service(name) => Some(caches.watch(
                Kind::SERVICE.named(&name.namespace, &name.name).query(),
                &changed,
            )),
            WebhookId::Url(_) => None,
        };
        Self {
            changed,
            caches: caches.clone(),
            service,
            pods: None,
            secrets: Vec::new(),
            workloads: Vec::new(),
        }
    }

    /// The Service and its Pods, as far as they are known to be current. `None` until their watches
    /// have answered.
    pub fn called_service(&mut self) -> Option<CalledService> {
        let mut called = CalledService::default();
        if let Some(cache) = &self.service {
            let listing = cache.listing();
            if !listing.has_answered() {
                return None;
            }
            if listing.error().is_none() {
                called.service = listing.single();
            }
        }
        let query = called.service.get().and_then(Service::pod_query);
        self.pods = query.map(|query| self.caches.watch(query, &self.changed));
        if let Some(cache) = &self.pods {
            let listing = cache.listing();
            if !listing.has_answered() {
                return None;
            }
            called.pods = listing.all();
        }
        Some(called)
    }

    /// Watches exactly these Secrets from now on. Returns those that exist, or `None` while one is
    /// still to answer or its watch fails.
    pub fn secrets(
        &mut self,
        namespace: &str,
        names: &[String],
    ) -> Option<BTreeMap<String, Arc<Secret>>> {
        let watch = |name: &String| {
            self.caches
                .watch(Kind::SECRET.named(namespace, name).query(), &self.changed)
        };
        self.secrets = names.iter().map(watch).collect();
        let mut secrets = BTreeMap::new();
        for (name, cache) in names.iter().zip(&self.secrets) {
            let listing = cache.listing();
            if !listing.has_answered() || listing.watch_error.is_some() {
                return None;
            }
            if let Known::Present(secret) = listing.single() {
                secrets.insert(name.clone(), secret);
            }
        }
        Some(secrets)
    }

    /// Watches exactly the workloads of these Pods from now on.
    pub fn workloads(
        &mut self,
        namespace: &str,
        pods: &[Arc<PodInfo>],
    ) -> BTreeMap<WorkloadId, Known<Workload>> {
        let mut caches = Vec::new();
        let mut workloads = BTreeMap::new();
        for id in pods.iter().filter_map(|pod| pod.workload.as_ref()) {
            let cache = self
                .caches
                .watch(id.kind.named(namespace, &id.name).query(), &self.changed);
            workloads.insert(id.clone(), cache.listing().single());
            caches.push(cache);
        }
        self.workloads = caches;
        workloads
    }
}
