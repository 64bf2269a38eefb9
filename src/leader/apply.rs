//! Carrying a plan out: confirm by live reads, check the Lease, write.

use std::time::Duration;

use futures::{StreamExt, stream};

use super::Leader;
use crate::{
    clock::{backoff, rfc3339},
    cluster::{self, View},
    context::Context,
    plan::{self, Action, Change, Fault, FaultKind, Milestone, Object, Plan, Proof, Write},
};

/// How long a watch gets to show a write, before planning goes on without it.
const ECHO: Duration = Duration::from_secs(2);

impl Leader<'_> {
    /// Returns when to try again, or `None` if there were writes and it is time for a new plan.
    pub(super) async fn apply(&mut self, mut view: View, plan: Plan) -> Option<Duration> {
        let Context { api, settings, cache, .. } = self.context;
        let proof = plan.proof();
        let additions: Vec<Action> = plan.actions.into_iter().filter(|action| action.proof == Proof::None).collect();
        let added = !additions.is_empty();
        self.write_all(&view, additions).await;
        // Our own additions have just made the view of the targets old.
        if proof == Proof::None || added && proof == Proof::Everything {
            return (!added).then_some(Duration::MAX);
        }
        if api.now().mono < self.confirm_at {
            return (!added).then_some(self.confirm_at);
        }
        let fault = match cluster::confirm(api, settings, &view, &self.ledger, proof).await {
            Ok(world) => {
                let mut actions = plan::plan(&world, settings, &self.ledger, api.now()).actions;
                actions.retain(|action| action.proof != Proof::None && action.proof <= proof);
                if !actions.is_empty() {
                    (view.world, self.doubts) = (world, 0);
                    self.write_all(&view, actions).await;
                    return None;
                }
                Fault::new(FaultKind::Conflict, "the watch of the Pods is behind")
            }
            Err(fault) => fault,
        };
        self.doubts += 1;
        self.confirm_at = api.now().mono + backoff(Duration::from_millis(10), self.doubts, Duration::from_secs(10));
        if self.doubts.is_multiple_of(7) {
            tracing::warn!("live reads do not confirm the plan, so the watches start again: {fault}");
            cache.resync();
        }
        Some(self.confirm_at)
    }

    async fn write_all(&mut self, view: &View, actions: Vec<Action>) {
        let Context { api, health, cache, .. } = self.context;
        let (context, since) = (self.context, self.since);
        let attempts: Vec<_> = actions.into_iter().map(|action| attempt(context, since, view, action)).collect();
        let mut results = stream::iter(attempts).buffer_unordered(4);
        let mut touched = Vec::new();
        while let Some((action, result)) = results.next().await {
            let (object, now) = (action.object(), api.now().mono);
            if self.ledger.record(object, result.as_ref().err(), now)
                && let Err(fault) = &result
            {
                tracing::warn!("a write failed and will be tried again ({}): {fault}", action.reason);
            }
            touched.extend(result.as_ref().err().is_none_or(Fault::is_stale_read).then_some(object));
            let Ok(write) = result else { continue };
            match write {
                Write::Leaf { .. } => self.ledger.issued_at = now,
                Write::Adopt(_) => self.ledger.adopted_at = Some(now),
                _ => {}
            }
            if action.milestone == Some(Milestone::CaRotationStarted) {
                self.rotating = Some(true);
            }
            health.decided(action.milestone, format!("{}: {}", describe(&action, &write), action.reason));
        }
        let moved = |now: &View| touched.iter().all(|object| now.world.version(*object) != view.world.version(*object));
        drop(tokio::time::timeout(ECHO, cache.subscribe().wait_for(moved)).await);
    }
}

async fn attempt(context: &Context, since: Duration, view: &View, action: Action) -> (Action, Result<Write, Fault>) {
    let Context { api, settings, seat, .. } = context;
    let result = async {
        let write = match action.change.clone() {
            Change::Write(write) => write,
            change => {
                let (settings, now) = (settings.clone(), api.now().wall);
                let made = tokio::task::spawn_blocking(move || change.into_write(&settings, now)).await;
                let made = made.map_err(|error| Fault::new(FaultKind::Unavailable, error))?;
                made.map_err(|error| Fault::new(FaultKind::Refused, error))?
            }
        };
        if !seat.holds(since, api.now().mono) {
            return Err(Fault::new(FaultKind::Unavailable, "the Lease has run out"));
        }
        cluster::write(api, settings, view, &write).await.map(|()| write)
    };
    let result = result.await;
    (action, result)
}

fn describe(action: &Action, write: &Write) -> String {
    match write {
        Write::Leaf { pair, .. } => {
            format!("issued leaf {}, which ends at {}", pair.cert(), rfc3339(pair.cert().not_after))
        }
        Write::Store { list, .. } => match (&action.change, &list.next) {
            (Change::NewCa(_), Some(ca)) => format!("made CA {}", ca.cert),
            _ => "updated the CA Secret".into(),
        },
        _ if action.object() == Object::Serving => "updated the serving Secret".into(),
        _ => "updated a bundle".into(),
    }
}
