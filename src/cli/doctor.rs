//! `certkeel doctor`: gathers what concerns a webhook, without a write, and prints what is wrong.

use serde_json::Value;

use super::{
    discover::{Asked, Webhook},
    terminal::{self, Colour, paint},
};
use crate::{
    Error,
    cluster::{Api, Kind, lookup, permissions},
    diagnose::{
        advice,
        checks::{self, Evidence, Finding},
        summary::Summary,
    },
    fault::Fault,
    objects::pod,
    plan::Cause,
    settings::{Flags, TargetKind},
    text::plain,
};

pub async fn run(given: &Flags) -> Result<bool, Error> {
    let asked = Asked::connect(given).await?;
    let webhook = asked.find().await?;
    let mut findings = Vec::new();
    let evidence = gather(&asked.api, &webhook, &mut findings).await?;
    findings.extend(checks::all(&evidence));
    findings.extend(from_conditions(&asked, &webhook).await);
    findings.sort_by_key(|finding| !finding.error);
    let mut text = String::new();
    for finding in &findings {
        let label = if finding.error { paint("error", Colour::Red) } else { paint("warning", Colour::Yellow) };
        text += &format!("{label} {}: {}\n  fix: {}\n", finding.code, plain(&finding.cause), plain(&finding.fix));
    }
    let errors = findings.iter().filter(|finding| finding.error).count();
    text += &match findings.len() {
        0 => format!("No findings for Service {}/{}.\n", webhook.spec.namespace, webhook.spec.service),
        all => format!("Errors: {errors}. Warnings: {}.\n", all - errors),
    };
    terminal::print(&text).map(|()| errors == 0)
}

async fn gather<'a>(api: &Api, webhook: &'a Webhook, findings: &mut Vec<Finding>) -> Result<Evidence<'a>, Error> {
    let spec = &webhook.spec;
    let service = lookup::service(api, spec).await?;
    let templates = lookup::templates(api, &spec.namespace, service.as_ref().unwrap_or(&Value::Null)).await;
    let templates = readable(templates, "the workloads", findings).unwrap_or_default();
    let slices = readable(lookup::endpoint_slices(api, spec).await, "the endpoints", findings);
    let namespace = lookup::namespace(api, &spec.namespace).await;
    let namespace = readable(namespace, "the namespace's labels", findings).flatten().unwrap_or_default();
    let secret = readable(lookup::secret(api, &spec.namespace, &spec.secret).await, "the certificate", findings);
    let mut targets = Vec::new();
    for kind in TargetKind::ALL {
        let what = Kind::from(kind).plural;
        for id in readable(lookup::targets_of(api, kind, spec).await, what, findings).unwrap_or_default() {
            let object = readable(lookup::whole_target(api, &id).await, what, findings).flatten();
            targets.extend(object.map(|object| (id, object)));
        }
    }
    if webhook.uses_certkeel {
        for account in templates.iter().map(pod::account_of).collect::<std::collections::BTreeSet<_>>() {
            let missing = permissions::missing_for(api, &spec.namespace, account, permissions::needed(spec)).await;
            let missing = readable(missing, "the service account's permissions", findings).unwrap_or_default();
            for rule in &missing {
                findings.push(checks::missing_permission(
                    account,
                    rule,
                    permissions::advice(api, spec, account, rule).await,
                ));
            }
        }
    }
    let mut containers = templates.iter().flat_map(|template| pod::containers(&template["spec"]));
    Ok(Evidence {
        spec,
        uses_certkeel: webhook.uses_certkeel,
        flags: containers.find_map(|container| pod::certkeel_flags(container, &spec.service)).unwrap_or_default(),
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
fn readable<T>(result: Result<T, Fault>, what: &str, findings: &mut Vec<Finding>) -> Option<T> {
    let unchecked =
        |fault| Finding::new("NotChecked", format!("{what}: {fault}"), "run doctor as a user who may read that");
    result.map_err(|fault| findings.push(unchecked(fault).warning())).ok()
}

async fn from_conditions(asked: &Asked, webhook: &Webhook) -> Vec<Finding> {
    let (feed, _watching) = asked.watch(webhook);
    feed.follow_all_targets(&TargetKind::ALL);
    drop(feed.subscribe().wait_for(|view| view.is_complete).await);
    let mut summary = Summary::new(&feed.view(), &webhook.spec, webhook.manager(), None, asked.api.now());
    // Replicas that cannot write the Lease can say why only in an Event.
    if let Some(problem) = summary.problems.iter_mut().find(|problem| problem.cause == Cause::LeaseNotRenewed)
        && let Ok(Some(message)) = lookup::last_event(&asked.api, &webhook.spec, problem.cause.name()).await
    {
        problem.message += &format!(". A replica last said: {message}");
    }
    advice::from_conditions(&summary)
}
