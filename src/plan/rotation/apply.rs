//! Rule 5 as a state machine: which live reads come before which writes, and on what condition each write is made.
//!
//! It does no I/O. `cluster::carry_out` answers its steps from the API server, and the simulation from its model.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    action::{Action, RequiredReads, Write},
    history::WriterHistory,
    plan,
};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    clock::{NextWake, Now, backoff},
    model::{
        counted_pod::CountedPod,
        snapshot::{ManagedObject, ResourceVersion, Snapshot},
    },
    settings::WebhookSpec,
};

/// After this many plans in a row that live reads did not bear out, the watches are suspect.
const DOUBTS_BEFORE_RESYNC: u32 = 7;

/// One writer's memory. It lives as long as a term of leadership, or as a replica.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    pub history: WriterHistory,
    doubts: u32,
    confirm_at: Duration,
}

/// What the driver does next. Each variant but the last holds the way on.
pub enum Step {
    /// Make these writes, [`record`](Writer::record) each result, and call [`Round::written`].
    Write(Vec<ConditionalWrite>, Round),
    /// Read the live version of each object, and call [`Round::versions_read`].
    ReadVersions(Vec<ManagedObject>, Round),
    /// List the Pods live, and call [`Round::pods_read`].
    ReadPods(Round),
    Done(ApplyOutcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyOutcome {
    /// There was nothing to write.
    Idle { until: Duration },
    /// Writes were made or tried, so it is time for a new plan.
    Wrote,
    /// Live reads did not bear the plan out. `resync` says why the watches should start afresh, if they should.
    Unconfirmed {
        retry_at: Duration,
        resync: Option<ApiError>,
    },
}

/// A write, and the version that it replaces. `None` creates the object.
#[derive(Clone, Debug)]
pub struct ConditionalWrite {
    pub action: Action,
    pub replaces: Option<ResourceVersion>,
}

/// The carrying out of one plan.
pub struct Round {
    snapshot: Snapshot,
    /// The writes that wait for the live reads.
    guarded: Vec<Action>,
    /// The most that any of them needs.
    proof: RequiredReads,
    reads: VecDeque<Read>,
    has_written: bool,
}

enum Read {
    Versions(Vec<ManagedObject>),
    Pods,
}

impl Writer {
    pub fn new(start: Duration) -> Self {
        Self {
            history: WriterHistory::new(start),
            doubts: 0,
            confirm_at: start,
        }
    }

    /// Writes that only add trust go first, and wait for no read.
    pub fn begin(&mut self, snapshot: &Snapshot, actions: Vec<Action>, now: Now) -> Step {
        if actions.is_empty() {
            return self.read_blocked_targets_again(snapshot, now);
        }
        let (additions, mut guarded) = actions
            .into_iter()
            .partition::<Vec<_>, _>(|it| it.required_reads == RequiredReads::None);
        if now.mono < self.confirm_at {
            if additions.is_empty() {
                return Step::Done(ApplyOutcome::Unconfirmed {
                    retry_at: self.confirm_at,
                    resync: None,
                });
            }
            guarded.clear();
        }
        // Our own additions will make the view of the targets old, so what rests on them needs a new plan.
        if !additions.is_empty() {
            guarded.retain(|action| action.required_reads != RequiredReads::Everything);
        }
        let proof = guarded
            .iter()
            .map(|action| action.required_reads)
            .max()
            .unwrap_or(RequiredReads::None);
        let mut round = Round {
            snapshot: snapshot.clone(),
            guarded,
            proof,
            reads: VecDeque::new(),
            has_written: false,
        };
        round.reads = round.reads_needed(&self.history);
        if additions.is_empty() {
            round.advance(self)
        } else {
            round.write(additions)
        }
    }

    /// Notes how a write ended. Returns whether it is a failure that differs from the last one.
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

    fn read_blocked_targets_again(&self, snapshot: &Snapshot, now: Now) -> Step {
        let mut next_wake = NextWake::new(now);
        let due = self.history.unreadable_targets_due(&mut next_wake);
        if due.is_empty() {
            return Step::Done(ApplyOutcome::Idle {
                until: next_wake.at(),
            });
        }
        let reads = VecDeque::new();
        // Whatever the reads show calls for a new plan, as a write does.
        let round = Round {
            snapshot: snapshot.clone(),
            guarded: Vec::new(),
            proof: RequiredReads::None,
            reads,
            has_written: true,
        };
        Step::ReadVersions(due, round)
    }

    fn doubt(&mut self, why: ApiError, now: Now) -> Step {
        self.doubts += 1;
        self.confirm_at = now.mono
            + backoff(
                Duration::from_millis(10),
                self.doubts,
                Duration::from_secs(10),
            );
        let resync = self
            .doubts
            .is_multiple_of(DOUBTS_BEFORE_RESYNC)
            .then_some(why);
        Step::Done(ApplyOutcome::Unconfirmed {
            retry_at: self.confirm_at,
            resync,
        })
    }
}

impl Round {
    pub fn written(self, writer: &mut Writer) -> Step {
        self.advance(writer)
    }

    pub fn versions_read(
        mut self,
        writer: &mut Writer,
        live: Vec<(ManagedObject, Result<Option<ResourceVersion>, ApiError>)>,
        spec: &WebhookSpec,
        now: Now,
    ) -> Step {
        for (object, _) in live.iter().filter(|(_, version)| version.is_ok()) {
            writer.history.record_readable(object);
        }
        for (object, version) in live {
            match version {
                Ok(version) if version.as_ref() == self.snapshot.version(&object) => {}
                Ok(_) => {
                    let behind = format!("the watch of {} is behind", object.name(spec));
                    return writer.doubt(ApiError::new(ApiErrorKind::Conflict, behind), now);
                }
                // The next plan takes that target for blocked, and does what it can without it.
                Err(fault) if matches!(object, ManagedObject::Target(_)) => {
                    writer.history.record_unreadable(object, &fault, now.mono);
                    return writer.doubt(fault, now);
                }
                Err(fault) => return writer.doubt(fault, now),
            }
        }
        // The reads brought the live Pods, and the API server's time, so the leader's plan is made again.
        if self.reads.is_empty() && self.proof >= RequiredReads::Secrets {
            self.guarded = plan(&self.snapshot, spec, &writer.history, now).actions;
            self.guarded.retain(|action| {
                action.required_reads != RequiredReads::None && action.required_reads <= self.proof
            });
            if self.guarded.is_empty() {
                return writer.doubt(
                    ApiError::new(ApiErrorKind::Conflict, "the watch of the Pods is behind"),
                    now,
                );
            }
        }
        self.advance(writer)
    }

    /// Pods change all the time, so the live ones take the place of the watched ones and are not compared.
    pub fn pods_read(mut self, writer: &mut Writer, pods: Option<Vec<Arc<CountedPod>>>) -> Step {
        self.snapshot.pods = pods;
        self.advance(writer)
    }

    /// The Secrets come last, so that everything read before them belongs to that state of theirs.
    fn reads_needed(&self, ledger: &WriterHistory) -> VecDeque<Read> {
        let proof = self.proof;
        let mut reads = VecDeque::new();
        if proof == RequiredReads::Everything {
            let readable = self.snapshot.targets.iter().filter(|(id, slot)| {
                slot.watch_error.is_none()
                    && slot.known.is_read()
                    && ledger.blockage(id, slot).is_none()
            });
            reads.push_back(Read::Versions(
                readable
                    .map(|(id, _)| ManagedObject::Target(id.clone()))
                    .collect(),
            ));
        }
        if proof >= RequiredReads::Pods {
            reads.push_back(Read::Pods);
        }
        if proof >= RequiredReads::Secrets && self.snapshot.ca_secret.is_read() {
            reads.push_back(Read::Versions(vec![
                ManagedObject::ServingSecret,
                ManagedObject::CaSecret,
            ]));
        } else if proof != RequiredReads::None {
            reads.push_back(Read::Versions(vec![ManagedObject::ServingSecret]));
        }
        reads
    }

    fn advance(mut self, writer: &mut Writer) -> Step {
        match self.reads.pop_front() {
            Some(Read::Versions(objects)) => Step::ReadVersions(objects, self),
            Some(Read::Pods) => Step::ReadPods(self),
            None if !self.guarded.is_empty() => {
                writer.doubts = 0;
                let confirmed = std::mem::take(&mut self.guarded);
                self.write(confirmed)
            }
            None if self.has_written => Step::Done(ApplyOutcome::Wrote),
            None => Step::Done(ApplyOutcome::Idle {
                until: Duration::MAX,
            }),
        }
    }

    fn write(mut self, actions: Vec<Action>) -> Step {
        let request = |action: Action| ConditionalWrite {
            replaces: self.snapshot.version(&action.object()).cloned(),
            action,
        };
        let requests = actions.into_iter().map(request).collect();
        self.has_written = true;
        Step::Write(requests, self)
    }
}
