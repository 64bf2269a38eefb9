//! Sends the chores of each pass, a few at a time, and none twice. One that fails holds up no other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::task::JoinSet;

use crate::{
    api_error::ApiError,
    clock::{NextWake, backoff},
    cluster::api::Api,
    model::{kind::Query, pending_write::PendingWrite},
};

const MOST_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct WriteQueue {
    /// By object.
    records: BTreeMap<Query, Record>,
    sending: JoinSet<(Query, Result<(), ApiError>)>,
}

#[derive(Default)]
struct Record {
    /// Unless it failed.
    sent: Option<PendingWrite>,
    is_under_way: bool,
    failures: u32,
    retry_at: Duration,
}

impl WriteQueue {
    /// `wanted` is all that is still to be done.
    pub fn send(&mut self, api: &Arc<Api>, wanted: Vec<PendingWrite>, next_wake: &mut NextWake) {
        let mut before = std::mem::take(&mut self.records);
        for chore in wanted {
            let key = chore.object.query();
            let record = self
                .records
                .entry(key.clone())
                .or_insert_with(|| before.remove(&key).unwrap_or_default());
            let is_due = !record.is_under_way
                && record.sent.as_ref() != Some(&chore)
                && next_wake.has_passed(record.retry_at);
            if is_due && self.sending.len() < MOST_AT_ONCE {
                record.is_under_way = true;
                record.sent = Some(chore.clone());
                let api = api.clone();
                self.sending
                    .spawn(async move { (key, chore.send(&api).await) });
            }
        }
    }

    /// Waits for one to end, and takes all that have.
    pub async fn finished(&mut self, api: &Api) {
        let Some(first) = self.sending.join_next().await else {
            return std::future::pending().await;
        };
        let ended: Vec<_> = std::iter::once(first)
            .chain(std::iter::from_fn(|| self.sending.try_join_next()))
            .collect();
        for (key, result) in ended.into_iter().flatten() {
            let Some(record) = self.records.get_mut(&key) else {
                continue;
            };
            record.is_under_way = false;
            let Some(fault) = result.err().filter(|fault| !fault.is_stale_read()) else {
                continue;
            };
            let failed = record.sent.take().map(|chore| chore.object);
            if let (Some(object), 0) = (failed, record.failures) {
                tracing::warn!(
                    "{} {} cannot be written, and will be tried again: {fault}",
                    object.kind.name,
                    object.name
                );
            }
            record.retry_at = api.now().mono
                + backoff(
                    Duration::from_millis(250),
                    record.failures,
                    Duration::from_secs(30),
                );
            record.failures += 1;
        }
    }
}
