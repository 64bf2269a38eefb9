//! The bundles: which CAs go into each target, and which come out.

use super::{
    action::{Action, Milestone, RequiredReads, Write},
    output::Plan,
    planner::{Planner, SecretsPlan},
};
use crate::{
    model::{
        problem::{Cause, Problem},
        target::{Target, TargetSlot},
    },
    pki::Cert,
    settings::TargetId,
};

/// A write that adds those of `cas` that a target lacks. It removes nothing, so any replica may
/// make it.
pub fn add_trust(id: &TargetId, target: &Target, cas: &[Cert]) -> Option<Action> {
    let target = &target.writable();
    let missing = cas.iter().find(|ca| !target.holds(ca))?;
    let write = Write::Bundles {
        target: id.clone(),
        entries: with_trust(target, cas),
    };
    let reason = format!("{id} lacks CA {missing}");
    let action = Action::new(write, RequiredReads::None, reason);
    if cas.iter().any(|ca| target.has_lost(ca)) {
        Some(action.marking(Milestone::BundleRepaired))
    } else {
        Some(action)
    }
}

/// The index and the new bundle of each entry that lacks one of `cas`.
pub fn with_trust(target: &Target, cas: &[Cert]) -> Vec<(usize, Vec<Cert>)> {
    let mut bundles = Vec::new();
    for entry in target.verifying() {
        if cas.iter().any(|ca| !entry.cas.contains(ca)) {
            let others = entry.cas.iter().filter(|ca| !cas.contains(ca));
            bundles.push((entry.index, cas.iter().chain(others).cloned().collect()));
        }
    }
    bundles
}

/// A write to a target.
struct BundleWrite {
    action: Action,
    /// The CAs that the write is about. It waits while certkeel backs off from a rival over them.
    cas: Vec<Cert>,
}

impl Planner<'_> {
    /// Adds at most one write for each target to `plan`.
    pub(super) fn plan_bundles(&mut self, secrets: &SecretsPlan, plan: &mut Plan) {
        for (id, slot) in &self.snapshot.targets {
            if let Some(error) = self.history.blockage(id, slot) {
                let problem = Problem::refused(Cause::TargetBlocked, id, error);
                self.problems.push(problem);
            }
            let Some(target) = &slot.known.get().map(Target::writable) else {
                continue;
            };
            self.note_rival_injector(id, target, &secrets.cas);
            let Some(write) = self.bundle_write(id, slot, target, secrets) else {
                continue;
            };
            let object = write.action.object();
            plan.wanted.push(object.clone());
            if target.may_change(&write.cas, &mut self.next_wake)
                && self.history.may_write(&object, &mut self.next_wake)
            {
                plan.actions.push(write.action);
            }
        }
    }

    fn bundle_write(
        &mut self,
        id: &TargetId,
        slot: &TargetSlot,
        target: &Target,
        secrets: &SecretsPlan,
    ) -> Option<BundleWrite> {
        let mut cas = secrets.cas.clone();
        cas.extend(
            self.other_cas()
                .filter(|ca| !secrets.cas.contains(ca))
                .cloned(),
        );
        let forced_out = &self.snapshot.forced_out;
        let is_past_deadline = self.is_past_forced_deadline();
        let is_overdue = |ca: &Cert| forced_out.is_overdue(ca, is_past_deadline);
        cas.retain(|ca| !is_overdue(ca));
        if let Some(action) = add_trust(id, target, &cas) {
            return Some(BundleWrite { action, cas });
        }
        if let Some(write) = removal(id, target, is_overdue) {
            return Some(write);
        }
        // Trust is narrowed only after the Secrets are up to date, and only in a target whose
        // state can be confirmed.
        let secrets_are_final = secrets.writes.is_empty() && secrets.signer.is_some();
        let is_readable = slot.watch_error.is_none() && self.history.why_unreadable(id).is_none();
        if !secrets_are_final || !is_readable {
            return None;
        }
        let may_be_secured = target
            .entries
            .iter()
            .any(|entry| entry.insecure && !entry.is_reapplied);
        if may_be_secured && self.snapshot.all_pods_current() {
            return Some(turn_on_verification(id, &secrets.cas));
        }
        removal(id, target, |ca| self.may_leave_bundles(ca, target, secrets))
    }

    /// "Retire last" and "Confirm before writing": a CA leaves a bundle only after it has left both
    /// the CA list and the serving Secret.
    fn may_leave_bundles(&mut self, ca: &Cert, target: &Target, secrets: &SecretsPlan) -> bool {
        let is_for_others = self.other_cas().any(|other| other == ca);
        if is_for_others || secrets.cas.contains(ca) || self.snapshot.ca_crt().contains(ca) {
            return false;
        }
        if self.is_revoked(ca) || self.next_wake.has_reached(ca.not_after) {
            return true;
        }
        if self.snapshot.is_used_on_another_port(ca) {
            return false;
        }
        secrets.by_force || self.has_ended_for(ca, target) || self.is_unused(ca)
    }

    /// Reports each APIService that is left insecure, because the API server would refuse its
    /// chart's `insecureSkipTLSVerify` beside a bundle, and so fail every later upgrade.
    pub(super) fn note_insecure_releases(&mut self) {
        for (id, target) in self.snapshot.present_targets() {
            if target
                .entries
                .iter()
                .any(|entry| entry.insecure && entry.is_reapplied)
            {
                let message = format!(
                    "{id} does not verify the certificate, since its chart sets \
                     insecureSkipTLSVerify, and a caBundle would make every upgrade fail: remove that \
                     field from the chart, and certkeel fills the caBundle"
                );
                self.note(Cause::VerificationOff, id, message);
            }
        }
    }

    /// "One writer": the CAs that the bundles hold on behalf of other tasks.
    fn other_cas(&self) -> impl Iterator<Item = &Cert> {
        let cas = self.snapshot.entry_ownership.other_cas.iter();
        cas.filter(|ca| ca.not_after > self.now.wall && !self.is_revoked(ca))
    }

    /// "Own fields only": reports a writer that keeps reverting a bundle.
    fn note_rival_injector(&mut self, id: &TargetId, target: &Target, cas: &[Cert]) {
        let contested_until = cas.iter().filter_map(|ca| target.contested_until(ca)).max();
        if contested_until.is_some_and(|until| !self.next_wake.has_passed(until)) {
            let manager = target.reverted_by().unwrap_or("unknown");
            let message = format!(
                "field manager '{manager}' keeps reverting the caBundle of {id}: stop it from \
                 setting that field"
            );
            self.note(Cause::RivalInjector, id, message);
        }
    }
}

