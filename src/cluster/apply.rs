//! Makes the reads and writes that the state machine in [`crate::plan::rotation::apply`] asks for.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{api::Api, keys, webhook_watcher::WebhookWatcher, write};
use crate::{
    api_error::ApiError,
    model::{
        counted_pod::CountedPod,
        kind::Kind,
        meta::ResourceVersion,
        pod::PodInfo,
        snapshot::{ManagedObject, object_ref},
        view::View,
    },
    plan::{
        live_pods,
        rotation::{
            action::{Action, Write},
            apply::{ApplyOutcome, ConditionalWrite, Step, Writer},
        },
    },
};

/// How long the watches get to show a write, before planning goes on without it.
const WATCH_CATCH_UP: Duration = Duration::from_secs(2);
const CONCURRENT_READS: usize = 8;
const CONCURRENT_WRITES: usize = 4;

/// Carries out the plans of one webhook.
pub struct PlanExecutor<'a> {
    pub api: &'a Api,
    pub watcher: &'a WebhookWatcher,
    /// Called right before each write. A leader checks here that it still holds the Lease.
    pub may_write: &'a (dyn Fn() -> bool + Sync),
    /// Called after each write that has succeeded.
    pub on_written: &'a (dyn Fn(Written<'_>) + Sync),
}

/// A write that has succeeded, and the action that asked for it.
pub struct Written<'a> {
    pub action: &'a Action,
    pub write: &'a Write,
}

impl PlanExecutor<'_> {
    /// Makes the live reads that `actions` require, and the writes that those confirm. `view` is
    /// the view from which the actions were planned.
    pub async fn carry_out(
        &self,
        writer: &mut Writer,
        view: &View,
        actions: Vec<Action>,
    ) -> ApplyOutcome {
        let mut step = writer.begin(&view.snapshot, actions, self.api.now());
        let outcome = loop {
            step = match step {
                Step::Write(requests, round) => {
                    self.write_all(writer, view, requests).await;
                    round.written(writer)
                }
                Step::ReadVersions(objects, round) => {
                    let versions = self.read_versions(objects).await;
                    round.versions_read(writer, versions, &self.watcher.spec, self.api.now())
                }
                Step::ReadPods(round) => {
                    let pods = self.read_pods(view).await;
                    round.pods_read(writer, pods)
                }
                Step::Done(outcome) => break outcome,
            };
        };
        if let ApplyOutcome::Unconfirmed {
            resync: Some(resync),
            ..
        } = &outcome
        {
            let why = &resync.why;
            tracing::warn!("live reads do not confirm the plan, so the watches start again: {why}");
            self.watcher.resync(resync.target_kind);
        }
        outcome
    }

    async fn read_versions(
        &self,
        objects: Vec<ManagedObject>,
    ) -> Vec<(ManagedObject, Result<Option<ResourceVersion>, ApiError>)> {
        let read = |object: ManagedObject| async move {
            let reference = object_ref(&object, &self.watcher.spec);
            let version = self.api.version(&reference).await;
            (object, version)
        };
        stream::iter(objects)
            .map(read)
            .buffer_unordered(CONCURRENT_READS)
            .collect()
            .await
    }

    /// Returns `None` if the Pods cannot be listed.
    async fn read_pods(&self, view: &View) -> Option<Vec<Arc<CountedPod>>> {
        if !live_pods::needs_list(view) {
            return view.snapshot.pods.clone();
        }
        let spec = &self.watcher.spec;
        let keep = |pod: PodInfo| live_pods::may_count(&pod, view, spec).then(|| Arc::new(pod));
        let query = Kind::POD.within(&spec.namespace);
        let listed = self.api.list(&query, keep).await.ok()?;
        Some(live_pods::counted(&listed, view, spec))
    }

    async fn write_all(&self, writer: &mut Writer, view: &View, requests: Vec<ConditionalWrite>) {
        let attempt = |request: ConditionalWrite| async move {
            let result = self.write_one(view, &request).await;
            (request, result)
        };
        let mut results = stream::iter(requests)
            .map(attempt)
            .buffer_unordered(CONCURRENT_WRITES);
        let mut outdated = Vec::new();
        while let Some((request, result)) = results.next().await {
            let action = &request.action;
            let is_news = writer.record(action.object(), result.as_ref(), self.api.now().mono);
            match &result {
                Ok(write) => {
                    (self.on_written)(Written { action, write });
                    outdated.push(request);
                }
                Err(error) => {
                    if is_news {
                        let reason = &action.reason;
                        tracing::warn!(
                            "a write failed and will be tried again ({reason}): {error}"
                        );
                    }
                    if error.is_stale_read() {
                        outdated.push(request);
                    }
                }
            }
        }
        self.wait_for_newer_versions(&outdated).await;
    }

    async fn write_one(&self, view: &View, request: &ConditionalWrite) -> Result<Write, ApiError> {
        let change = request.action.change.clone();
        let write = keys::generate(self.api, &self.watcher.spec.namespace, change).await?;
        // Generating a key can take seconds, so the Lease is checked after it.
        if !(self.may_write)() {
            return Err(ApiError::unavailable("the Lease has run out"));
        }
        let replaces = request.replaces.as_ref();
        write::send(self.api, &self.watcher.spec, view, &write, replaces).await?;
        Ok(write)
    }

    /// Waits until the view no longer has the versions that `requests` were planned on. A plan from
    /// the old view would ask for the same writes again.
    async fn wait_for_newer_versions(&self, requests: &[ConditionalWrite]) {
        let has_caught_up = |view: &Arc<View>| {
            requests.iter().all(|request| {
                view.snapshot.version(&request.action.object()) != request.replaces.as_ref()
            })
        };
        let mut views = self.watcher.subscribe();
        // A timeout is harmless, because a repeated write fails on its version.
        let _ = tokio::time::timeout(WATCH_CATCH_UP, views.wait_for(has_caught_up)).await;
    }
}
