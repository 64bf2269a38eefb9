//! Keeps the restarts of unmanaged webhooks on the controller's Lease, so that the next leader
//! neither repeats one nor forgets its pause.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::{
    clock::Unix,
    cluster::watch_cache::WatchCache,
    model::{
        known::Known,
        lease::Lease,
        name::NamespacedName,
        report::{Report, RestartRecord},
    },
    runtime::{controller::shared::Controller, election::Candidate},
};

/// A Lease that grew too large could not be renewed, so only this many records are stored. A
/// restart whose record is left out does not start.
const MAX_RECORDS: usize = 300;
const MAX_RECORDS_PER_NAMESPACE: usize = 30;
/// No pause after a restart is longer than this many seconds.
const KEEP_SECONDS: i64 = 86_400;

type RecordsByService = BTreeMap<String, Vec<RestartRecord>>;

/// The records during one term. The election writes them with its next renewal.
pub struct RestartRecords {
    candidate: Arc<Candidate>,
    lease: Arc<WatchCache<Lease>>,
    by_service: watch::Sender<RecordsByService>,
}

impl RestartRecords {
    /// Starts from what the last leader has stored.
    pub async fn load(controller: &Controller) -> Self {
        let changed = Arc::new(Notify::new());
        let candidate = controller.candidate.clone();
        let lease: Arc<WatchCache<Lease>> =
            controller.caches.watch(candidate.lease.query(), &changed);
        while !lease.listing().single().is_read() {
            changed.notified().await;
        }
        let stored = Report::from_lease(lease.listing().single().get()).restarts_by_service;
        Self {
            candidate,
            lease,
            by_service: watch::Sender::new(stored),
        }
    }

    /// The Lease as it was last seen.
    pub fn lease(&self) -> Known<Lease> {
        self.lease.listing().single()
    }

    pub fn of(&self, service: &NamespacedName) -> Vec<RestartRecord> {
        let by_service = self.by_service.borrow();
        by_service
            .get(&service.to_string())
            .cloned()
            .unwrap_or_default()
    }

    pub fn store(&self, service: &NamespacedName, records: &[RestartRecord], now: Unix) {
        let mut by_service = self.by_service.borrow().clone();
        replace(&mut by_service, service, records, now);
        if by_service == *self.by_service.borrow() {
            return;
        }
        self.by_service.send_replace(by_service.clone());
        let report = Report {
            restarts_by_service: by_service,
            ..Report::default()
        };
        self.candidate
            .status
            .send_modify(|status| status.report = Some(json!(report).to_string()));
    }
}

impl Drop for RestartRecords {
    /// Another leader may store newer records before this process leads again.
    fn drop(&mut self) {
        self.candidate
            .status
            .send_modify(|status| status.report = None);
    }
}

/// Replaces one Service's records, as far as there is room, and drops all that are too old.
fn replace(
    by_service: &mut RecordsByService,
    service: &NamespacedName,
    records: &[RestartRecord],
    now: Unix,
) {
    let is_recent = |record: &RestartRecord| now < record.at.saturating_add(KEEP_SECONDS);
    by_service.remove(&service.to_string());
    by_service.retain(|_, records| records.iter().any(is_recent));

    let prefix = format!("{}/", service.namespace);
    let mut total = 0;
    let mut in_namespace = 0;
    for (other, records) in by_service.iter() {
        total += records.len();
        if other.starts_with(&prefix) {
            in_namespace += records.len();
        }
    }
    let room = MAX_RECORDS
        .saturating_sub(total)
        .min(MAX_RECORDS_PER_NAMESPACE.saturating_sub(in_namespace));
    let kept: Vec<RestartRecord> = records
        .iter()
        .filter(|record| is_recent(record))
        .take(room)
        .cloned()
        .collect();
    if !kept.is_empty() {
        by_service.insert(service.to_string(), kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_fill_the_lease_and_old_records_go() {
        let many = vec![RestartRecord::default(); 1000];
        let mut by_service = RecordsByService::new();
        for (namespace, name) in [("a", "one"), ("a", "two"), ("b", "one")] {
            replace(
                &mut by_service,
                &NamespacedName::new(namespace, name),
                &many,
                0,
            );
        }
        let counts: Vec<(&str, usize)> = by_service
            .iter()
            .map(|(key, records)| (key.as_str(), records.len()))
            .collect();
        assert_eq!(counts, [("a/one", 30), ("b/one", 30)]);

        replace(
            &mut by_service,
            &NamespacedName::new("c", "one"),
            &[],
            KEEP_SECONDS,
        );
        assert!(by_service.is_empty());
    }
}
