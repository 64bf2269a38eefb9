//! What the tasks that work for one webhook share.

use std::sync::Arc;

use super::{election::Candidate, health::Health};
use crate::{
    cluster::{
        api::Api,
        apply::{PlanExecutor, Written},
        webhook_watcher::WebhookWatcher,
    },
    settings::WebhookSpec,
};

#[derive(Clone)]
pub struct Context {
    pub spec: Arc<WebhookSpec>,
    pub watcher: Arc<WebhookWatcher>,
    pub health: Arc<Health>,
    // These two belong to the process.
    pub api: Arc<Api>,
    pub candidate: Arc<Candidate>,
}

impl Context {
    pub fn driver<'a>(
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
