//! One certkeel process: the real decisions and the real writer, with the model in place of the API server.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Without,
    cluster::{Cluster, target_id},
    history::{PodKind, TICKS_PER_SECOND},
    watches::Watches,
};
use crate::{
    clock::Now,
    model::{
        counted_pod::CountedPod,
        pod_report::{PodReport, PodUpdate},
        snapshot::{ManagedObject, ResourceVersion, Snapshot},
    },
    plan::{
        delivery::{
            handshakes::ServedChains,
            pod_agent::{PodAgent, ProbeResult},
            replica::{DeliveryContext, OwnPod, Replica, ReplicaActions},
        },
        election::{Election, LEASE_DURATION, LeaseRecord},
        rotation,
        rotation::{
            action::Write,
            apply::{ApplyOutcome, Round, Step, Writer},
        },
    },
    settings::{ReplicaOptions, WebhookSpec},
};

pub struct Process {
    pub identity: String,
    pub replica: Replica,
    pub stalled_until: u32,
    /// Seconds that the wall clock is off. The next request corrects it, and one comes within ten seconds.
    pub jump: i64,
    pub watches: Watches,
    /// Sent, and not yet at the API server.
    pub in_flight: VecDeque<SentWrite>,
    /// Something has changed since the last decisions.
    pub stirred: bool,
    spec: WebhookSpec,
    without: Without,
    wake: Duration,
    started: u32,
    skew: i64,
    election: Election,
    leading: Option<Leading>,
    view: Snapshot,
}

/// One tenure.
struct Leading {
    since: Duration,
    writer: Writer,
    /// It goes on when the writes in flight have landed.
    round: Option<Round>,
    /// The controller's, by Pod.
    attendants: BTreeMap<String, PodAgent>,
}

pub struct SentWrite {
    object: ManagedObject,
    replaces: Option<ResourceVersion>,
    write: Write,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Leader,
    Replica,
}

impl Process {
    pub fn new(name: &str, kind: PodKind, spec: &WebhookSpec, without: Without, tick: u32) -> Self {
        let identity = format!("{name}_{tick}");
        let targets = (0..2)
            .map(|index| (target_id(index), Default::default()))
            .collect();
        let mut replica = Replica::new(0.5);
        replica.ends_tls = !kind.sidecar;
        Self {
            election: Election::new(identity.clone()),
            identity,
            replica,
            stalled_until: 0,
            jump: 0,
            watches: Watches::new(kind.watch_lag),
            in_flight: VecDeque::new(),
            stirred: true,
            spec: spec.clone(),
            without,
            wake: Duration::ZERO,
            started: tick,
            skew: kind.skew,
            leading: None,
            view: Snapshot {
                targets,
                ..Snapshot::default()
            },
        }
    }

    pub fn now(&self, cluster: &Cluster) -> Now {
        Now {
            wall: cluster.wall() + self.skew + self.jump,
            mono: Cluster::elapsed(cluster.tick - self.started),
        }
    }

    /// Lets one request arrive, so that a crash can fall between any two.
    pub fn land(&mut self, cluster: &mut Cluster) {
        let Some(SentWrite {
            object,
            mut replaces,
            write,
            role,
        }) = self.in_flight.pop_front()
        else {
            return;
        };
        if self.without == Without::Conditions {
            replaces = cluster.version(&object).cloned();
        }
        let result = cluster.write(&object, replaces, write.clone());
        let now = self.now(cluster).mono;
        if let Some(writer) = self.writer(role) {
            writer.record(object, result.as_ref().map(|()| &write), now);
        }
        self.stirred = true;
        self.jump = 0;
    }

