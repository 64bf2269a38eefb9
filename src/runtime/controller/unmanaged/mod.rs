//! The reconciler for `--unmanaged`. While it leads, it runs one task for every webhook that an
//! entry calls, whoever manages that webhook.
//!
//! `verdict::monitoring` judges a webhook, and `plan::assist` decides how to help it.

mod assist;
mod events;
mod records;
mod schedule;
mod watches;
mod webhook;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::shared::Controller;
use crate::{
    cluster::catalog::Catalog,
    model::target_object::{Targets, are_same_targets},
    runtime::channel::publish,
    settings::WebhookSpec,
    verdict::monitoring::{WebhookId, webhooks_in},
};
use assist::SharedAssistState;
use records::RestartRecords;

/// Changes come in bursts, and after this pause one pass takes them all.
const MIN_PAUSE: Duration = Duration::from_millis(5);
/// Pausing this many times as long as a pass took leaves most of the thread to the tasks.
const PAUSE_FACTOR: u32 = 9;

pub struct MonitorSettings {
    /// Empty means all namespaces.
    pub namespaces: Vec<String>,
    /// `--unmanaged assist`.
    pub assists: bool,
    /// The controller's `--settle` and `--restart-after`.
    pub defaults: WebhookSpec,
}

/// Dropping this stops the task.
struct WebhookTask {
    targets: watch::Sender<Targets>,
    _task: AbortOnDropHandle<()>,
}

/// It never returns.
pub async fn run(controller: Arc<Controller>, settings: MonitorSettings) {
    let api = &controller.api;
    loop {
        let term = controller.candidate.elected(api).await;
        let work = async {
            let mut assist = None;
            if settings.assists {
                assist = Some(Arc::new(SharedAssistState {
                    defaults: settings.defaults.clone(),
                    records: RestartRecords::load(&controller).await,
                    term,
                }));
            }
            reconcile(&controller, &settings.namespaces, assist).await;
        };
        tokio::select! {
            biased;
            () = controller.candidate.term_ended(term, api) => {}
            () = work => {}
        }
        publish(&controller.webhook_health, BTreeMap::new());
    }
}

/// Keeps one task for each webhook, and gives it its targets. It never returns.
async fn reconcile(
    controller: &Arc<Controller>,
    namespaces: &[String],
    assist: Option<Arc<SharedAssistState>>,
) {
    let changed = Arc::new(Notify::new());
    let catalog = Catalog::watch_targets(&controller.caches, &changed);
    let mut tasks = BTreeMap::<WebhookId, WebhookTask>::new();
    loop {
        let began = Instant::now();
        if let Some(targets) = catalog.targets() {
            let webhooks = webhooks_in(&targets, namespaces);
            tasks.retain(|id, _| webhooks.contains_key(id));
            controller
                .webhook_health
                .send_modify(|health| health.retain(|id, _| webhooks.contains_key(id)));
            for (id, targets) in webhooks {
                match tasks.get(&id) {
                    Some(task) => task.update(targets),
                    None => {
                        let task =
                            WebhookTask::start(controller, id.clone(), targets, assist.clone());
                        tasks.insert(id, task);
                    }
                }
            }
        }
        sleep(MIN_PAUSE + PAUSE_FACTOR * began.elapsed()).await;
        changed.notified().await;
    }
}

impl WebhookTask {
    fn start(
        controller: &Arc<Controller>,
        id: WebhookId,
        targets: Targets,
        assist: Option<Arc<SharedAssistState>>,
    ) -> Self {
        let targets = watch::Sender::new(targets);
        let namespace = match &id {
            WebhookId::Service(name) => name.namespace.as_str().into(),
            WebhookId::Url(_) => Arc::default(),
        };
        let task = Box::pin(webhook::run(
            controller.clone(),
            id,
            targets.subscribe(),
            assist,
        ));
        let task = tokio::spawn(controller.pacer.clone().run(namespace, task));
        Self {
            targets,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Each change costs the webhook's Pods a handshake, so only a real one is passed on.
    fn update(&self, targets: Targets) {
        let is_same = are_same_targets(&self.targets.borrow(), &targets);
        if !is_same {
            self.targets.send_replace(targets);
        }
    }
}
