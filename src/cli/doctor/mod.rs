//! `certkeel doctor`: prints what `status` concludes as findings with their fixes, and adds the
//! mistakes in the webhook's manifests. It makes no write.

mod certificates;

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    discover::Discovery,
    examine::{self, renewal::find_renewers},
    survey::{self, ExaminedWebhook, SurveyedWebhook},
    terminal::{self, Colour, paint},
};
use crate::{
    api_error::ApiError,
    cluster::{api::Api, lookup, permissions},
    error::Error,
    model::{
        json::pod,
        problem::{Cause, Problem},
        rbac::for_replica,
        report::NotReadyReason,
    },
    plan::certificates::api_server_ca,
    settings::{Flags, Runner, TargetId, WebhookSpec, flags},
    text::list_first_few,
    verdict::{
        assessment::Assessment,
        codes::{Code, Severity},
        finding::{Finding, add_new},
        route,
        setup::{self, WebhookManifests},
        summary::FindingSummary,
        survey::problem_as_finding,
    },
};

/// How many webhooks `-A` checks at a time.
const CONCURRENT_CHECKS: usize = 4;

/// Prints the findings. Returns whether none of them is an error.
pub async fn run(given: &Flags) -> Result<bool, Error> {
    if flags::BEFORE_REPLACING.read(given)? {
        let (findings, total) = Box::pin(certificates::check(given)).await?;
        let findings: Vec<FindingSummary> = findings.iter().map(FindingSummary::general).collect();
        let noun = if total == 1 {
            "Certificate"
        } else {
            "Certificates"
        };
        return conclude(render(&findings), &findings, &format!("{total} {noun}"));
    }
    if survey::is_wanted(given)? {
        return Box::pin(run_on_all(given)).await;
    }
    let mut discovery = Discovery::connect(given).await?;
    discovery.list_targets().await?;
    let webhook = discovery.find().await?;
    let renewers = Arc::new(find_renewers(&discovery).await);
    let gathered = Box::pin(examine::examine(&discovery, &webhook, &renewers, None))
        .await?
        .gathered;
    let subject = format!(
        "Service {}/{}",
        webhook.spec.namespace,
        webhook.spec.owner.name()
    );
    let examined = ExaminedWebhook {
        assessment: gathered.assess(discovery.api.now()),
        webhook,
        gathered,
    };
    let findings = all_findings(&discovery.api, &examined).await;
    conclude(render(&findings), &findings, &subject)
}

async fn run_on_all(given: &Flags) -> Result<bool, Error> {
    let survey = survey::run(given).await?;
    let api = &survey.discovery.api;
    let mut all = Vec::new();
    for what in survey.discovery.unlisted_kinds() {
        all.push(FindingSummary::general(&Finding::new(
            Code::Unreadable,
            what,
        )));
    }
    let mut text = render(&all);

    let check = async |webhook: &SurveyedWebhook| {
        let findings = match &webhook.examined {
            Some(examined) => all_findings(api, examined).await,
            None => webhook.row.findings.clone(),
        };
        (webhook.row.name(), findings)
    };
    let total = survey.webhooks.len();
    let mut checked = stream::iter(&survey.webhooks)
        .map(check)
        .buffered(CONCURRENT_CHECKS)
        .enumerate();
    while let Some((index, (name, findings))) = checked.next().await {
        terminal::show_progress(&format!("Checked {} of {total} webhooks", index + 1));
        if !findings.is_empty() {
            text += &format!("== {name}\n{}\n", render(&findings));
        }
        all.extend(findings);
    }
    terminal::show_progress("");
    let noun = if total == 1 { "webhook" } else { "webhooks" };
    conclude(text, &all, &format!("{total} {noun}"))
}

/// The findings on one webhook, errors first.
async fn all_findings(api: &Api, examined: &ExaminedWebhook) -> Vec<FindingSummary> {
    let assessment = &examined.assessment;
    let mut findings = assessment.findings.clone();
    let manifests = read_manifests(api, examined, &mut findings).await;
    add_new(&mut findings, manifests.findings());
    if assessment.verdict.has_failure() {
        let calls = route::all_calls(&examined.gathered.calls);
        let ports: Vec<u16> = calls.iter().map(|routed| routed.call.to.port).collect();
        findings.extend(manifests.wrong_target_port(&ports));
    }

    let spec = manifests.spec;
    if let Runner::Controller(namespace) = &spec.runner {
        let object = lookup::namespace(api, namespace)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        findings.extend(manifests.blocks_controller(namespace, &object["metadata"]["labels"]));
    } else if manifests.uses_certkeel {
        check_permissions(api, spec, &manifests.templates, &mut findings).await;
    }
    for problem in &assessment.problems {
        let problem = with_likely_cause(api, problem.clone(), &manifests).await;
        add_new(&mut findings, [problem_as_finding(&problem)]);
    }
    for (id, target) in &manifests.targets {
        let target = serde_json::from_str(&target.to_string());
        let warning = target
            .ok()
            .and_then(|target| api_server_ca::warning(id, &target));
        if examined
            .gathered
            .renewal
            .renewers
            .cert_manager_leases
            .is_empty()
        {
            findings
                .extend(warning.map(|warning| Finding::new(Code::ApiServerCaNotInjected, warning)));
        }
    }
    findings.extend(reason_of_ready(assessment));

    // A rollout ends by itself, so it comes after the mistakes.
    findings.sort_by_key(|finding| (finding.severity, finding.code == Code::RolloutUnfinished));
    let context = &assessment.fix_context;
    findings
        .iter()
        .map(|finding| FindingSummary::new(finding, context))
        .collect()
}

