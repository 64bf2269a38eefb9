//! Finds the Pods that still serve an old leaf although they have had their time to reload.

use std::{collections::BTreeMap, time::Duration};

use super::planner::RestartPlanner;
use crate::{
    clock::{Unix, seconds},
    model::{
        pod::PodInfo,
        problem::Cause,
        snapshot::{Linger, Origin, ServingSecret},
    },
    pki::{Cert, Chain, Fingerprint},
    plan::{delivery::load::has_settled, rotation::trust::SettleSkip},
    settings::CaRetirement,
};

/// The longest wait for a reload when the leaf came early, as after `certkeel rotate`.
const MAX_DELAY_FOR_EARLY_LEAF: Duration = Duration::from_secs(120);
/// A new leader may start from old reports, so it watches a Pod for up to this long first.
const MAX_OBSERVATION: Duration = Duration::from_secs(10);
/// While calls to a Pod fail, waking its kubelet gets this long to help.
const TIME_FOR_WAKING: Duration = Duration::from_secs(10);

/// A Pod that has had its time to reload.
pub(super) struct OverduePod<'a> {
    pub pod: &'a PodInfo,
    /// From when a restart is better than none, even if it leaves no Pod ready. It is `None` if
    /// the Secret's chain would work for no longer than the served one.
    pub deadline: Option<Unix>,
    /// Its calls fail, and a restart would mend them.
    pub is_failing: bool,
}

/// Remembers, by Pod name, the Pods that serve another leaf than the Secret's.
#[derive(Default)]
pub(super) struct StalePods(BTreeMap<String, ServedLeaf>);

/// One Pod's time on one old leaf. A newer leaf in the Secret does not begin it again.
#[derive(Clone, Copy)]
struct ServedLeaf {
    leaf: Fingerprint,
    seen_since: Duration,
    /// When its time to reload ends.
    reload_by: Unix,
    /// Since when an entry has refused it.
    failing_since: Option<Duration>,
}

impl StalePods {
    /// Notes the Pods that serve an old leaf now, forgets all others, and returns the overdue ones.
    pub fn find_overdue<'a>(
        &mut self,
        restart_after: Duration,
        reloaded_pods: &[String],
        planner: &mut RestartPlanner<'a>,
    ) -> Vec<OverduePod<'a>> {
        let earlier = std::mem::take(&mut self.0);
        let view = planner.view;
        let (Some(secret), Some(pair)) = (view.snapshot.serving.get(), view.snapshot.pair()) else {
            return Vec::new();
        };
        let mut overdue = Vec::new();
        for pod in view.each_selected_pod() {
            // "Spare reloaded Pods". Such a Pod's report may name an old leaf until the next one
            // comes, and its time must not run on meanwhile.
            if reloaded_pods.contains(&pod.name) {
                continue;
            }
            let Some(served) = planner.stale_chain(pod) else {
                continue;
            };
            let delay = planner.reload_delay(restart_after, served.leaf(), secret);
            let reload_by = secret.written_at.max(pod.created) + seconds(delay);
            let mut state = match earlier.get(&pod.name) {
                Some(state) if state.leaf == served.leaf().fingerprint => *state,
                _ => ServedLeaf {
                    leaf: served.leaf().fingerprint,
                    seen_since: planner.now.mono,
                    reload_by,
                    failing_since: None,
                },
            };
            state.reload_by = state.reload_by.min(reload_by);
            if planner.restart_would_fix_calls(&served, pair.chain()) {
                state.failing_since.get_or_insert(planner.now.mono);
            } else {
                state.failing_since = None;
            }
            self.0.insert(pod.name.clone(), state);

            if planner.restart_keeps_trust(&served, pair.chain()) {
                let deadline = planner.expiry_deadline(&served, pair.chain());
                let stale = OverduePod {
                    pod,
                    deadline,
                    is_failing: state.failing_since.is_some(),
                };
                overdue.extend(planner.due_restart(stale, state, delay));
            }
        }
        overdue
    }
}

