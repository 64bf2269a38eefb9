//! The leader's decisions: a snapshot in, actions and the next deadline out. No I/O.
//!
//! `docs/rotation.md` explains the rules, and numbers them as the comments here do.

mod action;
mod authority;
mod bundle;
mod leaf;
mod ledger;
mod problem;
mod snapshot;
mod target;
#[cfg(test)]
pub mod tests;
mod trust;

use std::time::Duration;

pub use action::{Action, Change, Milestone, Proof, Write};
pub use bundle::add_trust;
pub use ledger::{Fault, FaultKind, Ledger, Object};
pub use problem::{Cause, Problem, Stage};
pub use snapshot::{
    Ca, CaList, CaRequest, CaSecret, Known, Origin, Pod, ServingSecret, Snapshot, Stored, TargetSlot, Version,
};
pub use target::{Entry, Since, Target};

use crate::{
    Settings,
    clock::{Alarm, Now, rfc3339},
    pki::{Cert, Pair},
    text::some_of,
};

/// What to do now. It has at most one write to a Secret, and that comes first.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Every object that needs a write, also those whose turn has not come.
    pub wanted: Vec<Object>,
    pub stage: Stage,
    /// What the stage waits for.
    pub awaited: Option<String>,
    /// The CAs that every bundle should hold.
    pub cas: Vec<Cert>,
    /// The CA that vouches for the Secret's leaf.
    pub signer: Option<Cert>,
    /// Why the Secret's leaf is left to someone else, unless that was asked for.
    pub stranger: Option<String>,
    pub problems: Vec<Problem>,
    /// When to plan again if nothing changes, on the monotonic clock.
    pub wake: Duration,
}

/// The inputs of one plan, and the plan so far.
struct Planner<'a> {
    world: &'a Snapshot,
    settings: &'a Settings,
    ledger: &'a Ledger,
    now: Now,
    alarm: Alarm,
    plan: Plan,
}

pub fn plan(world: &Snapshot, settings: &Settings, ledger: &Ledger, now: Now) -> Plan {
    let mut planner = Planner { world, settings, ledger, now, alarm: Alarm::new(now), plan: Plan::default() };
    planner.decide();
    Plan { wake: planner.alarm.at(), ..planner.plan }
}

/// The leader's plan as an onlooker can tell it, who has not seen for how long the bundles have held each CA.
pub fn observe(world: &Snapshot, settings: &Settings, now: Now) -> Plan {
    // A CA that is no longer `next` has had its wait.
    let waited = world.store.get().is_some_and(|secret| secret.list.next.is_none());
    let settings = settings.clone().settle(if waited { Duration::ZERO } else { settings.settle });
    plan(world, &settings, &Ledger::new(now.mono), now)
}

impl Plan {
    pub fn proof(&self) -> Proof {
        self.actions.iter().map(|action| action.proof).max().unwrap_or(Proof::None)
    }
}

impl<'a> Planner<'a> {
    fn decide(&mut self) {
        let (world, settings) = (self.world, self.settings);
        let needed = world.serving.is_read()
            && (settings.inject_only || world.store.is_read())
            && (settings.ca_secret.is_none() || world.user_ca.is_read());
        if !needed {
            return self.wait(Stage::Waiting, "a first read of the Secrets");
        }
        for object in [Object::Serving, Object::Store] {
            if let Some(Stored { unknown_format: true, frozen: Some(why), .. }) = self.stored(object) {
                self.plan.problems.push(Problem::new(Cause::SecretNotWritable, self.secret_name(object), why));
                return self.wait(Stage::Waiting, why);
            }
        }
        self.plan.stage = Stage::Steady;
        let forced = if self.leaves_secret_alone() {
            self.follow_stranger();
            false
        } else {
            self.manage_secrets()
        };
        self.plan_bundles(forced);
        self.note_stale_pods();
    }

    /// Rule 7.
    fn leaves_secret_alone(&mut self) -> bool {
        /// Keeps an issuer that is still alive from drawing us into a fight over the Secret.
        const BETWEEN_ADOPTIONS: Duration = Duration::from_secs(30);
        if self.settings.inject_only {
            return true;
        }
        let Some(pair) = self.world.pair().filter(|_| self.origin() == Origin::Stranger) else { return false };
        let foreign: Option<Vec<String>> = (self.world.pods.as_ref())
            .map(|pods| pods.iter().filter(|pod| !pod.runs_certkeel).map(|pod| pod.name.clone()).collect());
        let why = match foreign {
            _ if !self.settings.adopt => "pass --adopt to take it over, or --inject-only to leave it".into(),
            _ if self.ledger.adopted_at.is_some_and(|at| !self.alarm.passed(at + BETWEEN_ADOPTIONS)) => {
                "it was replaced right after adoption: stop the tool that writes it".into()
            }
            // New Pods cannot start on an expired leaf, so the old ones would never go.
            _ if self.settings.once || self.alarm.reached(pair.cert().not_after) => return false,
            None => "adoption waits until the Pods can be listed".into(),
            Some(pods) if pods.is_empty() => return false,
            Some(pods) => format!("adoption waits for Pods that do not run certkeel: {}", some_of(&pods)),
        };
        let secret = &self.settings.secret;
        self.plan.stranger = Some(format!("Secret {secret} holds a certificate that certkeel did not issue; {why}"));
        true
    }

