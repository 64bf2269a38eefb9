//! `certkeel ensure`: one pass for a Job or a Helm hook.

use super::{
    Given,
    terminal::{self, Signals},
};
use crate::{
    Error, Settings,
    clock::Alarm,
    context::Context,
    health::conditions,
    plan::{Cause, Origin, Stage},
};

pub async fn run(given: &Given<'_>) -> Result<(), Error> {
    let settings = Settings { once: true, health_addr: None, pod_name: None, ..given.settings()? };
    let timeout = given.timeout()?;
    terminal::start_logging(given)?;
    let mut signals = Signals::new()?;
    let keel = settings.start().await?;
    let mut awaited = String::from("the API server");
    let result = tokio::select! {
        done = tokio::time::timeout(timeout, until_done(&keel.context, &mut awaited)) => done.ok(),
        failure = keel.stopped() => Some(failure),
        () = signals.next() => Some(Err(Error::Local("stopped by a signal".into()))),
    };
    keel.shutdown().await;
    result.unwrap_or_else(|| Err(Error::Cluster(format!("--timeout ran out while waiting for {awaited}"))))?;
    tracing::info!("Secret {} and the bundles are up to date", keel.context.settings.secret);
    Ok(())
}

async fn until_done(context: &Context, awaited: &mut String) -> Result<(), Error> {
    let Context { settings, api, cache, health, seat, .. } = context;
    let (mut views, mut leads) = (cache.subscribe(), health.lead.subscribe());
    loop {
        let (view, lead, now) = (views.borrow_and_update().clone(), leads.borrow_and_update().clone(), api.now());
        let provisioned = conditions::provisioned(&view, settings, &mut Alarm::new(now), now.wall);
        if let Some(lead) = lead {
            let passing = [Cause::StaleCertificate, Cause::ForeignCertificateExpiring];
            if let Some(problem) = lead.problems.iter().find(|problem| !passing.iter().any(|cause| problem.is(*cause)))
            {
                return Err(Error::Cluster(problem.message.clone()));
            }
            let stranger =
                view.world.pair().is_some() && view.world.serving.get().is_some_and(|it| it.origin == Origin::Stranger);
            let finished = lead.idle && matches!(lead.stage, Stage::Steady | Stage::Retiring);
            match provisioned {
                Ok(()) if finished => return Ok(()),
                Err(("CertificateNotIssued", why)) if finished && stranger && !settings.adopt => {
                    return Err(Error::Cluster(format!("{why}, and it is not certkeel's: pass --adopt")));
                }
                _ => *awaited = lead.awaited.unwrap_or_else(|| "a write to go through".into()),
            }
        } else if let Some(holder) = view.lease.get().and_then(|lease| lease.holder()).filter(|it| *it != seat.identity)
        {
            let current = view.world.serving.get().is_some_and(|secret| {
                let due = secret.pair.as_ref().map(|pair| pair.cert().due(secret.origin == Origin::Issued));
                !secret.renewal_requested && due.is_some_and(|due| now.wall < due)
            });
            if provisioned.is_ok() && current {
                return Ok(());
            }
            *awaited = format!("{holder}, which holds Lease {}", settings.secret);
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = leads.changed() => {}
        }
    }
}
