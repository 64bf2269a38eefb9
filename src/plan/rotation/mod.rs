//! One webhook's decisions: a snapshot in, actions and the next deadline out. No I/O.
//!
//! `docs/rotation.md` explains the rules, and numbers them as the comments here do.

pub mod action;
pub mod anchors;
pub mod apply;
pub mod awaited;
pub mod bundle;
pub mod ca_list;
pub mod foreign;
pub mod history;
pub mod leaf;
pub mod peers;
pub mod pods;
pub mod retire;
pub mod stalls;
#[cfg(test)]
pub mod tests;
pub mod trust;
pub mod user_ca;

use std::time::Duration;

use super::rotation::{foreign::LeftAlone, history::WriterHistory};
use crate::model::{
    counted_pod::CountedPod,
    entry::{Destination, Entry},
    problem::{Cause, Problem},
    snapshot::{
        Ca, CaList, CaSecret, Known, ManagedObject, Origin, ResourceVersion, ServingSecret,
        Snapshot, Unwritable,
    },
    target::Target,
};
use action::{Action, Change, Write};
use awaited::{Awaited, Stage};

use crate::{
    clock::{NextWake, Now},
    pki::Cert,
    settings::{Rules, WebhookSpec},
};

/// What to do now. It has at most one write to a Secret, and that comes first.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Every object that needs a write, also those whose turn has not come.
    pub wanted: Vec<ManagedObject>,
    /// `None` in the steady state.
    pub awaited: Option<Awaited>,
    /// The CAs that every bundle should hold.
    pub cas: Vec<Cert>,
    /// The CA that vouches for the Secret's leaf.
    pub signer: Option<Cert>,
    /// Why the Secret's leaf is left to someone else, unless that was asked for.
    pub left_alone: Option<LeftAlone>,
    pub problems: Vec<Problem>,
    /// When to plan again if nothing changes, on the monotonic clock.
    pub next_wake: Duration,
}

/// The inputs of one plan, and what its steps collect. No step reads what another has collected.
struct Planner<'a> {
    snapshot: &'a Snapshot,
    spec: &'a WebhookSpec,
    rules: Rules<'a>,
    ledger: &'a WriterHistory,
    now: Now,
    next_wake: NextWake,
    problems: Vec<Problem>,
}

/// What was decided about the Secrets. The bundles follow from it.
#[derive(Default)]
struct SecretsPlan {
    /// The most urgent first.
    writes: Vec<Action>,
    awaited: Option<Awaited>,
    cas: Vec<Cert>,
    signer: Option<Cert>,
    /// Old CAs now go whatever the Pods report.
    by_force: bool,
}

/// The outcome of one step: a write, something to wait for, both or neither.
#[derive(Default)]
struct Decision {
    write: Option<Action>,
    awaited: Option<Awaited>,
}

pub fn plan(snapshot: &Snapshot, spec: &WebhookSpec, ledger: &WriterHistory, now: Now) -> Plan {
    let mut planner = Planner {
        snapshot,
        spec,
        rules: spec.rules(),
        ledger,
        now,
        next_wake: NextWake::new(now),
        problems: Vec::new(),
    };
    let plan = planner.decide();
    Plan {
        problems: planner.problems,
        next_wake: planner.next_wake.at(),
        ..plan
    }
}

/// The leader's plan as an onlooker can tell it, who has not seen for how long the bundles have held each CA.
pub fn observe(snapshot: &Snapshot, spec: &WebhookSpec, now: Now) -> Plan {
    let mut spec = spec.clone();
    // A CA that is no longer `next` has had its wait.
    if snapshot
        .ca_secret
        .get()
        .is_some_and(|secret| secret.list.next.is_none())
    {
        spec.settle = Duration::ZERO;
    }
    plan(snapshot, &spec, &WriterHistory::new(now.mono), now)
}