/// The write that removes from `target` the CAs that `may_go`, if there are any.
fn removal(
    id: &TargetId,
    target: &Target,
    mut may_go: impl FnMut(&Cert) -> bool,
) -> Option<BundleWrite> {
    let mut unneeded: Vec<Cert> = Vec::new();
    for ca in target.cas() {
        if !unneeded.contains(ca) && may_go(ca) {
            unneeded.push(ca.clone());
        }
    }
    let first = unneeded.first()?;
    let reason = format!("{id} holds CA {first}, which is no longer needed");
    let write = Write::Bundles {
        target: id.clone(),
        entries: without_trust(target, &unneeded),
    };
    Some(BundleWrite {
        action: Action::new(write, RequiredReads::Everything, reason),
        cas: unneeded,
    })
}

/// Gives an APIService with `insecureSkipTLSVerify` a bundle. An APIService has only one entry.
fn turn_on_verification(id: &TargetId, cas: &[Cert]) -> BundleWrite {
    let write = Write::Bundles {
        target: id.clone(),
        entries: vec![(0, cas.to_vec())],
    };
    let reason = format!(
        "every Pod serves the Secret's leaf, so {id} can verify TLS. Remove \
         insecureSkipTLSVerify from its manifest, or the next apply will fail"
    );
    BundleWrite {
        action: Action::new(write, RequiredReads::Everything, reason),
        cas: Vec::new(),
    }
}

/// The index and the new bundle of each entry that holds one of `cas`.
pub fn without_trust(target: &Target, cas: &[Cert]) -> Vec<(usize, Vec<Cert>)> {
    let mut bundles = Vec::new();
    for entry in target.verifying() {
        if entry.cas.iter().any(|ca| cas.contains(ca)) {
            let kept = entry.cas.iter().filter(|ca| !cas.contains(ca));
            bundles.push((entry.index, kept.cloned().collect()));
        }
    }
    bundles
}
