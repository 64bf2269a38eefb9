//! `certkeel doctor`: gathers what concerns a webhook, without a write, and prints what is wrong.

mod checks;

use checks::{Evidence, Finding};
use k8s_openapi::api::{core::v1::Namespace, discovery::v1::EndpointSlice};
use serde_json::Value;

use super::{
    Given,
    discover::{self, Webhook},
    objects::{Json, hooks, pod},
    terminal::{self, Colour, paint},
};
use crate::{
    Error,
    cluster::{self, Kind, lease::Lease, permissions, secrets::RawSecret},
    health::Report,
    plan::Fault,
    settings::{TargetId, TargetKind},
    text::plain,
};

pub async fn run(given: &Given<'_>) -> Result<bool, Error> {
    let webhook = Webhook::find(given).await?;
    let mut findings = Vec::new();
    let evidence = gather(&webhook, &mut findings).await?;
    findings.extend(checks::all(&evidence));
    findings.sort_by_key(|finding| !finding.error);
    let mut text = String::new();
    for finding in &findings {
        let label = if finding.error { paint("error", Colour::Red) } else { paint("warning", Colour::Yellow) };
        text += &format!("{label} {}: {}\n  fix: {}\n", finding.code, plain(&finding.cause), plain(&finding.fix));
    }
    let errors = findings.iter().filter(|finding| finding.error).count();
    text += &match findings.len() {
        0 => format!("No findings for Service {}/{}.\n", webhook.settings.namespace, webhook.settings.service),
        all => format!("Errors: {errors}. Warnings: {}.\n", all - errors),
    };
    terminal::print(&text).map(|()| errors == 0)
}

async fn gather<'a>(webhook: &'a Webhook, findings: &mut Vec<Finding>) -> Result<Evidence<'a>, Error> {
    let Webhook { api, settings, .. } = webhook;
    let service: Option<Value> = api.get(Kind::SERVICE, &settings.service).await?;
    let templates = discover::templates(api, service.as_ref().unwrap_or(&Value::Null)).await;
    let templates = readable(templates, "the workloads", findings).unwrap_or_default();
    let of_service = cluster::by_labels([(&"kubernetes.io/service-name".into(), &settings.service)]);
    let slices = readable(api.list(Kind::of::<EndpointSlice>(true), &of_service).await, "the endpoints", findings);
    let namespace = api.get::<Value>(Kind::of::<Namespace>(false), &settings.namespace).await;
    let namespace = readable(namespace, "the namespace's labels", findings).flatten().unwrap_or_default();
    let secret = readable(api.get::<RawSecret>(Kind::SECRET, &settings.secret).await, "the certificate", findings);
    let lease = api.get::<Lease>(Kind::LEASE, &settings.secret).await.ok().flatten();
    let mut targets = Vec::new();
    for kind in TargetKind::ALL {
        let objects = readable(api.list::<Value>(kind.into(), "").await, Kind::from(kind).plural, findings);
        let ours =
            objects.into_iter().flatten().filter(|it| hooks::entries(it).iter().any(|entry| entry.points_at(settings)));
        targets.extend(ours.map(|object| (TargetId { kind, name: object.name().into() }, object)));
    }
    let mut accounts: Vec<&str> =
        templates.iter().map(discover::account_of).filter(|_| webhook.uses_certkeel).collect();
    accounts.dedup();
    for account in accounts {
        let missing = permissions::missing_for(api, account, permissions::needed(settings)).await;
        let missing = readable(missing, "the service account's permissions", findings).unwrap_or_default();
        findings.extend(missing.iter().map(|rule| checks::missing_permission(account, rule, &settings.namespace)));
    }
    let mut containers = templates.iter().flat_map(|template| pod::containers(&template["spec"]));
    Ok(Evidence {
        settings,
        uses_certkeel: webhook.uses_certkeel,
        flags: containers.find_map(|container| pod::certkeel_flags(container, &settings.service)).unwrap_or_default(),
        service,
        slices,
        namespace_labels: namespace["metadata"]["labels"].clone(),
        templates: templates.clone(),
        secret,
        targets,
        report: Report::of(lease.as_ref().filter(|lease| lease.holder().is_some())),
        now: api.now().wall,
    })
}

/// What cannot be read is a warning, so that a clean result means that everything was checked.
fn readable<T>(result: Result<T, Fault>, what: &str, findings: &mut Vec<Finding>) -> Option<T> {
    let unchecked =
        |fault| Finding::new("NotChecked", format!("{what}: {fault}"), "run doctor as a user who may read that");
    result.map_err(|fault| findings.push(unchecked(fault).warning_if(true))).ok()
}
