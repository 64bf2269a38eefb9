//! Sends the writes that each pass of a reconciler wants, a few at a time.
//!
//! A pass may come before the watch has shown the last write, and then wants it again. The queue
//! sends it only once. A write that fails is retried with a backoff, and holds up no other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::task::JoinSet;

use crate::{
    api_error::ApiError,
    clock::{NextWake, backoff},
    cluster::{api::Api, write::send_pending},
    model::{kind::Query, pending_write::PendingWrite},
};

const MAX_IN_FLIGHT: usize = 8;
/// The writes come in the order of their namespaces, so the first must leave room for the others.
const MAX_IN_FLIGHT_PER_NAMESPACE: usize = 6;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct WriteQueue {
    /// One entry for each object that the last pass wanted to write.
    objects: BTreeMap<Query, ObjectWrites>,
    in_flight: JoinSet<(Query, Result<(), ApiError>)>,
}

/// What has been sent for one object.
#[derive(Default)]
struct ObjectWrites {
    /// The last write, unless it failed.
    sent: Option<PendingWrite>,
    is_in_flight: bool,
    failures: u32,
    retry_at: Duration,
}

impl WriteQueue {
    /// Starts those of the `wanted` writes that are due. It forgets the objects that are not
    /// wanted.
    pub fn send(&mut self, api: &Arc<Api>, wanted: Vec<PendingWrite>, next_wake: &mut NextWake) {
        let mut before = std::mem::take(&mut self.objects);
        let mut in_flight_by_namespace = BTreeMap::<Option<String>, usize>::new();
        for (key, object) in &before {
            if object.is_in_flight {
                *in_flight_by_namespace
                    .entry(key.namespace.clone())
                    .or_default() += 1;
            }
        }
        for write in wanted {
            let key = write.object.query();
            let entry = self.objects.entry(key.clone());
            let object = entry.or_insert_with(|| before.remove(&key).unwrap_or_default());
            let is_due = !object.is_in_flight
                && object.sent.as_ref() != Some(&write)
                && next_wake.has_passed(object.retry_at);
            if !is_due || self.in_flight.len() >= MAX_IN_FLIGHT {
                continue;
            }
            let in_namespace = in_flight_by_namespace
                .entry(key.namespace.clone())
                .or_default();
            if *in_namespace >= MAX_IN_FLIGHT_PER_NAMESPACE {
                continue;
            }

            *in_namespace += 1;
            object.is_in_flight = true;
            object.sent = Some(write.clone());
            let api = api.clone();
            self.in_flight.spawn(async move {
                let result = send_pending(&api, &write).await;
                (key, result)
            });
        }
    }

    /// Waits until a write has ended, and records the results of all that have. It is safe to
    /// cancel.
    pub async fn wait_for_results(&mut self, api: &Api) {
        if self.in_flight.is_empty() {
            return std::future::pending().await;
        }
        let mut ended = self.in_flight.join_next().await;
        while let Some(joined) = ended {
            if let Ok((key, result)) = joined
                && let Some(object) = self.objects.get_mut(&key)
            {
                object.record(result, api.now().mono);
            }
            ended = self.in_flight.try_join_next();
        }
    }
}

impl ObjectWrites {
    fn record(&mut self, result: Result<(), ApiError>, now: Duration) {
        self.is_in_flight = false;
        let Err(error) = result else {
            return;
        };
        // The watch will show the newer version, and the next pass then wants another write.
        if error.is_stale_read() {
            return;
        }
        if let Some(write) = &self.sent
            && self.failures == 0
        {
            let kind = write.object.kind.name;
            let name = &write.object.name;
            tracing::warn!("{kind} {name} cannot be written, and will be tried again: {error}");
        }
        self.sent = None;
        self.retry_at = now + backoff(FIRST_RETRY, self.failures, MAX_RETRY);
        self.failures += 1;
    }
}
