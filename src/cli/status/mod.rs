//! `certkeel status`: the state of a webhook, from the cluster's objects alone.

mod summary;
mod table;

use std::{collections::BTreeSet, time::Duration};

use summary::Summary;
pub use summary::unrenewed_lease;
use tokio::time::Instant;

use super::{Given, discover::Webhook, terminal};
use crate::{
    Error,
    cluster::{View, lease, permissions},
    plan::{Cause, Problem},
};

pub async fn run(given: &Given<'_>) -> Result<bool, Error> {
    let (json, wait) = (given.picks("output", ["table", "json"])?, given.is_on("wait")?);
    let deadline = Instant::now() + if wait { given.timeout()? } else { given.timeout().map(|_| Duration::ZERO)? };
    let (webhook, view) = loop {
        let webhook = Webhook::find(given).await?;
        // A leader that comes up meanwhile knows the settings better than any guess.
        let republished = lease::republished(&webhook.api, &webhook.settings.service, webhook.published.as_ref());
        let view = tokio::select! {
            view = ready_view(&webhook, deadline) => view,
            () = republished, if Instant::now() < deadline && given.text("secret").is_none() => continue,
        };
        break (webhook, view);
    };
    let lost = lost_permissions(&webhook, &view).await;
    let summary = Summary::new(&view, &webhook.settings, lost, webhook.api.now());
    let text = if json {
        format!("{:#}\n", serde_json::json!(summary))
    } else {
        table::render(&summary, webhook.api.now().wall)
    };
    terminal::print(&text)?;
    if wait && !summary.is_ready {
        terminal::say("error: --timeout ran out before the webhook was ready");
    }
    Ok(summary.is_ready)
}

/// The first view in which the webhook is ready, or the one at the deadline.
async fn ready_view(webhook: &Webhook, deadline: Instant) -> View {
    let (cache, _watches) = webhook.watch();
    let (mut views, mut said) = (cache.subscribe(), String::new());
    loop {
        drop(views.wait_for(|view| view.is_complete(&webhook.settings)).await);
        let view = views.borrow_and_update().clone();
        let summary = Summary::new(&view, &webhook.settings, None, webhook.api.now());
        if summary.is_ready || Instant::now() >= deadline {
            return view;
        }
        let why =
            summary.conditions.first().map(|ready| format!("{}: {}", ready.reason, ready.message)).unwrap_or_default();
        if why != said {
            terminal::say(&format!("waiting: {why}"));
            said = why;
        }
        drop(tokio::time::timeout_at(deadline, views.changed()).await);
    }
}

/// Asked here because a leader that has lost the Lease cannot report. Not every user may ask, so failure is silent.
async fn lost_permissions(webhook: &Webhook, view: &View) -> Option<Problem> {
    let members = view.each_member().filter(|member| member.pod.runs_certkeel && !member.terminating);
    let mut rules = permissions::needed(&webhook.settings);
    rules.retain(|rule| rule.vital);
    for account in members.map(|member| &member.service_account).collect::<BTreeSet<_>>() {
        let missing = permissions::missing_for(&webhook.api, account, rules.clone()).await.ok()?;
        if !missing.is_empty() {
            let explained = permissions::explain(&missing, &webhook.settings.namespace).replace('\n', "; ");
            return Some(Problem::new(
                Cause::PermissionsLost,
                account,
                format!("service account {account} {explained}"),
            ));
        }
    }
    None
}
