//! The monitor keeps one webhook's conditions and gauges current, and announces each change once.

use std::{collections::BTreeSet, time::Duration};

use super::{channel::publish, context::Context, state::LeaderState, watch_log::WatchLog};
use crate::{
    EventKind,
    api_error::{ApiError, ApiErrorKind},
    clock::{NextWake, Now},
    model::{
        kind::Kind,
        lease::PublishedStatus,
        meta::ResourceVersion,
        problem::{Cause, Problem},
        report::Report,
        view::View,
    },
    plan::election::LEASE_DURATION,
    settings::{ReportStore, Runner},
    verdict::readiness,
};

/// Replicas that find the same problem within one such period record one Event between them.
const EVENT_PERIOD_SECONDS: i64 = 300;

/// The monitor's state between two assessments.
struct Monitor<'a> {
    context: &'a Context,
    /// Optional kinds that the service account never had access to. They got a warning at startup,
    /// so they are not reported as lost permissions.
    never_allowed: BTreeSet<Kind>,
    lease_version: Option<ResourceVersion>,
    lease_changed_at: Duration,
    /// The problems that this process can see for itself, whether it leads or not.
    own_problems: Vec<Problem>,
    watch_log: WatchLog,
    /// The last report that this process made as the leader.
    leader_report: Option<Report>,
    /// In that report, only a rollout kept `Ready` false.
    was_only_rolling_out: bool,
}

/// Assesses the webhook whenever anything changes. It never returns.
pub async fn run(context: Context, never_allowed: BTreeSet<Kind>) {
    let mut monitor = Monitor {
        context: &context,
        never_allowed,
        lease_version: None,
        lease_changed_at: context.api.now().mono,
        own_problems: Vec::new(),
        watch_log: WatchLog::default(),
        leader_report: None,
        was_only_rolling_out: false,
    };
    let mut views = context.watcher.subscribe();
    let mut elections = context.candidate.state.subscribe();
    let mut deliveries = context.state.delivery.subscribe();
    let mut leaders = context.state.leader.subscribe();
    let mut problems = context.state.problems.subscribe();
    let mut restarts = context.state.restarts.subscribe();
    // Otherwise each renewal of the controller's Lease would wake the monitor of every webhook.
    let has_own_lease = context.spec.rules().report_store == ReportStore::Lease;
    loop {
        let view = views.borrow_and_update().clone();
        let wake_at = monitor.assess(&view);
        drop(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = elections.changed(), if has_own_lease => {}
            _ = problems.changed() => {}
            _ = restarts.changed() => {}
            _ = deliveries.changed() => {}
            _ = leaders.changed() => {}
            () = context.api.sleep_until(wake_at) => {}
        }
    }
}

