//! One certkeel process: the real decisions and the real writer, with the model in place of the API
//! server.
//!
//! This file stands in for the loops in `runtime`. When one of them changes what it feeds to a
//! decision, this file must follow.

use std::{
    collections::{BTreeMap, VecDeque},
    io, mem,
    sync::Arc,
    time::Duration,
};

use super::{
    cluster::{Cluster, TARGET_COUNT, target_id},
    history::PodKind,
    timeline::{TICKS_PER_SECOND, Tick, duration_of},
    watches::Watches,
    without::Without,
};
use crate::{
    api_error::ApiError,
    clock::Now,
    model::{
        counted_pod::CountedPod,
        meta::ResourceVersion,
        pod_report::{PodReport, PodUpdate},
        snapshot::{ManagedObject, Snapshot},
    },
    plan::{
        delivery::{
            context::{DeliveryContext, PodState},
            handshakes::{ProbeFailure, ProbeResult, ServedChains},
            pod_agent::PodAgent,
            ports::PodProbes,
            replica::{Replica, ReplicaActions},
        },
        election::{Election, LEASE_DURATION, LeaseRecord},
        rotation,
        rotation::{
            action::Write,
            apply::{ApplyOutcome, ConditionalWrite, Round, Step, Writer},
        },
    },
    settings::{ReplicaOptions, WebhookSpec},
};

/// The port that the webhook serves on.
pub const WEBHOOK_PORT: u16 = 8443;
/// Even an idle process makes a request this often, and the response corrects its wall clock.
const CLOCK_CORRECTION_PERIOD: Tick = 10 * TICKS_PER_SECOND;

/// One run of certkeel, from its start to a crash or the end of its Pod.
pub struct Process {
    /// Its name in the Lease. A process that is restarted has a new one.
    pub identity: String,
    pub replica: Replica,
    pub watches: Watches,
    pub stalled_until: Tick,
    /// Seconds by which the wall clock is off, until the next response from the API server.
    pub clock_jump: i64,
    /// An input has changed since the last decisions.
    pub must_decide: bool,
    /// When to decide again even if no input changes, on the monotonic clock.
    next_wake: Duration,
    /// Sent, and not yet at the API server.
    in_flight: VecDeque<SentWrite>,
    spec: WebhookSpec,
    without: Without,
    started_at: Tick,
    /// Seconds by which the wall clock is always off.
    clock_skew: i64,
    election: Election,
    /// `Some` while the process believes that it leads.
    term: Option<ModelTerm>,
    /// The cluster as the watches show it.
    snapshot: Snapshot,
}

/// The state of one period as the leader.
struct ModelTerm {
    since: Duration,
    writer: Writer,
    /// A round that goes on when the writes in flight have landed.
    round: Option<Round>,
    /// Under the controller, one for each Pod, by name.
    pod_agents: BTreeMap<String, PodAgent>,
}

struct SentWrite {
    object: ManagedObject,
    replaces: Option<ResourceVersion>,
    write: Write,
    role: WriterRole,
}

/// Which of a process's two writers is meant.
#[derive(Clone, Copy, PartialEq)]
enum WriterRole {
    Leader,
    /// The one that adds missing trust, which needs no Lease.
    Replica,
}

impl Process {
    /// A process that starts at `tick` and knows nothing of the cluster.
    pub fn new(
        pod_name: &str,
        kind: PodKind,
        spec: &WebhookSpec,
        without: Without,
        tick: Tick,
    ) -> Self {
        let identity = format!("{pod_name}_{tick}");
        let targets = (0..TARGET_COUNT)
            .map(|index| (target_id(index), Default::default()))
            .collect();
        // The jitter is fixed, so that a history can be replayed.
        let mut replica = Replica::new(0.5);
        replica.terminates_tls = !kind.sidecar;
        Self {
            election: Election::new(identity.clone()),
            identity,
            replica,
            watches: Watches::new(kind.watch_lag),
            stalled_until: 0,
            clock_jump: 0,
            must_decide: true,
            next_wake: Duration::ZERO,
            in_flight: VecDeque::new(),
            spec: spec.clone(),
            without,
            started_at: tick,
            clock_skew: kind.skew,
            term: None,
            snapshot: Snapshot {
                targets,
                ..Snapshot::default()
            },
        }
    }

