//! What a writer remembers between plans: its failures, and when things began.

use std::{collections::BTreeMap, time::Duration};

use super::{Object, TargetSlot};
use crate::{
    clock::{Alarm, backoff},
    fault::Fault,
    settings::TargetId,
};

/// Lives as long as one term of leadership, or one replica.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub start: Duration,
    /// When this leader last took over a stranger's leaf.
    pub adopted_at: Option<Duration>,
    /// When this leader last issued a leaf.
    pub issued_at: Duration,
    failures: BTreeMap<Object, Failure>,
}

#[derive(Clone, Debug)]
struct Failure {
    fault: Fault,
    count: u32,
    retry_at: Duration,
}

impl Ledger {
    /// After this many failures in a row, silence counts as a refusal.
    const PATIENCE: u32 = 6;

    pub fn new(start: Duration) -> Self {
        Self { start, issued_at: start, ..Self::default() }
    }

    /// Notes how a request ended. Returns whether it is a failure that differs from the last one.
    pub fn record(&mut self, object: Object, fault: Option<&Fault>, now: Duration) -> bool {
        let before = self.failures.remove(&object);
        let Some(fault) = fault.filter(|fault| !fault.is_stale_read()) else { return false };
        let count = before.as_ref().map_or(0, |before| before.count);
        let retry_at = now + backoff(Duration::from_millis(250), count, Duration::from_secs(15));
        self.failures.insert(object, Failure { fault: fault.clone(), count: count + 1, retry_at });
        before.is_none_or(|before| before.fault.kind != fault.kind)
    }

    /// Forgets the failures of objects that no longer need a write.
    pub fn keep_only(&mut self, wanted: &[Object]) {
        self.failures.retain(|object, _| wanted.contains(object));
    }

    pub fn may_write(&self, object: &Object, alarm: &mut Alarm) -> bool {
        self.failures.get(object).is_none_or(|failure| alarm.passed(failure.retry_at))
    }

    /// Why writes to the object do not go through, if that is more than a hiccup.
    pub fn refusal(&self, object: &Object) -> Option<&Fault> {
        let failure = self.failures.get(object)?;
        (failure.fault.is_refusal() || failure.count >= Self::PATIENCE).then_some(&failure.fault)
    }

    /// Why a target cannot be read or written.
    pub fn blockage<'a>(&'a self, id: &TargetId, slot: &'a TargetSlot) -> Option<&'a Fault> {
        slot.fault.as_ref().filter(|fault| fault.is_refusal()).or_else(|| self.refusal(&Object::Target(id.clone())))
    }
}