impl Monitor<'_> {
    /// Publishes a new report and sets the gauges. Returns when to do so again.
    fn assess(&mut self, view: &View) -> Duration {
        let context = self.context;
        let now = context.api.now();
        let mut next_wake = NextWake::new(now);

        let mut watch_errors = view.watch_errors.iter().map(|watch| &watch.error);
        self.watch_log
            .update(watch_errors.find(|error| !error.is_refusal()));
        self.update_own_problems(view, &mut next_wake, now);

        let leader = context.state.leader.borrow().clone();
        let report = match leader {
            Some(leader) => self.report_as_leader(view, leader, &mut next_wake, now),
            None => self.report_as_follower(view, &mut next_wake, now),
        };
        let revoked = &context.state.revoked;
        revoked.send_modify(|known| known.extend(&report.revoked));
        if view.report_store == ReportStore::Lease {
            self.publish_in_lease(view);
        }

        let leadership = context.candidate.state.borrow().leadership;
        let is_leading =
            leadership.is_some_and(|leadership| !next_wake.has_passed(leadership.until));
        let served = context.state.delivery.borrow().served.clone();
        let metrics = &context.metrics;
        metrics.set_leading(is_leading);
        metrics.set_stage(context.state.stage());
        metrics.observe(&view.snapshot, served.as_ref(), &report, now.wall);

        publish(&context.state.report, report);
        next_wake.at()
    }

    /// Gives the election what it should write into the Lease at its next renewal.
    fn publish_in_lease(&self, view: &View) {
        let candidate = &self.context.candidate;
        let report = self.leader_report.as_ref();
        let owner = view.owner_reference.as_ref();
        let status = PublishedStatus {
            report: report.and_then(|report| serde_json::to_string(report).ok()),
            owner: owner.map(|owner| serde_json::json!(owner)),
            ..candidate.status.borrow().clone()
        };
        publish(&candidate.status, status);
        publish(&candidate.uninstalling, view.snapshot.uninstalling);
    }

    fn report_as_leader(
        &mut self,
        view: &View,
        leader: LeaderState,
        next_wake: &mut NextWake,
        now: Now,
    ) -> Report {
        let spec = &self.context.spec;
        let state = &self.context.state;
        let before = match self.leader_report.take() {
            Some(report) => report,
            None => Report::stored_in(view),
        };
        let probes = state.delivery.borrow().probes.clone();
        let readiness = readiness::as_leader(view, spec, &probes, next_wake, now.wall);

        let mut problems = view.consent_problems.clone();
        problems.extend(leader.problems);
        problems.extend(state.all_problems());
        problems.extend(self.own_problems.clone());

        let mut report = before.next(readiness.ready, problems, now.wall);
        report.version = Some(env!("CARGO_PKG_VERSION").into());
        if let Some(restarts) = &*state.restarts.borrow() {
            report.restarts.clone_from(restarts);
        }
        report.rotating = leader.rotating;
        report.revoked = match view.snapshot.ca_secret.get() {
            Some(secret) => secret.list.revoked.clone(),
            None => Default::default(),
        };

        self.announce_changes(&before, &report, readiness.is_only_rolling_out);
        self.was_only_rolling_out = readiness.is_only_rolling_out;
        self.leader_report = Some(report.clone());
        report
    }

    fn announce_changes(&self, before: &Report, report: &Report, is_only_rolling_out: bool) {
        let announcer = &self.context.announcer;
        for problem in &report.problems {
            // This process's own problems were announced when it found them.
            if !problem.is_among(&before.problems) && !problem.is_among(&self.own_problems) {
                announcer.warn(problem);
            }
        }
        // `ensure` exits before the webhook's Pods start, so it would always announce NotReady.
        if self.context.spec.runner == Runner::Ensure {
            return;
        }
        let Some(ready) = report.ready() else {
            return;
        };
        let message = format!("{}: {}", ready.reason, ready.message);
        // A failure that begins during a rollout changes no condition's status, and needs a warning.
        let has_begun_to_fail = self.was_only_rolling_out && !is_only_rolling_out;
        if report.is_ready() {
            if !before.is_ready() {
                announcer.announce(EventKind::Ready, message);
            }
        } else if before.is_ready() && is_only_rolling_out {
            announcer.announce(EventKind::NotReady, message);
        } else if before.is_ready() || has_begun_to_fail {
            announcer.announce_failure(message);
        }
    }

    /// A follower cannot see the other Pods, so it takes what concerns them from the leader's
    /// report.
    fn report_as_follower(&mut self, view: &View, next_wake: &mut NextWake, now: Now) -> Report {
        self.leader_report = None;
        let provisioned = readiness::provisioned(view, &self.context.spec, next_wake, now.wall);
        let mut stored = Report::stored_in(view);
        let ready = provisioned.and_then(|()| stored.workload());

        let mut problems = self.own_problems.clone();
        problems.append(&mut stored.problems);

        // Where this replica differs from the leader, its own last conditions supply the time of
        // the transition.
        let own_conditions = self.context.state.report.borrow().conditions.clone();
        stored.conditions.extend(own_conditions);
        stored.next(ready, problems, now.wall)
    }

    fn update_own_problems(&mut self, view: &View, next_wake: &mut NextWake, now: Now) {
        let mut problems = self.lost_permissions(view);
        if view.report_store == ReportStore::Lease {
            problems.extend(self.unrenewed_lease(view, next_wake, now.mono));
        }
        for problem in &problems {
            if !problem.is_among(&self.own_problems) {
                let period = now.wall / EVENT_PERIOD_SECONDS;
                self.context.announcer.warn_once_per(period, problem);
            }
        }
        self.own_problems = problems;
    }

    fn lost_permissions(&self, view: &View) -> Vec<Problem> {
        let mut errors: Vec<(Kind, ApiError)> = Vec::new();
        for watch in &view.watch_errors {
            errors.push((watch.kind, watch.error.clone()));
        }
        if let Some(error) = &self.context.candidate.state.borrow().error {
            errors.push((Kind::LEASE, error.clone()));
        }
        if let Some(error) = &self.context.state.delivery.borrow().pod_error {
            errors.push((Kind::POD, error.clone()));
        }

        let mut problems = Vec::new();
        for (kind, error) in errors {
            if error.kind == ApiErrorKind::PastLimit {
                problems.push(Problem::new(Cause::LimitExceeded, kind.plural, &error));
                continue;
            }
            // The planner reports the targets, which are the kinds without a namespace.
            let is_target = !kind.namespaced;
            let is_optional = Kind::WORKLOADS.contains(&kind) || self.never_allowed.contains(&kind);
            if error.kind != ApiErrorKind::Forbidden || is_target || is_optional {
                continue;
            }
            let problem = Problem::refused(Cause::PermissionsLost, kind.plural, &error);
            if !problem.is_among(&problems) {
                problems.push(problem);
            }
        }
        problems
    }

    fn unrenewed_lease(
        &mut self,
        view: &View,
        next_wake: &mut NextWake,
        now: Duration,
    ) -> Option<Problem> {
        let lease = view.lease.get();
        let version = lease.map(|lease| lease.metadata.resource_version.clone());
        if version != self.lease_version {
            self.lease_version = version;
            self.lease_changed_at = now;
        }
        if let Some(reason) = lease.and_then(|lease| lease.metadata.unknown_format("Lease")) {
            return Some(Problem::new(Cause::LeaseNotRenewed, "format", reason));
        }

        // After the Lease has run out, a follower needs a moment to take it.
        let overdue_at = self.lease_changed_at + LEASE_DURATION + LEASE_DURATION / 3;
        if view.snapshot.uninstalling || !next_wake.has_passed(overdue_at) {
            return None;
        }
        let candidate = &self.context.candidate;
        let name = &candidate.lease.name;
        let mut message = format!("nobody renews Lease {name}, so nothing is rotated");
        if let Some(error) = &candidate.state.borrow().error {
            message.push_str(&format!(": {error}"));
        } else {
            message.push_str(": read the log of the replica that holds it");
        }
        let subject = self.lease_version.as_deref().unwrap_or_default();
        Some(Problem::new(Cause::LeaseNotRenewed, subject, message))
    }
}
