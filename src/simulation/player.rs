//! Plays one history: advances the model tick by tick, inflicts the faults, and runs the checks.

use std::{sync::Arc, time::Duration};

use super::{
    checks,
    cluster::{Cluster, TARGET_COUNT, target_id},
    history::{Fault, History, PodKind, TimedFault},
    node::{Interruption, Node},
    timeline::{TICKS_PER_SECOND, Tick},
    without::Without,
};
use crate::{
    model::{counted_pod::CountedPod, snapshot::CaRequest},
    settings::{Runner, WebhookSpec},
};

const SETTLE: Duration = Duration::from_secs(5);
/// How long after the last fault the cluster may take to converge.
const CONVERGENCE_TIMEOUT: Tick = 400 * TICKS_PER_SECOND;
/// How long a Pod that is replaced goes on serving.
const REPLACED_POD_LINGERS: Tick = 3 * TICKS_PER_SECOND;

/// Plays the history, and then runs on until the cluster converges. The error describes the first
/// check that failed.
pub fn play(history: &History, without: Without) -> Result<(), String> {
    let mut player = Player::new(history, without);
    for TimedFault { pause, fault } in &history.faults {
        for _ in 0..*pause {
            player.tick()?;
        }
        player.inflict(fault)?;
    }
    player.run_until_converged()
}

struct Player {
    cluster: Cluster,
    /// Oldest first.
    nodes: Vec<Node>,
    /// The spec that each Pod's own is derived from.
    spec: WebhookSpec,
    without: Without,
    /// When each deleted target is created again.
    recreate_target_at: [Option<Tick>; TARGET_COUNT],
    pods_created: usize,
}

impl Player {
    fn new(history: &History, without: Without) -> Self {
        let mut player = Self {
            cluster: Cluster::new(),
            nodes: Vec::new(),
            spec: spec_for(history, without),
            without,
            recreate_target_at: [None; TARGET_COUNT],
            pods_created: 0,
        };
        for kind in &history.pods {
            player.add_pod(*kind);
        }
        player
    }