impl Plan {
    /// It waits for something that must come before the webhook has the leaf that it should have.
    pub fn is_held_up(&self) -> bool {
        let adoption_waits = matches!(
            self.left_alone,
            Some(LeftAlone::OtherPods(_) | LeftAlone::PodsUnknown)
        );
        let is_as_planned =
            |awaited: &Awaited| awaited.is_only_cleanup() || matches!(awaited, Awaited::Notice(..));
        adoption_waits || !self.awaited.as_ref().is_none_or(is_as_planned)
    }

    pub fn stage(&self) -> Stage {
        self.awaited.as_ref().map_or(Stage::Steady, Awaited::stage)
    }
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
        let secrets = if self.spec.signer.is_other_issuer() || left_alone.is_some() {
            self.follow_stranger()
        } else {
            self.manage_secrets()
        };

        let mut plan = Plan {
            left_alone,
            cas: secrets.cas.clone(),
            signer: secrets.signer.clone(),
            ..Plan::default()
        };
        let held_up = self.queue_secret_write(&secrets.writes, &mut plan);
        self.plan_bundles(&secrets, &mut plan);
        plan.awaited = held_up.or_else(|| secrets.awaited.clone());
        if plan.awaited.is_none() {
            plan.awaited = self.awaited_to_retire(&secrets, plan.left_alone.is_some());
        }
        self.note_rival_issuer(plan.left_alone.as_ref());
        self.note_stalls(&plan);
        plan
    }

    /// Rule 4.
    fn why_undecidable(&mut self) -> Option<Awaited> {
        let all_read = self.snapshot.serving.is_read()
            && (self.spec.signer.is_other_issuer() || self.snapshot.ca_secret.is_read())
            && (self.spec.signer.user_ca_secret().is_none() || self.snapshot.user_ca.is_read());
        if !all_read {
            return Some(Awaited::FirstRead);
        }
        for object in [ManagedObject::ServingSecret, ManagedObject::CaSecret] {
            if let Some(frozen @ Unwritable::LaterFormat(_)) = self
                .snapshot
                .secret_meta(&object)
                .and_then(|it| it.unwritable.as_ref())
            {
                self.note_frozen(&object, frozen);
                return Some(Awaited::Upgrade(frozen.explain(&object.name(self.spec))));
            }
        }
        None
    }

    /// Queues the first of `writes` that can be made now. A Secret that refuses writes does not hold up the other.
    fn queue_secret_write(&mut self, writes: &[Action], plan: &mut Plan) -> Option<Awaited> {
        let mut held_up = None;
        for action in writes {
            let object = action.object();
            if !plan.actions.is_empty() || plan.wanted.contains(&object) {
                continue;
            }
            plan.wanted.push(object.clone());
            let stored = self.snapshot.secret_meta(&object);
            if stored.is_none() && self.snapshot.uninstalling {
                held_up = Some(Awaited::Service);
                continue;
            }
            if let Some(frozen) = stored.and_then(|stored| stored.unwritable.as_ref()) {
                self.note_frozen(&object, frozen);
                continue;
            }
            if let Some(fault) = self.ledger.refusal(&object) {
                let subject = format!("Secret {}", object.name(self.spec));
                self.problems
                    .push(Problem::refused(Cause::SecretNotWritable, subject, fault));
            }
            if self.ledger.may_write(&object, &mut self.next_wake) {
                plan.actions.push(action.clone());
            }
        }
        held_up
    }

    fn note_frozen(&mut self, object: &ManagedObject, frozen: &Unwritable) {
        let name = object.name(self.spec);
        self.problems.push(Problem::new(
            Cause::SecretNotWritable,
            format!("Secret {name}"),
            frozen.explain(&name),
        ));
    }
}

impl Decision {
    fn wait(awaited: Awaited) -> Self {
        Self {
            write: None,
            awaited: Some(awaited),
        }
    }

    fn write(action: Action, awaited: Awaited) -> Self {
        Self {
            write: Some(action),
            awaited: Some(awaited),
        }
    }
}
