//! What a writer remembers between plans: its failures, and when things began.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::output::Plan;
use crate::{
    api_error::ApiError,
    clock::{NextWake, backoff},
    model::{
        family::Members,
        snapshot::{ManagedObject, Origin, Snapshot},
        target::TargetSlot,
    },
    pki::{Cert, Fingerprint},
    settings::TargetId,
};

/// After this many failures in a row, even errors such as timeouts count as a refusal.
const FAILURES_BEFORE_BLOCKED: u32 = 6;
const FIRST_WRITE_RETRY: Duration = Duration::from_millis(250);
const MAX_WRITE_RETRY: Duration = Duration::from_secs(15);
const READ_RETRY: Duration = Duration::from_secs(10);

/// What a series of plans and writes has shown, and one snapshot cannot.
///
/// It lives as long as one term of the leader, or as one replica. All times are monotonic.
#[derive(Clone, Debug, Default)]
pub struct WriterHistory {
    /// When the term or the replica began.
    pub start: Duration,
    /// When this leader last adopted a foreign leaf.
    pub adopted_at: Option<Duration>,
    /// When this leader last issued a leaf, or `start` if it has not.
    pub issued_at: Duration,
    /// The CAs that were forced out. This memory outlasts a restore of etcd, which brings an older
    /// CA Secret back.
    pub revoked: BTreeSet<Fingerprint>,
    /// When another tool last replaced a leaf that was ours.
    pub overwritten_at: Option<Duration>,
    /// The last leaf that the Secret was seen to hold.
    pub last_leaf: Option<Fingerprint>,
    /// What the Certificates under the same root have trusted, in this namespace.
    pub common_in_namespace: CommonCas,
    /// The same, in all namespaces.
    pub common_everywhere: CommonCas,
    leaf_was_ours: bool,
    held_up_since: Option<Duration>,
    failed_writes: BTreeMap<ManagedObject, FailedRequests>,
    /// The targets whose watch works, and whose live reads fail.
    failed_reads: BTreeMap<ManagedObject, FailedRequests>,
}

/// Since when each CA has been in the `ca.crt` of every one of some Certificates.
#[derive(Clone, Debug, Default)]
pub struct CommonCas(BTreeMap<Fingerprint, Duration>);

/// An unbroken series of failed requests for one object.
#[derive(Clone, Debug)]
struct FailedRequests {
    last_error: ApiError,
    count: u32,
    retry_at: Duration,
}

impl WriterHistory {
    pub fn new(start: Duration) -> Self {
        Self {
            start,
            issued_at: start,
            ..Self::default()
        }
    }

    /// Notes how a write ended. Returns whether it failed in another way than the write before.
    pub fn record(
        &mut self,
        object: ManagedObject,
        error: Option<&ApiError>,
        now: Duration,
    ) -> bool {
        let earlier = self.failed_writes.remove(&object);
        let error = match error {
            // A stale read only calls for a new plan, so it does not count as a failure.
            Some(error) if !error.is_stale_read() => error,
            _ => return false,
        };
        let earlier_count = earlier.as_ref().map_or(0, |earlier| earlier.count);
        let failed = FailedRequests {
            last_error: error.clone(),
            count: earlier_count + 1,
            retry_at: now + backoff(FIRST_WRITE_RETRY, earlier_count, MAX_WRITE_RETRY),
        };
        self.failed_writes.insert(object, failed);
        earlier.is_none_or(|earlier| earlier.last_error.kind != error.kind)
    }

    /// Notes that a live read of `target` failed.
    pub fn record_unreadable(&mut self, target: ManagedObject, error: &ApiError, now: Duration) {
        let earlier = self.failed_reads.get(&target);
        let failed = FailedRequests {
            last_error: error.clone(),
            count: earlier.map_or(0, |earlier| earlier.count) + 1,
            retry_at: now + READ_RETRY,
        };
        self.failed_reads.insert(target, failed);
    }

    /// Notes that a live read of `target` succeeded.
    pub fn record_readable(&mut self, target: &ManagedObject) {
        self.failed_reads.remove(target);
    }