    fn run_until_converged(&mut self) -> Result<(), String> {
        let deadline = self.cluster.tick + CONVERGENCE_TIMEOUT;
        // The quiet period starts again, so that the last fault has time to take effect.
        self.cluster.last_write = self.cluster.tick;
        while !checks::has_converged(&self.cluster, &self.nodes) {
            self.tick()?;
            if self.cluster.tick > deadline {
                return Err("the cluster does not converge".into());
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), String> {
        self.cluster.tick += 1;
        let tick = self.cluster.tick;
        for index in 0..TARGET_COUNT {
            if self.recreate_target_at[index] == Some(tick) {
                self.cluster.overwrite_target(index, Some(Vec::new()));
            }
        }
        self.nodes.retain(|node| tick < node.gone_at);
        for index in 0..self.nodes.len() {
            // A live read must show what the nodes before this one have reported in this tick.
            self.publish_pods();
            self.nodes[index].step(&mut self.cluster, self.without)?;
        }
        if self.spec.runner.is_controller() {
            self.run_pod_agents();
        }
        self.publish_pods();
        self.check()
    }

    fn check(&mut self) -> Result<(), String> {
        checks::check_names(&self.cluster, &self.nodes)?;
        for index in 0..TARGET_COUNT {
            checks::check_trust(&self.cluster, &self.nodes, index)?;
            let is_excused = checks::is_excused(&self.cluster, &self.nodes, index);
            self.cluster.targets[index].latest_mut().is_excused = is_excused;
        }
        Ok(())
    }

    /// Each controller replica that believes that it leads probes and wakes every Pod.
    fn run_pod_agents(&mut self) {
        for controller_index in 0..self.nodes.len() {
            for pod_index in 0..self.nodes.len() {
                self.run_pod_agent(controller_index, pod_index);
            }
        }
    }

    fn run_pod_agent(&mut self, controller_index: usize, pod_index: usize) {
        let node = &self.nodes[pod_index];
        if node.is_stranded() {
            return;
        }
        let pod_name = node.pod.name.clone();
        let report = node.report();
        let probed = node.probe(self.without);
        let Some(controller) = &mut self.nodes[controller_index].process else {
            return;
        };
        let update = controller.run_pod_agent(pod_name, report.as_slice(), probed, &self.cluster);
        if let Some(update) = update {
            self.nodes[pod_index].annotate(&update, &mut self.cluster, self.without);
        }
    }

    /// Writes the nodes' Pods to the API server, if any has changed.
    fn publish_pods(&mut self) {
        let counts = |node: &&Node| !node.kind.outsider || self.without != Without::Outsiders;
        let counted = self.nodes.iter().filter(counts);
        let pods: Vec<Arc<CountedPod>> = counted.map(|node| node.pod.clone()).collect();
        // A node replaces its `Arc` whenever its Pod changes, so comparing pointers is enough.
        let published = self.cluster.pods.latest().iter().map(Arc::as_ptr);
        if !published.eq(pods.iter().map(Arc::as_ptr)) {
            self.cluster.pods.push(self.cluster.tick, pods);
        }
    }

    /// Only [`Fault::Expect`] can fail.
    fn inflict(&mut self, fault: &Fault) -> Result<(), String> {
        let tick = self.cluster.tick;
        match *fault {
            Fault::Renew => self.request_renewal(),
            Fault::RotateCa { force: true } => self.request_ca_rotation(CaRequest::Forced),
            Fault::RotateCa { force: false } => self.request_ca_rotation(CaRequest::Staged),
            Fault::LoseSecrets {
                serving,
                ca,
                delete,
            } => {
                if serving {
                    self.cluster.set_serving_secret(deleted_or_empty(delete));
                }
                if ca {
                    self.cluster.set_ca_secret(deleted_or_empty(delete));
                }
            }
            Fault::RestoreCaSecret { versions_back } => {
                let earlier = self.cluster.ca_secret.before_latest(versions_back);
                self.cluster.set_ca_secret(earlier.get().cloned());
            }
            Fault::DeleteLease => self.cluster.lease.push(tick, None),
            Fault::DeleteTarget { target, ticks } => {
                self.cluster.overwrite_target(target, None);
                self.recreate_target_at[target] = Some(tick + 1 + ticks);
            }
            Fault::ResetTarget {
                target,
                versions_back,
            } => {
                let earlier = self.cluster.targets[target].before_latest(versions_back);
                let bundle = earlier.bundle().unwrap_or_default();
                self.cluster.overwrite_target(target, Some(bundle));
            }
            Fault::BlockTarget { target, ticks } => {
                self.cluster.blocked_until[target] = tick + ticks
            }
            Fault::HideTarget { target, ticks } => {
                self.cluster.unreadable_until[target] = tick + ticks
            }
            Fault::Crash {
                pod,
                after_writes,
                ticks,
            }
            | Fault::Stall {
                pod,
                after_writes,
                ticks,
            } => {
                let is_crash = matches!(fault, Fault::Crash { .. });
                self.node_from_leader(pod).interruption = Some(Interruption {
                    is_crash,
                    after_writes,
                    ticks,
                });
            }
            Fault::FreezeWatch {
                pod,
                objects,
                ticks,
                relist,
            } => {
                if let Some(process) = &mut self.node_from_leader(pod).process {
                    process.watches.freeze(objects, tick + ticks, relist);
                }
            }
            Fault::JumpClock { pod, seconds } => {
                if let Some(process) = &mut self.node_from_leader(pod).process {
                    process.clock_jump = seconds;
                    process.must_decide = true;
                }
            }
            Fault::ReplacePod { pod, kind } => {
                self.node_from_leader(pod).gone_at = tick + REPLACED_POD_LINGERS;
                self.add_pod(kind);
            }
            Fault::AddPod(kind) => self.add_pod(kind),
            Fault::StrandPod { pod, ticks } => {
                self.nodes[pod].strand(&self.cluster);
                self.nodes[pod].gone_at = tick + ticks;
            }
            Fault::RestoreEverything { ticks_back } => {
                self.restore_everything(tick.saturating_sub(ticks_back))
            }
            Fault::Expect(expectation) => {
                checks::check_expectation(&self.cluster, &self.nodes, expectation)?;
            }
        }
        Ok(())
    }

    fn request_renewal(&mut self) {
        let mut secret = self.cluster.serving_secret.latest().get().cloned();
        if let Some(secret) = &mut secret {
            secret.renewal_requested = true;
        }
        self.cluster.set_serving_secret(secret);
    }

    fn request_ca_rotation(&mut self, request: CaRequest) {
        let mut secret = self.cluster.ca_secret.latest().get().cloned();
        if let Some(secret) = &mut secret {
            secret.request = Some(request);
        }
        self.cluster.set_ca_secret(secret);
    }

    fn restore_everything(&mut self, as_of: Tick) {
        let cluster = &mut self.cluster;
        let serving_secret = cluster.serving_secret.at(as_of).get().cloned();
        cluster.set_serving_secret(serving_secret);
        let ca_secret = cluster.ca_secret.at(as_of).get().cloned();
        cluster.set_ca_secret(ca_secret);
        for index in 0..TARGET_COUNT {
            let bundle = cluster.targets[index].at(as_of).bundle();
            cluster.overwrite_target(index, bundle);
        }
        let earlier_pods = cluster.pods.at(as_of);
        for node in &mut self.nodes {
            if let Some(pod) = earlier_pods.iter().find(|pod| pod.name == node.pod.name) {
                node.pod = pod.clone();
            }
            if let Some(process) = &mut node.process {
                process.must_decide = true;
            }
        }
    }

    fn add_pod(&mut self, kind: PodKind) {
        self.pods_created += 1;
        let name = format!("pod-{}", self.pods_created);
        let node = Node::new(name, kind, &self.spec, self.cluster.tick);
        self.nodes.push(node);
    }

    /// The node that is `offset` positions after the leader's.
    ///
    /// With no Lease, the count starts at the first node whose process is down. Failing either, it
    /// starts at the oldest node.
    fn node_from_leader(&mut self, offset: usize) -> &mut Node {
        let holder = self.cluster.lease_holder();
        let leader_index = self.nodes.iter().position(|node| node.identity() == holder);
        let index = (leader_index.unwrap_or(0) + offset) % self.nodes.len();
        &mut self.nodes[index]
    }
}

fn spec_for(history: &History, without: Without) -> WebhookSpec {
    let settle = if without == Without::Settling {
        Duration::ZERO
    } else {
        SETTLE
    };
    let runner = if history.is_controlled {
        Runner::Controller("home".into())
    } else {
        Runner::Replica
    };
    WebhookSpec {
        targets: (0..TARGET_COUNT).map(target_id).collect(),
        cert_lifetime: Duration::from_secs(history.lifetimes.leaf_seconds),
        ca_lifetime: Duration::from_secs(history.lifetimes.ca_seconds),
        settle,
        runner,
        ..WebhookSpec::new("ns", "hook")
    }
}

/// What is left of a Secret that is lost.
fn deleted_or_empty<T: Default>(delete: bool) -> Option<T> {
    if delete { None } else { Some(T::default()) }
}
