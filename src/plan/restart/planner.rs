//! The inputs of one decision about restarts, and the result that its steps collect.

use std::{fmt::Display, time::Duration};

use crate::{
    clock::{NextWake, Now},
    model::{
        problem::{Cause, Problem},
        report::RestartRecord,
        view::View,
        workload::WorkloadId,
    },
    pki::Cert,
    settings::WebhookSpec,
};

/// What to restart now, and what to report.
#[derive(Default)]
pub struct RestartActions {
    /// The workload to patch now, and the value for `certkeel.io/restarted-for` in its template.
    pub start: Option<(WorkloadId, String)>,
    /// How many of the process's rollout slots this webhook uses.
    pub rolling: usize,
    /// The causes of `Degraded`.
    pub problems: Vec<Problem>,
    /// When to decide again if nothing changes, on the monotonic clock.
    pub decide_again_at: Duration,
}

/// The state that the steps of one decision share.
pub(super) struct RestartPlanner<'a> {
    pub view: &'a View,
    pub spec: &'a WebhookSpec,
    /// The Secret's leaf, which the Pods should serve.
    pub leaf: &'a Cert,
    /// How many workloads this webhook may roll at once.
    pub slots: usize,
    pub now: Now,
    pub next_wake: NextWake,
    pub actions: RestartActions,
}

impl RestartPlanner<'_> {
    /// "Unsupported workloads": reports a Pod or workload that certkeel cannot restart.
    pub fn note_impossible(&mut self, subject: impl Display, why: &str) {
        let message = format!(
            "{subject} serves an old leaf, and certkeel cannot restart it, since it {why}. Restart \
             it yourself before that leaf expires"
        );
        self.note(Cause::RestartImpossible, subject, message);
    }

    /// Reports a restart as failed. Its record counts the failure only once.
    pub fn note_failure(&mut self, record: &mut RestartRecord, how: &str) {
        if !record.has_failed {
            record.has_failed = true;
            record.failures = record.failures.saturating_add(1);
        }
        let message = format!(
            "the restart of {} {how}. Check its rollout, and which Secret its Pods mount",
            record.workload
        );
        self.note(Cause::RestartFailed, &record.workload, message);
    }

    /// Adds a cause of `Degraded` to the result.
    pub fn note(&mut self, cause: Cause, subject: impl Display, message: String) {
        let problem = Problem::new(cause, subject, message);
        self.actions.problems.push(problem);
    }
}
