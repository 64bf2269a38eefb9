//! `certkeel doctor`: gathers what concerns a webhook, without a write, and prints what is wrong.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    discover::{DiscoveredWebhook, Discovery},
    survey::{self, Survey, SurveyedWebhook},
    terminal::{self, Colour, paint},
};
use crate::{
    api_error::ApiError,
    cluster::{api::Api, lookup, permissions},
    error::Error,
    model::{
        json::pod,
        kind::Kind,
        problem::{Cause, Problem},
        rbac::for_replica,
    },
    settings::{Flags, Runner, TargetId, TargetKind, WebhookSpec},
    text::{list_first_few, sanitize},
    verdict::{
        advice,
        checks::{self, Evidence, Finding},
        summary::Summary,
    },
};

/// How many webhooks `-A` checks at a time.
const CONCURRENT_CHECKS: usize = 4;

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
        .buffered(CONCURRENT_CHECKS)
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
    let service_or_null = service.as_ref().unwrap_or(&Value::Null);
    let templates = lookup::templates(api, &spec.namespace, service_or_null).await;
    let templates = readable(templates, "the workloads", findings).unwrap_or_default();
    let slices = lookup::endpoint_slices(api, spec).await;
    let slices = readable(slices, "the endpoints", findings);
    let namespace = lookup::namespace(api, &spec.namespace).await;
    let namespace = readable(namespace, "the namespace's labels", findings);
    let namespace = namespace.flatten().unwrap_or_default();
    let secret = lookup::secret(api, &spec.namespace, &spec.secret).await;
    let secret = readable(secret, "the certificate", findings);
    let targets = read_targets(discovery, spec, findings).await;

    if let Runner::Controller(controller_namespace) = &spec.runner {
        let namespace = lookup::namespace(api, controller_namespace).await;
        let namespace = namespace.ok().flatten().unwrap_or_default();
        let labels = &namespace["metadata"]["labels"];
        for (id, object) in &targets {
            let blocks = checks::blocks_controller(id, object, spec, controller_namespace, labels);
            findings.extend(blocks);
        }
    } else if webhook.uses_certkeel {
        check_permissions(api, spec, &templates, findings).await;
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

/// Every target that has an entry that calls the webhook.
async fn read_targets(
    discovery: &Discovery,
    spec: &WebhookSpec,
    findings: &mut Vec<Finding>,
) -> Vec<(TargetId, Value)> {
    let mut targets = Vec::new();
    for kind in TargetKind::ALL {
        let what = Kind::from(kind).plural;
        let ids = discovery.targets_of(kind, spec).await;
        for id in readable(ids, what, findings).unwrap_or_default() {
            let object = lookup::whole_target(&discovery.api, &id).await;
            if let Some(object) = readable(object, what, findings).flatten() {
                targets.push((id, object));
            }
        }
    }
    targets
}

/// Adds a finding for each rule that the service account of a Pod template lacks.
async fn check_permissions(
    api: &Api,
    spec: &WebhookSpec,
    templates: &[Value],
    findings: &mut Vec<Finding>,
) {
    let accounts: BTreeSet<&str> = templates.iter().map(pod::account_of).collect();
    for account in accounts {
        let rules = for_replica(spec);
        let missing = permissions::missing_for(api, &spec.namespace, account, rules).await;
        let missing = readable(missing, "the service account's permissions", findings);
        for rule in missing.unwrap_or_default() {
            let advice = permissions::advice(api, spec, account, &rule).await;
            findings.push(checks::missing_permission(account, &rule, advice));
        }
    }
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
    let api = &discovery.api;
    let spec = &webhook.spec;
    // Replicas that cannot write the Lease can say why only in an Event.
    if let Some(problem) = first_problem(&mut summary, Cause::LeaseNotRenewed)
        && let Ok(Some(message)) = lookup::last_event(api, spec, problem.cause.name()).await
    {
        problem.message += &format!(". A replica last said: {message}");
    }
    if let Some(problem) = first_problem(&mut summary, Cause::PodUnreachable)
        && let Ok(policies) = lookup::ingress_policies(api, &spec.namespace, templates).await
        && !policies.is_empty()
    {
        let names = list_first_few(&policies);
        problem.message += &format!(". NetworkPolicy {names} selects that Pod");
    }
    advice::from_conditions(&summary)
}

fn first_problem(summary: &mut Summary, cause: Cause) -> Option<&mut Problem> {
    summary
        .problems
        .iter_mut()
        .find(|problem| problem.cause == cause)
}
