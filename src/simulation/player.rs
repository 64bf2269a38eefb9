//! Plays one history, and checks the promise after every tick.

use std::{sync::Arc, time::Duration};

use super::{
    Without,
    cluster::{Cluster, target_id},
    history::{Expectation, Fault, History, PodKind, TICKS_PER_SECOND},
    node::{Mishap, Node},
};
use crate::{
    model::snapshot::{CaRequest, CaSecret, ServingSecret},
    pki::Chain,
    settings::{Runner, WebhookSpec},
};

const SETTLE: Duration = Duration::from_secs(5);
/// An API server may act on any version of a target from this long ago.
const API_LAG: u32 = 19;
/// This long without a write counts as converged.
const QUIET: u32 = 20 * TICKS_PER_SECOND;
const PATIENCE: u32 = 400 * TICKS_PER_SECOND;
/// Clocks differ by this many seconds, so a leaf's very end is outside the promise.
const SKEW: i64 = 5;

struct World {
    cluster: Cluster,
    nodes: Vec<Node>,
    spec: WebhookSpec,
    without: Without,
    recreate_at: [u32; 2],
    pods_made: usize,
}

pub fn play(history: &History, without: Without) -> Result<(), String> {
    let (leaf, ca) = history.lifetimes;
    let spec = WebhookSpec {
        targets: (0..2).map(target_id).collect(),
        cert_lifetime: Duration::from_secs(leaf),
        ca_lifetime: Duration::from_secs(ca),
        settle: if without == Without::Settling {
            Duration::ZERO
        } else {
            SETTLE
        },
        runner: if history.is_controlled {
            Runner::Controller("home".into())
        } else {
            Runner::Replica
        },
        ..WebhookSpec::new("ns", "hook")
    };
    let mut world = World {
        cluster: Cluster::new(),
        nodes: Vec::new(),
        spec,
        without,
        recreate_at: [u32::MAX; 2],
        pods_made: 0,
    };
    history.pods.iter().for_each(|kind| world.add_pod(*kind));
    for (pause, fault) in &history.faults {
        (0..*pause).try_for_each(|_| world.tick())?;
        if let Fault::Expect(expectation) = fault
            && !world.meets(*expectation)
        {
            return Err(format!(
                "at tick {}, {expectation:?} does not hold",
                world.cluster.tick
            ));
        }
        world.suffer(fault);
    }
    let deadline = world.cluster.tick + PATIENCE;
    world.cluster.last_write = world.cluster.tick;
    while !world.has_converged() {
        world.tick()?;
        if world.cluster.tick > deadline {
            return Err("the world does not converge".into());
        }
    }
    Ok(())
}

impl World {
    fn tick(&mut self) -> Result<(), String> {
        self.cluster.tick += 1;
        let tick = self.cluster.tick;
        for index in (0..2).filter(|index| self.recreate_at[*index] == tick) {
            self.cluster.set_target(index, Some(Vec::new()), true);
        }
        self.nodes.retain(|node| tick < node.gone_at);
        for index in 0..self.nodes.len() {
            self.publish_pods();
            self.nodes[index].step(&mut self.cluster, self.without)?;
        }
        if self.spec.runner.is_controller() {
            self.attend_to_pods();
        }
        self.publish_pods();
        self.check_names()?;
        (0..2).try_for_each(|index| self.check(index))
    }

    /// Whoever believes that it leads wakes and witnesses every Pod.
    fn attend_to_pods(&mut self) {
        let count = self.nodes.len();
        for (leader, pod) in (0..count).flat_map(|leader| (0..count).map(move |pod| (leader, pod)))
        {
            let Some(node) = self.nodes.get(pod).filter(|node| !node.is_stranded()) else {
                continue;
            };
            let (name, report, witnessed) = (
                node.pod.name.clone(),
                node.report(),
                node.witnessed(self.without),
            );
            let process = self.nodes[leader].process.as_mut();
            if let Some(annotation) = process
                .and_then(|it| it.attend_to(name, report.as_slice(), witnessed, &self.cluster))
            {
                self.nodes[pod].annotate(&annotation, &mut self.cluster, self.without);
            }
        }
    }

    fn publish_pods(&mut self) {
        let known = self.cluster.pods.now();
        let counted = || {
            self.nodes
                .iter()
                .filter(|node| !node.kind.outsider || self.without != Without::Outsiders)
        };
        if known.len() != counted().count()
            || known
                .iter()
                .zip(counted())
                .any(|(pod, node)| !Arc::ptr_eq(pod, &node.pod))
        {
            self.cluster.pods.push(
                self.cluster.tick,
                counted().map(|node| node.pod.clone()).collect(),
            );
        }
    }