    /// Returns the replica's orders, if there was cause to decide.
    pub fn step(
        &mut self,
        cluster: &mut Cluster,
        reports: &[PodReport],
        options: &ReplicaOptions,
    ) -> Result<Option<ReplicaActions>, String> {
        if (cluster.tick - self.started).is_multiple_of(10 * TICKS_PER_SECOND) {
            self.learn_the_time();
        }
        self.watch(cluster);
        self.elect(cluster);
        if !std::mem::take(&mut self.stirred) && self.now(cluster).mono < self.wake {
            return Ok(None);
        }
        let mut wake = if self.in_flight.is_empty() {
            self.lead(cluster)?
        } else {
            Duration::ZERO
        };
        let now = self.now(cluster);
        let own_pod = OwnPod {
            seen: Some(reports),
            ready: true,
            terminating: false,
        };
        let mut situation = DeliveryContext::new(&self.view, &self.spec, options, now);
        situation.leader = cluster.leader.as_ref().filter(|_| self.leading.is_none());
        if self.without == Without::FreshReports {
            self.replica.memory = Default::default();
        }
        let mut orders = self.replica.decide(situation, Some(own_pod));
        if orders.seize_lease && self.without != Without::Seizing {
            self.replica.challenger.attempted(now.mono);
            self.election.seize(now.mono);
            cluster.seized_at = Some(cluster.tick);
        }
        if self.in_flight.is_empty() {
            let step =
                self.replica
                    .trust
                    .writer
                    .begin(&self.view, std::mem::take(&mut orders.trust), now);
            wake = wake.min(self.drive(step, Role::Replica, cluster));
        }
        self.wake = wake.min(orders.wake);
        Ok(Some(orders))
    }

    /// Returns the annotation that a leading controller writes to this Pod now.
    pub fn attend_to(
        &mut self,
        pod: String,
        reports: &[PodReport],
        witnessed: ServedChains,
        cluster: &Cluster,
    ) -> Option<PodUpdate> {
        let (now, options) = (self.now(cluster), ReplicaOptions::default());
        let leading = self
            .leading
            .as_mut()
            .filter(|_| cluster.tick >= self.stalled_until)?;
        let attendant = leading.attendants.entry(pod).or_default();
        let failure = witnessed
            .latest
            .is_none()
            .then_some((8443, std::io::ErrorKind::ConnectionRefused));
        attendant.sighting = Some(ProbeResult { witnessed, failure });
        let own = OwnPod {
            seen: Some(reports),
            ready: true,
            terminating: false,
        };
        let annotation = attendant.decide(
            own,
            &mut DeliveryContext::new(&self.view, &self.spec, &options, now),
        )?;
        attendant.annotator.sending(&annotation, now.mono);
        attendant.annotator.succeeded(annotation.clone(), now.mono);
        Some(annotation)
    }

    fn learn_the_time(&mut self) {
        self.stirred |= std::mem::take(&mut self.jump) != 0;
    }

    fn watch(&mut self, cluster: &Cluster) {
        let now = self.now(cluster).mono;
        self.stirred |= self.watches.update(&mut self.view, cluster, now);
        if let Some(lease) = self.watches.lease(cluster) {
            self.election.watched(lease, now);
        }
    }

    fn elect(&mut self, cluster: &mut Cluster) {
        let now = self.now(cluster).mono;
        if self.election.due() <= now {
            let bid = self.election.bid();
            if bid.version.as_ref() == cluster.lease.now().as_ref().map(|lease| &lease.version) {
                let version = cluster.next_version();
                let holder = Some(self.identity.clone());
                let lease = LeaseRecord {
                    version: version.clone(),
                    holder,
                    term: LEASE_DURATION,
                    transitions: bid.transitions,
                };
                cluster.lease.push(cluster.tick, Some(lease));
                cluster.leader = Some(self.spec.clone());
                self.election.won(&bid, version, now, now);
            } else {
                self.election.failed(now);
                self.election.read(cluster.lease.now().clone(), now);
            }
            self.learn_the_time();
        }
        let since = self.election.leadership(now).map(|tenure| tenure.since);
        if since != self.leading.as_ref().map(|leading| leading.since) {
            self.leading = since.map(|since| Leading {
                since,
                writer: Writer::new(now),
                round: None,
                attendants: BTreeMap::new(),
            });
            self.watches.restart_those_of_the_leader();
            self.stirred = true;
            self.watch(cluster);
        }
    }