impl<'a> RestartPlanner<'a> {
    /// The old chain that `pod` serves, if it gets requests.
    fn stale_chain(&self, pod: &PodInfo) -> Option<Chain> {
        if !self.gets_requests(pod) {
            return None;
        }
        let served = pod.serves(self.spec)?;
        (served.leaf() != self.leaf).then_some(served)
    }

    /// "Time by what is served": returns the Pod if its restart is due.
    fn due_restart(
        &mut self,
        mut stale: OverduePod<'a>,
        state: ServedLeaf,
        delay: Duration,
    ) -> Option<OverduePod<'a>> {
        if let Some(since) = state.failing_since
            && self.next_wake.has_passed(since + TIME_FOR_WAKING)
            && !self.defer_if_replacement_blocked(stale.pod)
        {
            stale.deadline = Some(self.now.wall);
            return Some(stale);
        }
        let due_at = if self.spec.rules().restarts_only_when_needed {
            stale.deadline?
        } else {
            state.reload_by.min(stale.deadline.unwrap_or(Unix::MAX))
        };
        let observed_at = state.seen_since + MAX_OBSERVATION.min(delay / 2);
        let is_due = self.next_wake.has_reached(due_at) && self.next_wake.has_passed(observed_at);
        is_due.then_some(stale)
    }

    /// "Waking needs trust": whether the Secret's chain works, and takes no entry from a chain
    /// that it trusts to one that it does not trust yet.
    fn restart_keeps_trust(&mut self, served: &Chain, next: &Chain) -> bool {
        let now = self.now.wall;
        let mut is_trusted = false;
        let mut is_refused = false;
        for (_, target) in self.view.snapshot.present_targets() {
            let skip = SettleSkip::IfAlreadyThere;
            if target.trusts(next, now)
                && has_settled(target, next, skip, self.spec.settle, &mut self.next_wake)
            {
                is_trusted = true;
            } else if target.trusts(served, now) {
                return false;
            } else {
                is_refused = true;
            }
        }
        self.leaf.is_valid_at(now) && (is_trusted || !is_refused)
    }

    /// Whether a target refuses the served chain and trusts the Secret's.
    fn restart_would_fix_calls(&self, served: &Chain, next: &Chain) -> bool {
        let now = self.now.wall;
        let mut targets = self.view.snapshot.present_targets();
        targets.any(|(_, target)| !target.trusts(served, now) && target.trusts(next, now))
    }

    /// When the first certificate that the served chain depends on has a sixth of its lifetime
    /// left. It is `None` unless the Secret's chain outlasts that certificate.
    fn expiry_deadline(&self, served: &Chain, next: &Chain) -> Option<Unix> {
        let snapshot = &self.view.snapshot;
        let first = snapshot.first_to_expire(served, self.now.wall);
        if snapshot.first_to_expire(next, self.now.wall).not_after <= first.not_after {
            return None;
        }
        let author = if first == served.leaf() {
            snapshot.author()
        } else {
            first.author()
        };
        Some(first.last_sixth_starts_at(author))
    }

    /// Whether the failing webhook would refuse the Pod that replaces `pod`. That is reported.
    fn defer_if_replacement_blocked(&mut self, pod: &PodInfo) -> bool {
        for (id, target) in self.view.snapshot.present_targets() {
            let mut hooks = target
                .entries
                .iter()
                .filter_map(|entry| entry.pod_hook.as_ref());
            if hooks.any(|hook| hook.may_intercept(&self.spec.namespace, pod)) {
                let message = format!(
                    "calls to Pod {} fail, and {id} would then refuse its replacement. Exempt the \
                     webhook's own Pods there, and certkeel restarts it at once",
                    pod.name
                );
                self.note(Cause::RestartDeferred, &pod.name, message);
                return true;
            }
        }
        false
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
}
