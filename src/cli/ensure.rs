//! `certkeel ensure`: brings the certificate and the bundles up to date once, for a Job or a Helm
//! hook.
//!
//! It starts the same runtime as `certkeel run`, and stops it when nothing is left to do. If
//! another process holds the Lease, it waits for that one to do the work.

use super::terminal::{self, Signals};
use crate::{
    builder::Settings,
    clock::NextWake,
    error::Error,
    model::{problem::Cause, report::NotReadyReason, view::View},
    plan::rotation::{awaited::Awaited, left_alone::LeftAlone},
    runtime::{context::Context, state::LeaderState},
    settings::{Flags, Runner, flags},
    verdict::readiness,
};

/// The causes of `Degraded` that do not fail the command.
const TOLERATED_CAUSES: [Cause; 3] = [
    Cause::StaleCertificate,
    Cause::ForeignCertificateExpiring,
    Cause::RotationStalled,
];

/// Runs until all is up to date. Fails on a problem, on a signal, or when `--timeout` runs out.
pub async fn run(given: &Flags) -> Result<(), Error> {
    let mut settings = Settings::from_flags(given)?.health_addr(None);
    settings.spec.runner = Runner::Ensure;
    // The Job's Pod serves nothing, so it has nothing to report.
    settings.replica.pod_name = None;
    let timeout = flags::TIMEOUT.read(given)?;
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;

    let keel = settings.start().await?;
    let context = &keel.running.context;
    let mut waiting_for = String::from("the API server");
    // `None` means that the timeout ran out.
    let finished = tokio::select! {
        done = tokio::time::timeout(timeout, wait_until_done(context, &mut waiting_for)) => done.ok(),
        result = keel.stopped() => Some(result),
        () = signals.next() => Some(Err(Error::Local("stopped by a signal".into()))),
    };
    keel.shutdown().await;

    let Some(result) = finished else {
        return Err(Error::Cluster(format!(
            "--timeout ran out while waiting for {waiting_for}"
        )));
    };
    result?;
    tracing::info!(
        "Secret {} and the bundles are up to date",
        context.spec.secret
    );
    Ok(())
}

enum EnsureState {
    Done,
    /// The text completes "waiting for".
    WaitingFor(String),
}

/// Keeps `waiting_for` current, for the message of a timeout.
async fn wait_until_done(context: &Context, waiting_for: &mut String) -> Result<(), Error> {
    let mut views = context.watcher.subscribe();
    let mut leader_states = context.state.leader.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let leader_state = leader_states.borrow_and_update().clone();
        let state = match leader_state {
            Some(leader) => state_as_leader(context, &view, &leader)?,
            None => state_as_follower(context, &view),
        };
        match state {
            EnsureState::Done => return Ok(()),
            EnsureState::WaitingFor(what) => *waiting_for = what,
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = leader_states.changed() => {}
        }
    }
}

fn state_as_leader(
    context: &Context,
    view: &View,
    leader: &LeaderState,
) -> Result<EnsureState, Error> {
    for problem in &leader.problems {
        if !TOLERATED_CAUSES.contains(&problem.cause) {
            return Err(Error::Cluster(problem.message.clone()));
        }
    }

    let awaits_only_cleanup = leader.awaited.as_ref().is_none_or(Awaited::is_only_cleanup);
    if leader.is_idle && awaits_only_cleanup {
        let now = context.api.now();
        let provisioned =
            readiness::provisioned(view, &context.spec, &mut NextWake::new(now), now.wall);
        let Err(not_ready) = provisioned else {
            return Ok(EnsureState::Done);
        };
        // certkeel will not replace another issuer's certificate, so waiting would not help.
        let is_foreign =
            context.spec.signer.is_other_issuer() || leader.left_alone == Some(LeftAlone::NotAsked);
        if not_ready.reason == NotReadyReason::Certificate && is_foreign {
            return Err(Error::Cluster(format!(
                "certkeel does not replace another issuer's certificate without --adopt, and {}",
                not_ready.message
            )));
        }
    }

    let waiting_for = match (&leader.awaited, &leader.left_alone) {
        (Some(awaited), _) => awaited.to_string(),
        (None, Some(left_alone)) => left_alone.explain(&context.spec),
        (None, None) => "a write to go through".into(),
    };
    Ok(EnsureState::WaitingFor(waiting_for))
}

/// A follower cannot see the leader's plan, so it judges by the objects alone.
fn state_as_follower(context: &Context, view: &View) -> EnsureState {
    let holder = view.lease.get().and_then(|lease| lease.holder());
    let Some(other_holder) = holder.filter(|holder| *holder != context.candidate.identity) else {
        return EnsureState::WaitingFor("the API server".into());
    };

    let now = context.api.now();
    let snapshot = &view.snapshot;
    let is_renewal_due = snapshot
        .leaf()
        .is_none_or(|leaf| snapshot.renewal_due_at(leaf) <= now.wall);
    let serving_secret = snapshot.serving.get();
    let is_renewal_requested = serving_secret.is_some_and(|secret| secret.renewal_requested);
    let provisioned =
        readiness::provisioned(view, &context.spec, &mut NextWake::new(now), now.wall);
    if provisioned.is_ok() && !is_renewal_due && !is_renewal_requested {
        return EnsureState::Done;
    }
    EnsureState::WaitingFor(format!(
        "{other_holder}, which holds Lease {}",
        context.spec.secret
    ))
}
