//! `status -A` and `doctor -A`: finds every destination that the API servers call, and examines
//! each.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    discover::{DiscoveredWebhook, Discovery},
    examine::{self, calls},
    terminal,
};
use crate::{
    cluster::lookup,
    error::Error,
    model::{entry::Destination, name::NamespacedName},
    settings::{Flags, WebhookSpec, check_label, flags},
    verdict::{
        assessment::{Assessment, Gathered},
        calls::judge,
        codes::{Code, FixContext},
        evidence::{CalledEntry, Evidence, ServiceBehind},
        finding::Finding,
        renewal,
        renewers::Renewers,
        survey::Row,
    },
};

/// How many destinations are examined at a time.
const CONCURRENT_DESTINATIONS: usize = 8;

/// The webhooks of a cluster or of one namespace.
pub struct Survey {
    pub discovery: Discovery,
    pub renewers: Arc<Renewers>,
    /// Worst first.
    pub webhooks: Vec<SurveyedWebhook>,
}

/// One destination that the API servers call.
pub struct SurveyedWebhook {
    pub row: Row,
    /// `None` if no Service is known to be behind it, or its settings cannot be found.
    pub examined: Option<ExaminedWebhook>,
}

pub struct ExaminedWebhook {
    pub webhook: DiscoveredWebhook,
    pub gathered: Gathered,
    pub assessment: Assessment,
}

/// A destination that is still to be examined.
struct CalledDestination {
    /// For a Service this is on any port.
    destination: Destination,
    entries: Vec<CalledEntry>,
    service: Option<NamespacedName>,
}

/// Whether the flags ask for many webhooks, and not for one.
pub fn is_wanted(given: &Flags) -> Result<bool, Error> {
    let all = flags::ALL_NAMESPACES.read(given)?;
    let has_service = given.contains(flags::SERVICE.name);
    if all && has_service {
        return Err(Error::Settings(
            "-A and --service exclude each other: keep one".into(),
        ));
    }
    if !all && !has_service && !given.contains(flags::NAMESPACE.name) {
        return Err(Error::Settings(
            "--service is missing: set it or CERTKEEL_SERVICE, as in my-webhook, or pass -A for every webhook".into(),
        ));
    }
    Ok(!has_service)
}

/// Surveys every namespace with `-A`, and otherwise the one that `-n` names.
pub async fn run(given: &Flags) -> Result<Survey, Error> {
    let only_namespace = if flags::ALL_NAMESPACES.read(given)? {
        None
    } else {
        flags::NAMESPACE.read(given)?
    };
    if let Some(namespace) = &only_namespace {
        check_label(flags::NAMESPACE.name, namespace)?;
    }
    let mut discovery = Discovery::connect_to_cluster(given).await?;
    terminal::show_progress("Listing the targets");
    discovery.list_targets().await?;

    let api = &discovery.api;
    let leased_specs = lookup::specs_in_leases(api, only_namespace.as_deref()).await;
    let mut destinations = destinations(&discovery, &leased_specs.unwrap_or_default());
    if let Some(namespace) = &only_namespace {
        destinations.retain(|called| {
            let service = called.service.as_ref();
            service.is_some_and(|service| service.namespace == *namespace)
        });
        if destinations.is_empty()
            && let Ok(None) = lookup::namespace(api, namespace).await
        {
            return Err(Error::Cluster(format!(
                "namespace {namespace} does not exist: check -n"
            )));
        }
    }

    let renewers = Arc::new(examine::renewal::find_renewers(&discovery).await);
    let webhooks = examine_all(&discovery, &renewers, destinations).await;
    Ok(Survey {
        discovery,
        renewers,
        webhooks,
    })
}

