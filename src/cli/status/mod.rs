//! `certkeel status`: whether a webhook works, and the state of its certificate.

mod cluster;
mod table;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    discover::{DiscoveredWebhook, Discovery, FindError, RunningWatcher},
    examine::{self, renewal::find_renewers},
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
/// `--wait` looks again when an object changes, but no sooner than this.
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// It looks again after this long in any case, since a webhook that reloads changes no object.
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// Listing all targets is costly in a cluster with many CRDs. Those that are named are watched.
const RELIST_AFTER: Duration = Duration::from_secs(10);

/// The state of one run of the command for one webhook.
struct StatusCommand {
    discovery: Discovery,
    /// `--strict`.
    needs_verified: bool,
    /// Without `--wait`, this has passed from the start.
    deadline: Instant,
    listed_at: Option<Instant>,
    /// The watches stay open from one look to the next.
    watcher: Option<RunningWatcher>,
    /// The last line of progress that was printed.
    last_line: String,
}

/// Prints the state. Returns whether the webhook is ready or, for many, whether none is failing.
pub async fn run(given: &Flags) -> Result<bool, Error> {
    if survey::is_wanted(given)? {
        return Box::pin(cluster::run(given)).await;
    }
    let format = flags::OUTPUT.read(given)?;
    let wait = flags::WAIT.read(given)?;
    let timeout = flags::TIMEOUT.read(given)?;
    let needs_verified = flags::VERIFIED_ONLY.read(given)?;
    let mut command = StatusCommand {
        discovery: Discovery::connect(given).await?,
        needs_verified,
        deadline: Instant::now(),
        listed_at: None,
        watcher: None,
        last_line: String::new(),
    };
    if wait {
        command.deadline += timeout;
    }

    let summary = Box::pin(command.summarize()).await?;
    let text = match format {
        OutputFormat::Json => format!("{:#}\n", serde_json::json!(summary)),
        OutputFormat::Table => table::render(&summary, command.discovery.api.now().wall),
    };
    terminal::print(&text)?;
    let has_passed = command.why_not_passed(&summary).is_none();
    if wait && !has_passed {
        let goal = if needs_verified {
            "ready and verified"
        } else {
            "ready"
        };
        terminal::print_stderr(&format!(
            "error: --timeout ran out before the webhook was {goal}"
        ));
    }
    Ok(has_passed)
}

impl StatusCommand {
    /// The webhook's state once it has stayed ready for [`ROUTING_DELAY`], or else at the deadline.
    async fn summarize(&mut self) -> Result<Summary, Error> {
        let mut has_passed_before = false;
        loop {
            let summary = self.look().await?;
            let now = Instant::now();
            if now >= self.deadline {
                return Ok(summary);
            }
            match self.why_not_passed(&summary) {
                None if has_passed_before => return Ok(summary),
                None => {
                    has_passed_before = true;
                    sleep_until(self.deadline.min(now + ROUTING_DELAY)).await;
                }
                Some(reason) => {
                    has_passed_before = false;
                    self.print_wait(reason);
                    self.pause().await;
                }
            }
        }
    }

    async fn look(&mut self) -> Result<Summary, Error> {
        let webhook = self.find().await?;
        let discovery = &self.discovery;
        let renewers = Arc::new(find_renewers(discovery).await);
        let examination = examine::examine(discovery, &webhook, &renewers, None).await?;
        let mut gathered = examination.gathered;
        let lost = lost_permissions(discovery, &webhook, &gathered.view).await;
        gathered.problems.extend(lost);
        self.watcher = Some(examination.watcher);

        let now = discovery.api.now();
        Ok(Summary::new(&gathered, &gathered.assess(now), now.wall))
    }

    /// Retries until the deadline while the API server is unavailable or the webhook is not
    /// installed.
    async fn find(&mut self) -> Result<DiscoveredWebhook, Error> {
        loop {
            let why = match self.try_find().await {
                Ok(webhook) => match self.discovery.why_absent(&webhook).await {
                    Ok(Some(why)) => why,
                    _ => return Ok(webhook),
                },
                Err(FindError::InvalidFlags(error)) => return Err(error),
                Err(FindError::Request(error)) if error.is_refusal() => return Err(error.into()),
                Err(FindError::Request(error)) => error.to_string(),
            };
            if Instant::now() >= self.deadline {
                return Err(Error::Cluster(why));
            }
            self.print_wait(why);
            self.listed_at = None;
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn try_find(&mut self) -> Result<DiscoveredWebhook, FindError> {
        if self
            .listed_at
            .is_none_or(|listed_at| listed_at.elapsed() >= RELIST_AFTER)
        {
            self.discovery.list_targets().await?;
            self.listed_at = Some(Instant::now());
        }
        self.discovery.try_find().await
    }

    /// The reason and the message of the first condition that must be true and is not.
    fn why_not_passed(&self, summary: &Summary) -> Option<String> {
        let is_needed =
            |type_: &str| type_ == "Ready" || (type_ == "Verified" && self.needs_verified);
        let mut conditions = summary.conditions.iter();
        let unmet = conditions
            .find(|condition| is_needed(&condition.type_) && condition.status != "True")?;
        Some(format!("{}: {}", unmet.reason, unmet.message))
    }

    async fn pause(&self) {
        let Some(watcher) = &self.watcher else {
            return;
        };
        let now = Instant::now();
        let mut views = watcher.subscribe();
        sleep_until(self.deadline.min(now + MIN_PAUSE)).await;
        // A new view and a timeout both lead to another look.
        let _ = timeout_at(self.deadline.min(now + MAX_PAUSE), views.changed()).await;
    }

    fn print_wait(&mut self, reason: String) {
        if reason != self.last_line {
            terminal::print_stderr(&format!("waiting: {reason}"));
            self.last_line = reason;
        }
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
    if !webhook.uses_certkeel() || webhook.spec.runner.is_controller() {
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
