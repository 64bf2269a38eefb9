//! What must hold in the model. The checks see the true state, and not any process's view of it.

use super::{
    cluster::{Cluster, ModelTarget},
    history::Expectation,
    node::Node,
    timeline::{TICKS_PER_SECOND, Tick, Timeline},
};
use crate::{
    model::target::Target,
    pki::{Author, Chain, Pair},
};

/// An API server may act on any version of a target from this long ago. It is just under
/// `--settle`.
const API_SERVER_LAG: Tick = 19;
/// This long without a write counts as converged.
const QUIET_PERIOD: Tick = 20 * TICKS_PER_SECOND;
/// Clocks differ by up to this many seconds, so a leaf's very end is outside the promise.
const MAX_SKEW_SECONDS: i64 = 5;

/// Fails if a request through this target could meet a leaf that does not verify.
pub fn check_trust(cluster: &Cluster, nodes: &[Node], index: usize) -> Result<(), String> {
    let wall = cluster.wall();
    let timeline = &cluster.targets[index];
    let oldest_cached = timeline.index_at(cluster.tick.saturating_sub(API_SERVER_LAG));
    for version in timeline.versions()[oldest_cached..].iter().rev() {
        // A deletion also excuses the versions before it, since an absent target is not waited for.
        let Some(target) = &version.value.target else {
            break;
        };
        if version.value.is_excused {
            continue;
        }
        for node in nodes {
            for chain in promised_chains(cluster, node) {
                if !target.trusts(chain, wall) || !chain.leaf().is_valid_at(wall) {
                    return Err(format!(
                        "at tick {}, the leaf of {} does not verify against target {index} as of tick {}",
                        cluster.tick, node.pod.name, version.written_at
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Whether [`check_trust`] should skip the latest version of this target from the next tick on.
pub fn is_excused(cluster: &Cluster, nodes: &[Node], index: usize) -> bool {
    if is_left_behind(cluster, index) {
        return true;
    }
    let latest = cluster.targets[index].latest();
    match &latest.target {
        Some(target) => latest.is_excused && !is_repaired(cluster, nodes, target),
        None => latest.is_excused,
    }
}

/// Fails if a Pod serves a leaf without a name that its revision needs.
pub fn check_names(cluster: &Cluster, nodes: &[Node]) -> Result<(), String> {
    for node in nodes.iter().filter(|node| node.kind.needs_address) {
        for chain in node.served_chains() {
            if let Some(lacking) = node.spec.unmet_by(chain.leaf()) {
                return Err(format!(
                    "at tick {}, the leaf of {} lacks {lacking}",
                    cluster.tick, node.pod.name
                ));
            }
        }
    }
    Ok(())
}

/// Fails unless the expectation holds at this tick.
pub fn check_expectation(
    cluster: &Cluster,
    nodes: &[Node],
    expectation: Expectation,
) -> Result<(), String> {
    let wall = cluster.wall();
    let holds = match expectation {
        Expectation::EveryPodServesAValidLeaf => {
            every_pod_serves(nodes, |chain| chain.leaf().is_valid_at(wall))
        }
        Expectation::EveryPodIsTrusted => cluster.existing_targets().all(|target| {
            let mut served = nodes.iter().flat_map(Node::served_chains);
            served.all(|chain| target.trusts(chain, wall))
        }),
        Expectation::AtMostCas(limit) => cluster
            .existing_targets()
            .all(|target| target.cas().count() <= limit),
    };
    if holds {
        Ok(())
    } else {
        Err(format!(
            "at tick {}, {expectation:?} does not hold",
            cluster.tick
        ))
    }
}

/// Whether there is one CA everywhere, every Pod serves the Secret's leaf, and the writes have
/// stopped.
pub fn has_converged(cluster: &Cluster, nodes: &[Node]) -> bool {
    if cluster.tick < cluster.last_write + QUIET_PERIOD {
        return false;
    }
    let Some(serving) = cluster.serving_secret.latest().get() else {
        return false;
    };
    let Some(ca_secret) = cluster.ca_secret.latest().get() else {
        return false;
    };
    let Some(pair) = &serving.pair else {
        return false;
    };
    let [only_ca] = serving.cas.as_slice() else {
        return false;
    };

    let is_leaf_good =
        pair.cert().is_valid_at(cluster.wall()) && pair.chain().is_anchored_by(only_ca);
    let current_ca = ca_secret.list.current.as_ref();
    let can_sign = current_ca.is_some_and(|ca| ca.key.is_some());
    let has_open_request = ca_secret.request.is_some() || serving.renewal_requested;
    let holds_only_that_ca = |timeline: &Timeline<ModelTarget>| {
        timeline.latest().bundle().as_ref() == Some(&serving.cas)
    };
    is_leaf_good
        && ca_secret.list.certs() == serving.cas
        && can_sign
        && !has_open_request
        && cluster.targets.iter().all(holds_only_that_ca)
        && every_pod_serves(nodes, |chain| chain == pair.chain())
}

/// The chains of a Pod that must verify: not about to end, and not from a CA that `--force` drops.
fn promised_chains<'a>(cluster: &Cluster, node: &'a Node) -> Vec<&'a Chain> {
    let mut chains = node.served_chains();
    chains.retain(|chain| chain.leaf().not_after > cluster.wall() + MAX_SKEW_SECONDS);
    chains.retain(|chain| {
        !cluster
            .force_dropped_cas
            .iter()
            .any(|ca| chain.is_anchored_by(ca))
    });
    chains
}

/// The rule "Blocked targets": with no leaf, or one near its end, certkeel goes on without the
/// target.
fn is_left_behind(cluster: &Cluster, index: usize) -> bool {
    let is_blocked = cluster.tick < cluster.blocked_until[index];
    is_blocked
        && stored_pair(cluster).is_none_or(|pair| {
            cluster.wall() + MAX_SKEW_SECONDS >= pair.cert().last_sixth_starts_at(Author::Certkeel)
        })
}

/// Whether the target trusts all that is served or may be served next.
fn is_repaired(cluster: &Cluster, nodes: &[Node], target: &Target) -> bool {
    let trusts = |chain: &Chain| target.trusts(chain, cluster.wall());
    let ca_secret = cluster.ca_secret.latest().get();
    let stored_cas = ca_secret
        .map(|secret| secret.list.certs())
        .unwrap_or_default();
    let mut served = nodes.iter().flat_map(|node| promised_chains(cluster, node));
    let mut on_disk = nodes.iter().filter_map(Node::chain_on_disk);
    stored_pair(cluster).is_some_and(|pair| trusts(pair.chain()))
        && stored_cas.iter().all(|ca| target.holds(ca))
        && served.all(trusts)
        && on_disk.all(trusts)
}

fn stored_pair(cluster: &Cluster) -> Option<&Pair> {
    cluster.serving_secret.latest().get()?.pair.as_ref()
}

/// Whether each Pod serves something, and only chains that pass the test.
fn every_pod_serves(nodes: &[Node], passes: impl Fn(&Chain) -> bool) -> bool {
    nodes.iter().all(|node| {
        let chains = node.served_chains();
        !chains.is_empty() && chains.into_iter().all(&passes)
    })
}
