//! `certkeel doctor`: gathers what concerns a webhook, without a write, and prints what is wrong.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    discover::{Asked, Webhook},
    survey::{self, Survey},
    terminal::{self, Colour, paint},
};
use crate::{
    Error,
    api_error::ApiError,
    cluster::{lookup, permissions},
    model::{json::pod, kind::Kind, problem::Cause, rbac::for_replica},
    settings::{Flags, Runner, TargetKind},
    text::{list_first_few, sanitize},
    verdict::{
        advice, checks,
        checks::{Evidence, Finding},
        summary::Summary,
        survey::Row,
    },
};

pub async fn run(given: &Flags) -> Result<bool, Error> {
    if survey::is_wanted(given)? {
        return Box::pin(run_on_all(given)).await;
    }
    let asked = Asked::connect(given).await?;
    let webhook = asked.find().await?;
    let findings = examine(&asked, &webhook).await?;
    let subject = format!(
        "Service {}/{}",
        webhook.spec.namespace,
        webhook.spec.owner.name()
    );
    conclude(render(&findings), &findings, &subject)
}

async fn run_on_all(given: &Flags) -> Result<bool, Error> {
    let Survey {
        asked,
        rows,
        not_read,
    } = survey::run(given).await?;
    let mut all: Vec<Finding> = not_read.iter().map(|what| not_checked(what)).collect();
    let mut text = render(&all);
    let look = async |(row, service): &(Row, Option<(String, String)>)| {
        let Some((namespace, name)) = service else {
            return advice::with_row(row, Vec::new());
        };
        let asked = asked.about(namespace, name);
        let findings = async { examine(&asked, &asked.find().await?).await }.await;
        advice::with_row(
            row,
            findings.unwrap_or_else(|error| vec![not_checked(&error.to_string())]),
        )
    };
    let mut looks = stream::iter(&rows)
        .map(look)
        .buffered(4)
        .zip(stream::iter(&rows))
        .enumerate();
    while let Some((index, (findings, (row, _)))) = looks.next().await {
        terminal::show_progress(&format!("Checked {} of {} webhooks", index + 1, rows.len()));
        if !findings.is_empty() {
            text += &format!("== {}\n{}\n", row.name(), render(&findings));
        }
        all.extend(findings);
    }
    terminal::show_progress("");
    let noun = if rows.len() == 1 {
        "webhook"
    } else {
        "webhooks"
    };
    conclude(text, &all, &format!("{} {noun}", rows.len()))
}

/// Errors first.
async fn examine(asked: &Asked, webhook: &Webhook) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    let evidence = gather(asked, webhook, &mut findings).await?;
    findings.extend(checks::all(&evidence));
    findings.extend(from_conditions(asked, webhook, &evidence.templates).await);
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

fn conclude(mut text: String, findings: &[Finding], subject: &str) -> Result<bool, Error> {
    let errors = findings.iter().filter(|finding| finding.error).count();
    text += &match findings.len() {
        0 => format!("No findings for {subject}.\n"),
        all => format!("Errors: {errors}. Warnings: {}.\n", all - errors),
    };
    terminal::print(&text).map(|()| errors == 0)
}

async fn gather<'a>(
    asked: &Asked,
    webhook: &'a Webhook,
    findings: &mut Vec<Finding>,
) -> Result<Evidence<'a>, Error> {
    let api = &asked.api;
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
        for id in readable(asked.targets_of(kind, spec).await, what, findings).unwrap_or_default() {
            let object = readable(lookup::whole_target(api, &id).await, what, findings).flatten();
            targets.extend(object.map(|object| (id, object)));
        }
    }
    if let Runner::Controller(home) = &spec.runner {
        let labels = lookup::namespace(api, home)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()["metadata"]["labels"]
            .clone();
        findings.extend(
            targets.iter().flat_map(|(id, object)| {
                checks::blocks_controller(id, object, spec, home, &labels)
            }),
        );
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
    result
        .map_err(|fault| findings.push(not_checked(&format!("{what}: {fault}"))))
        .ok()
}

fn not_checked(what: &str) -> Finding {
    Finding::new("NotChecked", what, "run doctor as a user who may read that").warning()
}

async fn from_conditions(asked: &Asked, webhook: &Webhook, templates: &[Value]) -> Vec<Finding> {
    let (watcher, _watching) = asked.watch_with_unnamed(webhook);
    drop(watcher.subscribe().wait_for(|view| view.is_complete).await);
    let mut summary = Summary::new(
        &watcher.view(),
        &webhook.spec,
        webhook.manager(),
        webhook.unclaimed(),
        asked.api.now(),
    );
    // Replicas that cannot write the Lease can say why only in an Event.
    if let Some(problem) = summary
        .problems
        .iter_mut()
        .find(|problem| problem.cause == Cause::LeaseNotRenewed)
        && let Ok(Some(message)) =
            lookup::last_event(&asked.api, &webhook.spec, problem.cause.name()).await
    {
        problem.message += &format!(". A replica last said: {message}");
    }
    if let Some(problem) = summary
        .problems
        .iter_mut()
        .find(|problem| problem.cause == Cause::PodUnreachable)
    {
        let policies = lookup::ingress_policies(&asked.api, &webhook.spec.namespace, templates)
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
