//! The steps of a plan, in order: the Secrets, then the bundles, then what to report.

#[cfg(feature = "cli")]
use std::time::Duration;

use super::{
    action::Action, awaited::Awaited, history::WriterHistory, output::Plan, planner::Planner,
};
use crate::{
    clock::Now,
    model::{
        problem::{Cause, Problem},
        snapshot::{ManagedObject, Snapshot, Unwritable},
    },
    settings::WebhookSpec,
};

/// Decides what the leader writes next, and when it must look again.
pub fn plan(snapshot: &Snapshot, spec: &WebhookSpec, history: &WriterHistory, now: Now) -> Plan {
    let mut planner = Planner::new(snapshot, spec, history, now);
    let plan = planner.decide();
    Plan {
        problems: planner.problems,
        next_wake: planner.next_wake.at(),
        ..plan
    }
}

/// Approximates the leader's plan for a command such as `status`, which has not seen for how long
/// the bundles have held each CA.
#[cfg(feature = "cli")]
pub fn observe(snapshot: &Snapshot, spec: &WebhookSpec, now: Now) -> Plan {
    let mut spec = spec.clone();
    // A new CA has the role `next` until every bundle has held it for `settle`. Without such a CA,
    // that wait is over.
    let ca_secret = snapshot.ca_secret.get();
    if ca_secret.is_some_and(|secret| secret.list.next.is_none()) {
        spec.settle = Duration::ZERO;
    }
    plan(snapshot, &spec, &WriterHistory::new(now.mono), now)
}

impl Planner<'_> {
    fn decide(&mut self) -> Plan {
        if let Some(awaited) = self.why_undecidable() {
            return Plan {
                awaited: Some(awaited),
                ..Plan::default()
            };
        }
        let left_alone = self.why_left_alone();
        let secrets = if self.follows_other_issuer() || left_alone.is_some() {
            self.follow_foreign_secret()
        } else {
            self.manage_secrets()
        };

        let mut plan = Plan {
            left_alone,
            cas: secrets.cas.clone(),
            signer: secrets.signer.clone(),
            ..Plan::default()
        };
        let awaited_to_write = self.queue_secret_write(&secrets.writes, &mut plan);
        self.plan_bundles(&secrets, &mut plan);
        plan.awaited = awaited_to_write
            .or_else(|| secrets.awaited.clone())
            .or_else(|| self.awaited_to_retire(&secrets, plan.left_alone.is_some()));
        self.note_rival_issuer(plan.left_alone.as_ref());
        self.note_stalls(&plan);
        // These explain no wait, so they come after the stalls.
        self.problems
            .extend_from_slice(&self.snapshot.entry_ownership.problems);
        self.note_stale_keys();
        self.note_forced_out_cas_in_bundles();
        self.note_insecure_releases();
        plan
    }

    /// The rule "Unknown is not absent": nothing is decided while a Secret is unread, or is in a
    /// later release's format.
    fn why_undecidable(&mut self) -> Option<Awaited> {
        let snapshot = self.snapshot;
        let all_read = snapshot.serving.is_read()
            && (self.follows_other_issuer() || snapshot.ca_secret.is_read())
            && (self.user_ca_secret().is_none() || snapshot.user_ca.is_read());
        if !all_read {
            return Some(Awaited::FirstRead);
        }
        for secret in [ManagedObject::ServingSecret, ManagedObject::CaSecret] {
            if let Some(meta) = snapshot.secret_meta(&secret)
                && let Some(why @ Unwritable::LaterFormat(_)) = &meta.unwritable
            {
                self.note_unwritable(&secret, why);
                return Some(Awaited::Upgrade(why.explain(&secret.name(self.spec))));
            }
        }
        None
    }

    /// Queues the first of `writes` that can be made now. Only the most urgent write to each Secret
    /// is tried, and a Secret that refuses writes does not hold up the other.
    ///
    /// Returns `Awaited::Service` if a missing Secret is not created because of an uninstall.
    fn queue_secret_write(&mut self, writes: &[Action], plan: &mut Plan) -> Option<Awaited> {
        let mut awaited = None;
        for action in writes {
            let secret = action.object();
            if !plan.actions.is_empty() || plan.wanted.contains(&secret) {
                continue;
            }
            plan.wanted.push(secret.clone());
            let meta = self.snapshot.secret_meta(&secret);
            if meta.is_none() && self.snapshot.uninstalling {
                awaited = Some(Awaited::Service);
                continue;
            }
            if let Some(why) = meta.and_then(|meta| meta.unwritable.as_ref()) {
                self.note_unwritable(&secret, why);
                continue;
            }
            if let Some(error) = self.history.refusal(&secret) {
                let subject = format!("Secret {}", secret.name(self.spec));
                let problem = Problem::refused(Cause::SecretNotWritable, subject, error);
                self.problems.push(problem);
            }
            if self.history.may_write(&secret, &mut self.next_wake) {
                plan.actions.push(action.clone());
            }
        }
        awaited
    }

    fn note_unwritable(&mut self, secret: &ManagedObject, why: &Unwritable) {
        let name = secret.name(self.spec);
        let subject = format!("Secret {name}");
        self.note(Cause::SecretNotWritable, subject, why.explain(&name));
    }
}