/// Groups all entries by their Service or their url.
fn destinations(discovery: &Discovery, leased_specs: &[WebhookSpec]) -> Vec<CalledDestination> {
    let mut by_destination = BTreeMap::<Destination, Vec<CalledEntry>>::new();
    for (id, object) in discovery.listed_targets() {
        for entry in &object.target.entries {
            let entries = by_destination.entry(entry.destination.without_service_port());
            entries.or_default().push(CalledEntry {
                target: id.clone(),
                entry: entry.clone(),
                behind: calls::annotated_service(object).map(ServiceBehind::Annotated),
            });
        }
    }
    let mut destinations = Vec::new();
    for (destination, entries) in by_destination {
        let service = entries
            .iter()
            .find_map(|entry| service_of(entry, leased_specs));
        destinations.push(CalledDestination {
            destination,
            entries,
            service,
        });
    }
    destinations
}

/// An entry with a url has a Service only if its target's annotation or a sidecar's flags say so.
fn service_of(called: &CalledEntry, leased_specs: &[WebhookSpec]) -> Option<NamespacedName> {
    if let Some(service) = called.service() {
        return Some(service);
    }
    if let Some(behind) = &called.behind {
        return Some(behind.name().clone());
    }
    let mut specs = leased_specs.iter();
    let spec = specs
        .find(|spec| called.entry.destination.is(spec) && spec.targets.contains(&called.target))?;
    Some(NamespacedName::new(&spec.namespace, spec.owner.name()))
}

/// Examines several destinations at a time, and returns the worst first.
async fn examine_all(
    discovery: &Discovery,
    renewers: &Arc<Renewers>,
    destinations: Vec<CalledDestination>,
) -> Vec<SurveyedWebhook> {
    let total = destinations.len();
    let mut examined = stream::iter(destinations)
        .map(|called| Box::pin(examine_one(discovery, renewers, called)))
        .buffer_unordered(CONCURRENT_DESTINATIONS);
    let mut webhooks = Vec::new();
    while let Some(webhook) = examined.next().await {
        webhooks.push(webhook);
        terminal::show_progress(&format!("Examined {} of {total} webhooks", webhooks.len()));
    }
    terminal::show_progress("");
    webhooks.sort_by_cached_key(|webhook| webhook.row.rank());
    webhooks
}

async fn examine_one(
    discovery: &Discovery,
    renewers: &Arc<Renewers>,
    called: CalledDestination,
) -> SurveyedWebhook {
    let Some(service) = &called.service else {
        return examine_calls_only(discovery, called, None).await;
    };
    let discovery = discovery.for_service(&service.namespace, &service.name);
    match examine_service(&discovery, renewers, &called.destination).await {
        Ok(examined) => SurveyedWebhook {
            row: Row::of_webhook(
                &called.destination,
                &examined.gathered,
                &examined.assessment,
            ),
            examined: Some(examined),
        },
        Err(error) => examine_calls_only(&discovery, called, Some(error)).await,
    }
}

async fn examine_service(
    discovery: &Discovery,
    renewers: &Arc<Renewers>,
    destination: &Destination,
) -> Result<ExaminedWebhook, Error> {
    let webhook = discovery.find().await?;
    let examination = examine::examine(discovery, &webhook, renewers, Some(destination)).await?;
    let gathered = examination.gathered;
    Ok(ExaminedWebhook {
        assessment: gathered.assess(discovery.api.now()),
        webhook,
        gathered,
    })
}

/// The calls can be followed without the webhook's settings. `error` says why those are missing.
async fn examine_calls_only(
    discovery: &Discovery,
    called: CalledDestination,
    error: Option<Error>,
) -> SurveyedWebhook {
    let mut evidence = Evidence {
        entries: called.entries,
        ..Evidence::default()
    };
    calls::gather(discovery, &mut evidence).await;
    let now = discovery.api.now().wall;
    let verdict = judge(&evidence, now);

    let mut findings = verdict.findings.clone();
    findings.extend(renewal::expiry_findings(&verdict, None, now));
    findings.extend(error.map(|error| Finding::new(Code::Unreadable, error)));
    findings.sort_by_key(|finding| finding.severity);
    let mut context = FixContext::without_webhook();
    if let Some(service) = called.service {
        context.namespace = service.namespace;
        context.service = service.name;
    }
    SurveyedWebhook {
        row: Row::of_calls(&called.destination, &verdict, &findings, &context),
        examined: None,
    }
}
