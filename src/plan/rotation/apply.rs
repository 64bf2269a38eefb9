//! "Confirm before writing" as a state machine: which live reads come before which writes, and on
//! which `resourceVersion` each write is made.
//!
//! It does no I/O. `cluster/apply.rs` answers its steps from the API server, and the simulation
//! answers them from its model.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    action::{Action, RequiredReads, Write},
    decide::plan,
    history::WriterHistory,
};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::{NextWake, Now, backoff},
    model::{
        counted_pod::CountedPod,
        meta::ResourceVersion,
        snapshot::{ManagedObject, Snapshot},
    },
    settings::{TargetKind, WebhookSpec},
};

/// After this many unconfirmed plans in a row, the watches are restarted.
const UNCONFIRMED_BEFORE_RESYNC: u32 = 7;
const BASE_CONFIRM_RETRY: Duration = Duration::from_millis(10);
const MAX_CONFIRM_RETRY: Duration = Duration::from_secs(10);

/// Carries plans out. It lives as long as one term of the leader, or as one replica.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    pub history: WriterHistory,
    /// How many plans in a row the live reads have not confirmed.
    unconfirmed_plans: u32,
    /// Writes that need live reads back off until this time.
    confirm_at: Duration,
}

/// What the caller does next. Each variant but the last holds the [`Round`] to continue with.
pub enum Step {
    /// Make these writes, [`record`](Writer::record) each result, and call [`Round::written`].
    Write(Vec<ConditionalWrite>, Round),
    /// Read the live version of each object, and call [`Round::versions_read`].
    ReadVersions(Vec<ManagedObject>, Round),
    /// List the Pods live, and call [`Round::pods_read`].
    ReadPods(Round),
    Done(ApplyOutcome),
}

/// How the carrying out of a plan ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyOutcome {
    /// There was nothing to write.
    Idle { until: Duration },
    /// Writes were made or tried, so it is time for a new plan.
    Wrote,
    /// Live reads did not confirm the plan.
    Unconfirmed {
        retry_at: Duration,
        resync: Option<Resync>,
    },
}

/// Says that the webhook's watches should start again with a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resync {
    pub why: ApiError,
    /// The kind of the target whose watch is behind, if the cause is a target.
    pub target_kind: Option<TargetKind>,
}

/// A write, and the version that it replaces.
#[derive(Clone, Debug)]
pub struct ConditionalWrite {
    pub action: Action,
    /// `None` creates the object.
    pub replaces: Option<ResourceVersion>,
}

/// The carrying out of one plan.
pub struct Round {
    snapshot: Snapshot,
    /// The writes that wait for the live reads.
    guarded: Vec<Action>,
    /// The most that any of `guarded` requires.
    required_reads: RequiredReads,
    remaining_reads: VecDeque<LiveRead>,
    /// The round ends with [`ApplyOutcome::Wrote`].
    needs_new_plan: bool,
}

enum LiveRead {
    Versions(Vec<ManagedObject>),
    Pods,
}

impl Writer {
    pub fn new(start: Duration) -> Self {
        Self {
            history: WriterHistory::new(start),
            unconfirmed_plans: 0,
            confirm_at: start,
        }
    }

    /// Starts to carry out `actions`. Writes that only add trust go first, and wait for no read.
    pub fn begin(&mut self, snapshot: &Snapshot, actions: Vec<Action>, now: Now) -> Step {
        if actions.is_empty() {
            return self.retry_unreadable_targets(snapshot, now);
        }
        let (additions, mut guarded): (Vec<_>, Vec<_>) = actions
            .into_iter()
            .partition(|action| action.required_reads == RequiredReads::None);
        let is_backing_off = now.mono < self.confirm_at;

        if additions.is_empty() {
            if is_backing_off {
                return Step::Done(ApplyOutcome::Unconfirmed {
                    retry_at: self.confirm_at,
                    resync: None,
                });
            }
            return Round::new(snapshot, guarded, &self.history).advance(self);
        }
        if is_backing_off {
            guarded.clear();
        }
        // The additions change the targets, so writes that depend on those need a new plan.
        guarded.retain(|action| action.required_reads != RequiredReads::Everything);
        Round::new(snapshot, guarded, &self.history).write(additions)
    }

    /// Notes how a write ended. Returns whether it failed in another way than the write before.
    pub fn record(
        &mut self,
        object: ManagedObject,
        result: Result<&Write, &ApiError>,
        now: Duration,
    ) -> bool {
        match result {
            Ok(Write::Leaf { .. }) => self.history.issued_at = now,
            Ok(Write::Adopt(_)) => self.history.adopted_at = Some(now),
            _ => {}
        }
        self.history.record(object, result.err(), now)
    }

    fn retry_unreadable_targets(&self, snapshot: &Snapshot, now: Now) -> Step {
        let mut next_wake = NextWake::new(now);
        let due = self.history.unreadable_targets_due(&mut next_wake);
        if due.is_empty() {
            return Step::Done(ApplyOutcome::Idle {
                until: next_wake.at(),
            });
        }
        let mut round = Round::new(snapshot, Vec::new(), &self.history);
        // A target that can be read again changes the plan, as a write does.
        round.needs_new_plan = true;
        Step::ReadVersions(due, round)
    }

    /// Ends a round whose plan the live reads did not confirm, and backs off.
    fn end_unconfirmed(
        &mut self,
        why: ApiError,
        target_kind: Option<TargetKind>,
        now: Now,
    ) -> Step {
        self.unconfirmed_plans += 1;
        let pause = backoff(
            BASE_CONFIRM_RETRY,
            self.unconfirmed_plans,
            MAX_CONFIRM_RETRY,
        );
        self.confirm_at = now.mono + pause;
        let should_resync = self
            .unconfirmed_plans
            .is_multiple_of(UNCONFIRMED_BEFORE_RESYNC);
        Step::Done(ApplyOutcome::Unconfirmed {
            retry_at: self.confirm_at,
            resync: should_resync.then_some(Resync { why, target_kind }),
        })
    }
}

