//! Announces what the leader writes and what it waits for, each thing once.

use crate::{
    EventKind,
    clock::rfc3339,
    cluster::apply::Written,
    model::{report::Report, view::View},
    plan::rotation::{
        Plan,
        action::{Change, Milestone, Write},
        awaited::{Awaited, Stage},
        left_alone::LeftAlone,
    },
    runtime::{channel::publish, context::Context, state::LeaderState},
    settings::WebhookSpec,
};

/// Remembers what has been announced in this term.
#[derive(Default)]
pub struct ProgressLog {
    /// A CA rotation has begun, and its end has not been announced. This is `None` until the last
    /// leader's report has been read.
    rotating: Option<bool>,
    logged_stage: Option<Stage>,
    logged_left_alone: Option<LeftAlone>,
}

impl ProgressLog {
    /// Announces a write.
    pub fn written(&mut self, context: &Context, written: &Written<'_>) {
        let milestone = written.action.milestone;
        if milestone == Some(Milestone::CaRotationStarted) {
            self.rotating = Some(true);
        }
        let message = format!("{}: {}", describe(written), written.action.reason);
        context.announcer.announce_write(milestone, message);
    }

    /// Announces what is new in a plan, and publishes it for the other tasks.
    pub fn planned(&mut self, context: &Context, view: &View, plan: &Plan) {
        self.log_waits(plan, &context.spec);
        let rotating = self.track_ca_rotation(context, view, plan);
        let state = LeaderState {
            awaited: plan.awaited.clone(),
            left_alone: plan.left_alone.clone(),
            problems: plan.problems.clone(),
            rotating,
            is_idle: plan.wanted.is_empty(),
        };
        publish(&context.state.leader, Some(state));
    }

    /// Announces the end of a CA rotation. Returns whether one is still under way.
    fn track_ca_rotation(&mut self, context: &Context, view: &View, plan: &Plan) -> bool {
        let was_rotating = match self.rotating {
            Some(rotating) => rotating,
            None => Report::stored_in(view).rotating,
        };
        let has_old_and_new_ca = match view.snapshot.ca_secret.get() {
            Some(secret) => secret.list.all().count() > 1 && secret.list.newest().is_some(),
            None => false,
        };
        let is_finished = !has_old_and_new_ca && plan.wanted.is_empty() && plan.awaited.is_none();

        let mut rotating = was_rotating || has_old_and_new_ca;
        if was_rotating
            && is_finished
            && let Some(ca) = &plan.signer
        {
            let message = format!("CA {ca} has replaced the old CA in every bundle");
            let announcer = &context.announcer;
            announcer.announce(EventKind::CaRotationCompleted, message);
            rotating = false;
        }
        self.rotating = Some(rotating);
        rotating
    }

    fn log_waits(&mut self, plan: &Plan, spec: &WebhookSpec) {
        let awaited = if plan.wanted.is_empty() {
            plan.awaited.as_ref()
        } else {
            None
        };
        // The list of awaited Pods changes with each report, so only a new stage is logged.
        let stage = awaited.map(Awaited::stage);
        if let Some(awaited) = awaited
            && stage != self.logged_stage
        {
            tracing::info!("waiting for {awaited}");
        }
        self.logged_stage = stage;

        if let Some(left_alone) = &plan.left_alone
            && plan.left_alone != self.logged_left_alone
        {
            tracing::warn!("{}", left_alone.explain(spec));
        }
        self.logged_left_alone.clone_from(&plan.left_alone);
    }
}

fn describe(written: &Written<'_>) -> String {
    match written.write {
        Write::Leaf { pair, .. } => {
            let leaf = pair.cert();
            let expiry = rfc3339(leaf.not_after);
            format!("issued leaf {leaf}, which ends at {expiry}")
        }
        Write::CaList { list, .. } => match (&written.action.change, &list.next) {
            (Change::NewCa { .. }, Some(ca)) => format!("made CA {}", ca.cert),
            _ => "updated the CA Secret".into(),
        },
        Write::Bundles { .. } => "updated a bundle".into(),
        _ => "updated the serving Secret".into(),
    }
}
