//! "Report stalls": a wait that could last for ever becomes a cause of `Degraded`, with advice.

use std::time::Duration;

use super::{awaited::Awaited, left_alone::LeftAlone, output::Plan, planner::Planner};
use crate::{
    clock::{Unix, rfc3339, seconds},
    model::{counted_pod::CountedPod, problem::Cause},
    pki::Cert,
    text::list_first_few,
};

/// Twice the kubelet's slowest sync.
const STALLED_AFTER: Duration = Duration::from_secs(180);

impl Planner<'_> {
    /// It reports a long wait only if no other problem explains that wait, so it must come after
    /// the steps that find those.
    pub(super) fn note_stalls(&mut self, plan: &Plan) {
        self.note_pods_behind(plan);
        let is_explained = !self.problems.is_empty();
        if is_explained || !plan.is_held_up() {
            return;
        }
        let Some(since) = self.history.held_up_since() else {
            return;
        };
        let stalled_at = since + STALLED_AFTER + self.spec.settle;
        if self.next_wake.has_passed(stalled_at) {
            self.note(Cause::RotationStalled, "wait", self.explain_stall(plan));
        }
    }

    fn explain_stall(&self, plan: &Plan) -> String {
        match (&plan.awaited, &plan.left_alone) {
            (_, Some(LeftAlone::OtherPods(pods))) => format!(
                "adoption waits for Pod {}, where certkeel does not run: add it there, or narrow \
                 the Service's selector",
                list_first_few(pods)
            ),
            (Some(awaited), _) => format!(
                "the rotation of Secret {} has been waiting for over 3 minutes for {awaited}",
                self.spec.secret
            ),
            (None, Some(left_alone)) => left_alone.explain(self.spec),
            (None, None) => String::new(),
        }
    }

    fn note_pods_behind(&mut self, plan: &Plan) {
        let snapshot = self.snapshot;
        let (Some(secret), Some(leaf)) = (snapshot.serving.get(), snapshot.leaf()) else {
            return;
        };
        // The Pods of a short-lived leaf get less time, so that the warning comes before expiry.
        let third_of_lifetime = (leaf.not_after - secret.written_at) / 3;
        let late_at = secret.written_at + seconds(STALLED_AFTER).min(third_of_lifetime);
        let awaited_pods = match &plan.awaited {
            Some(Awaited::Reports(pods)) => pods.as_slice(),
            _ => &[],
        };
        for pod in snapshot.counted_pods() {
            if let Some(served) = pod.leaf()
                && served != leaf
                && !self.is_stuck_terminating(pod)
            {
                self.note_stale_pod(pod, served, late_at);
            } else if awaited_pods.contains(&pod.name) {
                self.note_pod_that_keeps_old_ca(pod, late_at);
            }
        }
    }

    fn is_stuck_terminating(&mut self, pod: &CountedPod) -> bool {
        pod.termination
            .is_some_and(|termination| self.next_wake.has_reached(termination.overdue_at()))
    }

    fn note_stale_pod(&mut self, pod: &CountedPod, served: &Cert, late_at: Unix) {
        if !self.next_wake.has_reached(late_at.min(served.not_after)) {
            return;
        }
        let name = &pod.name;
        let expiry = rfc3339(served.not_after);
        let message = format!(
            "Pod {name} still serves leaf {served}, which ends at {expiry}: make the webhook \
             reload its files, or restart the Pod"
        );
        self.note(Cause::StaleCertificate, name, message);
    }

    fn note_pod_that_keeps_old_ca(&mut self, pod: &CountedPod, late_at: Unix) {
        let name = &pod.name;
        let why = if self.is_stuck_terminating(pod) {
            let namespace = &self.spec.namespace;
            let command = format!("kubectl delete pod {name} -n {namespace} --force");
            format!("is stuck Terminating. If its node is gone, run: {command}")
        } else if self.next_wake.has_reached(late_at) {
            self.why_no_report(pod).to_owned()
        } else {
            return;
        };
        let message = format!("an old CA stays trusted, since Pod {name} {why}");
        self.note(Cause::RotationStalled, name, message);
    }

    fn why_no_report(&self, pod: &CountedPod) -> &'static str {
        if self.rules.probes_from_outside {
            "has no report: it must mount the Secret, and the controller must reach its port"
        } else if pod.runs_certkeel {
            "does not report what it serves: set --verify-port, and read its certkeel log"
        } else {
            "does not run certkeel: add it there, or keep the Service from selecting that Pod"
        }
    }
}