    fn check_names(&self) -> Result<(), String> {
        for node in self.nodes.iter().filter(|node| node.kind.needs_address) {
            if let Some(lacking) = node
                .serves()
                .iter()
                .find_map(|chain| node.spec.unmet_by(chain.leaf()))
            {
                return Err(format!(
                    "at tick {}, the leaf of {} lacks {lacking}",
                    self.cluster.tick, node.pod.name
                ));
            }
        }
        Ok(())
    }

    fn meets(&self, expectation: Expectation) -> bool {
        match expectation {
            Expectation::EveryPodServesAValidLeaf => {
                self.nodes.iter().map(Node::serves).all(|chains| {
                    !chains.is_empty()
                        && chains
                            .iter()
                            .all(|chain| chain.leaf().is_valid_at(self.cluster.wall()))
                })
            }
            Expectation::EveryPodIsTrusted => {
                let mut targets = self
                    .cluster
                    .targets
                    .iter()
                    .filter_map(|it| it.now().target.as_ref());
                targets.all(|it| {
                    self.nodes
                        .iter()
                        .flat_map(Node::serves)
                        .all(|chain| it.trusts(chain, self.cluster.wall()))
                })
            }
            Expectation::AtMostCas(most) => self
                .cluster
                .targets
                .iter()
                .filter_map(|it| it.now().target.as_ref())
                .all(|it| it.cas().count() <= most),
        }
    }

    fn restore_everything(&mut self, as_of: u32) {
        let cluster = &mut self.cluster;
        cluster.set_serving(cluster.serving.at(as_of).get().cloned());
        cluster.set_store(cluster.store.at(as_of).get().cloned());
        for index in 0..2 {
            let cas = cluster.targets[index]
                .at(as_of)
                .target
                .as_ref()
                .map(|it| it.cas().cloned().collect());
            cluster.set_target(index, cas, true);
        }
        for node in &mut self.nodes {
            if let Some(pod) = cluster
                .pods
                .at(as_of)
                .iter()
                .find(|pod| pod.name == node.pod.name)
            {
                node.pod = pod.clone();
            }
            node.process
                .iter_mut()
                .for_each(|process| process.stirred = true);
        }
    }

    fn check(&mut self, index: usize) -> Result<(), String> {
        let (cluster, wall) = (&self.cluster, self.cluster.wall());
        let covered = |chain: &&Chain| {
            chain.leaf().not_after > wall + SKEW
                && !cluster.condemned.iter().any(|ca| chain.is_anchored_by(ca))
        };
        let served = || {
            self.nodes.iter().flat_map(|node| {
                node.serves()
                    .into_iter()
                    .filter(covered)
                    .map(|chain| (&node.pod.name, chain))
            })
        };
        let timeline = &cluster.targets[index];
        let in_use = &timeline.versions[timeline.index_at(cluster.tick.saturating_sub(API_LAG))..];
        // A deletion also excuses the copies from before it, since an absent target is not waited for.
        for (written, bundles) in in_use
            .iter()
            .rev()
            .take_while(|(_, bundles)| bundles.target.is_some())
        {
            let (Some(target), false) = (&bundles.target, bundles.broken) else {
                continue;
            };
            if let Some((pod, _)) = served()
                .find(|(_, chain)| !target.trusts(chain, wall) || !chain.leaf().is_valid_at(wall))
            {
                return Err(format!(
                    "at tick {}, the leaf of {pod} does not verify against target {index} as of tick {written}",
                    cluster.tick
                ));
            }
        }
        // Rule 8: with no valid leaf, or one about to end, a blocked target is left behind on purpose.
        let in_secret = cluster
            .serving
            .now()
            .get()
            .and_then(|secret| secret.pair.as_ref());
        let left_behind = cluster.tick < cluster.blocked_until[index]
            && in_secret.is_none_or(|pair| {
                wall + SKEW
                    >= pair
                        .cert()
                        .last_sixth_starts_at(crate::pki::Author::Certkeel)
            });
        let bundles = timeline.now();
        let is_whole = |target: &crate::model::target::Target| {
            let listed = cluster
                .store
                .now()
                .get()
                .map(|secret| secret.list.certs())
                .unwrap_or_default();
            in_secret.is_some_and(|pair| target.trusts(pair.chain(), wall))
                && listed.iter().all(|ca| target.holds(ca))
                && served().all(|(_, chain)| target.trusts(chain, wall))
                && self
                    .nodes
                    .iter()
                    .all(|node| node.pending().all(|chain| target.trusts(chain, wall)))
        };
        let broken =
            left_behind || bundles.broken && !bundles.target.as_ref().is_some_and(is_whole);
        if let Some((_, latest)) = self.cluster.targets[index].versions.last_mut() {
            latest.broken = broken;
        }
        Ok(())
    }

