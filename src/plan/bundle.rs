//! The bundles: what goes into each target, and what comes out.

use super::{Action, Cause, Milestone, Object, Planner, Problem, Proof, Stage, Target, TargetSlot, Write};
use crate::{clock::Alarm, pki::Cert, text::some_of};

/// A write that puts the missing ones of `cas` into a target and takes nothing out. Any replica may make it.
pub fn add_trust(index: usize, slot: &TargetSlot, cas: &[Cert]) -> Option<Action> {
    let target = slot.known.get()?;
    let missing = cas.iter().find(|ca| !target.holds(ca))?;
    let entries = (target.verifying().filter(|entry| cas.iter().any(|ca| !entry.cas.contains(ca))))
        .map(|entry| {
            (entry.index, cas.iter().chain(entry.cas.iter().filter(|ca| !cas.contains(ca))).cloned().collect())
        })
        .collect();
    let repairs = cas.iter().any(|ca| target.has_lost(ca));
    let reason = format!("{} lacks CA {missing}", slot.id);
    let action = Action::new(Write::Bundles { target: index, entries }, Proof::None, reason);
    Some(action.marking(repairs.then_some(Milestone::BundleRepaired)))
}

impl Target {
    /// Whether no backoff against a rival stands in the way of a write about these CAs.
    pub fn may_change<'a>(&self, cas: impl IntoIterator<Item = &'a Cert>, alarm: &mut Alarm) -> bool {
        alarm.passed(cas.into_iter().map(|ca| self.writable_at(ca)).max().unwrap_or_default())
    }
}

impl Planner<'_> {
    pub(super) fn plan_bundles(&mut self, forced: bool) {
        let cas = self.plan.cas.clone();
        let unused = self.plan.signer.is_some() && self.world.all_pods_current();
        let secrets_settled = self.plan.wanted.is_empty();
        for (index, slot) in self.world.targets.iter().enumerate() {
            if let Some(fault) = self.ledger.blockage(index, slot) {
                self.plan.problems.push(Problem::refused(Cause::TargetBlocked, &slot.id, fault));
            }
            let Some(target) = slot.known.get() else { continue };
            self.note_rival(slot, target, &cas);
            let (action, about) = match add_trust(index, slot, &cas) {
                Some(action) => (Some(action), cas.clone()),
                None if !secrets_settled || slot.fault.is_some() => continue,
                None if unused && target.entries.iter().any(|entry| entry.insecure) => {
                    let write = Write::Bundles { target: index, entries: vec![(0, cas.clone())] };
                    let reason = format!("{} can verify now that every Pod serves our leaf", slot.id);
                    (Some(Action::new(write, Proof::Everything, reason)), Vec::new())
                }
                None => self.remove_extras(index, slot, target, unused || forced),
            };
            let Some(action) = action else { continue };
            self.plan.wanted.push(Object::Target(index));
            if target.may_change(&about, &mut self.alarm) && self.ledger.may_write(action.object(), &mut self.alarm) {
                self.plan.actions.push(action);
            }
        }
        self.note_retiring();
    }

    /// Rules 2 and 5: a CA leaves a bundle only when it is in neither the list nor the serving Secret.
    fn remove_extras(
        &mut self,
        index: usize,
        slot: &TargetSlot,
        target: &Target,
        unused: bool,
    ) -> (Option<Action>, Vec<Cert>) {
        let mut going: Vec<Cert> = Vec::new();
        for ca in target.cas().filter(|_| self.plan.signer.is_some()) {
            let listed = self.plan.cas.contains(ca) || self.world.published().contains(ca);
            if !listed && !going.contains(ca) && (unused || self.alarm.reached(ca.not_after)) {
                going.push(ca.clone());
            }
        }
        let entries = (target.verifying().filter(|entry| entry.cas.iter().any(|ca| going.contains(ca))))
            .map(|entry| (entry.index, entry.cas.iter().filter(|ca| !going.contains(ca)).cloned().collect()))
            .collect();
        let action = going.first().map(|ca| {
            let reason = format!("{} holds CA {ca}, which is no longer needed", slot.id);
            Action::new(Write::Bundles { target: index, entries }, Proof::Everything, reason)
        });
        (action, going)
    }

    fn note_rival(&mut self, slot: &TargetSlot, target: &Target, cas: &[Cert]) {
        let until = cas.iter().filter_map(|ca| target.contested_until(ca)).max();
        if until.is_some_and(|until| !self.alarm.passed(until)) {
            let manager = target.other_manager.as_deref().unwrap_or("unknown");
            let message = format!(
                "field manager '{manager}' keeps reverting the caBundle of {}: stop it from setting that field",
                slot.id
            );
            self.plan.problems.push(Problem::new(Cause::RivalInjector, &slot.id, message));
        }
    }

    fn note_retiring(&mut self) {
        let Some(signer) = self.plan.signer.clone().filter(|_| self.plan.stage == Stage::Steady) else { return };
        let ours =
            self.world.store.get().is_some_and(|secret| secret.list.current.is_some()) && self.plan.stranger.is_none();
        let kept = if ours { std::slice::from_ref(&signer) } else { self.world.published() };
        let mut everywhere = self.plan.cas.iter().chain(self.world.published()).chain(self.world.bundled());
        let extra = everywhere.find(|ca| **ca != signer && !kept.contains(ca)).cloned();
        drop(everywhere);
        let Some(extra) = extra else { return };
        let behind: Vec<String> = self.world.pods_behind().map(|pod| pod.name.clone()).collect();
        let awaited = if !behind.is_empty() {
            format!("the new leaf to be reported by Pod {}", some_of(&behind))
        } else if self.world.all_pods_current() {
            format!("CA {extra} to leave every bundle")
        } else {
            format!("CA {extra} to expire, since no Pod reports what it serves")
        };
        self.wait(Stage::Retiring, awaited);
    }
}