    /// Notes a plan and the snapshot that it was made from. The leader calls this after each plan.
    pub fn planned(&mut self, snapshot: &Snapshot, plan: &Plan, now: Duration) {
        self.keep_only(&plan.wanted);
        self.failed_reads
            .retain(|target, _| snapshot.version(target).is_some());
        self.held_up_since = if plan.is_held_up() {
            self.held_up_since.or(Some(now))
        } else {
            None
        };
        if let Some(ca_secret) = snapshot.ca_secret.get() {
            self.revoked.extend(&ca_secret.list.revoked);
        }
        self.follow_leaf(snapshot, now);
        self.common_in_namespace
            .follow(&snapshot.family.in_namespace, now);
        self.common_everywhere
            .follow(&snapshot.family.everywhere, now);
    }

    /// Forgets the failed writes of objects that no longer need a write.
    pub fn keep_only(&mut self, wanted: &[ManagedObject]) {
        self.failed_writes
            .retain(|object, _| wanted.contains(object));
    }

    /// Whether the backoff after a failed write to `object` is over.
    pub fn may_write(&self, object: &ManagedObject, next_wake: &mut NextWake) -> bool {
        let failed = self.failed_writes.get(object);
        failed.is_none_or(|failed| next_wake.has_passed(failed.retry_at))
    }

    /// The targets that could not be read live, and that are due for another try.
    pub fn unreadable_targets_due(&self, next_wake: &mut NextWake) -> Vec<ManagedObject> {
        let mut due = Vec::new();
        for (target, failed) in &self.failed_reads {
            if next_wake.has_passed(failed.retry_at) {
                due.push(target.clone());
            }
        }
        due
    }

    /// Why writes to `object` fail, unless the failure may be a brief one.
    pub fn refusal(&self, object: &ManagedObject) -> Option<&ApiError> {
        self.failed_writes.get(object)?.lasting_error()
    }

    /// Why a target cannot be read live, unless the failure may be a brief one.
    pub fn why_unreadable(&self, id: &TargetId) -> Option<&ApiError> {
        let target = ManagedObject::Target(id.clone());
        self.failed_reads.get(&target)?.lasting_error()
    }

    /// "Blocked targets": why a target cannot be watched, written or read.
    pub fn blockage<'a>(&'a self, id: &TargetId, slot: &'a TargetSlot) -> Option<&'a ApiError> {
        if let Some(error) = &slot.watch_error
            && error.is_refusal()
        {
            return Some(error);
        }
        self.refusal(&ManagedObject::Target(id.clone()))
            .or_else(|| self.why_unreadable(id))
    }

    /// Since when every plan has been [held up](Plan::is_held_up).
    pub fn held_up_since(&self) -> Option<Duration> {
        self.held_up_since
    }

    fn follow_leaf(&mut self, snapshot: &Snapshot, now: Duration) {
        let serving = snapshot.serving.get();
        if self.leaf_was_ours && serving.is_some_and(|secret| secret.holds_foreign_data) {
            self.overwritten_at = Some(now);
        }
        self.leaf_was_ours = snapshot.origin() != Origin::Foreign;
        if let Some(leaf) = snapshot.leaf() {
            self.last_leaf = Some(leaf.fingerprint);
        }
    }
}

impl CommonCas {
    /// `None` unless all of them had `ca` at the last plan.
    pub fn since(&self, ca: &Cert) -> Option<Duration> {
        self.0.get(&ca.fingerprint).copied()
    }

    fn follow(&mut self, members: &Members, now: Duration) {
        let mut common = BTreeMap::new();
        for ca in members.common_cas() {
            common.insert(ca.fingerprint, self.since(ca).unwrap_or(now));
        }
        self.0 = common;
    }
}

impl FailedRequests {
    fn lasting_error(&self) -> Option<&ApiError> {
        let is_lasting = self.last_error.is_refusal() || self.count >= FAILURES_BEFORE_BLOCKED;
        is_lasting.then_some(&self.last_error)
    }
}