    fn follow_stranger(&mut self) {
        let secret = &self.settings.secret;
        let Some(pair) = self.world.pair() else {
            let flaw = self.world.serving.get().and_then(|secret| secret.flaw.as_ref());
            let flaw = flaw.map(|flaw| format!(" ({flaw})")).unwrap_or_default();
            return self.wait(Stage::Waiting, format!("another issuer to fill Secret {secret}{flaw}"));
        };
        let mut cas = self.world.cas_of_secret(self.now.wall);
        self.plan.signer = cas.iter().find(|ca| pair.chain().anchored_by(ca)).cloned();
        cas.extend(self.cas_in_use_besides(&cas));
        self.plan.cas = cas;
        if self.alarm.reached(pair.cert().last_sixth(false)) {
            let expiry = rfc3339(pair.cert().not_after);
            let message = format!(
                "the certificate in Secret {secret} ends at {expiry} and is not certkeel's: renew it, or pass --adopt"
            );
            self.plan.problems.push(Problem::new(Cause::ForeignCertificateExpiring, pair.cert(), message));
        }
    }

    /// Rule 3: CAs outside `listed` that signed a leaf which some Pod serves.
    fn cas_in_use_besides(&self, listed: &[Cert]) -> Vec<Cert> {
        let mut found: Vec<Cert> = Vec::new();
        for chain in self.world.pods.iter().flatten().filter_map(|pod| pod.serves.as_ref()) {
            if !listed.iter().chain(&found).any(|ca| chain.anchored_by(ca)) {
                found.extend(self.world.find_anchor(chain, self.now.wall).cloned());
            }
        }
        found
    }

    fn note_stale_pods(&mut self) {
        /// Twice the kubelet's slowest sync.
        const PATIENCE: i64 = 180;
        let (Some(secret), Some(pair)) = (self.world.serving.get(), self.world.pair()) else { return };
        for pod in self.world.pods.iter().flatten() {
            let Some(served) = pod.serves.as_ref().map(|chain| chain.leaf()).filter(|leaf| *leaf != pair.cert()) else {
                continue;
            };
            let patience = PATIENCE.min((pair.cert().not_after - secret.written) / 3);
            if self.alarm.reached((secret.written + patience).min(served.not_after)) {
                let (name, expiry) = (&pod.name, rfc3339(served.not_after));
                let message = format!(
                    "Pod {name} still serves leaf {served}, which ends at {expiry}: make the webhook reload its \
                     files, or restart the Pod"
                );
                self.plan.problems.push(Problem::new(Cause::StaleCertificate, name, message));
            }
        }
    }

    /// Queues the one Secret write of this plan, unless it cannot be made now.
    fn write_secret(&mut self, action: Action) {
        let object = action.object();
        let name = self.secret_name(object);
        self.plan.wanted.push(object);
        match self.stored(object) {
            None if self.world.uninstalling => return self.wait(Stage::Waiting, "the Service to exist again"),
            Some(Stored { frozen: Some(why), .. }) => {
                return self.plan.problems.push(Problem::new(Cause::SecretNotWritable, name, why));
            }
            _ => {}
        }
        if let Some(fault) = self.ledger.refusal(object) {
            self.plan.problems.push(Problem::refused(Cause::SecretNotWritable, name, fault));
        }
        if self.ledger.may_write(object, &mut self.alarm) {
            self.plan.actions.push(action);
        }
    }

    fn wait(&mut self, stage: Stage, awaited: impl Into<String>) {
        (self.plan.stage, self.plan.awaited) = (stage, Some(awaited.into()));
    }

    fn stored(&self, object: Object) -> Option<&'a Stored> {
        match object {
            Object::Store => self.world.store.get().map(|secret| &secret.stored),
            _ => self.world.serving.get().map(|secret| &secret.stored),
        }
    }

    fn secret_name(&self, object: Object) -> String {
        let name = if object == Object::Store { self.settings.ca_store() } else { self.settings.secret.clone() };
        format!("Secret {name}")
    }

    fn origin(&self) -> Origin {
        self.world.serving.get().map_or(Origin::Stranger, |secret| secret.origin)
    }

    fn valid_pair(&self) -> Option<&'a Pair> {
        self.world.pair().filter(|pair| pair.cert().valid_at(self.now.wall))
    }
}
