//! Tells the log, the Events and the monitor what the leader does and waits for, each thing once.

use crate::{
    EventKind,
    clock::rfc3339,
    cluster::apply::Written,
    model::{report::Report, view::View},
    plan::rotation::{
        Plan,
        action::{Change, Milestone, Write},
        awaited::Stage,
        foreign::LeftAlone,
    },
    runtime::{
        channel::publish,
        context::Context,
        health::{Health, Lead},
    },
};

#[derive(Default)]
pub struct Progress {
    /// A CA rotation has begun and its end has not been announced. `None` until the last leader's report is read.
    rotating: Option<bool>,
    logged_stage: Option<Stage>,
    logged_left_alone: Option<LeftAlone>,
}

impl Progress {
    pub fn written(&mut self, health: &Health, written: &Written<'_>) {
        if written.action.milestone == Some(Milestone::CaRotationStarted) {
            self.rotating = Some(true);
        }
        health.decided(
            written.action.milestone,
            format!("{}: {}", describe(written), written.action.reason),
        );
    }

    pub fn planned(&mut self, context: &Context, view: &View, plan: &Plan) {
        self.log_waits(plan, &context.spec.secret);
        let is_idle = plan.wanted.is_empty();
        let list = view.snapshot.ca_secret.get().map(|secret| &secret.list);
        let under_way = list.is_some_and(|list| list.all().count() > 1 && list.newest().is_some());
        let was_rotating = self
            .rotating
            .unwrap_or_else(|| Report::stored_in(view).rotating);
        let mut rotating = was_rotating || under_way;
        if let Some(ca) = &plan.signer
            && was_rotating
            && !under_way
            && is_idle
            && plan.awaited.is_none()
        {
            let news = format!("CA {ca} has replaced the old CA in every bundle");
            context
                .health
                .announce(EventKind::CaRotationCompleted, news);
            rotating = false;
        }
        self.rotating = Some(rotating);
        let lead = Lead {
            awaited: plan.awaited.clone(),
            left_alone: plan.left_alone.clone(),
            problems: plan.problems.clone(),
            rotating,
            is_idle,
        };
        publish(&context.health.lead, Some(lead));
    }

    fn log_waits(&mut self, plan: &Plan, secret: &str) {
        let waits_for = if plan.wanted.is_empty() {
            plan.awaited.as_ref()
        } else {
            None
        };
        // Who is awaited changes with each Pod, so only the stage is news.
        let stage = waits_for.map(|awaited| awaited.stage());
        if let Some(awaited) = waits_for
            && stage != self.logged_stage
        {
            tracing::info!("waiting for {awaited}");
        }
        if let Some(left_alone) = &plan.left_alone
            && plan.left_alone != self.logged_left_alone
        {
            tracing::warn!("{}", left_alone.explain(secret));
        }
        self.logged_stage = stage;
        self.logged_left_alone.clone_from(&plan.left_alone);
    }
}

fn describe(written: &Written<'_>) -> String {
    match written.write {
        Write::Leaf { pair, .. } => {
            format!(
                "issued leaf {}, which ends at {}",
                pair.cert(),
                rfc3339(pair.cert().not_after)
            )
        }
        Write::CaList { list, .. } => match (&written.action.change, &list.next) {
            (Change::NewCa { .. }, Some(ca)) => format!("made CA {}", ca.cert),
            _ => "updated the CA Secret".into(),
        },
        Write::Bundles { .. } => "updated a bundle".into(),
        _ => "updated the serving Secret".into(),
    }
}
