//! `certkeel doctor`: gathers what concerns a webhook, without a write, and prints what is wrong.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    discover::{DiscoveredWebhook, Discovery},
    survey::{self, Survey, SurveyedWebhook},
    terminal::{self, Colour, paint},
};
use crate::{
    api_error::ApiError,
    cluster::{lookup, permissions},
    error::Error,
    model::{json::pod, kind::Kind, problem::Cause, rbac::for_replica},
    settings::{Flags, Runner, TargetKind},
    text::{list_first_few, sanitize},
    verdict::{
        advice, checks,
        checks::{Evidence, Finding},
        summary::Summary,
    },
};

/// Prints the findings. Returns whether none of them is an error.
pub async fn run(given: &Flags) -> Result<bool, Error> {
    if survey::is_wanted(given)? {
        return Box::pin(run_on_all(given)).await;
    }
    let discovery = Discovery::connect(given).await?;
    let webhook = discovery.find().await?;
    let findings = examine(&discovery, &webhook).await?;
    let subject = format!(
        "Service {}/{}",
        webhook.spec.namespace,
        webhook.spec.owner.name()
    );
    conclude(render(&findings), &findings, &subject)
}

async fn run_on_all(given: &Flags) -> Result<bool, Error> {
    let Survey {
        discovery,
        webhooks,
        not_read,
    } = survey::run(given).await?;
    let mut all: Vec<Finding> = not_read.iter().map(|what| not_checked(what)).collect();
    let mut text = render(&all);
    let check = async |webhook: &SurveyedWebhook| {
        let Some(service) = &webhook.service else {
            return advice::with_row(&webhook.row, Vec::new());
        };
        let discovery = discovery.for_service(&service.namespace, &service.name);
        let findings = match discovery.find().await {
            Ok(found) => examine(&discovery, &found).await,
            Err(error) => Err(error),
        };
        let findings = findings.unwrap_or_else(|error| vec![not_checked(&error.to_string())]);
        advice::with_row(&webhook.row, findings)
    };
    let mut checked = stream::iter(&webhooks)
        .map(check)
        .buffered(4)
        .zip(stream::iter(&webhooks))
        .enumerate();
    while let Some((index, (findings, webhook))) = checked.next().await {
        terminal::show_progress(&format!(
            "Checked {} of {} webhooks",
            index + 1,
            webhooks.len()
        ));
        if !findings.is_empty() {
            text += &format!("== {}\n{}\n", webhook.row.name(), render(&findings));
        }
        all.extend(findings);
    }
    terminal::show_progress("");
    let noun = if webhooks.len() == 1 {
        "webhook"
    } else {
        "webhooks"
    };
    conclude(text, &all, &format!("{} {noun}", webhooks.len()))
}

/// The findings on one webhook, errors first.
async fn examine(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    let evidence = gather(discovery, webhook, &mut findings).await?;
    findings.extend(checks::all(&evidence));
    findings.extend(from_conditions(discovery, webhook, &evidence.templates).await);
    findings.sort_by_key(|finding| !finding.error);
    Ok(findings)
}

fn render(findings: &[Finding]) -> String {
    let lines = |finding: &Finding| {
        let label = if finding.error {
            paint("error", Colour::Red)
        } else {
            paint("warning", Colour::Yellow)
        };
        format!(
            "{label} {}: {}\n  fix: {}\n",
            finding.code,
            sanitize(&finding.cause),
            sanitize(&finding.fix)
        )
    };
    findings.iter().map(lines).collect()
}

/// Prints `text` and the totals. Returns whether no finding is an error.
fn conclude(mut text: String, findings: &[Finding], subject: &str) -> Result<bool, Error> {
    let errors = findings.iter().filter(|finding| finding.error).count();
    text += &match findings.len() {
        0 => format!("No findings for {subject}.\n"),
        all => format!("Errors: {errors}. Warnings: {}.\n", all - errors),
    };
    terminal::print(&text)?;
    Ok(errors == 0)
}

