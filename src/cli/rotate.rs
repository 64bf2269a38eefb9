//! `certkeel rotate`: records a request for the leader, and can follow it to the end.

use super::{discover::Asked, terminal};
use crate::{
    Error,
    cluster::secrets::{self, Rotation},
    diagnose::{rotation, summary},
    plan::CaRequest,
    settings::{Flags, flags},
    text::plain,
};

pub async fn run(given: &Flags) -> Result<(), Error> {
    let rotation = match (flags::CA.read(given)?, flags::FORCE.read(given)?) {
        (false, false) => Rotation::Leaf,
        (true, false) => Rotation::Ca(CaRequest::Staged),
        (true, true) => Rotation::Ca(CaRequest::Forced),
        (false, true) => return Err(Error::Settings("--force needs --ca, as in: certkeel rotate --ca --force".into())),
    };
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let asked = Asked::connect(given).await?;
    let webhook = asked.find().await?;
    let (feed, _watching) = asked.watch(&webhook);
    let mut views = feed.subscribe();
    let mut awaited = String::from("the API server");
    let follow = async {
        let (object, version) = loop {
            drop(views.wait_for(|view| view.is_complete).await);
            let view = views.borrow_and_update().clone();
            let (request, version) = rotation::request(&view, &webhook.spec, rotation).map_err(Error::Cluster)?;
            match secrets::request_rotation(&asked.api, &webhook.spec, request, &version).await {
                Ok(()) => break (request.object(), version),
                Err(fault) if fault.is_stale_read() => drop(views.changed().await),
                Err(fault) => return Err(fault.into()),
            }
        };
        let what = if rotation == Rotation::Leaf { "certificate" } else { "CA" };
        terminal::print(&format!("A new {what} is requested.\n"))?;
        if let Some(problem) = summary::unrenewed_lease(&feed.view(), &webhook.spec, asked.api.now().wall) {
            terminal::say(&format!("warning: {}", problem.message));
        }
        if !wait {
            return Ok(());
        }
        drop(views.wait_for(|view| view.world.version(&object) != Some(&version)).await);
        loop {
            let Some(next) = rotation::progress(&views.borrow_and_update(), &webhook.spec, rotation, asked.api.now())
            else {
                return terminal::print("Done.\n");
            };
            if next != awaited {
                terminal::print(&format!("{}\n", plain(&next)))?;
                awaited = next;
            }
            drop(views.changed().await);
        }
    };
    let result = tokio::time::timeout(timeout, follow).await;
    result.unwrap_or_else(|_| Err(Error::Cluster(format!("--timeout ran out, and the request stands. {awaited}"))))
}
