//! Keeps the conditions and gauges current, and tells of each change once.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Health, Lead};
use crate::{
    EventKind,
    api_error::ApiErrorKind,
    clock::{NextWake, Now},
    cluster::{api::Api, webhook_watcher::WebhookWatcher},
    model::{
        kind::Kind,
        lease::PublishedStatus,
        problem::{Cause, Problem},
        report::{NotReady, Report},
        snapshot::ResourceVersion,
        view::View,
    },
    plan::election::LEASE_DURATION,
    runtime::{channel::publish, election::Candidate},
    settings::{ReportStore, Runner},
    verdict::readiness,
};

pub struct Monitor {
    api: Arc<Api>,
    watcher: Arc<WebhookWatcher>,
    candidate: Arc<Candidate>,
    health: Arc<Health>,
    /// Kinds that the service account never had access to. That was a warning at startup, and is no loss.
    waived: BTreeSet<Kind>,
    lease_version: Option<ResourceVersion>,
    lease_changed_at: Duration,
    own_problems: Vec<Problem>,
    is_unreachable: bool,
    /// The last report that we made as the leader.
    told: Option<Report>,
}

impl Monitor {
    pub fn new(
        api: Arc<Api>,
        watcher: Arc<WebhookWatcher>,
        candidate: Arc<Candidate>,
        health: Arc<Health>,
        waived: BTreeSet<Kind>,
    ) -> Self {
        Self {
            lease_changed_at: api.now().mono,
            api,
            watcher,
            candidate,
            health,
            waived,
            lease_version: None,
            own_problems: Vec::new(),
            is_unreachable: false,
            told: None,
        }
    }

    /// It never ends.
    pub async fn run(mut self) {
        let mut views = self.watcher.subscribe();
        let mut standings = self.candidate.standing.subscribe();
        let mut replicas = self.health.replica.subscribe();
        let mut leads = self.health.lead.subscribe();
        let mut concerns = self.health.concerns.subscribe();
        let mut restarts = self.health.restarts.subscribe();
        // The controller's Lease is its own business, and no webhook's.
        let has_own_lease = !self.watcher.spec.runner.is_controller();
        loop {
            let view = views.borrow_and_update().clone();
            let wake = self.assess(&view);
            drop(view);
            tokio::select! {
                _ = views.changed() => {}
                _ = standings.changed(), if has_own_lease => {}
                _ = concerns.changed() => {}
                _ = restarts.changed() => {}
                _ = replicas.changed() => {}
                _ = leads.changed() => {}
                () = self.api.sleep_until(wake) => {}
            }
        }
    }

    /// Returns when to do so again.
    fn assess(&mut self, view: &View) -> Duration {
        let now = self.api.now();
        let mut next_wake = NextWake::new(now);
        self.note_reachability(view);
        let mut own = self.lost_permissions(view);
        if view.report_store == ReportStore::Lease {
            own.extend(self.unrenewed_lease(view, &mut next_wake, now.mono));
        }
        for problem in own
            .iter()
            .filter(|problem| !problem.is_among(&self.own_problems))
        {
            self.health.warn(problem, Some(now.wall / 300));
        }
        self.own_problems = own;

        let provisioned =
            readiness::provisioned(view, &self.watcher.spec, &mut next_wake, now.wall);
        let lead = self.health.lead.borrow().clone();
        let report = match lead {
            Some(lead) => self.report_as_leader(view, lead, provisioned, &mut next_wake, now),
            None => self.report_as_follower(view, provisioned, now),
        };
        self.health
            .revoked
            .send_modify(|known| known.extend(&report.revoked));
        if view.report_store == ReportStore::Lease {
            self.post_in_the_lease(view);
        }

        let leading = self
            .candidate
            .standing
            .borrow()
            .tenure
            .is_some_and(|tenure| !next_wake.has_passed(tenure.until));
        let served = self.health.replica.borrow().served.clone();
        self.health.metrics.leader.set(leading.into());
        self.health
            .metrics
            .set_stage(self.health.lead.borrow().as_ref().map(Lead::stage));
        self.health
            .metrics
            .observe(&view.snapshot, served.as_ref(), &report, now.wall);
        publish(&self.health.report, report);
        next_wake.at()
    }

    fn post_in_the_lease(&self, view: &View) {
        let posted = self
            .told
            .as_ref()
            .and_then(|report| serde_json::to_string(report).ok());
        let owner = view
            .owner_reference
            .as_ref()
            .map(|owner| serde_json::json!(owner));
        let posting = PublishedStatus {
            report: posted,
            owner,
            ..self.candidate.posting.borrow().clone()
        };
        publish(&self.candidate.posting, posting);
        publish(&self.candidate.uninstalling, view.snapshot.uninstalling);
    }