/// Reads what the checks need. Findings that need requests of their own go into `findings`.
async fn gather<'a>(
    discovery: &Discovery,
    webhook: &'a DiscoveredWebhook,
    findings: &mut Vec<Finding>,
) -> Result<Evidence<'a>, Error> {
    let api = &discovery.api;
    let spec = &webhook.spec;
    let service = lookup::service(api, spec).await?;
    let templates = lookup::templates(
        api,
        &spec.namespace,
        service.as_ref().unwrap_or(&Value::Null),
    )
    .await;
    let templates = readable(templates, "the workloads", findings).unwrap_or_default();
    let slices = readable(
        lookup::endpoint_slices(api, spec).await,
        "the endpoints",
        findings,
    );
    let namespace = lookup::namespace(api, &spec.namespace).await;
    let namespace = readable(namespace, "the namespace's labels", findings)
        .flatten()
        .unwrap_or_default();
    let secret = readable(
        lookup::secret(api, &spec.namespace, &spec.secret).await,
        "the certificate",
        findings,
    );
    let mut targets = Vec::new();
    for kind in TargetKind::ALL {
        let what = Kind::from(kind).plural;
        for id in
            readable(discovery.targets_of(kind, spec).await, what, findings).unwrap_or_default()
        {
            let object = readable(lookup::whole_target(api, &id).await, what, findings).flatten();
            targets.extend(object.map(|object| (id, object)));
        }
    }
    if let Runner::Controller(controller_namespace) = &spec.runner {
        let labels = lookup::namespace(api, controller_namespace)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()["metadata"]["labels"]
            .clone();
        findings.extend(targets.iter().flat_map(|(id, object)| {
            checks::blocks_controller(id, object, spec, controller_namespace, &labels)
        }));
    } else if webhook.uses_certkeel {
        for account in templates
            .iter()
            .map(pod::account_of)
            .collect::<std::collections::BTreeSet<_>>()
        {
            let missing =
                permissions::missing_for(api, &spec.namespace, account, for_replica(spec)).await;
            let missing = readable(missing, "the service account's permissions", findings)
                .unwrap_or_default();
            for rule in &missing {
                findings.push(checks::missing_permission(
                    account,
                    rule,
                    permissions::advice(api, spec, account, rule).await,
                ));
            }
        }
    }
    let mut containers = templates
        .iter()
        .flat_map(|template| pod::containers(&template["spec"]));
    Ok(Evidence {
        spec,
        uses_certkeel: webhook.uses_certkeel,
        flags: containers
            .find_map(|container| pod::certkeel_flags(container, spec.owner.name()))
            .unwrap_or_default(),
        service,
        slices,
        namespace_labels: namespace["metadata"]["labels"].clone(),
        templates: templates.clone(),
        secret,
        targets,
        now: api.now().wall,
    })
}

/// What cannot be read is a warning, so that a clean result means that everything was checked.
fn readable<T>(result: Result<T, ApiError>, what: &str, findings: &mut Vec<Finding>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            findings.push(not_checked(&format!("{what}: {error}")));
            None
        }
    }
}

fn not_checked(what: &str) -> Finding {
    Finding::new("NotChecked", what, "run doctor as a user who may read that").warning()
}

/// The findings that follow from what `certkeel status` would show.
async fn from_conditions(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    templates: &[Value],
) -> Vec<Finding> {
    let watcher = discovery.start_watcher_on_all_targets(webhook);
    let view = watcher.complete_view().await;
    let mut summary = Summary::new(
        &view,
        &webhook.spec,
        webhook.manager(),
        webhook.missing_controller(),
        discovery.api.now(),
    );
    // Replicas that cannot write the Lease can say why only in an Event.
    if let Some(problem) = summary
        .problems
        .iter_mut()
        .find(|problem| problem.cause == Cause::LeaseNotRenewed)
        && let Ok(Some(message)) =
            lookup::last_event(&discovery.api, &webhook.spec, problem.cause.name()).await
    {
        problem.message += &format!(". A replica last said: {message}");
    }
    if let Some(problem) = summary
        .problems
        .iter_mut()
        .find(|problem| problem.cause == Cause::PodUnreachable)
    {
        let policies = lookup::ingress_policies(&discovery.api, &webhook.spec.namespace, templates)
            .await
            .unwrap_or_default();
        if !policies.is_empty() {
            problem.message += &format!(
                ". NetworkPolicy {} selects that Pod",
                list_first_few(&policies)
            );
        }
    }
    advice::from_conditions(&summary)
}
