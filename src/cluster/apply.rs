//! The I/O of `plan::apply`: it makes the reads and writes that the state machine asks for, and decides nothing.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{api::Api, webhook_watcher::WebhookWatcher, write};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        counted_pod::CountedPod,
        kind::Kind,
        pod,
        pod::PodInfo,
        snapshot::{ManagedObject, ResourceVersion, object_ref},
        view::View,
    },
    plan::rotation::{
        action::{Action, Change, Write},
        apply::{ApplyOutcome, ConditionalWrite, Step, Writer},
    },
};

/// How long a watch gets to show a write, before planning goes on without it.
const ECHO: Duration = Duration::from_secs(2);

/// Carries out the plans of one webhook.
pub struct PlanExecutor<'a> {
    pub api: &'a Api,
    pub watcher: &'a WebhookWatcher,
    /// Asked right before each write. A leader checks its Lease here.
    pub may_write: &'a (dyn Fn() -> bool + Sync),
    pub on_written: &'a (dyn Fn(Written<'_>) + Sync),
}

/// A write that has been made.
pub struct Written<'a> {
    pub action: &'a Action,
    pub write: &'a Write,
}

impl PlanExecutor<'_> {
    pub async fn carry_out(
        &self,
        writer: &mut Writer,
        view: &View,
        actions: Vec<Action>,
    ) -> ApplyOutcome {
        let mut step = writer.begin(&view.snapshot, actions, self.api.now());
        loop {
            step = match step {
                Step::Write(requests, round) => {
                    self.write_all(writer, view, requests).await;
                    round.written(writer)
                }
                Step::ReadVersions(objects, round) => {
                    let live = self.live_versions(objects).await;
                    round.versions_read(writer, live, &self.watcher.spec, self.api.now())
                }
                Step::ReadPods(round) => round.pods_read(writer, self.live_pods(view).await),
                Step::Done(outcome) => {
                    if let ApplyOutcome::Unconfirmed {
                        resync: Some(why), ..
                    } = &outcome
                    {
                        tracing::warn!(
                            "live reads do not confirm the plan, so the watches start again: {why}"
                        );
                        self.watcher.resync();
                    }
                    return outcome;
                }
            };
        }
    }

    async fn live_versions(
        &self,
        objects: Vec<ManagedObject>,
    ) -> Vec<(ManagedObject, Result<Option<ResourceVersion>, ApiError>)> {
        let read = |object: ManagedObject| async move {
            let version = self
                .api
                .version(&object_ref(&object, &self.watcher.spec))
                .await;
            (object, version)
        };
        stream::iter(objects)
            .map(read)
            .buffer_unordered(8)
            .collect()
            .await
    }

    /// The whole namespace, since a Pod may serve the Secret's leaves without being selected today.
    async fn live_pods(&self, view: &View) -> Option<Vec<Arc<CountedPod>>> {
        let spec = &self.watcher.spec;
        if view.services().all(|service| service.pod_query().is_none()) {
            return view.snapshot.pods.clone();
        }
        let is_selected = |member: &PodInfo| view.services().any(|service| service.selects(member));
        let concerned = |member: PodInfo| {
            let may_count = is_selected(&member) || member.is_marked || member.mounts(&spec.secret);
            may_count.then(|| Arc::new(member))
        };
        let namespace = self
            .api
            .list(&Kind::POD.within(&spec.namespace), concerned)
            .await
            .ok()?;
        let selected: Vec<Arc<PodInfo>> = namespace
            .iter()
            .filter(|member| is_selected(member))
            .cloned()
            .collect();
        Some(pod::as_seen_by(
            spec,
            &pod::counted(spec, &view.webhook_ports(), &selected, &namespace),
        ))
    }

    async fn write_all(&self, writer: &mut Writer, view: &View, requests: Vec<ConditionalWrite>) {
        let attempt = |request: ConditionalWrite| async move {
            let result = self.write_one(view, &request).await;
            (request, result)
        };
        let mut results = stream::iter(requests).map(attempt).buffer_unordered(4);
        let mut outdated = Vec::new();
        while let Some((ConditionalWrite { action, replaces }, result)) = results.next().await {
            let is_news = writer.record(action.object(), result.as_ref(), self.api.now().mono);
            match &result {
                Ok(write) => (self.on_written)(Written {
                    action: &action,
                    write,
                }),
                Err(fault) if is_news => {
                    tracing::warn!(
                        "a write failed and will be tried again ({}): {fault}",
                        action.reason
                    );
                }
                Err(_) => {}
            }
            if result.err().is_none_or(|fault| fault.is_stale_read()) {
                outdated.push((action.object(), replaces));
            }
        }
        let has_moved = |view: &Arc<View>| {
            outdated
                .iter()
                .all(|(object, old)| view.snapshot.version(object) != old.as_ref())
        };
        drop(tokio::time::timeout(ECHO, self.watcher.subscribe().wait_for(has_moved)).await);
    }

    async fn write_one(&self, view: &View, request: &ConditionalWrite) -> Result<Write, ApiError> {
        let write = match request.action.change.clone() {
            Change::Write(write) => write,
            needs_keys => {
                let now = self.api.now().wall;
                let made = tokio::task::spawn_blocking(move || needs_keys.into_write(now)).await;
                made.map_err(ApiError::unavailable)?
                    .map_err(|error| ApiError::new(ApiErrorKind::Refused, error))?
            }
        };
        if !(self.may_write)() {
            return Err(ApiError::unavailable("the Lease has run out"));
        }
        write::send(
            self.api,
            &self.watcher.spec,
            view,
            &write,
            request.replaces.as_ref(),
        )
        .await?;
        Ok(write)
    }
}
