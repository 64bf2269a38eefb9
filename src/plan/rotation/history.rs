//! What a writer remembers between plans: its failures, and when things began.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Plan;
use crate::{
    api_error::ApiError,
    clock::{NextWake, backoff},
    model::{
        snapshot::{ManagedObject, Origin, Snapshot},
        target::TargetSlot,
    },
    pki::{Cert, Fingerprint},
    settings::TargetId,
};

/// Lives as long as one term of leadership, or one replica.
#[derive(Clone, Debug, Default)]
pub struct WriterHistory {
    pub start: Duration,
    /// When this leader last took over a stranger's leaf.
    pub adopted_at: Option<Duration>,
    /// When this leader last issued a leaf.
    pub issued_at: Duration,
    /// CAs that were forced out. This memory outlasts a restore, which brings an older CA Secret back.
    pub revoked: BTreeSet<Fingerprint>,
    /// When a stranger last replaced a leaf that was ours.
    pub overwritten_at: Option<Duration>,
    /// The last leaf that the Secret was seen to hold.
    pub last_leaf: Option<Fingerprint>,
    /// Since when each CA has been in the `ca.crt` of a Certificate's whole family.
    common_since: BTreeMap<Fingerprint, Duration>,
    leaf_was_ours: bool,
    held_up_since: Option<Duration>,
    failures: BTreeMap<ManagedObject, Failure>,
    /// Targets whose watch works, and whose live reads fail.
    unreadable: BTreeMap<ManagedObject, Failure>,
}

#[derive(Clone, Debug)]
struct Failure {
    fault: ApiError,
    count: u32,
    retry_at: Duration,
}

impl WriterHistory {
    /// After this many failures in a row, silence counts as a refusal.
    const PATIENCE: u32 = 6;
    const READ_AGAIN_AFTER: Duration = Duration::from_secs(10);

    pub fn new(start: Duration) -> Self {
        Self {
            start,
            issued_at: start,
            ..Self::default()
        }
    }

    /// Notes how a request ended. Returns whether it is a failure that differs from the last one.
    pub fn record(
        &mut self,
        object: ManagedObject,
        fault: Option<&ApiError>,
        now: Duration,
    ) -> bool {
        let before = self.failures.remove(&object);
        let Some(fault) = fault.filter(|fault| !fault.is_stale_read()) else {
            return false;
        };
        let count = before.as_ref().map_or(0, |before| before.count);
        let retry_at = now + backoff(Duration::from_millis(250), count, Duration::from_secs(15));
        self.failures.insert(
            object,
            Failure {
                fault: fault.clone(),
                count: count + 1,
                retry_at,
            },
        );
        before.is_none_or(|before| before.fault.kind != fault.kind)
    }

    pub fn record_unreadable(&mut self, target: ManagedObject, fault: &ApiError, now: Duration) {
        let count = self
            .unreadable
            .get(&target)
            .map_or(0, |before| before.count)
            + 1;
        self.unreadable.insert(
            target,
            Failure {
                fault: fault.clone(),
                count,
                retry_at: now + Self::READ_AGAIN_AFTER,
            },
        );
    }

    pub fn record_readable(&mut self, target: &ManagedObject) {
        self.unreadable.remove(target);
    }

    /// The targets that could not be read live, once it is time to try again.
    pub fn unreadable_targets_due(&self, next_wake: &mut NextWake) -> Vec<ManagedObject> {
        self.unreadable
            .iter()
            .filter(|(_, failure)| next_wake.has_passed(failure.retry_at))
            .map(|(target, _)| target.clone())
            .collect()
    }

    /// Why a target cannot be read live, if that is more than a hiccup.
    pub fn why_unreadable(&self, id: &TargetId) -> Option<&ApiError> {
        self.unreadable
            .get(&ManagedObject::Target(id.clone()))?
            .lasting()
    }

    /// Remembers what a series of plans shows, and one plan cannot.
    pub fn planned(&mut self, snapshot: &Snapshot, plan: &Plan, now: Duration) {
        self.keep_only(&plan.wanted);
        self.unreadable
            .retain(|target, _| snapshot.version(target).is_some());
        self.held_up_since = if plan.is_held_up() {
            self.held_up_since.or(Some(now))
        } else {
            None
        };
        self.revoked.extend(
            snapshot
                .ca_secret
                .get()
                .into_iter()
                .flat_map(|secret| &secret.list.revoked),
        );
        if self.leaf_was_ours
            && snapshot
                .serving
                .get()
                .is_some_and(|secret| secret.holds_foreign_data)
        {
            self.overwritten_at = Some(now);
        }
        self.leaf_was_ours = snapshot.origin() != Origin::Foreign;
        self.last_leaf = snapshot
            .leaf()
            .map(|leaf| leaf.fingerprint)
            .or(self.last_leaf);
        let since = |ca: &Cert| (ca.fingerprint, self.common_since(ca).unwrap_or(now));
        self.common_since = snapshot.family.common.iter().map(since).collect();
    }

    pub fn common_since(&self, ca: &Cert) -> Option<Duration> {
        self.common_since.get(&ca.fingerprint).copied()
    }

    pub fn waiting_since(&self) -> Option<Duration> {
        self.held_up_since
    }

    /// Forgets the failures of objects that no longer need a write.
    pub fn keep_only(&mut self, wanted: &[ManagedObject]) {
        self.failures.retain(|object, _| wanted.contains(object));
    }

    pub fn may_write(&self, object: &ManagedObject, next_wake: &mut NextWake) -> bool {
        self.failures
            .get(object)
            .is_none_or(|failure| next_wake.has_passed(failure.retry_at))
    }

    /// Why writes to the object do not go through, if that is more than a hiccup.
    pub fn refusal(&self, object: &ManagedObject) -> Option<&ApiError> {
        self.failures.get(object)?.lasting()
    }

    /// Why a target cannot be read or written.
    pub fn blockage<'a>(&'a self, id: &TargetId, slot: &'a TargetSlot) -> Option<&'a ApiError> {
        slot.watch_error
            .as_ref()
            .filter(|fault| fault.is_refusal())
            .or_else(|| self.refusal(&ManagedObject::Target(id.clone())))
            .or_else(|| self.why_unreadable(id))
    }
}

impl Failure {
    fn lasting(&self) -> Option<&ApiError> {
        (self.fault.is_refusal() || self.count >= WriterHistory::PATIENCE).then_some(&self.fault)
    }
}
