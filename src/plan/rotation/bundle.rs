//! The bundles: what goes into each target, and what comes out.

use super::{
    Plan, Planner, SecretsPlan,
    action::{Action, Milestone, RequiredReads, Write},
};
use crate::{
    model::{
        problem::{Cause, Problem},
        target::Target,
    },
    pki::Cert,
    settings::TargetId,
};

/// A write that puts the missing ones of `cas` into a target and takes nothing out. Any replica may make it.
pub fn add_trust(id: &TargetId, target: &Target, cas: &[Cert]) -> Option<Action> {
    let missing = cas.iter().find(|ca| !target.holds(ca))?;
    let write = Write::Bundles {
        target: id.clone(),
        entries: with_trust(target, cas),
    };
    let action = Action::new(
        write,
        RequiredReads::None,
        format!("{id} lacks CA {missing}"),
    );
    if cas.iter().any(|ca| target.has_lost(ca)) {
        Some(action.marking(Milestone::BundleRepaired))
    } else {
        Some(action)
    }
}

/// By entry index: the new bundle of each entry that lacks one of `cas`.
pub fn with_trust(target: &Target, cas: &[Cert]) -> Vec<(usize, Vec<Cert>)> {
    let mut entries = Vec::new();
    for entry in target
        .verifying()
        .filter(|entry| cas.iter().any(|ca| !entry.cas.contains(ca)))
    {
        let others = entry.cas.iter().filter(|ca| !cas.contains(ca));
        entries.push((entry.index, cas.iter().chain(others).cloned().collect()));
    }
    entries
}

/// A write to a target, and the CAs that it puts in or takes out.
struct BundleWrite {
    action: Action,
    moved: Vec<Cert>,
}

impl Planner<'_> {
    pub(super) fn plan_bundles(&mut self, secrets: &SecretsPlan, plan: &mut Plan) {
        for (id, slot) in &self.snapshot.targets {
            if let Some(fault) = self.ledger.blockage(id, slot) {
                self.problems
                    .push(Problem::refused(Cause::TargetBlocked, id, fault));
            }
            let Some(target) = slot.known.get() else {
                continue;
            };
            self.note_rival(id, target, &secrets.cas);
            let write = match add_trust(id, target, &secrets.cas) {
                Some(action) => Some(BundleWrite {
                    action,
                    moved: secrets.cas.clone(),
                }),
                None if secrets.writes.is_empty()
                    && slot.watch_error.is_none()
                    && self.ledger.why_unreadable(id).is_none() =>
                {
                    self.narrow_trust(id, target, secrets)
                }
                None => None,
            };
            let Some(BundleWrite { action, moved }) = write else {
                continue;
            };
            plan.wanted.push(action.object());
            if target.may_change(&moved, &mut self.next_wake)
                && self.ledger.may_write(&action.object(), &mut self.next_wake)
            {
                plan.actions.push(action);
            }
        }
    }

    fn narrow_trust(
        &mut self,
        id: &TargetId,
        target: &Target,
        secrets: &SecretsPlan,
    ) -> Option<BundleWrite> {
        secrets.signer.as_ref()?;
        if self.snapshot.all_pods_current() && target.entries.iter().any(|entry| entry.insecure) {
            let write = Write::Bundles {
                target: id.clone(),
                entries: vec![(0, secrets.cas.clone())],
            };
            let reason = format!("{id} can verify now that every Pod serves our leaf");
            return Some(BundleWrite {
                action: Action::new(write, RequiredReads::Everything, reason),
                moved: Vec::new(),
            });
        }
        self.remove_extras(id, target, secrets)
    }

    /// Rules 2 and 5: a CA leaves a bundle only when it is in neither the list nor the serving Secret.
    fn remove_extras(
        &mut self,
        id: &TargetId,
        target: &Target,
        secrets: &SecretsPlan,
    ) -> Option<BundleWrite> {
        let mut going: Vec<Cert> = Vec::new();
        for ca in target.cas() {
            let listed = secrets.cas.contains(ca) || self.snapshot.ca_crt().contains(ca);
            if listed || going.contains(ca) {
                continue;
            }
            if secrets.by_force
                || self.is_revoked(ca)
                || self.next_wake.has_reached(ca.not_after)
                || self.is_unused(ca)
            {
                going.push(ca.clone());
            }
        }
        let reason = format!(
            "{id} holds CA {}, which is no longer needed",
            going.first()?
        );
        let mut entries = Vec::new();
        for entry in target
            .verifying()
            .filter(|entry| entry.cas.iter().any(|ca| going.contains(ca)))
        {
            entries.push((
                entry.index,
                entry
                    .cas
                    .iter()
                    .filter(|ca| !going.contains(ca))
                    .cloned()
                    .collect(),
            ));
        }
        let action = Action::new(
            Write::Bundles {
                target: id.clone(),
                entries,
            },
            RequiredReads::Everything,
            reason,
        );
        Some(BundleWrite {
            action,
            moved: going,
        })
    }

    fn note_rival(&mut self, id: &TargetId, target: &Target, cas: &[Cert]) {
        let until = cas.iter().filter_map(|ca| target.contested_until(ca)).max();
        if until.is_some_and(|until| !self.next_wake.has_passed(until)) {
            let manager = target.reverted_by().unwrap_or("unknown");
            let message = format!(
                "field manager '{manager}' keeps reverting the caBundle of {id}: stop it from setting that field"
            );
            self.problems
                .push(Problem::new(Cause::RivalInjector, id, message));
        }
    }
}
