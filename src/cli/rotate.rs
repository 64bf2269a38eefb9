//! `certkeel rotate`: records a request for the leader, and can follow it to the end.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::{
    discover::{Asked, Webhook},
    terminal,
};
use crate::{
    Error,
    cluster::{webhook_watcher::WebhookWatcher, write::request_rotation},
    model::{secret::Rotation, snapshot::CaRequest},
    settings::{Flags, flags},
    text::sanitize,
    verdict::{rotation, summary},
};

pub async fn run(given: &Flags) -> Result<(), Error> {
    let rotation = match (flags::CA.read(given)?, flags::FORCE.read(given)?) {
        (false, false) => Rotation::Leaf,
        (true, false) => Rotation::Ca(CaRequest::Staged),
        (true, true) => Rotation::Ca(CaRequest::Forced),
        (false, true) => {
            return Err(Error::Settings(
                "--force needs --ca, as in: certkeel rotate --ca --force".into(),
            ));
        }
    };
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let asked = Asked::connect(given).await?;
    let mut awaited = String::from("the API server");
    let follow = async {
        let (webhook, watcher, _watching) = find_with_current_flags(&asked, &mut awaited).await?;
        let mut views = watcher.subscribe();
        let (object, version, before) = loop {
            drop(views.wait_for(|view| view.is_complete).await);
            let view = views.borrow_and_update().clone();
            let (request, version) =
                rotation::request(&view, &webhook.spec, rotation).map_err(Error::Cluster)?;
            match request_rotation(&asked.api, &webhook.spec, request, &version).await {
                Ok(()) => break (request.object(), version, view.snapshot.leaf().cloned()),
                Err(fault) if fault.is_stale_read() => drop(views.changed().await),
                Err(fault) => return Err(fault.into()),
            }
        };
        let what = if rotation == Rotation::Leaf {
            "certificate"
        } else {
            "CA"
        };
        terminal::print(&format!("A new {what} is requested.\n"))?;
        if let Some(problem) =
            summary::unrenewed_lease(&watcher.view(), &webhook.spec, asked.api.now().wall)
        {
            terminal::print_stderr(&format!("warning: {}", problem.message));
        }
        if !wait {
            return Ok(());
        }
        drop(
            views
                .wait_for(|view| view.snapshot.version(&object) != Some(&version))
                .await,
        );
        loop {
            let view = views.borrow_and_update().clone();
            if rotation::is_overtaken(&view, before.as_ref()) {
                let secret = &webhook.spec.secret;
                return Err(Error::Cluster(format!(
                    "something else has replaced the certificate in Secret {secret}: stop it, and rotate again"
                )));
            }
            let Some(next) = rotation::progress(&view, &webhook.spec, rotation, asked.api.now())
            else {
                return terminal::print("Done.\n");
            };
            if next != awaited {
                terminal::print(&format!("{}\n", sanitize(&next)))?;
                awaited = next;
            }
            drop(views.changed().await);
        }
    };
    let result = tokio::time::timeout(timeout, follow).await;
    result.unwrap_or_else(|_| {
        Err(Error::Cluster(format!(
            "--timeout ran out, and a request that was made stands. {awaited}"
        )))
    })
}

/// Right after a rollout that added `--adopt`, an old Pod may still lead. This waits for a new one.
async fn find_with_current_flags(
    asked: &Asked,
    awaited: &mut String,
) -> Result<(Webhook, Arc<WebhookWatcher>, AbortOnDropHandle<()>), Error> {
    loop {
        let webhook = asked.find().await?;
        let (watcher, watching) = asked.watch(&webhook);
        drop(watcher.subscribe().wait_for(|view| view.is_complete).await);
        let view = watcher.view();
        if !rotation::needs_other_flags(&view, &webhook.spec)
            || asked
                .rolled_out_spec()
                .await
                .is_none_or(|spec| rotation::needs_other_flags(&view, &spec))
        {
            return Ok((webhook, watcher, watching));
        }
        *awaited = "Waiting for a Pod with the new flags to lead".into();
        terminal::print(&format!("{awaited}\n"))?;
        asked.republished(&webhook).await;
    }
}
