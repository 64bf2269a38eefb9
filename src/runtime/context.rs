//! What the tasks that work for one webhook share.

use std::sync::Arc;

use super::{announcer::Announcer, election::Candidate, metrics::Metrics, state::SharedState};
use crate::{
    cluster::{
        api::Api,
        apply::{PlanExecutor, Written},
        webhook_watcher::WebhookWatcher,
    },
    settings::WebhookSpec,
};

/// Handles to everything that a task of one webhook needs. A clone shares them.
#[derive(Clone)]
pub struct Context {
    pub spec: Arc<WebhookSpec>,
    pub watcher: Arc<WebhookWatcher>,
    pub state: Arc<SharedState>,
    pub announcer: Arc<Announcer>,
    pub metrics: Arc<Metrics>,
    /// All webhooks of a process share the connection.
    pub api: Arc<Api>,
    /// All webhooks of a process share its Lease.
    pub candidate: Arc<Candidate>,
}

impl Context {
    /// An executor that asks `may_write` before each write, and calls `on_written` after it.
    pub fn executor<'a>(
        &'a self,
        may_write: &'a (dyn Fn() -> bool + Sync),
        on_written: &'a (dyn Fn(Written<'_>) + Sync),
    ) -> PlanExecutor<'a> {
        PlanExecutor {
            api: &self.api,
            watcher: &self.watcher,
            may_write,
            on_written,
        }
    }
}
