//! One certkeel process: the real decisions, driven as the real loops drive them.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    Without,
    cluster::{Cluster, Timeline},
    history::PodKind,
};
use crate::{
    Settings,
    clock::Now,
    election::{Election, Sight, TERM},
    plan::{self, Action, Known, Ledger, Object, Pod, Proof, Snapshot, TargetSlot, Version, Write},
    replica::{Orders, OwnPod, Replica},
};

pub struct Process {
    pub identity: String,
    pub replica: Replica,
    pub stalled_until: u32,
    /// Seconds that the wall clock is off. The next request corrects it, and one comes within ten seconds.
    pub jump: i64,
    /// For each watch: until when it is frozen, and whether it then lists afresh.
    pub frozen: [(u32, bool); 6],
    /// Sent, and not yet at the API server.
    pub in_flight: VecDeque<Request>,
    /// Something has changed since the last decisions.
    pub stirred: bool,
    wake: Duration,
    started: u32,
    kind: PodKind,
    election: Election,
    ledger: Option<(Duration, Ledger)>,
    view: Snapshot,
    cursors: [Option<usize>; 6],
}

pub struct Request {
    object: Object,
    expected: Option<Option<Version>>,
    write: Write,
    by_leader: bool,
}

impl Process {
    pub fn new(name: &str, kind: PodKind, settings: &Settings, tick: u32) -> Self {
        let identity = format!("{name}_{tick}");
        let targets = settings
            .targets
            .iter()
            .map(|id| TargetSlot { id: id.clone(), known: Known::Unread, fault: None })
            .collect();
        Self {
            election: Election::new(identity.clone()),
            identity,
            replica: Replica::new(0.5),
            stalled_until: 0,
            jump: 0,
            frozen: [(0, false); 6],
            in_flight: VecDeque::new(),
            stirred: true,
            wake: Duration::ZERO,
            started: tick,
            kind,
            ledger: None,
            view: Snapshot { targets, ..Snapshot::default() },
            cursors: [None; 6],
        }
    }

    pub fn now(&self, cluster: &Cluster) -> Now {
        Now { wall: cluster.wall() + self.kind.skew + self.jump, mono: Cluster::elapsed(cluster.tick - self.started) }
    }

    /// Lets one request arrive, so that a crash can fall between any two.
    pub fn land(&mut self, cluster: &mut Cluster) {
        let Some(Request { object, expected, write, by_leader }) = self.in_flight.pop_front() else { return };
        let (now, issues) = (self.now(cluster).mono, matches!(write, Write::Leaf { .. }));
        let result = cluster.write(object, expected, write);
        let ledger =
            if by_leader { self.ledger.as_mut().map(|(_, ledger)| ledger) } else { Some(&mut self.replica.ledger) };
        if let Some(ledger) = ledger {
            ledger.record(object, result.as_ref().err(), now);
            ledger.issued_at = if issues && result.is_ok() { now } else { ledger.issued_at };
        }
        (self.stirred, self.jump) = (true, 0);
    }

    /// Returns the replica's orders, if there was cause to decide.
    pub fn step(
        &mut self,
        cluster: &mut Cluster,
        pod: &Pod,
        settings: &Settings,
        without: Without,
    ) -> Result<Option<Orders>, String> {
        if (cluster.tick - self.started).is_multiple_of(10 * super::history::TICKS_PER_SECOND) {
            self.stirred |= std::mem::take(&mut self.jump) != 0;
        }
        self.watch(cluster);
        self.elect(cluster);
        let now = self.now(cluster);
        if !std::mem::take(&mut self.stirred) && now.mono < self.wake {
            return Ok(None);
        }
        let idle = self.in_flight.is_empty();
        let leader_wake = if idle { self.lead(cluster, settings, without)? } else { now.mono };
        let now = self.now(cluster);
        let mut orders =
            self.replica.decide(&self.view, Some(OwnPod { seen: Some(pod), terminating: false }), settings, now);
        let trust = std::mem::take(&mut orders.trust);
        if !trust.is_empty()
            && self.in_flight.is_empty()
            && self.view.version(Object::Serving) == cluster.version(Object::Serving)
        {
            self.send(trust, false, cluster, settings, without);
        }
        self.wake = orders.wake.min(leader_wake);
        Ok(Some(orders))
    }

    fn watch(&mut self, cluster: &Cluster) {
        let now = self.now(cluster).mono;
        if let Some((secret, _)) = self.deliver(0, &cluster.serving, cluster.tick).last() {
            self.view.serving = secret.clone();
        }
        if let Some((secret, _)) = self.deliver(1, &cluster.store, cluster.tick).last() {
            self.view.store = secret.clone();
        }
        if let Some((pods, _)) = self.deliver(2, &cluster.pods, cluster.tick).last() {
            self.view.pods = Some(pods.clone());
        }
        for index in 0..2 {
            for (bundles, gap) in self.deliver(3 + index, &cluster.targets[index], cluster.tick) {
                let known = &mut self.view.targets[index].known;
                *known = bundles.target.clone().map(|target| target.after(known.get().filter(|_| !gap), now)).into();
            }
        }
        let stirred = self.stirred;
        if let Some((sight, _)) = self.deliver(5, &cluster.lease, cluster.tick).last() {
            self.election.watched(sight.clone(), now);
        }
        self.stirred = stirred;
    }