    /// This process's own clocks.
    pub fn now(&self, cluster: &Cluster) -> Now {
        Now {
            wall: cluster.wall() + self.clock_skew + self.clock_jump,
            mono: duration_of(cluster.tick - self.started_at),
        }
    }

    pub fn is_stalled(&self, tick: Tick) -> bool {
        tick < self.stalled_until
    }

    pub fn has_writes_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Lets the oldest write in flight arrive. Only one does in a tick, so that a crash can fall
    /// between any two.
    pub fn land_one_write(&mut self, cluster: &mut Cluster) {
        let Some(sent) = self.in_flight.pop_front() else {
            return;
        };
        let replaces = if self.without == Without::Conditions {
            cluster.version(&sent.object).cloned()
        } else {
            sent.replaces
        };
        let result = cluster.write(&sent.object, replaces, sent.write.clone());
        let now = self.now(cluster).mono;
        if let Some(writer) = self.writer(sent.role) {
            writer.record(sent.object, result.as_ref().map(|()| &sent.write), now);
        }
        self.must_decide = true;
        self.clock_jump = 0;
    }

    /// Runs the watches and the election, and then the decisions if they are due.
    ///
    /// `reports` are those on the process's own Pod. It returns the replica's actions, if it
    /// decided.
    pub fn step(
        &mut self,
        cluster: &mut Cluster,
        reports: &[PodReport],
        options: &ReplicaOptions,
    ) -> Result<Option<ReplicaActions>, String> {
        if (cluster.tick - self.started_at).is_multiple_of(CLOCK_CORRECTION_PERIOD) {
            self.correct_clock();
        }
        self.poll_watches(cluster);
        self.step_election(cluster);
        // Deciding only when the real loops would makes a missed deadline show as a failure.
        if !self.must_decide && self.now(cluster).mono < self.next_wake {
            return Ok(None);
        }
        self.must_decide = false;

        let mut next_wake = if self.has_writes_in_flight() {
            Duration::ZERO
        } else {
            self.step_leader(cluster)?
        };
        let now = self.now(cluster);
        let mut actions = self.decide_as_replica(cluster, reports, options);
        if !self.has_writes_in_flight() {
            let trust_writes = mem::take(&mut actions.add_trust);
            let step = self
                .replica
                .trust
                .writer
                .begin(&self.snapshot, trust_writes, now);
            let retry_at = self.drive_writer(step, WriterRole::Replica, cluster);
            next_wake = next_wake.min(retry_at);
        }
        self.next_wake = next_wake.min(actions.wake_at);
        Ok(Some(actions))
    }

    /// If this process leads as the controller, returns what it writes to the Pod at this tick.
    pub fn run_pod_agent(
        &mut self,
        pod_name: String,
        reports: &[PodReport],
        probed: ServedChains,
        cluster: &Cluster,
    ) -> Option<PodUpdate> {
        if self.is_stalled(cluster.tick) {
            return None;
        }
        let now = self.now(cluster);
        let term = self.term.as_mut()?;
        let agent = term.pod_agents.entry(pod_name).or_default();
        let failure = match probed.latest {
            Some(_) => None,
            None => Some(ProbeFailure {
                port: WEBHOOK_PORT,
                kind: io::ErrorKind::ConnectionRefused,
            }),
        };
        let result = ProbeResult {
            served: probed,
            only_on_other_address: false,
            failure,
        };
        agent.probed = Some(PodProbes {
            result,
            ..PodProbes::default()
        });

        let options = ReplicaOptions::default();
        let mut context = DeliveryContext::new(&self.snapshot, &self.spec, &options, now);
        let update = agent.decide(ready_pod(reports), &mut context)?;
        agent.annotator.sending(&update, now.mono);
        agent.annotator.succeeded(update.clone(), now.mono);
        Some(update)
    }

    fn correct_clock(&mut self) {
        if self.clock_jump != 0 {
            self.clock_jump = 0;
            self.must_decide = true;
        }
    }