impl Round {
    /// Continues after [`Step::Write`].
    pub fn written(self, writer: &mut Writer) -> Step {
        self.advance(writer)
    }

    /// Continues after [`Step::ReadVersions`]. A version of `None` says that the object is absent.
    pub fn versions_read(
        mut self,
        writer: &mut Writer,
        live: Vec<(ManagedObject, Result<Option<ResourceVersion>, ApiError>)>,
        spec: &WebhookSpec,
        now: Now,
    ) -> Step {
        for (object, version) in &live {
            if version.is_ok() {
                writer.history.record_readable(object);
            }
        }
        for (object, version) in live {
            match version {
                Ok(version) if version.as_ref() == self.snapshot.version(&object) => {}
                Ok(_) => {
                    let target_kind = match &object {
                        ManagedObject::Target(id) => Some(id.kind),
                        _ => None,
                    };
                    return writer.end_unconfirmed(
                        watch_is_behind(&object.name(spec)),
                        target_kind,
                        now,
                    );
                }
                Err(error) => {
                    // If this lasts, the target counts as blocked and plans do without it.
                    if matches!(object, ManagedObject::Target(_)) {
                        writer.history.record_unreadable(object, &error, now.mono);
                    }
                    return writer.end_unconfirmed(error, None, now);
                }
            }
        }
        // Only the leader's writes require both Secrets. A replica has no plan to repeat.
        if self.remaining_reads.is_empty() && self.required_reads >= RequiredReads::Secrets {
            self.guarded = self.plan_again(&writer.history, spec, now);
            if self.guarded.is_empty() {
                return writer.end_unconfirmed(watch_is_behind("the Pods"), None, now);
            }
        }
        self.advance(writer)
    }

    /// Continues after [`Step::ReadPods`]. Pods change all the time, so the live ones replace the
    /// watched ones and are not compared with them.
    pub fn pods_read(mut self, writer: &mut Writer, pods: Option<Vec<Arc<CountedPod>>>) -> Step {
        self.snapshot.pods = pods;
        self.advance(writer)
    }

    fn new(snapshot: &Snapshot, guarded: Vec<Action>, history: &WriterHistory) -> Self {
        let most_required = guarded.iter().map(|action| action.required_reads).max();
        let required_reads = most_required.unwrap_or(RequiredReads::None);
        Self {
            snapshot: snapshot.clone(),
            guarded,
            required_reads,
            remaining_reads: live_reads(required_reads, snapshot, history),
            needs_new_plan: false,
        }
    }

    /// Plans with the live Pods and the API server's time, which the reads have brought. Returns
    /// the guarded writes that those reads are enough for.
    fn plan_again(&self, history: &WriterHistory, spec: &WebhookSpec, now: Now) -> Vec<Action> {
        let mut actions = plan(&self.snapshot, spec, history, now).actions;
        actions.retain(|action| {
            action.required_reads != RequiredReads::None
                && action.required_reads <= self.required_reads
        });
        actions
    }

    fn advance(mut self, writer: &mut Writer) -> Step {
        match self.remaining_reads.pop_front() {
            Some(LiveRead::Versions(objects)) => Step::ReadVersions(objects, self),
            Some(LiveRead::Pods) => Step::ReadPods(self),
            None if !self.guarded.is_empty() => {
                writer.unconfirmed_plans = 0;
                let confirmed = std::mem::take(&mut self.guarded);
                self.write(confirmed)
            }
            None if self.needs_new_plan => Step::Done(ApplyOutcome::Wrote),
            None => Step::Done(ApplyOutcome::Idle {
                until: Duration::MAX,
            }),
        }
    }

    fn write(mut self, actions: Vec<Action>) -> Step {
        let mut writes = Vec::new();
        for action in actions {
            let replaces = self.snapshot.version(&action.object()).cloned();
            writes.push(ConditionalWrite { action, replaces });
        }
        self.needs_new_plan = true;
        Step::Write(writes, self)
    }
}

/// The reads in the order in which they are made. The Secrets come last: if they are unchanged
/// then, they were also unchanged during the other reads.
fn live_reads(
    required: RequiredReads,
    snapshot: &Snapshot,
    history: &WriterHistory,
) -> VecDeque<LiveRead> {
    let mut reads = VecDeque::new();
    if required == RequiredReads::Everything {
        reads.push_back(LiveRead::Versions(readable_targets(snapshot, history)));
    }
    if required >= RequiredReads::Pods {
        reads.push_back(LiveRead::Pods);
    }
    if required >= RequiredReads::ServingSecret {
        let mut secrets = vec![ManagedObject::ServingSecret];
        if required >= RequiredReads::Secrets && snapshot.ca_secret.is_read() {
            secrets.push(ManagedObject::CaSecret);
        }
        reads.push_back(LiveRead::Versions(secrets));
    }
    reads
}

fn readable_targets(snapshot: &Snapshot, history: &WriterHistory) -> Vec<ManagedObject> {
    let mut targets = Vec::new();
    for (id, slot) in &snapshot.targets {
        let is_watched = slot.watch_error.is_none() && slot.known.is_read();
        if is_watched && history.blockage(id, slot).is_none() {
            targets.push(ManagedObject::Target(id.clone()));
        }
    }
    targets
}

fn watch_is_behind(subject: &str) -> ApiError {
    let message = format!("the watch of {subject} is behind");
    ApiError::new(ApiErrorKind::Conflict, message)
}
