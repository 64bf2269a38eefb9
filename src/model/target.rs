//! A target as one webhook sees it: the entries that point at that webhook.

use std::{sync::Arc, time::Duration};

use super::{
    entry::{Entry, Since},
    known::Known,
    meta::ResourceVersion,
};
use crate::{
    api_error::ApiError,
    clock::{NextWake, Unix},
    pki::{Cert, Chain, Rejection, verify},
};

/// What is known of one of the webhook's targets, which may be absent or unreadable.
#[derive(Clone, Debug, Default)]
pub struct TargetSlot {
    pub known: Known<Target>,
    /// Why the watch fails, while it does. `known` is then the last state seen.
    pub watch_error: Option<ApiError>,
}

/// Entries of a webhook configuration, CRD or APIService, at one version of that object.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub version: ResourceVersion,
    pub entries: Vec<Arc<Entry>>,
}

impl Target {
    /// Continues each entry's history from the previous version. Pass `None` if versions may have
    /// been missed.
    pub fn after(mut self, before: Option<&Self>, now: Duration) -> Self {
        let earlier_entries = before.map(|before| before.entries.as_slice());
        for entry in &mut self.entries {
            Arc::make_mut(entry).follow(earlier_entries, now);
        }
        self
    }

    /// The entries for which the API server verifies certificates.
    pub fn verifying(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .map(Arc::as_ref)
            .filter(|entry| !entry.insecure)
    }

    /// The same target without its read-only entries.
    pub fn writable(&self) -> Self {
        let mut writable = self.clone();
        writable.entries.retain(|entry| !entry.is_read_only);
        writable
    }

    /// The CAs in all of its bundles, with repeats.
    pub fn cas(&self) -> impl Iterator<Item = &Cert> {
        self.entries.iter().flat_map(|entry| &entry.cas)
    }

    /// Whether every verifying entry holds `ca`.
    pub fn holds(&self, ca: &Cert) -> bool {
        self.verifying().all(|entry| entry.cas.contains(ca))
    }

    /// Why an API server that calls one of these entries would refuse `chain`.
    pub fn rejection(&self, chain: &Chain, now: Unix) -> Option<Rejection> {
        self.verifying().find_map(|entry| {
            let host = entry.destination.host();
            verify(chain, Some(&host), &entry.cas, now).rejection()
        })
    }

    /// Whether no verifying entry would refuse `chain`.
    pub fn trusts(&self, chain: &Chain, now: Unix) -> bool {
        self.rejection(chain, now).is_none()
    }

    /// Since when every verifying entry has held `ca`, or `None` if one does not hold it.
    pub fn since(&self, ca: &Cert) -> Option<Since> {
        let mut latest = Since::Blank;
        for entry in self.verifying() {
            latest = latest.later(entry.since(ca)?);
        }
        Some(latest)
    }

    /// Whether `ca` has been removed from any verifying entry.
    pub fn has_lost(&self, ca: &Cert) -> bool {
        self.verifying().any(|entry| entry.has_lost(ca))
    }

    /// Until when a rival counts as removing `ca` from any verifying entry, on the monotonic clock.
    pub fn contested_until(&self, ca: &Cert) -> Option<Duration> {
        self.verifying()
            .filter_map(|entry| entry.contested_until(ca))
            .max()
    }

    /// The field manager that most likely removed a CA last.
    pub fn reverted_by(&self) -> Option<&str> {
        let last_reverted = self.verifying().max_by_key(|entry| entry.last_loss())?;
        last_reverted.other_manager.as_deref()
    }

    /// Whether these CAs may be added or removed, or else a backoff against a rival is running. In
    /// that case `next_wake` is told when it ends.
    pub fn may_change(&self, cas: &[Cert], next_wake: &mut NextWake) -> bool {
        let backoff_ends = self
            .verifying()
            .flat_map(|entry| cas.iter().map(|ca| entry.writable_at(ca)));
        next_wake.has_passed(backoff_ends.max().unwrap_or_default())
    }
}
