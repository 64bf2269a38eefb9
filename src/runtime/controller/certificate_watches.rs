//! Watching cert-manager's objects, and the Secrets and Services that they lead to.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use crate::{
    cluster::watch_cache::{WatchCache, WatchCaches},
    model::{
        call::CalledService,
        cert_manager::CertManagerObject,
        kind::{Kind, Query},
        known::Known,
        name::NamespacedName,
        pod::PodInfo,
        secret::{Passwords, Secret},
        service::Service,
        target_object::Targets,
        watched::Watched,
    },
    plan::certificates::{
        injection::CalledServices,
        objects::{CertificateObjects, WatchedSecret},
        scope::CertificateScope,
    },
};

/// One watch for each of a set of objects.
type WatchesByName<T> = BTreeMap<NamespacedName, Arc<WatchCache<T>>>;

/// The watches that are open while cert-manager's CRDs exist. Dropping this closes them.
pub struct CertificateWatches {
    caches: Arc<WatchCaches>,
    /// Every watch notifies this.
    changed: Arc<Notify>,
    resource_namespace: String,
    /// ClusterIssuers, then Issuers, then Certificates.
    resources: Vec<Arc<WatchCache<CertManagerObject>>>,
    secrets: WatchesByName<Secret>,
    passwords: WatchesByName<Passwords>,
    services: WatchesByName<Service>,
    /// The Pods of those Services for which they decide who writes an entry.
    pods: WatchesByName<PodInfo>,
}

impl CertificateWatches {
    /// Starts to watch the ClusterIssuers, Issuers and Certificates. Their CRDs must exist.
    pub fn open(
        caches: &Arc<WatchCaches>,
        scope: &CertificateScope,
        changed: &Arc<Notify>,
    ) -> Self {
        let mut queries = vec![Kind::CLUSTER_ISSUER.everywhere()];
        queries.extend(Query::in_each(Kind::ISSUER, &scope.namespaces));
        queries.extend(Query::in_each(Kind::CERTIFICATE, &scope.namespaces));
        let mut resources = Vec::new();
        for query in queries {
            resources.push(caches.watch(query, changed));
        }
        Self {
            caches: caches.clone(),
            changed: changed.clone(),
            resource_namespace: scope.resource_namespace.clone(),
            resources,
            secrets: BTreeMap::new(),
            passwords: BTreeMap::new(),
            services: BTreeMap::new(),
            pods: BTreeMap::new(),
        }
    }

    /// Returns `None` until each kind has been listed. It also starts to watch the Secrets that the
    /// objects name.
    pub fn read(
        &mut self,
        scope: &CertificateScope,
        mut targets: Targets,
    ) -> Option<CertificateObjects> {
        targets.retain(|_, target| !target.object.target.entries.is_empty());
        let mut objects = self.read_resources()?;
        objects.targets = targets;

        let names = objects.secrets_to_read(scope);
        self.secrets = self.watch_each(Kind::SECRET, names, &self.secrets);
        for (name, cache) in &self.secrets {
            let listing = cache.listing();
            let secret = WatchedSecret {
                secret: listing.single(),
                watch_error: listing.error().cloned(),
            };
            objects.secrets.insert(name.clone(), secret);
        }
        self.passwords =
            self.watch_each(Kind::SECRET, objects.passwords_to_read(), &self.passwords);
        for (name, cache) in &self.passwords {
            let secret = last_seen_or_refused(cache).map_or(Known::Unread, |mut found| {
                found.pop().map_or(Known::Absent, Known::Present)
            });
            objects.passwords.insert(name.clone(), secret);
        }
        Some(objects)
    }

    /// Watches exactly these Services from now on, and the Pods of those that are marked `true`.
    /// Returns them as last seen.
    pub fn read_services(&mut self, wanted: BTreeMap<NamespacedName, bool>) -> CalledServices {
        let names = wanted.keys().cloned().collect();
        self.services = self.watch_each(Kind::SERVICE, names, &self.services);
        let mut services = CalledServices::new();
        let mut pod_watches = BTreeMap::new();
        for (name, cache) in &self.services {
            let mut called = CalledService::default();
            if let Some(mut found) = cache.listing().last_seen() {
                called.service = found.pop().map_or(Known::Absent, Known::Present);
            }
            if wanted.get(name) == Some(&true) && last_seen_or_refused(cache).is_some() {
                called.pods = Some(Vec::new());
                if let Some(query) = called.service.get().and_then(Service::pod_query) {
                    let pods = self.caches.watch(query, &self.changed);
                    called.pods = last_seen_or_refused(&pods);
                    pod_watches.insert(name.clone(), pods);
                }
            }
            services.insert(name.clone(), called);
        }
        self.pods = pod_watches;
        services
    }

    /// Reads only the Certificates and the issuers, and ends every other watch.
    pub fn read_without_secrets(&mut self) -> Option<CertificateObjects> {
        self.secrets.clear();
        self.passwords.clear();
        self.services.clear();
        self.pods.clear();
        self.read_resources()
    }

    /// A namespace whose first list has failed is left out, so that it holds up no other. Only the
    /// resource namespace is waited for, since its Certificates may be the CAs of the others.
    fn read_resources(&self) -> Option<CertificateObjects> {
        let mut objects = CertificateObjects::default();
        let mut unread_namespaces = Vec::new();
        for cache in &self.resources {
            let namespace = &cache.query.namespace;
            let listing = cache.listing();
            let Some(found) = listing.last_seen() else {
                let error = listing.watch_error.as_ref()?;
                let is_awaited =
                    !error.is_refusal() && namespace.as_ref() == Some(&self.resource_namespace);
                if is_awaited || namespace.is_none() {
                    return None;
                }
                unread_namespaces.push(namespace);
                continue;
            };

            let by_name = if cache.query.kind != Kind::CERTIFICATE {
                &mut objects.issuers
            } else if unread_namespaces.contains(&namespace) {
                // These Certificates would wrongly be told that their Issuer does not exist.
                continue;
            } else {
                &mut objects.certificates
            };
            for object in found {
                let name = NamespacedName::new(&object.metadata.namespace, &object.metadata.name);
                by_name.insert(name, object);
            }
        }
        Some(objects)
    }

    /// One watch for each name. Those that are in `open` already are kept.
    fn watch_each<T: Watched>(
        &self,
        kind: Kind,
        names: Vec<NamespacedName>,
        open: &WatchesByName<T>,
    ) -> WatchesByName<T> {
        let mut watches = BTreeMap::new();
        for name in names {
            let cache = match open.get(&name) {
                Some(cache) => cache.clone(),
                None => {
                    let object = kind.named(&name.namespace, &name.name);
                    self.caches.watch(object.query(), &self.changed)
                }
            };
            watches.insert(name, cache);
        }
        watches
    }
}

/// The objects as last seen. A list that the API server refuses counts as empty, so that no decision
/// waits for ever.
fn last_seen_or_refused<T>(cache: &WatchCache<T>) -> Option<Vec<Arc<T>>> {
    let listing = cache.listing();
    let is_refused = listing
        .watch_error
        .as_ref()
        .is_some_and(|error| error.is_refusal());
    listing.last_seen().or(is_refused.then(Vec::new))
}
