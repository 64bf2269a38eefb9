//! Rule 7: adding trust without the Lease, when the leader is slow to do it.

use std::time::Duration;

use crate::{
    clock::{NextWake, Now},
    model::snapshot::Snapshot,
    pki::Cert,
    plan::rotation::{
        action::{Action, RequiredReads},
        apply::Writer,
        bundle::add_trust,
    },
};

/// How long the leader gets to add trust before a replica does.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct TrustKeeper {
    pub writer: Writer,
    jitter: Duration,
    /// How many targets lack trust.
    lacking: usize,
    /// When that number last fell, or first rose above zero.
    last_progress: Duration,
}

impl TrustKeeper {
    pub fn new(jitter: f64) -> Self {
        Self {
            jitter: HEAD_START.mul_f64(jitter),
            ..Self::default()
        }
    }

    /// The writes that put `cas` into every target, once it is this replica's turn.
    pub fn missing(
        &mut self,
        snapshot: &Snapshot,
        cas: &[Cert],
        now: Now,
        next_wake: &mut NextWake,
    ) -> Vec<Action> {
        let mut wanted = Vec::new();
        for (id, slot) in snapshot
            .targets
            .iter()
            .filter(|(_, slot)| slot.watch_error.is_none())
        {
            let Some(target) = slot.known.get() else {
                continue;
            };
            wanted.extend(add_trust(id, target, cas).map(|action| (target, action)));
        }
        self.writer.history.keep_only(
            &wanted
                .iter()
                .map(|(_, action)| action.object())
                .collect::<Vec<_>>(),
        );
        // While the number falls, someone is working through the list.
        if wanted.len() < self.lacking || self.lacking == 0 {
            self.last_progress = now.mono;
        }
        self.lacking = wanted.len();
        if wanted.is_empty() || !next_wake.has_passed(self.last_progress + HEAD_START + self.jitter)
        {
            return Vec::new();
        }
        wanted.retain(|(target, action)| {
            target.may_change(cas, next_wake)
                && self.writer.history.may_write(&action.object(), next_wake)
        });
        // The Secret is read live first, or a slow watch could bring back a CA that the leader has just dropped.
        wanted
            .into_iter()
            .map(|(_, action)| Action {
                required_reads: RequiredReads::ServingSecret,
                ..action
            })
            .collect()
    }
}