    fn has_converged(&self) -> bool {
        let cluster = &self.cluster;
        let (Some(serving), Some(store)) = (cluster.serving.now().get(), cluster.store.now().get())
        else {
            return false;
        };
        let Some(pair) = &serving.pair else {
            return false;
        };
        let only_ca = |it: &super::cluster::Timeline<super::cluster::Bundles>| {
            it.now()
                .target
                .as_ref()
                .is_some_and(|it| it.cas().eq(&serving.cas))
        };
        cluster.tick >= cluster.last_write + QUIET
            && serving.cas.len() == 1
            && pair.cert().is_valid_at(cluster.wall())
            && pair.chain().is_anchored_by(&serving.cas[0])
            && store.list.certs() == serving.cas
            && store
                .list
                .current
                .as_ref()
                .is_some_and(|ca| ca.key.is_some())
            && store.request.is_none()
            && !serving.renewal_requested
            && cluster.targets.iter().all(only_ca)
            && self
                .nodes
                .iter()
                .map(Node::serves)
                .all(|chains| !chains.is_empty() && chains.iter().all(|it| *it == pair.chain()))
    }

    fn add_pod(&mut self, kind: PodKind) {
        self.pods_made += 1;
        self.nodes.push(Node::new(
            format!("pod-{}", self.pods_made),
            kind,
            &self.spec,
            self.cluster.tick,
        ));
    }

    fn node(&mut self, offset: usize) -> &mut Node {
        let holder = self
            .cluster
            .lease
            .now()
            .as_ref()
            .and_then(|lease| lease.holder.as_ref());
        let leader = self
            .nodes
            .iter()
            .position(|node| node.process.as_ref().map(|process| &process.identity) == holder);
        let index = (leader.unwrap_or(0) + offset) % self.nodes.len();
        &mut self.nodes[index]
    }

    fn suffer(&mut self, fault: &Fault) {
        let (tick, cluster) = (self.cluster.tick, &mut self.cluster);
        match *fault {
            Fault::Renew => {
                let secret = cluster.serving.now().get().cloned();
                cluster.set_serving(secret.map(|secret| ServingSecret {
                    renewal_requested: true,
                    ..secret
                }));
            }
            Fault::RotateCa { force } => {
                let (secret, request) = (
                    cluster.store.now().get().cloned(),
                    Some(if force {
                        CaRequest::Forced
                    } else {
                        CaRequest::Staged
                    }),
                );
                cluster.set_store(secret.map(|secret| CaSecret { request, ..secret }));
            }
            Fault::LoseSecrets {
                serving,
                store,
                delete,
            } => {
                serving.then(|| cluster.set_serving((!delete).then(ServingSecret::default)));
                store.then(|| cluster.set_store((!delete).then(CaSecret::default)));
            }
            Fault::RestoreStore { versions_back } => {
                cluster.set_store(cluster.store.back(versions_back).get().cloned())
            }
            Fault::DeleteLease => cluster.lease.push(tick, None),
            Fault::DeleteTarget { target, ticks } => {
                cluster.set_target(target, None, true);
                self.recreate_at[target] = tick + 1 + ticks;
            }
            Fault::ResetTarget {
                target,
                versions_back,
            } => {
                let entries = cluster.targets[target]
                    .back(versions_back)
                    .target
                    .as_ref()
                    .map(|it| it.cas().cloned().collect());
                cluster.set_target(target, Some(entries.unwrap_or_default()), true);
            }
            Fault::BlockTarget { target, ticks } => cluster.blocked_until[target] = tick + ticks,
            Fault::Crash {
                pod,
                after_writes,
                ticks,
            } => {
                self.node(pod).mishap = Some(Mishap {
                    is_crash: true,
                    after_writes,
                    ticks,
                })
            }
            Fault::Stall {
                pod,
                after_writes,
                ticks,
            } => {
                self.node(pod).mishap = Some(Mishap {
                    is_crash: false,
                    after_writes,
                    ticks,
                })
            }
            Fault::FreezeWatch {
                pod,
                objects,
                ticks,
                relist,
            } => {
                if let Some(process) = &mut self.node(pod).process {
                    process.watches.freeze(objects, tick + ticks, relist);
                }
            }
            Fault::JumpClock { pod, seconds } => {
                if let Some(process) = &mut self.node(pod).process {
                    process.jump = seconds;
                    process.stirred = true;
                }
            }
            Fault::ReplacePod { pod, kind } => {
                self.node(pod).gone_at = tick + 3 * TICKS_PER_SECOND;
                self.add_pod(kind);
            }
            Fault::AddPod(kind) => self.add_pod(kind),
            Fault::StrandPod { pod, ticks } => {
                self.nodes[pod].strand(cluster);
                self.nodes[pod].gone_at = tick + ticks;
            }
            Fault::HideTarget { target, ticks } => cluster.unreadable_until[target] = tick + ticks,
            Fault::RestoreEverything { ticks_back } => {
                self.restore_everything(tick.saturating_sub(ticks_back))
            }
            Fault::Expect(_) => {}
        }
    }
}
