//! Watches the Secrets that a webhook's Pods mount.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use crate::{
    cluster::watch_cache::{WatchCache, WatchCaches},
    model::{kind::Kind, known::Known, pod, secret::Secret, view::View},
};

#[derive(Default)]
pub struct MountedSecrets {
    pub changed: Arc<Notify>,
    watches: Vec<Arc<WatchCache<Secret>>>,
}

impl MountedSecrets {
    /// Returns those that exist and have been read. A Pod that is still starting counts.
    pub fn read(
        &mut self,
        caches: &Arc<WatchCaches>,
        namespace: &str,
        view: &View,
    ) -> BTreeMap<String, Arc<Secret>> {
        let mut watches = Vec::new();
        let mut secrets = BTreeMap::new();
        for name in pod::mounted_secrets(view.selected_pods.as_deref().unwrap_or_default()) {
            let cache = caches.watch(Kind::SECRET.named(namespace, &name).query(), &self.changed);
            if let Known::Present(secret) = cache.listing().single() {
                secrets.insert(name, secret);
            }
            watches.push(cache);
        }
        self.watches = watches;
        secrets
    }
}