    /// Returns when to plan again.
    fn lead(&mut self, cluster: &Cluster) -> Result<Duration, String> {
        let now = self.now(cluster);
        let mut world = self.view.clone();
        world.pods = self.reports(world.pods.take());
        let Some(Leading { writer, round, .. }) = &mut self.leading else {
            return Ok(Duration::MAX);
        };
        let (step, wake) = match round.take().map(|round| round.written(writer)) {
            Some(Step::Done(_)) | None => {
                if self.without == Without::Unreadable {
                    (0..2).for_each(|index| {
                        writer
                            .history
                            .record_readable(&ManagedObject::Target(target_id(index)))
                    });
                }
                let plan = rotation::plan(&world, &self.spec, &writer.history, now);
                writer.history.planned(&world, &plan, now.mono);
                (writer.begin(&world, plan.actions, now), plan.next_wake)
            }
            Some(step) => (step, now.mono),
        };
        let retry_at = self.drive(step, Role::Leader, cluster);
        if !self.in_flight.is_empty() && !cluster.may_hold_the_lease(&self.identity) {
            return Err(format!("{} writes without the Lease", self.identity));
        }
        Ok(wake.min(retry_at))
    }

    /// Answers the writer's reads from the model, up to its next writes. Returns when to go on.
    fn drive(&mut self, mut step: Step, role: Role, cluster: &Cluster) -> Duration {
        let reads_live = !matches!(self.without, Without::LiveReads | Without::Conditions);
        loop {
            step = match step {
                Step::ReadVersions(objects, round) => {
                    self.jump = 0;
                    let live = |it: &ManagedObject| {
                        if reads_live {
                            cluster.version(it)
                        } else {
                            self.view.version(it)
                        }
                        .cloned()
                    };
                    let read = |it: &ManagedObject| {
                        cluster
                            .refusal_to_read(it)
                            .map_or_else(|| Ok(live(it)), Err)
                    };
                    let live = objects
                        .into_iter()
                        .map(|object| (object.clone(), read(&object)))
                        .collect();
                    let now = self.now(cluster);
                    let spec = self.spec.clone();
                    round.versions_read(self.writer(role).unwrap(), live, &spec, now)
                }
                Step::ReadPods(round) => {
                    let pods = self.reports(if reads_live {
                        Some(cluster.pods.now().clone())
                    } else {
                        self.view.pods.clone()
                    });
                    round.pods_read(self.writer(role).unwrap(), pods)
                }
                Step::Write(requests, round) => {
                    for request in requests {
                        let object = request.action.object();
                        if std::env::var_os("SIMULATE_TRACE").is_some() {
                            println!(
                                "{} {} {object:?}: {}",
                                cluster.tick, self.identity, request.action.reason
                            );
                        }
                        let write = request
                            .action
                            .change
                            .into_write(self.now(cluster).wall)
                            .unwrap();
                        self.in_flight.push_back(SentWrite {
                            object,
                            replaces: request.replaces,
                            write,
                            role,
                        });
                    }
                    if let (Role::Leader, Some(leading)) = (role, &mut self.leading) {
                        leading.round = Some(round);
                    }
                    return Duration::ZERO;
                }
                Step::Done(ApplyOutcome::Unconfirmed { retry_at, .. }) => return retry_at,
                Step::Done(ApplyOutcome::Idle { until }) => return until,
                Step::Done(ApplyOutcome::Wrote) => return Duration::MAX,
            };
        }
    }

    /// The Pods as the leader is told of them.
    fn reports(&self, pods: Option<Vec<Arc<CountedPod>>>) -> Option<Vec<Arc<CountedPod>>> {
        let hide: fn(&mut CountedPod) = match self.without {
            Without::Reports => {
                let serves = self.view.pair().map(|pair| pair.chain().clone());
                return Some(vec![Arc::new(CountedPod {
                    serves,
                    ..CountedPod::default()
                })]);
            }
            Without::FreshReports => |pod| pod.details = None,
            Without::Needs => |pod| {
                pod.details
                    .iter_mut()
                    .for_each(|claims| claims.needs.clear())
            },
            Without::PartialReports => |pod| {
                pod.details
                    .iter_mut()
                    .for_each(|claims| claims.is_partial = false)
            },
            Without::Deadlines => |pod| pod.termination = None,
            _ => return pods,
        };
        let mut pods = pods?;
        pods.iter_mut().for_each(|pod| hide(Arc::make_mut(pod)));
        Some(pods)
    }

    fn writer(&mut self, role: Role) -> Option<&mut Writer> {
        match role {
            Role::Leader => self.leading.as_mut().map(|leading| &mut leading.writer),
            Role::Replica => Some(&mut self.replica.trust.writer),
        }
    }
}