    fn report_as_leader(
        &mut self,
        view: &View,
        lead: Lead,
        provisioned: Result<(), NotReady>,
        next_wake: &mut NextWake,
        now: Now,
    ) -> Report {
        let before = self.told.take().unwrap_or_else(|| Report::stored_in(view));
        let ready = provisioned
            .and_then(|()| readiness::served(view, &self.watcher.spec, next_wake, now.wall))
            .and_then(|()| readiness::rolled_out(view, &self.watcher.spec));
        let concerns: Vec<Problem> = self
            .health
            .concerns
            .borrow()
            .values()
            .flatten()
            .cloned()
            .collect();
        let problems = [
            view.consent_problems.clone(),
            lead.problems,
            concerns,
            self.own_problems.clone(),
        ]
        .concat();
        let mut report = before.next(ready, problems, now.wall);
        report.version = Some(env!("CARGO_PKG_VERSION").into());
        if let Some(restarts) = &*self.health.restarts.borrow() {
            report.restarts.clone_from(restarts);
        }
        report.rotating = lead.rotating;
        report.revoked = view
            .snapshot
            .ca_secret
            .get()
            .map(|secret| secret.list.revoked.clone())
            .unwrap_or_default();
        for problem in &report.problems {
            if !problem.is_among(&before.problems) && !problem.is_among(&self.own_problems) {
                self.health.warn(problem, None);
            }
        }
        if let Some(ready) = report.ready()
            && before.is_ready() != report.is_ready()
            && self.watcher.spec.runner != Runner::Ensure
        {
            let kind = if report.is_ready() {
                EventKind::Ready
            } else {
                EventKind::NotReady
            };
            self.health
                .announce(kind, format!("{}: {}", ready.reason, ready.message));
        }
        self.told.insert(report).clone()
    }

    fn report_as_follower(
        &mut self,
        view: &View,
        provisioned: Result<(), NotReady>,
        now: Now,
    ) -> Report {
        self.told = None;
        let mut leaders = Report::stored_in(view);
        let ready = provisioned.and_then(|()| leaders.workload());
        let problems = self
            .own_problems
            .iter()
            .cloned()
            .chain(std::mem::take(&mut leaders.problems));
        // Where we differ from the leader, our own last conditions supply the time of the transition.
        leaders
            .conditions
            .extend(self.health.report.borrow().conditions.clone());
        leaders.next(ready, problems, now.wall)
    }

    /// What this replica can see for itself, leader or not.
    fn lost_permissions(&self, view: &View) -> Vec<Problem> {
        let mut faults: Vec<_> = view
            .watch_errors
            .iter()
            .map(|watch| (watch.kind, watch.error.clone()))
            .collect();
        faults.extend(
            self.candidate
                .standing
                .borrow()
                .fault
                .clone()
                .map(|fault| (Kind::LEASE, fault)),
        );
        faults.extend(
            self.health
                .replica
                .borrow()
                .pod_fault
                .clone()
                .map(|fault| (Kind::POD, fault)),
        );
        let mut problems = Vec::new();
        for (kind, fault) in faults
            .into_iter()
            .filter(|(_, fault)| fault.kind == ApiErrorKind::Forbidden)
        {
            // Targets are the planner's business, and workloads are optional.
            let is_ours =
                kind.namespaced && !Kind::WORKLOADS.contains(&kind) && !self.waived.contains(&kind);
            let problem = Problem::refused(Cause::PermissionsLost, kind.plural, &fault);
            if is_ours && !problem.is_among(&problems) {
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
        let version = view
            .lease
            .get()
            .map(|lease| lease.metadata.resource_version.clone());
        if version != self.lease_version {
            self.lease_version = version;
            self.lease_changed_at = now;
        }
        if let Some(why) = view
            .lease
            .get()
            .and_then(|lease| lease.metadata.unknown_format("Lease"))
        {
            return Some(Problem::new(Cause::LeaseNotRenewed, "format", why));
        }
        if view.snapshot.uninstalling
            || !next_wake.has_passed(self.lease_changed_at + LEASE_DURATION + LEASE_DURATION / 3)
        {
            return None;
        }
        let why = self
            .candidate
            .standing
            .borrow()
            .fault
            .as_ref()
            .map(|fault| format!(": {fault}"))
            .unwrap_or_default();
        let message = format!(
            "nobody renews Lease {}, so nothing is rotated{why}",
            self.candidate.lease.name
        );
        Some(Problem::new(
            Cause::LeaseNotRenewed,
            self.lease_version.as_deref().unwrap_or_default(),
            message,
        ))
    }

    fn note_reachability(&mut self, view: &View) {
        let fault = view
            .watch_errors
            .iter()
            .map(|watch| &watch.error)
            .find(|fault| !fault.is_refusal());
        match fault {
            Some(fault) if !self.is_unreachable => {
                tracing::warn!("a watch failed and will be tried again: {fault}")
            }
            None if self.is_unreachable => tracing::info!("the watches work again"),
            _ => {}
        }
        self.is_unreachable = fault.is_some();
    }
}