    fn poll_watches(&mut self, cluster: &Cluster) {
        let now = self.now(cluster).mono;
        if self.watches.update(&mut self.snapshot, cluster, now) {
            self.must_decide = true;
        }
        if let Some(lease) = self.watches.poll_lease(cluster) {
            self.election.watched(lease, now);
        }
    }

    /// Bids for the Lease if that is due, and starts or ends a term.
    fn step_election(&mut self, cluster: &mut Cluster) {
        let now = self.now(cluster).mono;
        if self.election.due() <= now {
            self.bid_for_lease(cluster, now);
            self.correct_clock();
        }
        let leading_since = self
            .election
            .leadership(now)
            .map(|leadership| leadership.since);
        if leading_since == self.term.as_ref().map(|term| term.since) {
            return;
        }
        self.term = leading_since.map(|since| ModelTerm {
            since,
            writer: Writer::new(now),
            round: None,
            pod_agents: BTreeMap::new(),
        });
        self.watches.restart_leader_watches();
        self.must_decide = true;
        self.poll_watches(cluster);
    }

    /// A conditional write of the Lease. Unlike other writes, it arrives at once.
    fn bid_for_lease(&mut self, cluster: &mut Cluster, now: Duration) {
        let bid = self.election.bid();
        let live_lease = cluster.lease.latest();
        if bid.version.as_ref() != live_lease.as_ref().map(|lease| &lease.version) {
            self.election.failed(now);
            self.election.read(live_lease.clone(), now);
            return;
        }
        let version = cluster.next_version();
        let lease = LeaseRecord {
            version: version.clone(),
            holder: Some(self.identity.clone()),
            duration: LEASE_DURATION,
            transitions: bid.transitions,
        };
        cluster.lease.push(cluster.tick, Some(lease));
        cluster.leader_spec = Some(self.spec.clone());
        self.election.won(&bid, version, now, now);
    }

    /// Goes on with the leader's round, or plans a new one. Returns when to do so again.
    fn step_leader(&mut self, cluster: &Cluster) -> Result<Duration, String> {
        let now = self.now(cluster);
        let mut snapshot = self.snapshot.clone();
        snapshot.pods = self.pods_as_told(snapshot.pods);
        let Some(term) = &mut self.term else {
            return Ok(Duration::MAX);
        };
        let writer = &mut term.writer;
        let resumed = term.round.take().map(|round| round.written(writer));
        let mut next_wake = now.mono;
        let step = match resumed {
            Some(Step::Done(_)) | None => {
                if self.without == Without::Unreadable {
                    for index in 0..TARGET_COUNT {
                        let target = ManagedObject::Target(target_id(index));
                        writer.history.record_readable(&target);
                    }
                }
                let plan = rotation::plan(&snapshot, &self.spec, &writer.history, now);
                writer.history.planned(&snapshot, &plan, now.mono);
                next_wake = plan.next_wake;
                writer.begin(&snapshot, plan.actions, now)
            }
            Some(step) => step,
        };
        let retry_at = self.drive_writer(step, WriterRole::Leader, cluster);
        if self.has_writes_in_flight() && !cluster.may_hold_the_lease(&self.identity) {
            return Err(format!("{} writes without the Lease", self.identity));
        }
        Ok(next_wake.min(retry_at))
    }

    /// Runs the replica's decision, and starts a takeover of the Lease if it asks for one.
    fn decide_as_replica(
        &mut self,
        cluster: &mut Cluster,
        reports: &[PodReport],
        options: &ReplicaOptions,
    ) -> ReplicaActions {
        let now = self.now(cluster);
        let mut context = DeliveryContext::new(&self.snapshot, &self.spec, options, now);
        if self.term.is_none() {
            context.leader = cluster.leader_spec.as_ref();
        }
        if self.without == Without::FreshReports {
            self.replica.ca_memory = Default::default();
        }
        let actions = self.replica.decide(context, Some(ready_pod(reports)));
        if actions.take_over_lease && self.without != Without::Seizing {
            self.replica.takeover.attempted(now.mono);
            self.election.seize(now.mono);
            cluster.lease_seized_at = Some(cluster.tick);
        }
        actions
    }

