//! `certkeel ensure`: one pass for a Job or a Helm hook.

use super::terminal::{self, Signals};
use crate::{
    Error, Settings,
    clock::NextWake,
    model::{problem::Cause, report::NotReadyReason, view::View},
    plan::rotation::{awaited::Awaited, foreign::LeftAlone},
    runtime::{context::Context, health::Lead},
    settings::{Flags, Runner, flags},
    verdict::readiness,
};

enum Progress {
    Done,
    WaitingFor(String),
}

pub async fn run(given: &Flags) -> Result<(), Error> {
    let mut settings = Settings::from_flags(given)?.health_addr(None);
    settings.spec.runner = Runner::Ensure;
    settings.replica.pod_name = None;
    let timeout = flags::TIMEOUT.read(given)?;
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;
    let keel = settings.start().await?;
    let context = &keel.running.context;
    let mut awaited = String::from("the API server");
    let result = tokio::select! {
        done = tokio::time::timeout(timeout, until_done(context, &mut awaited)) => done.ok(),
        failure = keel.stopped() => Some(failure),
        () = signals.next() => Some(Err(Error::Local("stopped by a signal".into()))),
    };
    keel.shutdown().await;
    result.unwrap_or_else(|| {
        Err(Error::Cluster(format!(
            "--timeout ran out while waiting for {awaited}"
        )))
    })?;
    tracing::info!(
        "Secret {} and the bundles are up to date",
        context.spec.secret
    );
    Ok(())
}

async fn until_done(context: &Context, awaited: &mut String) -> Result<(), Error> {
    let mut views = context.watcher.subscribe();
    let mut leads = context.health.lead.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let lead = leads.borrow_and_update().clone();
        let progress = match lead {
            Some(lead) => as_leader(context, &view, &lead)?,
            None => as_follower(context, &view),
        };
        match progress {
            Progress::Done => return Ok(()),
            Progress::WaitingFor(what) => *awaited = what,
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = leads.changed() => {}
        }
    }
}

fn as_leader(context: &Context, view: &View, lead: &Lead) -> Result<Progress, Error> {
    let harmless = [
        Cause::StaleCertificate,
        Cause::ForeignCertificateExpiring,
        Cause::RotationStalled,
    ];
    if let Some(problem) = lead
        .problems
        .iter()
        .find(|problem| !harmless.contains(&problem.cause))
    {
        return Err(Error::Cluster(problem.message.clone()));
    }
    if lead.is_idle && lead.awaited.as_ref().is_none_or(Awaited::is_only_cleanup) {
        let now = context.api.now();
        let is_strangers =
            context.spec.signer.is_other_issuer() || lead.left_alone == Some(LeftAlone::NotAsked);
        match readiness::provisioned(view, &context.spec, &mut NextWake::new(now), now.wall) {
            Ok(()) => return Ok(Progress::Done),
            Err(why) if why.reason == NotReadyReason::Certificate && is_strangers => {
                return Err(Error::Cluster(format!(
                    "{}, and it is not certkeel's: pass --adopt",
                    why.message
                )));
            }
            Err(_) => {}
        }
    }
    Ok(Progress::WaitingFor(
        match (&lead.awaited, &lead.left_alone) {
            (Some(awaited), _) => awaited.to_string(),
            (None, Some(left_alone)) => left_alone.explain(&context.spec.secret),
            (None, None) => "a write to go through".into(),
        },
    ))
}

fn as_follower(context: &Context, view: &View) -> Progress {
    let holder = view.lease.get().and_then(|lease| lease.holder());
    let Some(holder) = holder.filter(|holder| *holder != context.candidate.identity) else {
        return Progress::WaitingFor("the API server".into());
    };
    let now = context.api.now();
    let is_due = view
        .snapshot
        .leaf()
        .is_none_or(|leaf| view.snapshot.renewal_due_at(leaf) <= now.wall);
    let is_requested = view
        .snapshot
        .serving
        .get()
        .is_some_and(|secret| secret.renewal_requested);
    let provisioned =
        readiness::provisioned(view, &context.spec, &mut NextWake::new(now), now.wall);
    if provisioned.is_ok() && !is_due && !is_requested {
        return Progress::Done;
    }
    Progress::WaitingFor(format!(
        "{holder}, which holds Lease {}",
        context.spec.secret
    ))
}
