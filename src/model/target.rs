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

#[derive(Clone, Debug, Default)]
pub struct TargetSlot {
    pub known: Known<Target>,
    /// Why the watch fails, while it does. `known` is then the last state seen.
    pub watch_error: Option<ApiError>,
}

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub version: ResourceVersion,
    pub entries: Vec<Arc<Entry>>,
}

impl Target {
    /// Carries each entry's history over from the version just before. Pass `None` when versions may have been missed.
    pub fn after(mut self, before: Option<&Self>, now: Duration) -> Self {
        for entry in &mut self.entries {
            Arc::make_mut(entry).follow(before.map(|before| before.entries.as_slice()), now);
        }
        self
    }

    /// The entries that check certificates.
    pub fn verifying(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .map(Arc::as_ref)
            .filter(|entry| !entry.insecure)
    }

    pub fn cas(&self) -> impl Iterator<Item = &Cert> {
        self.entries.iter().flat_map(|entry| &entry.cas)
    }

    pub fn holds(&self, ca: &Cert) -> bool {
        self.verifying().all(|entry| entry.cas.contains(ca))
    }

    /// Why an API server that calls one of these entries would refuse `chain`.
    pub fn rejection(&self, chain: &Chain, now: Unix) -> Option<Rejection> {
        self.verifying().find_map(|entry| {
            verify(chain, Some(&entry.destination.host()), &entry.cas, now).rejection()
        })
    }

    pub fn trusts(&self, chain: &Chain, now: Unix) -> bool {
        self.rejection(chain, now).is_none()
    }

    /// Since when every entry has held `ca`.
    pub fn since(&self, ca: &Cert) -> Option<Since> {
        self.verifying().try_fold(Since::Blank, |latest, entry| {
            Some(latest.later(entry.since(ca)?))
        })
    }

    pub fn has_lost(&self, ca: &Cert) -> bool {
        self.verifying().any(|entry| entry.has_lost(ca))
    }

    pub fn contested_until(&self, ca: &Cert) -> Option<Duration> {
        self.verifying()
            .filter_map(|entry| entry.contested_until(ca))
            .max()
    }

    /// The field manager that most likely took a CA out last.
    pub fn reverted_by(&self) -> Option<&str> {
        self.verifying()
            .max_by_key(|entry| entry.last_loss())?
            .other_manager
            .as_deref()
    }

    /// Whether no backoff against a rival stands in the way of a write about these CAs.
    pub fn may_change(&self, cas: &[Cert], next_wake: &mut NextWake) -> bool {
        let moments = self
            .verifying()
            .flat_map(|entry| cas.iter().map(|ca| entry.writable_at(ca)));
        next_wake.has_passed(moments.max().unwrap_or_default())
    }
}
