//! Keeps the conditions and gauges current, and tells of each change once.

use std::{collections::BTreeSet, time::Duration};

use super::{Report, conditions, publish};
use crate::{
    EventKind,
    clock::Alarm,
    cluster::{Kind, View},
    context::Context,
    election::TERM,
    plan::{Cause, FaultKind, Problem, Version},
};

struct Monitor<'a> {
    context: &'a Context,
    /// Kinds that the service account never had access to. That was a warning at startup, and is no loss.
    waived: BTreeSet<Kind>,
    lease: (Option<Version>, Duration),
    own_problems: Vec<Problem>,
    unreachable: bool,
    /// The last report that a leader made: ours, or the one found in the Lease.
    told: Option<Report>,
}

/// It never ends.
pub async fn run(context: &Context, waived: BTreeSet<Kind>) {
    let lease = (None, context.api.now().mono);
    let mut monitor = Monitor { context, waived, lease, own_problems: Vec::new(), unreachable: false, told: None };
    let (mut views, mut standings) = (context.cache.subscribe(), context.seat.standing.subscribe());
    let (mut replicas, mut leads) = (context.health.replica.subscribe(), context.health.lead.subscribe());
    loop {
        let view = views.borrow_and_update().clone();
        let wake = monitor.assess(&view);
        drop(view);
        tokio::select! {
            _ = views.changed() => {}
            _ = standings.changed() => {}
            _ = replicas.changed() => {}
            _ = leads.changed() => {}
            () = context.api.sleep_until(wake) => {}
        }
    }
}

impl Monitor<'_> {
    fn assess(&mut self, view: &View) -> Duration {
        let Context { health, settings, api, seat, .. } = self.context;
        let now = api.now();
        let mut alarm = Alarm::new(now);
        self.note_reachability(view);
        let own = self.own_problems(view, &mut alarm, now.mono);
        for problem in own.iter().filter(|new| !self.own_problems.iter().any(|old| old.same_occurrence(new))) {
            health.warn(problem, Some(now.wall / 300));
        }
        self.own_problems.clone_from(&own);

        let provisioned = conditions::provisioned(view, settings, &mut alarm, now.wall);
        let lead = health.lead.borrow().clone();
        let report = if let Some(lead) = lead {
            let before = self.told.take().unwrap_or_else(|| Report::in_lease(view));
            let ready = provisioned.and_then(|()| conditions::rolled_out(view, settings));
            let report = Report {
                rotating: lead.rotating,
                ..before.next(ready, lead.problems.into_iter().chain(own), now.wall)
            };
            self.tell(&before, &report);
            publish(&seat.report, serde_json::to_string(&report).ok());
            self.told.insert(report).clone()
        } else {
            self.told = None;
            publish(&seat.report, None);
            let mut leaders = Report::in_lease(view);
            let ready = provisioned.and_then(|()| leaders.workload());
            let problems = std::mem::take(&mut leaders.problems);
            leaders.conditions.extend(health.report.borrow().conditions.clone());
            leaders.next(ready, own.into_iter().chain(problems), now.wall)
        };
        let leading = seat.standing.borrow().tenure.is_some_and(|tenure| !alarm.passed(tenure.until));
        let served = health.replica.borrow().served.clone();
        health.metrics.observe(&view.world, served.as_ref(), leading, &report, now.wall);
        publish(&health.report, report);
        alarm.at()
    }

    fn tell(&self, before: &Report, report: &Report) {
        let health = &self.context.health;
        let known = || before.problems.iter().chain(&self.own_problems);
        for problem in report.problems.iter().filter(|new| !known().any(|old| old.same_occurrence(new))) {
            health.warn(problem, None);
        }
        if let Some(ready) =
            report.ready().filter(|_| before.is_ready() != report.is_ready() && !self.context.settings.once)
        {
            let kind = if report.is_ready() { EventKind::Ready } else { EventKind::NotReady };
            health.announce(kind, format!("{}: {}", ready.reason, ready.message));
        }
    }

    /// What this replica can see for itself, leader or not.
    fn own_problems(&mut self, view: &View, alarm: &mut Alarm, now: Duration) -> Vec<Problem> {
        let Context { health, settings, seat, .. } = self.context;
        let lease_fault = seat.standing.borrow().fault.clone();
        let pod_fault = health.replica.borrow().pod_fault.clone();
        let watches = view.faults.iter().map(|((kind, _), fault)| (*kind, fault));
        let writes = lease_fault.iter().map(|it| (Kind::LEASE, it)).chain(pod_fault.iter().map(|it| (Kind::POD, it)));
        // Targets are the planner's business, and workloads are optional.
        let ours = |kind: &Kind| kind.namespaced && !Kind::WORKLOADS.contains(kind) && !self.waived.contains(kind);
        let lost = watches.chain(writes).filter(|(kind, fault)| fault.kind == FaultKind::Forbidden && ours(kind));
        let mut problems: Vec<Problem> = Vec::new();
        for problem in lost.map(|(kind, fault)| Problem::refused(Cause::PermissionsLost, kind.plural, fault)) {
            problems.extend(Some(problem).filter(|new| !problems.iter().any(|old| old.same_occurrence(new))));
        }

        let version = view.lease.get().map(|lease| lease.metadata.resource_version.clone());
        if version != self.lease.0 {
            self.lease = (version, now);
        }
        if let Some(why) = view.lease.get().and_then(|lease| lease.metadata.unknown_format("Lease")) {
            problems.push(Problem::new(Cause::LeaseNotRenewed, "format", why));
        } else if !view.world.uninstalling && alarm.passed(self.lease.1 + TERM + TERM / 3) {
            let why = lease_fault.map(|fault| format!(": {fault}")).unwrap_or_default();
            let message = format!("nobody renews Lease {}, so nothing is rotated{why}", settings.secret);
            problems.push(Problem::new(Cause::LeaseNotRenewed, self.lease.0.as_deref().unwrap_or_default(), message));
        }
        problems
    }

    fn note_reachability(&mut self, view: &View) {
        let fault = view.faults.values().find(|fault| !fault.is_refusal());
        match fault {
            Some(fault) if !self.unreachable => tracing::warn!("a watch failed and will be tried again: {fault}"),
            None if self.unreachable => tracing::info!("the watches work again"),
            _ => {}
        }
        self.unreachable = fault.is_some();
    }
}
