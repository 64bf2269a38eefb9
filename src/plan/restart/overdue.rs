//! Finds the Pods that still serve an old leaf although they have had their time to reload.

use std::{collections::BTreeMap, time::Duration};

use super::planner::RestartPlanner;
use crate::{
    clock::{Unix, seconds},
    model::{
        pod::PodInfo,
        snapshot::{Linger, Origin, ServingSecret},
    },
    pki::{Cert, Chain, Fingerprint},
    settings::CaRetirement,
};

/// The longest wait for a reload when the leaf came early, as after `certkeel rotate`.
const MAX_DELAY_FOR_EARLY_LEAF: Duration = Duration::from_secs(120);
/// A new leader may start from old reports, so it watches a Pod for up to this long first.
const MAX_OBSERVATION: Duration = Duration::from_secs(10);

/// A Pod that has had its time to reload.
pub(super) struct OverduePod<'a> {
    pub pod: &'a PodInfo,
    /// When the leaf that it serves has a sixth of its lifetime left.
    pub last_sixth_at: Unix,
}

/// Remembers, by Pod name, since when each Pod has been seen without the Secret's leaf.
#[derive(Default)]
pub(super) struct StalePods(BTreeMap<String, MissingLeaf>);

struct MissingLeaf {
    leaf: Fingerprint,
    since: Duration,
}

impl StalePods {
    /// Notes the Pods that serve an old leaf now, forgets all others, and returns the overdue ones.
    pub fn find_overdue<'a>(
        &mut self,
        restart_after: Duration,
        planner: &mut RestartPlanner<'a>,
    ) -> Vec<OverduePod<'a>> {
        let earlier = std::mem::take(&mut self.0);
        let view = planner.view;
        let Some(secret) = view.snapshot.serving.get() else {
            return Vec::new();
        };
        let leaf = planner.leaf.fingerprint;
        let mut overdue = Vec::new();
        for pod in view.each_selected_pod() {
            let Some(served) = planner.chain_to_replace(pod) else {
                continue;
            };
            let since = match earlier.get(&pod.name) {
                Some(missing) if missing.leaf == leaf => missing.since,
                _ => planner.now.mono,
            };
            self.0.insert(pod.name.clone(), MissingLeaf { leaf, since });

            let delay = planner.reload_delay(restart_after, served.leaf(), secret);
            let last_sixth_at = served.leaf().last_sixth_starts_at(view.snapshot.author());
            let available_at = secret.written_at.max(pod.created);
            let due_at = (available_at + seconds(delay)).min(last_sixth_at);
            let observed_at = since + planner.observation_time(delay);
            if planner.next_wake.has_reached(due_at) && planner.next_wake.has_passed(observed_at) {
                overdue.push(OverduePod { pod, last_sixth_at });
            }
        }
        overdue
    }
}

impl RestartPlanner<'_> {
    /// The old chain that `pod` serves, if it gets requests and a restart would do it no harm.
    fn chain_to_replace(&self, pod: &PodInfo) -> Option<Chain> {
        if !self.gets_requests(pod) {
            return None;
        }
        let served = pod.serves(self.spec)?;
        if served.leaf() == self.leaf {
            return None;
        }
        // A restart must not take a Pod from a leaf that works to one that does not.
        let snapshot = &self.view.snapshot;
        let new_chain = snapshot.pair()?.chain();
        let now = self.now.wall;
        let would_break_a_target = snapshot
            .present_targets()
            .any(|(_, target)| !target.trusts(new_chain, now) && target.trusts(&served, now));
        if !self.leaf.is_valid_at(now) || would_break_a_target {
            return None;
        }
        Some(served)
    }

    /// Whether an entry calls `pod`, and `pod` takes its leaf from this Secret.
    fn gets_requests(&self, pod: &PodInfo) -> bool {
        let uses_secret = !self.spec.rules().probes_from_outside || pod.mounts(&self.spec.secret);
        pod.may_serve
            && pod.termination.is_none()
            && uses_secret
            && !self.view.ports_of(pod).is_empty()
    }

    /// How long a Pod that serves `old_leaf` gets to load the Secret's leaf by itself.
    fn reload_delay(
        &self,
        restart_after: Duration,
        old_leaf: &Cert,
        secret: &ServingSecret,
    ) -> Duration {
        let author = self.view.snapshot.author();
        let lifetime = |leaf: &Cert| leaf.not_after - leaf.issued_at(author);
        let shorter_lifetime = lifetime(old_leaf).min(lifetime(self.leaf));
        let sixth = Duration::from_secs(shorter_lifetime.max(0).unsigned_abs() / 6);
        let delay = restart_after.min(sixth);
        if self.leaf_came_early(old_leaf, secret) {
            delay.min(MAX_DELAY_FOR_EARLY_LEAF)
        } else {
            delay
        }
    }

    /// Whether certkeel replaced `old_leaf` ahead of schedule, so that someone may be waiting.
    fn leaf_came_early(&self, old_leaf: &Cert, secret: &ServingSecret) -> bool {
        let snapshot = &self.view.snapshot;
        let ca_secret = snapshot.ca_secret.get();
        let old_ca_lingers = ca_secret.is_some_and(|secret| secret.list.linger != Linger::No);
        // Where old CAs stay until their leaves expire, every CA rotation lingers. Elsewhere only a
        // scheduled one does.
        let is_scheduled_ca_rotation =
            old_ca_lingers && self.spec.rules().ca_retirement == CaRetirement::AfterPodReports;
        snapshot.origin() != Origin::Foreign
            && !is_scheduled_ca_rotation
            && secret.written_at < snapshot.renewal_due_at(old_leaf)
    }

    /// How long this leader must itself have seen a Pod on an old leaf.
    fn observation_time(&self, reload_delay: Duration) -> Duration {
        let observation = MAX_OBSERVATION.min(reload_delay / 2);
        if self.view.snapshot.origin() == Origin::Foreign {
            // Another issuer writes its leaf without waiting for API servers to learn the CA.
            observation.max(self.spec.settle)
        } else {
            observation
        }
    }
}