/// Every reason of `Ready` is also the name of a finding, which scripts may look for.
fn reason_of_ready(assessment: &Assessment) -> Option<Finding> {
    let reason = assessment.ready.as_ref().err()?.reason;
    let mut causes = assessment.findings.iter();
    if causes
        .clone()
        .any(|finding| finding.name() == reason.name())
    {
        return None;
    }
    let cause = causes.find(|finding| finding.not_ready_reason() == Some(reason))?;
    let service = &assessment.fix_context.service;
    let message = format!(
        "Service {service} is not Ready, because of the finding {}",
        cause.name()
    );
    Some(
        Finding::new(Code::NotReady(reason), message)
            .warning_if(reason == NotReadyReason::Workload),
    )
}

/// Adds a finding to `findings` for whatever cannot be read.
async fn read_manifests<'a>(
    api: &Api,
    examined: &'a ExaminedWebhook,
    findings: &mut Vec<Finding>,
) -> WebhookManifests<'a> {
    let spec = &examined.webhook.spec;
    let service = readable(lookup::service(api, spec).await, "the Service", findings);
    let service = service.flatten().unwrap_or_default();
    let templates = lookup::templates(api, &spec.namespace, &service).await;
    let templates = readable(templates, "the workloads", findings);
    let namespace = lookup::namespace(api, &spec.namespace).await;
    let namespace = readable(namespace, "the namespace's labels", findings);
    let namespace = namespace.flatten().unwrap_or_default();

    let entries = examined.gathered.calls.entries.iter();
    let ids: BTreeSet<&TargetId> = entries.map(|entry| &entry.target).collect();
    let mut targets = Vec::new();
    for id in ids {
        let object = lookup::whole_target(api, id).await;
        if let Some(object) = readable(object, &id.to_string(), findings).flatten() {
            targets.push((id.clone(), object));
        }
    }
    WebhookManifests {
        spec,
        uses_certkeel: examined.webhook.uses_certkeel(),
        namespace_labels: namespace["metadata"]["labels"].clone(),
        templates: templates.unwrap_or_default(),
        secret: examined.gathered.renewal.secret.get(),
        targets,
    }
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
            findings.push(setup::missing_permission(account, &rule, &advice));
        }
    }
}

/// Adds to a problem's message what a further request shows about its cause.
async fn with_likely_cause(
    api: &Api,
    mut problem: Problem,
    manifests: &WebhookManifests<'_>,
) -> Problem {
    let spec = manifests.spec;
    // Replicas that cannot write the Lease can say why only in an Event.
    if problem.cause == Cause::LeaseNotRenewed
        && let Ok(Some(message)) = lookup::last_event(api, spec, problem.cause.name()).await
    {
        problem.message += &format!(". A replica last said: {message}");
    }
    if problem.cause == Cause::PodUnreachable
        && let Ok(policies) =
            lookup::ingress_policies(api, &spec.namespace, &manifests.templates).await
        && !policies.is_empty()
    {
        problem.message += &format!(
            ". NetworkPolicy {} selects that Pod",
            list_first_few(&policies)
        );
    }
    problem
}

/// What cannot be read is a finding, so that a clean result means that everything was checked.
fn readable<T>(result: Result<T, ApiError>, what: &str, findings: &mut Vec<Finding>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) => {
            findings.push(Finding::new(Code::Unreadable, format!("{what}: {error}")));
            None
        }
    }
}

fn render(findings: &[FindingSummary]) -> String {
    let mut text = String::new();
    for finding in findings {
        let label = match finding.severity {
            Severity::Error => paint("error", Colour::Red),
            Severity::Warning | Severity::Unknown => paint("warning", Colour::Yellow),
        };
        text += &format!("{label} {}: {}\n", finding.code, finding.message);
        text += &format!("  fix: {}\n", finding.fix);
    }
    text
}

/// Prints `text` and the totals. Returns whether no finding is an error.
fn conclude(mut text: String, findings: &[FindingSummary], subject: &str) -> Result<bool, Error> {
    let errors = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .count();
    text += &match findings.len() {
        0 => format!("No findings for {subject}.\n"),
        all => format!("Errors: {errors}. Warnings: {}.\n", all - errors),
    };
    terminal::print(&text)?;
    Ok(errors == 0)
}
