//! The rule "Add missing trust": a process without the Lease adds CAs if the leader is slow to.

use std::time::Duration;

use crate::{
    clock::{NextWake, Now},
    model::{
        snapshot::{ManagedObject, Snapshot},
        target::Target,
    },
    pki::Cert,
    plan::rotation::{
        action::{Action, RequiredReads},
        apply::Writer,
        bundle::add_trust,
    },
};

/// How long the leader gets to add trust before a replica does.
const HEAD_START: Duration = Duration::from_millis(500);

/// Decides when to add the CAs that a bundle lacks.
#[derive(Clone, Debug, Default)]
pub struct TrustKeeper {
    /// Carries out the writes, and remembers those that failed.
    pub writer: Writer,
    /// It is added to the head start, so that replicas do not all write at once.
    jitter: Duration,
    /// How many targets lack trust.
    lacking: usize,
    /// When that number last fell, or first rose above zero.
    last_progress: Duration,
}

impl TrustKeeper {
    /// `jitter` is from 0 to 1.
    pub fn new(jitter: f64) -> Self {
        Self {
            jitter: HEAD_START.mul_f64(jitter),
            ..Self::default()
        }
    }

    /// The writes that put `cas` into every target, once the leader's head start is over.
    pub fn missing(
        &mut self,
        snapshot: &Snapshot,
        cas: &[Cert],
        now: Now,
        next_wake: &mut NextWake,
    ) -> Vec<Action> {
        let needed = needed_writes(snapshot, cas);
        let objects: Vec<ManagedObject> =
            needed.iter().map(|(_, action)| action.object()).collect();
        self.writer.history.keep_only(&objects);

        // While the number falls, some process is working through the targets.
        if needed.len() < self.lacking || self.lacking == 0 {
            self.last_progress = now.mono;
        }
        self.lacking = needed.len();
        let due_at = self.last_progress + HEAD_START + self.jitter;
        if needed.is_empty() || !next_wake.has_passed(due_at) {
            return Vec::new();
        }

        let mut actions = Vec::new();
        for (target, mut action) in needed {
            if target.may_change(cas, next_wake)
                && self.writer.history.may_write(&action.object(), next_wake)
            {
                // Without a live read, a slow watch could bring back a CA that was just retired.
                action.required_reads = RequiredReads::ServingSecret;
                actions.push(action);
            }
        }
        actions
    }
}

/// Each target that lacks one of `cas` and whose watch works, with the write that adds them.
fn needed_writes<'a>(snapshot: &'a Snapshot, cas: &[Cert]) -> Vec<(&'a Target, Action)> {
    let mut writes = Vec::new();
    for (id, slot) in &snapshot.targets {
        if slot.watch_error.is_none()
            && let Some(target) = slot.known.get()
            && let Some(action) = add_trust(id, target, cas)
        {
            writes.push((target, action));
        }
    }
    writes
}
