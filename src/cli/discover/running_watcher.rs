//! Watches the objects of a discovered webhook for as long as a command needs them.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{discovery::Discovery, webhook::DiscoveredWebhook};
use crate::{
    cluster::webhook_watcher::WebhookWatcher,
    model::{view::View, watched_objects::AssignedCertificate},
    settings::WebhookSpec,
};

/// A [`WebhookWatcher`] and its task. The watches stop when this is dropped.
pub struct RunningWatcher {
    spec: Arc<WebhookSpec>,
    watcher: Arc<WebhookWatcher>,
    _task: AbortOnDropHandle<()>,
}

impl Discovery {
    /// Watches everything that the webhook's leader would watch.
    pub fn start_watcher(&self, webhook: &DiscoveredWebhook) -> RunningWatcher {
        self.watch(webhook.spec.clone())
    }

    /// Watches a Certificate's objects as the controller does, for the Service that `spec` names.
    pub fn start_watcher_for_certificate(
        &self,
        spec: WebhookSpec,
        certificate: AssignedCertificate,
    ) -> RunningWatcher {
        let running = self.watch(Arc::new(spec));
        running.watcher.set_certificate(certificate);
        running
    }

    fn watch(&self, spec: Arc<WebhookSpec>) -> RunningWatcher {
        let watcher = WebhookWatcher::new(self.caches.clone(), spec.clone(), None);
        watcher.watch_leader_objects();
        let task = tokio::spawn(watcher.clone().run());
        RunningWatcher {
            spec,
            watcher,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

impl RunningWatcher {
    /// The spec of the webhook that is watched.
    pub fn spec(&self) -> &Arc<WebhookSpec> {
        &self.spec
    }

    /// The latest view, which may be incomplete.
    pub fn view(&self) -> Arc<View> {
        self.watcher.view()
    }

    /// The latest view, once every watch has answered.
    pub async fn complete_view(&self) -> Arc<View> {
        // The channel stays open while the watcher lives, so the wait cannot fail.
        let _ = self.subscribe().wait_for(|view| view.is_complete).await;
        self.view()
    }

    /// Receives each new view.
    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        self.watcher.subscribe()
    }
}