    /// The versions that a watch brings now, and whether some before them were missed.
    fn deliver<'a, T>(
        &mut self,
        watch: usize,
        timeline: &'a Timeline<T>,
        tick: u32,
    ) -> impl Iterator<Item = (&'a T, bool)> + use<'a, T> {
        let (until, relist) = self.frozen[watch];
        let (versions, gap) = match self.cursors[watch] {
            Some(_) if tick < until => (0..0, false),
            Some(seen) if !relist => (seen + 1..timeline.index_at(tick.saturating_sub(self.kind.watch_lag)) + 1, false),
            _ => (timeline.0.len() - 1..timeline.0.len(), true),
        };
        if !versions.is_empty() {
            (self.cursors[watch], self.frozen[watch], self.stirred) = (Some(versions.end - 1), (0, false), true);
        }
        versions.map(move |index| (&timeline.0[index].1, gap))
    }

    fn elect(&mut self, cluster: &mut Cluster) {
        let now = self.now(cluster).mono;
        if self.election.due() <= now {
            let bid = self.election.bid();
            if bid.version.as_ref() == cluster.lease.now().as_ref().map(|sight| &sight.version) {
                let version = cluster.next_version();
                let sight = Sight {
                    version: version.clone(),
                    holder: Some(self.identity.clone()),
                    term: TERM,
                    transitions: bid.transitions,
                };
                cluster.lease.0.push((cluster.tick, Some(sight)));
                self.election.won(&bid, version, now, now);
            } else {
                self.election.failed(now);
                self.election.read(cluster.lease.now().clone(), now);
            }
            self.stirred |= std::mem::take(&mut self.jump) != 0;
        }
        let since = self.election.tenure(now).map(|tenure| tenure.since);
        if since != self.ledger.as_ref().map(|(since, _)| *since) {
            // A new tenure starts the leader's own watches afresh.
            (self.cursors[1], self.cursors[2], self.stirred) = (None, None, true);
            self.ledger = since.map(|since| (since, Ledger::new(now)));
            self.watch(cluster);
        }
    }

    /// Returns when to plan again.
    fn lead(&mut self, cluster: &Cluster, settings: &Settings, without: Without) -> Result<Duration, String> {
        let now = self.now(cluster);
        let Some((_, ledger)) = &mut self.ledger else { return Ok(Duration::MAX) };
        let told = |mut world: Snapshot| {
            if without == Without::Reports {
                world.pods = Some(vec![Arc::new(Pod {
                    serves: world.pair().map(|pair| pair.chain().clone()),
                    ..Pod::default()
                })]);
            }
            world
        };
        let plan = plan::plan(&told(self.view.clone()), settings, ledger, now);
        ledger.keep_only(&plan.wanted);
        let (proof, ledger) = (plan.proof(), ledger.clone());
        if plan.actions.is_empty() {
            return Ok(plan.wake);
        }
        let (mut actions, mut guarded): (Vec<_>, Vec<_>) =
            plan.actions.into_iter().partition(|action| action.proof == Proof::None);
        if without != Without::Conditions && !guarded.is_empty() {
            self.jump = 0;
            let mut read = vec![Object::Serving, Object::Store];
            let mut world = self.view.clone();
            if proof == Proof::Everything {
                read.extend(
                    (0..2)
                        .filter(|index| ledger.blockage(*index, &world.targets[*index]).is_none())
                        .map(Object::Target),
                );
                world.pods = Some(cluster.pods.now().clone());
            }
            let confirmed = read.iter().all(|object| world.version(*object) == cluster.version(*object));
            guarded = plan::plan(&told(world), settings, &ledger, self.now(cluster)).actions;
            let allowed = confirmed && (actions.is_empty() || proof == Proof::Secrets);
            guarded.retain(|action| allowed && action.proof != Proof::None && action.proof <= proof);
        }
        // After an outside deletion, a newcomer cannot know that the Lease was held.
        let deleted = cluster.lease.0[1..]
            .iter()
            .any(|(tick, sight)| sight.is_none() && Cluster::elapsed(cluster.tick - tick) < TERM);
        if !deleted && cluster.lease.now().as_ref().and_then(|sight| sight.holder.as_ref()) != Some(&self.identity) {
            return Err(format!("{} writes without the Lease", self.identity));
        }
        actions.extend(guarded);
        self.send(actions, true, cluster, settings, without);
        Ok(now.mono)
    }

    fn send(
        &mut self,
        actions: Vec<Action>,
        by_leader: bool,
        cluster: &Cluster,
        settings: &Settings,
        without: Without,
    ) {
        for action in actions {
            let object = action.object();
            let expected = (without != Without::Conditions).then(|| self.view.version(object).cloned());
            if std::env::var_os("SIMULATE_TRACE").is_some() {
                println!("{} {} {object:?}: {}", cluster.tick, self.identity, action.reason);
            }
            let write = action.change.into_write(settings, self.now(cluster).wall).unwrap();
            self.in_flight.push_back(Request { object, expected, write, by_leader });
        }
    }
}
