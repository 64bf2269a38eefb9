//! `--unmanaged assist`: wakes and restarts the Pods of a webhook whose certificate another tool
//! manages.
//!
//! It finds the webhook's Secret, and then asks the same `PodAgent` and [`Restarter`] that a
//! managed webhook has. They get views in which each Pod has a report, although none is written.

pub mod objects;
mod pod;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use super::{
    delivery::context::DeliveryContext,
    restart::{RestartActions, Restarter},
};
use crate::{
    api_error::ApiError,
    clock::NextWake,
    model::{
        problem::{Cause, Problem},
        report::RestartRecord,
        view::View,
    },
    settings::{ReplicaOptions, WebhookSpec},
};
use objects::{TrustedSecret, UnmanagedObjects};
use pod::AssistedPod;

/// What is remembered of one webhook during one term of the leader.
pub struct AssistPlanner {
    /// The controller's defaults.
    defaults: WebhookSpec,
    /// The key is the name of a Secret, and that of a Pod that mounts it.
    pods: BTreeMap<(String, String), AssistedPod>,
    /// It is `None` under `--restart-after never`.
    pub restarter: Option<Restarter>,
}

/// What to do now.
#[derive(Default)]
pub struct AssistActions {
    /// The names of the Pods to wake.
    pub wakes: Vec<String>,
    pub restarts: RestartActions,
    pub problems: Vec<Problem>,
    /// Some Pod does not serve its Secret's leaf yet.
    pub has_stale_pod: bool,
}

impl AssistPlanner {
    /// `records` are those that the last leader stored for this webhook.
    pub fn new(defaults: WebhookSpec, records: Vec<RestartRecord>) -> Self {
        let restarter = defaults
            .restart_after
            .map(|after| Restarter::new(after, records));
        Self {
            defaults,
            pods: BTreeMap::new(),
            restarter,
        }
    }

    /// `slots` is how many workloads this webhook may roll at once.
    pub fn decide(
        &mut self,
        objects: &UnmanagedObjects,
        slots: usize,
        next_wake: &mut NextWake,
    ) -> AssistActions {
        let mut actions = AssistActions::default();
        let secrets = objects.trusted_secrets(&self.defaults, next_wake.now().wall);
        self.pods
            .retain(|(_, name), _| objects.pods.iter().any(|pod| pod.name == *name));
        for secret in &secrets {
            self.wake_pods(secret, &secrets, objects, &mut actions, next_wake);
        }

        // With several pairs it is not known which one a Pod should serve.
        let has_one_pair = secrets.iter().all(|secret| secret.leaf == secrets[0].leaf);
        if has_one_pair && let Some(secret) = secrets.first() {
            let view = objects.view(&secret.spec);
            actions.restarts = self.plan_restarts(&secret.spec, view, slots, next_wake);
            actions
                .problems
                .splice(0..0, actions.restarts.problems.clone());
        } else {
            actions.restarts = self.keep_slots(next_wake);
        }
        actions
    }

    /// For a round that can decide no restart. Rollouts that are under way keep their slots.
    pub fn keep_slots(&self, next_wake: &mut NextWake) -> RestartActions {
        let Some(restarter) = &self.restarter else {
            return RestartActions::default();
        };
        let actions = restarter.keep_slots(next_wake.now());
        next_wake.no_later_than(actions.decide_again_at);
        actions
    }

    /// The latest restart of each workload, for the caller to store.
    pub fn records(&self) -> &[RestartRecord] {
        self.restarter
            .as_ref()
            .map_or(&[], |restarter| &restarter.records)
    }

    /// A restart starts only once its record is stored. One whose record is not among `stored`
    /// gives up its slot, and is reported.
    pub fn cancel_unstored_restarts(
        &mut self,
        stored: &[RestartRecord],
        actions: &mut AssistActions,
    ) {
        let Some(restarter) = &mut self.restarter else {
            return;
        };
        let is_unstored =
            |record: &mut RestartRecord| !record.is_started && !stored.contains(record);
        for RestartRecord { workload, .. } in restarter.records.extract_if(.., is_unstored) {
            actions.restarts.rolling = actions.restarts.rolling.saturating_sub(1);
            let message = format!(
                "{workload} serves an old leaf and is not restarted, because the controller's Lease \
                 has no room for another record: restart it yourself"
            );
            let problem = Problem::new(Cause::RestartDeferred, &workload, message);
            actions.problems.insert(0, problem);
        }
    }

    /// Takes the result of a wake that [`decide`](Self::decide) asked for.
    pub fn woke(&mut self, pod: &str, result: &Result<(), ApiError>) {
        for ((_, name), assisted) in &mut self.pods {
            if name == pod {
                assisted.wake_error = result.clone().err();
            }
        }
    }

    fn wake_pods(
        &mut self,
        secret: &TrustedSecret,
        all_secrets: &[TrustedSecret],
        objects: &UnmanagedObjects,
        actions: &mut AssistActions,
        next_wake: &mut NextWake,
    ) {
        let spec = &secret.spec;
        let view = objects.view(spec);
        let options = ReplicaOptions::default();
        let mut context = DeliveryContext::new(&view.snapshot, spec, &options, next_wake.now());
        for pod in view
            .each_selected_pod()
            .filter(|pod| pod.mounts(&spec.secret))
        {
            let assisted = self
                .pods
                .entry((spec.secret.clone(), pod.name.clone()))
                .or_default();
            let Some(served) = assisted.observe(pod, &view, &objects.probes) else {
                continue;
            };
            let is_current = all_secrets
                .iter()
                .any(|other| other.leaf == *served.leaf() && pod.mounts(&other.spec.secret));
            if is_current {
                continue;
            }
            actions.has_stale_pod = true;
            if let Some(pair) = view.snapshot.pair()
                && objects.would_be_refused(&served, pair.chain(), context.now.wall)
            {
                let message = format!(
                    "only some bundles trust the new certificate in Secret {}, so calls fail once \
                     the kubelet delivers it to Pod {}: add its CA to the others",
                    spec.secret, pod.name
                );
                let problem = Problem::new(Cause::StaleCertificate, &pod.name, message);
                actions.problems.push(problem);
            }
            if objects.would_break(pod, &served, &spec.secret, context.now.wall) {
                continue;
            }
            if assisted.take_due_wake(pod, &served, &mut context)
                && !actions.wakes.contains(&pod.name)
            {
                actions.wakes.push(pod.name.clone());
            }
            actions
                .problems
                .extend(assisted.problem_if_stale(pod, &served, &mut context));
        }
        next_wake.no_later_than(context.next_wake.at());
    }

    fn plan_restarts(
        &mut self,
        spec: &WebhookSpec,
        mut view: View,
        slots: usize,
        next_wake: &mut NextWake,
    ) -> RestartActions {
        let Some(restarter) = &mut self.restarter else {
            return RestartActions::default();
        };
        restarter.pods_being_woken.clear();
        for pod in view.selected_pods.iter_mut().flatten() {
            let Some(assisted) = self.pods.get(&(spec.secret.clone(), pod.name.clone())) else {
                continue;
            };
            if !assisted.has_ignored_wakes(next_wake) {
                restarter.pods_being_woken.push(pod.name.clone());
            }
            Arc::make_mut(pod).reports = vec![assisted.report(spec)];
        }
        let actions = restarter.decide(&view, spec, slots, next_wake.now());
        next_wake.no_later_than(actions.decide_again_at);
        actions
    }
}
