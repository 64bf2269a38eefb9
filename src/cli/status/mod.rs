//! `certkeel status`: the state of a webhook, from the cluster's objects alone.

mod cluster;
mod table;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    discover::{DiscoveredWebhook, Discovery, FindError},
    survey, terminal,
};
use crate::{
    cluster::permissions,
    error::Error,
    model::{
        problem::{Cause, Problem},
        rbac::for_replica,
        view::View,
    },
    settings::{Flags, OutputFormat, flags},
    verdict::summary::Summary,
};

/// How long `Ready` must hold before `--wait` ends. A Service refuses calls until kube-proxy has
/// routed it to a newly ready Pod. It does that at most once a second, and no object shows when it
/// has.
const ROUTING_DELAY: Duration = Duration::from_secs(2);

/// Prints the state. Returns whether the webhook is ready or, for many, whether none is failing.
pub async fn run(given: &Flags) -> Result<bool, Error> {
    if survey::is_wanted(given)? {
        return Box::pin(cluster::run(given)).await;
    }
    let format = flags::OUTPUT.read(given)?;
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let discovery = Discovery::connect(given).await?;
    let mut deadline = Instant::now();
    if wait {
        deadline += timeout;
    }
    let summary = summarize(&discovery, deadline).await?;
    let text = match format {
        OutputFormat::Json => format!("{:#}\n", serde_json::json!(summary)),
        OutputFormat::Table => table::render(&summary, discovery.api.now().wall),
    };
    terminal::print(&text)?;
    if wait && !summary.is_ready() {
        terminal::print_stderr("error: --timeout ran out before the webhook was ready");
    }
    Ok(summary.is_ready())
}

/// The webhook's state once it is ready, or else at the deadline.
async fn summarize(discovery: &Discovery, deadline: Instant) -> Result<Summary, Error> {
    loop {
        let webhook = find_before(discovery, deadline).await?;
        let view = tokio::select! {
            view = ready_view(discovery, &webhook, deadline) => view,
            // A leader that comes up meanwhile knows the settings better than any guess.
            () = discovery.wait_for_new_flags(&webhook), if Instant::now() < deadline => continue,
        };
        let lost = lost_permissions(discovery, &webhook, &view).await;
        let problem = lost.or_else(|| webhook.missing_controller());
        let now = discovery.api.now();
        return Ok(Summary::new(
            &view,
            &webhook.spec,
            webhook.manager(),
            problem,
            now,
        ));
    }
}

/// Retries until the deadline while the API server is unavailable or the webhook is not installed.
async fn find_before(discovery: &Discovery, deadline: Instant) -> Result<DiscoveredWebhook, Error> {
    let mut has_printed_reason = false;
    loop {
        let why = match discovery.try_find().await {
            Ok(webhook) => {
                let Ok(Some(why)) = discovery.why_absent(&webhook).await else {
                    return Ok(webhook);
                };
                why
            }
            Err(FindError::InvalidFlags(error)) => return Err(error),
            Err(FindError::Request(error)) if error.is_refusal() => return Err(error.into()),
            Err(FindError::Request(error)) => error.to_string(),
        };
        if Instant::now() >= deadline {
            return Err(Error::Cluster(why));
        }
        if !has_printed_reason {
            terminal::print_stderr(&format!("waiting: {why}"));
        }
        has_printed_reason = true;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The view once the webhook has stayed ready for [`ROUTING_DELAY`], or the one at the deadline.
async fn ready_view(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    deadline: Instant,
) -> Arc<View> {
    let watcher = discovery.start_watcher_on_all_targets(webhook);
    let mut views = watcher.subscribe();
    let mut last_line = String::new();
    let mut ready_since: Option<Instant> = None;
    loop {
        // The channel stays open while the watcher lives, so the wait cannot fail.
        let _ = views.wait_for(|view| view.is_complete).await;
        let view = views.borrow_and_update().clone();
        let summary = Summary::new(
            &view,
            &webhook.spec,
            webhook.manager(),
            None,
            discovery.api.now(),
        );
        let now = Instant::now();
        ready_since = if summary.is_ready() {
            ready_since.or(Some(now))
        } else {
            None
        };
        let end = ready_since.map_or(deadline, |since| deadline.min(since + ROUTING_DELAY));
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
        // A new view and a timeout both lead to another look.
        let _ = tokio::time::timeout_at(end, views.changed()).await;
    }
}

/// The first required permission that a replica's service account lacks.
///
/// The command checks this itself, because a leader that has lost the Lease cannot report it. Not
/// every user may ask, so a failure is silent.
async fn lost_permissions(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    view: &View,
) -> Option<Problem> {
    let namespace = &webhook.spec.namespace;
    if !webhook.uses_certkeel || webhook.spec.runner.is_controller() {
        return None;
    }
    let accounts: BTreeSet<_> = view
        .each_selected_pod()
        .filter(|pod| pod.is_marked && pod.termination.is_none())
        .map(|pod| &pod.service_account)
        .collect();
    let mut rules = for_replica(&webhook.spec);
    rules.retain(|rule| rule.is_required);
    let api = &discovery.api;
    for account in accounts {
        let missing = permissions::missing_for(api, namespace, account, rules.clone()).await;
        let missing = missing.ok()?;
        if let Some(rule) = missing.first() {
            let advice = permissions::advice(api, &webhook.spec, account, rule).await;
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
