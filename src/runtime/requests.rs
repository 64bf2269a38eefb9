//! The requests that delivery makes: annotating Pods and adding trust to bundles.
//!
//! They run beside the loop that asks for them, so that a slow API server never delays a load. A
//! replica and the controller both use this.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};

use super::context::Context;
use crate::{
    api_error::ApiError,
    cluster::{apply::Written, pods},
    model::{kind::Kind, pod_report::PodUpdate, view::View},
    plan::{
        delivery::{annotator::Annotator, trust::TrustKeeper},
        rotation::{
            action::Action,
            apply::{ApplyOutcome, Writer},
        },
    },
};

/// The requests that are under way: at most one for each Pod, and one for the bundles.
pub struct DeliveryRequests<'a> {
    context: &'a Context,
    running: FuturesUnordered<BoxFuture<'a, FinishedRequest>>,
    pods_being_annotated: BTreeSet<String>,
    is_adding_trust: bool,
}

/// A request that has ended.
pub enum FinishedRequest {
    /// The result belongs to that Pod's [`Annotator`].
    Annotation {
        pod: String,
        update: PodUpdate,
        result: Result<(), ApiError>,
    },
    /// The request ran on a copy of the [`TrustKeeper`]'s writer. The copy knows how the writes
    /// went, so it replaces the original.
    Trust(Writer),
}

impl<'a> DeliveryRequests<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            running: FuturesUnordered::new(),
            pods_being_annotated: BTreeSet::new(),
            is_adding_trust: false,
        }
    }

    /// Starts to annotate a Pod, unless that is under way already.
    pub fn annotate(&mut self, pod: &str, annotator: &mut Annotator, update: PodUpdate) {
        if self.pods_being_annotated.contains(pod) {
            return;
        }
        self.pods_being_annotated.insert(pod.to_owned());
        let api = &self.context.api;
        annotator.sending(&update, api.now().mono);
        let object = Kind::POD.named(&self.context.spec.namespace, pod);
        let request = async move {
            let result = pods::annotate(api, &object, &update).await;
            FinishedRequest::Annotation {
                pod: object.name,
                update,
                result,
            }
        };
        self.running.push(request.boxed());
    }

    /// Starts the writes of the rule "Add missing trust", unless some are under way already.
    pub fn add_trust(&mut self, trust: &TrustKeeper, view: Arc<View>, actions: Vec<Action>) {
        if actions.is_empty() || self.is_adding_trust {
            return;
        }
        self.is_adding_trust = true;
        let request = write_bundles(self.context, trust.writer.clone(), view, actions);
        self.running.push(request.boxed());
    }

    /// Waits for a request to end. It is safe to cancel.
    pub async fn next_finished(&mut self) -> FinishedRequest {
        let Some(finished) = self.running.next().await else {
            return std::future::pending().await;
        };
        match &finished {
            FinishedRequest::Annotation { pod, .. } => {
                self.pods_being_annotated.remove(pod);
            }
            FinishedRequest::Trust(_) => self.is_adding_trust = false,
        }
        finished
    }
}

async fn write_bundles(
    context: &Context,
    mut writer: Writer,
    view: Arc<View>,
    actions: Vec<Action>,
) -> FinishedRequest {
    // Adding a CA is safe at any time, so it needs no Lease.
    let may_write = || true;
    let on_written = |Written { action, .. }: Written<'_>| {
        let message = format!("updated a bundle without the leader: {}", action.reason);
        context.announcer.announce_write(action.milestone, message);
    };
    let executor = context.executor(&may_write, &on_written);
    let outcome = executor.carry_out(&mut writer, &view, actions).await;
    if let ApplyOutcome::Unconfirmed { retry_at, .. } = outcome {
        context.api.sleep_until(retry_at).await;
    }
    FinishedRequest::Trust(writer)
}
