//! Waits that could last for ever. Each becomes a cause of `Degraded`, with the way out.

use std::time::Duration;

use super::{Plan, Planner, awaited::Awaited, foreign::LeftAlone};
use crate::{
    clock::{Unix, rfc3339, seconds},
    model::{
        counted_pod::CountedPod,
        problem::{Cause, Problem},
    },
    text::list_first_few,
};

/// Twice the kubelet's slowest sync.
const PATIENCE: Duration = Duration::from_secs(180);

impl Planner<'_> {
    pub(super) fn note_stalls(&mut self, plan: &Plan) {
        self.note_pods_behind(plan);
        let is_explained = !self.problems.is_empty();
        let Some(since) = self.ledger.waiting_since() else {
            return;
        };
        if is_explained
            || !plan.is_held_up()
            || !self
                .next_wake
                .has_passed(since + PATIENCE + self.spec.settle)
        {
            return;
        }
        let message = match (&plan.awaited, &plan.left_alone) {
            (_, Some(LeftAlone::OtherPods(pods))) => format!(
                "adoption waits for Pod {}, where certkeel does not run: add it there, or narrow the Service's selector",
                list_first_few(pods)
            ),
            (Some(awaited), _) => format!("certkeel has long been waiting for {awaited}"),
            (None, left_alone) => left_alone
                .iter()
                .map(|why| why.explain(&self.spec.secret))
                .collect(),
        };
        self.problems
            .push(Problem::new(Cause::RotationStalled, "wait", message));
    }

    fn note_pods_behind(&mut self, plan: &Plan) {
        let (Some(secret), Some(leaf)) = (self.snapshot.serving.get(), self.snapshot.leaf()) else {
            return;
        };
        let late_at =
            secret.written_at + seconds(PATIENCE).min((leaf.not_after - secret.written_at) / 3);
        let holders = match &plan.awaited {
            Some(Awaited::Reports(pods)) => pods.as_slice(),
            _ => &[],
        };
        for pod in self.snapshot.pods.iter().flatten() {
            let problem = match pod.leaf() {
                Some(served) if served != leaf && !self.is_stuck(pod) => {
                    self.stale(pod, served, late_at)
                }
                _ if holders.contains(&pod.name) => self.holding_back(pod, late_at),
                _ => None,
            };
            self.problems.extend(problem);
        }
    }

    fn is_stuck(&mut self, pod: &CountedPod) -> bool {
        pod.termination
            .is_some_and(|leaving| self.next_wake.has_reached(leaving.overdue_at()))
    }

    fn stale(
        &mut self,
        pod: &CountedPod,
        served: &crate::pki::Cert,
        late_at: Unix,
    ) -> Option<Problem> {
        if !self.next_wake.has_reached(late_at.min(served.not_after)) {
            return None;
        }
        let message = format!(
            "Pod {} still serves leaf {served}, which ends at {}: make the webhook reload its files, or restart the Pod",
            pod.name,
            rfc3339(served.not_after)
        );
        Some(Problem::new(Cause::StaleCertificate, &pod.name, message))
    }

    fn holding_back(&mut self, pod: &CountedPod, late_at: Unix) -> Option<Problem> {
        let name = &pod.name;
        let why = if self.is_stuck(pod) {
            let command = format!(
                "kubectl delete pod {name} -n {} --force",
                self.spec.namespace
            );
            format!("is stuck Terminating. If its node is gone, run: {command}")
        } else if !self.next_wake.has_reached(late_at) {
            return None;
        } else if self.rules.probes_from_outside {
            "has no report: it must mount the Secret, and the controller must reach its port".into()
        } else if pod.runs_certkeel {
            "does not report what it serves: set --verify-port, and read its certkeel log".into()
        } else {
            "does not run certkeel: add it there, or keep the Service from selecting that Pod"
                .into()
        };
        Some(Problem::new(
            Cause::RotationStalled,
            name,
            format!("an old CA stays trusted, since Pod {name} {why}"),
        ))
    }
}
