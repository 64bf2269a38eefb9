//! The leader's half: watch, plan, apply.

mod apply;
mod ownership;

use std::time::Duration;

use tokio::task::JoinSet;

use crate::{
    EventKind,
    cluster::View,
    context::Context,
    health::{Lead, Report, publish},
    plan::{self, Ledger, Plan, Stage},
};

/// One tenure's work.
struct Leader<'a> {
    context: &'a Context,
    since: Duration,
    ledger: Ledger,
    /// Plans in a row that live reads did not bear out.
    doubts: u32,
    confirm_at: Duration,
    /// `None` until the last leader's report has been read.
    rotating: Option<bool>,
    /// The last things logged, so that each is said once.
    said: (Option<String>, Option<String>),
}

/// Leads whenever this replica holds the Lease. It never ends.
pub async fn run(context: &Context) {
    let Context { seat, api, cache, health, settings, .. } = context;
    let mut standings = seat.standing.subscribe();
    loop {
        let tenure = standings.borrow_and_update().tenure.filter(|tenure| api.now().mono < tenure.until);
        let Some(since) = tenure.map(|tenure| tenure.since) else {
            drop(standings.changed().await);
            continue;
        };
        health.announce(EventKind::LeaderElected, format!("{} holds Lease {}", seat.identity, settings.secret));
        let mut watches = JoinSet::new();
        cache.watch_for_leader(&mut watches);
        let deposed = async {
            while seat.holds(since, api.now().mono) {
                let until = standings.borrow_and_update().tenure.map_or(since, |tenure| tenure.until);
                tokio::select! {
                    _ = standings.changed() => {}
                    () = api.sleep_until(until) => {}
                }
            }
        };
        let ledger = Ledger::new(api.now().mono);
        let leader =
            Leader { context, since, ledger, doubts: 0, confirm_at: since, rotating: None, said: (None, None) };
        tokio::select! {
            biased;
            () = deposed => {}
            () = leader.work() => {}
            () = ownership::keep(context, since) => {}
        }
        tracing::warn!("no longer the leader: the Lease was taken, or could not be renewed in time");
        publish(&health.lead, None);
        watches.shutdown().await;
        cache.forget_leader_objects();
    }
}

impl Leader<'_> {
    async fn work(mut self) {
        let Context { api, cache, settings, .. } = self.context;
        let mut views = cache.subscribe();
        loop {
            let view = views.borrow_and_update().clone();
            let plan = plan::plan(&view.world, settings, &self.ledger, api.now());
            self.ledger.keep_only(&plan.wanted);
            self.tell(&view, &plan);
            let wake = plan.wake;
            let Some(retry) = self.apply(view, plan).await else { continue };
            tokio::select! {
                _ = views.changed() => {}
                () = api.sleep_until(wake.min(retry)) => {}
            }
        }
    }

    fn tell(&mut self, view: &View, plan: &Plan) {
        let Context { health, settings, .. } = self.context;
        if !view.is_complete(settings) {
            return;
        }
        // Who is awaited changes with each Pod, so only the stage is news.
        let waits = plan.awaited.as_ref().filter(|_| plan.wanted.is_empty());
        let stage = waits.map(|_| format!("{:?}", plan.stage));
        if let Some(awaited) = waits.filter(|_| stage != self.said.0) {
            tracing::info!("waiting for {awaited}");
        }
        if let Some(why) = plan.stranger.as_ref().filter(|_| plan.stranger != self.said.1) {
            tracing::warn!("{why}");
        }
        self.said = (stage, plan.stranger.clone());

        let list = view.world.store.get().map(|secret| &secret.list);
        let under_way =
            list.is_some_and(|list| list.all().count() > 1 && list.next.iter().chain(&list.current).count() > 0);
        let idle = plan.wanted.is_empty();
        let rotating = self.rotating.get_or_insert_with(|| Report::in_lease(view).rotating);
        if let Some(ca) =
            plan.signer.as_ref().filter(|_| *rotating && !under_way && idle && plan.stage == Stage::Steady)
        {
            health.announce(EventKind::CaRotationCompleted, format!("CA {ca} has replaced the old CA in every bundle"));
            *rotating = false;
        }
        *rotating |= under_way;
        let awaited = plan.awaited.clone().or_else(|| plan.stranger.clone());
        publish(
            &health.lead,
            Some(Lead { stage: plan.stage, awaited, problems: plan.problems.clone(), rotating: *rotating, idle }),
        );
    }
}