    /// Answers the writer's reads from the model, up to its next writes. Returns when to go on.
    fn drive_writer(&mut self, mut step: Step, role: WriterRole, cluster: &Cluster) -> Duration {
        loop {
            step = match step {
                Step::ReadVersions(objects, round) => {
                    self.clock_jump = 0;
                    let versions = objects
                        .iter()
                        .map(|object| (object.clone(), self.read_version(object, cluster)))
                        .collect();
                    let now = self.now(cluster);
                    let spec = self.spec.clone();
                    round.versions_read(self.writer(role).unwrap(), versions, &spec, now)
                }
                Step::ReadPods(round) => {
                    let pods = self.read_pods(cluster);
                    round.pods_read(self.writer(role).unwrap(), pods)
                }
                Step::Write(requests, round) => {
                    for request in requests {
                        self.send(request, role, cluster);
                    }
                    if role == WriterRole::Leader
                        && let Some(term) = &mut self.term
                    {
                        term.round = Some(round);
                    }
                    return Duration::ZERO;
                }
                Step::Done(ApplyOutcome::Unconfirmed { retry_at, .. }) => return retry_at,
                Step::Done(ApplyOutcome::Idle { until }) => return until,
                Step::Done(ApplyOutcome::Wrote) => return Duration::MAX,
            };
        }
    }

    fn reads_live(&self) -> bool {
        !matches!(self.without, Without::LiveReads | Without::Conditions)
    }

    fn read_version(
        &self,
        object: &ManagedObject,
        cluster: &Cluster,
    ) -> Result<Option<ResourceVersion>, ApiError> {
        cluster.check_readable(object)?;
        let version = if self.reads_live() {
            cluster.version(object)
        } else {
            self.snapshot.version(object)
        };
        Ok(version.cloned())
    }

    fn read_pods(&self, cluster: &Cluster) -> Option<Vec<Arc<CountedPod>>> {
        let pods = if self.reads_live() {
            Some(cluster.pods.latest().clone())
        } else {
            self.snapshot.pods.clone()
        };
        self.pods_as_told(pods)
    }

    fn send(&mut self, request: ConditionalWrite, role: WriterRole, cluster: &Cluster) {
        let ConditionalWrite { action, replaces } = request;
        let object = action.object();
        if std::env::var_os("SIMULATE_TRACE").is_some() {
            println!(
                "{} {} {object:?}: {}",
                cluster.tick, self.identity, action.reason
            );
        }
        let write = action.change.into_write(self.now(cluster).wall).unwrap();
        self.in_flight.push_back(SentWrite {
            object,
            replaces,
            write,
            role,
        });
    }

    /// The Pods as the leader is told of them, without what a rule that is switched off relies on.
    fn pods_as_told(&self, pods: Option<Vec<Arc<CountedPod>>>) -> Option<Vec<Arc<CountedPod>>> {
        let hide: fn(&mut CountedPod) = match self.without {
            Without::Reports => {
                let serves = self.snapshot.pair().map(|pair| pair.chain().clone());
                let up_to_date = CountedPod {
                    serves,
                    ..CountedPod::default()
                };
                return Some(vec![Arc::new(up_to_date)]);
            }
            Without::FreshReports => |pod| pod.details = None,
            Without::Needs => |pod| {
                if let Some(details) = &mut pod.details {
                    details.needs.clear();
                }
            },
            Without::PartialReports => |pod| {
                if let Some(details) = &mut pod.details {
                    details.is_partial = false;
                }
            },
            Without::Deadlines => |pod| pod.termination = None,
            _ => return pods,
        };
        let mut pods = pods?;
        for pod in &mut pods {
            hide(Arc::make_mut(pod));
        }
        Some(pods)
    }

    /// The leader's writer is `None` outside a term.
    fn writer(&mut self, role: WriterRole) -> Option<&mut Writer> {
        match role {
            WriterRole::Leader => self.term.as_mut().map(|term| &mut term.writer),
            WriterRole::Replica => Some(&mut self.replica.trust.writer),
        }
    }
}

/// In the model, a Pod with a running process is always ready and never terminating.
fn ready_pod(reports: &[PodReport]) -> PodState<'_> {
    PodState {
        reports: Some(reports),
        ready: true,
        terminating: false,
    }
}
