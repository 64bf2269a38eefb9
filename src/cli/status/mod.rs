//! `certkeel status`: the state of a webhook, from the cluster's objects alone.

mod cluster;
mod table;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    discover::{Asked, Webhook},
    terminal,
};
use crate::{
    Error,
    cluster::permissions,
    model::{
        problem::{Cause, Problem},
        rbac::for_replica,
        view::View,
    },
    settings::{Flags, OutputFormat, flags},
    verdict::summary::Summary,
};

/// How long `Ready` must hold before `--wait` ends. A Service refuses calls until kube-proxy has routed it to a newly
/// ready Pod. It does that at most once a second, and no object shows when it has.
const ROUTING: Duration = Duration::from_secs(2);

pub async fn run(given: &Flags) -> Result<bool, Error> {
    if super::survey::is_wanted(given)? {
        return Box::pin(cluster::run(given)).await;
    }
    let format = flags::OUTPUT.read(given)?;
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let asked = Asked::connect(given).await?;
    let deadline = Instant::now() + if wait { timeout } else { Duration::ZERO };
    let (webhook, view) = loop {
        let webhook = find_by(&asked, deadline).await?;
        let view = tokio::select! {
            view = ready_view(&asked, &webhook, deadline) => view,
            // A leader that comes up meanwhile knows the settings better than any guess.
            () = asked.republished(&webhook), if Instant::now() < deadline => continue,
        };
        break (webhook, view);
    };
    let lost = lost_permissions(&asked, &webhook, &view)
        .await
        .or_else(|| webhook.unclaimed());
    let summary = Summary::new(
        &view,
        &webhook.spec,
        webhook.manager(),
        lost,
        asked.api.now(),
    );
    terminal::print(&match format {
        OutputFormat::Json => format!("{:#}\n", serde_json::json!(summary)),
        OutputFormat::Table => table::render(&summary, asked.api.now().wall),
    })?;
    if wait && !summary.is_ready() {
        terminal::print_stderr("error: --timeout ran out before the webhook was ready");
    }
    Ok(summary.is_ready())
}

/// Outlasts an API server that is away or busy, and an install that is still to come, until the deadline.
async fn find_by(asked: &Asked, deadline: Instant) -> Result<Webhook, Error> {
    let mut has_told = false;
    loop {
        let why = match asked.try_find().await {
            Ok(webhook) => {
                let webhook = webhook?;
                let Ok(Some(why)) = asked.why_absent(&webhook).await else {
                    return Ok(webhook);
                };
                why
            }
            Err(fault) if fault.is_refusal() => return Err(fault.into()),
            Err(fault) => fault.to_string(),
        };
        if Instant::now() >= deadline {
            return Err(Error::Cluster(why));
        }
        if !has_told {
            terminal::print_stderr(&format!("waiting: {why}"));
        }
        has_told = true;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The view once the webhook has stayed ready for [`ROUTING`], or the one at the deadline.
async fn ready_view(asked: &Asked, webhook: &Webhook, deadline: Instant) -> Arc<View> {
    let (watcher, _watching) = asked.watch_with_unnamed(webhook);
    let mut views = watcher.subscribe();
    let mut last_line = String::new();
    let mut ready_since: Option<Instant> = None;
    loop {
        drop(views.wait_for(|view| view.is_complete).await);
        let view = views.borrow_and_update().clone();
        let summary = Summary::new(
            &view,
            &webhook.spec,
            webhook.manager(),
            None,
            asked.api.now(),
        );
        let now = Instant::now();
        ready_since = if summary.is_ready() {
            ready_since.or(Some(now))
        } else {
            None
        };
        let end = ready_since.map_or(deadline, |since| deadline.min(since + ROUTING));
        if now >= end {
            return view;
        }
        let ready = summary.conditions.first();
        let line = ready
            .map(|ready| format!("waiting: {}: {}", ready.reason, ready.message))
            .unwrap_or_default();
        if !summary.is_ready() && line != last_line {
            terminal::print_stderr(&line);
            last_line = line;
        }
        drop(tokio::time::timeout_at(end, views.changed()).await);
    }
}

/// Asked here because a leader that has lost the Lease cannot report. Not every user may ask, so failure is silent.
async fn lost_permissions(asked: &Asked, webhook: &Webhook, view: &View) -> Option<Problem> {
    let namespace = &webhook.spec.namespace;
    let runs_replicas = webhook.uses_certkeel && !webhook.spec.runner.is_controller();
    let members = view
        .each_selected_pod()
        .filter(|member| runs_replicas && member.is_marked && member.termination.is_none());
    let mut rules = for_replica(&webhook.spec);
    rules.retain(|rule| rule.is_required);
    for account in members
        .map(|member| &member.service_account)
        .collect::<BTreeSet<_>>()
    {
        let missing = permissions::missing_for(&asked.api, namespace, account, rules.clone())
            .await
            .ok()?;
        if let Some(rule) = missing.first() {
            let advice = permissions::advice(&asked.api, &webhook.spec, account, rule).await;
            let message = format!(
                "service account {account} cannot {} {}: {advice}",
                rule.verbs.join(", "),
                rule.kind.plural
            );
            return Some(Problem::new(Cause::PermissionsLost, account, message));
        }
    }
    None
}
