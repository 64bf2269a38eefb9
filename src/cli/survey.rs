//! `status -A` and `doctor -A`: finds every destination that the API servers call, and gathers the
//! evidence on each.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{
    discover::{DiscoveredWebhook, Discovery},
    terminal,
};
use crate::{
    api_error::ApiError,
    cluster::{forward, lookup},
    error::Error,
    model::{entry::Destination, kind::Kind, report::Report, view::View},
    settings::{Flags, TargetKind, WebhookSpec, check_label, flags},
    verdict::{
        summary::Summary,
        survey::{self, Callers, Row, SurveyEvidence},
    },
};

/// How many destinations are examined at a time.
const CONCURRENT_DESTINATIONS: usize = 8;

/// The webhooks of a cluster or of one namespace.
pub struct Survey {
    pub discovery: Discovery,
    /// Worst first.
    pub webhooks: Vec<SurveyedWebhook>,
    /// The kinds of target that could not be listed, and why.
    pub not_read: Vec<String>,
}

/// One destination that the API servers call.
pub struct SurveyedWebhook {
    pub row: Row,
    /// The Service behind the destination, if there is one.
    pub service: Option<BackingService>,
}

/// The Service that leads to a webhook's Pods.
pub struct BackingService {
    pub namespace: String,
    pub name: String,
}

/// A destination that is still to be examined.
struct CalledDestination {
    destination: Destination,
    callers: Callers,
    service: Option<BackingService>,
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
    Ok(all || (!has_service && given.contains(flags::NAMESPACE.name)))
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
    let mut targets = Vec::new();
    let mut not_read = Vec::new();
    for kind in TargetKind::ALL {
        terminal::show_progress(&format!("Listing {}", Kind::from(kind).plural));
        match lookup::all_targets(&discovery.api, kind).await {
            Ok(objects) => targets.extend(objects.into_iter().map(|object| (kind, object))),
            Err(error) if error.is_refusal() => {
                not_read.push(format!("{}: {error}", Kind::from(kind).plural))
            }
            Err(error) => return Err(error.into()),
        }
    }
    let mut destinations = Vec::new();
    let leased_specs = lookup::specs_in_leases(&discovery.api, only_namespace.as_deref())
        .await
        .unwrap_or_default();
    for (destination, callers) in survey::places(&targets) {
        let service = service_behind(&destination, &callers, &leased_specs);
        let namespace = service.as_ref().map(|service| &service.namespace);
        if only_namespace.is_none() || namespace == only_namespace.as_ref() {
            destinations.push(CalledDestination {
                destination,
                callers,
                service,
            });
        }
    }
    if let Some(namespace) = &only_namespace
        && destinations.is_empty()
        && let Ok(None) = lookup::namespace(&discovery.api, namespace).await
    {
        return Err(Error::Cluster(format!(
            "namespace {namespace} does not exist: check -n"
        )));
    }
    discovery.surveyed_targets = Some(Arc::new(targets));

    let webhooks = examine_all(&discovery, destinations).await;
    Ok(Survey {
        discovery,
        webhooks,
        not_read,
    })
}

/// A destination with a url has a Service only if certkeel serves it.
fn service_behind(
    destination: &Destination,
    callers: &Callers,
    leased_specs: &[WebhookSpec],
) -> Option<BackingService> {
    let service = |namespace: &str, name: &str| BackingService {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    };
    if let Destination::Service {
        namespace, name, ..
    } = destination
    {
        return Some(service(namespace, name));
    }
    if let Some(claim) = &callers.claimed_by
        && let Some((namespace, name)) = claim.split_once('/')
    {
        return Some(service(namespace, name));
    }
    let spec = leased_specs.iter().find(|spec| {
        let mut targets = callers.entries.iter().map(|(id, _)| id);
        destination.is(spec) && targets.any(|id| spec.targets.contains(id))
    })?;
    Some(service(&spec.namespace, spec.owner.name()))
}

/// Examines several destinations at a time, and returns the worst first.
async fn examine_all(
    discovery: &Discovery,
    destinations: Vec<CalledDestination>,
) -> Vec<SurveyedWebhook> {
    let total = destinations.len();
    let examine_one = async |called: CalledDestination| {
        let mut found = SurveyEvidence::default();
        if let Some(service) = &called.service {
            let discovery = discovery.for_service(&service.namespace, &service.name);
            if let Err(error) = examine(&discovery, &called.callers, &mut found).await {
                found.not_read.push(error.to_string());
            }
        }
        let now = discovery.api.now().wall;
        SurveyedWebhook {
            row: Row::new(&called.destination, &called.callers, found, now),
            service: called.service,
        }
    };
    let mut examined = stream::iter(destinations)
        .map(examine_one)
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

async fn examine(
    discovery: &Discovery,
    callers: &Callers,
    found: &mut SurveyEvidence,
) -> Result<(), Error> {
    let webhook = discovery.find().await?;
    let spec = &webhook.spec;
    let watcher = discovery.start_watcher(&webhook);
    let view = watcher.complete_view().await;
    for watch in view.watch_errors.iter() {
        // Without certkeel, only the watches that the handshake needs matter.
        if webhook.uses_certkeel || [Kind::SERVICE, Kind::POD].contains(&watch.kind) {
            let what = format!("{}: {}", watch.kind.plural, watch.error);
            found.not_read.push(what);
        }
    }
    match lookup::secret(&discovery.api, &spec.namespace, &spec.secret).await {
        Ok(secret) => found.secret = secret,
        Err(error) => found
            .not_read
            .push(format!("Secret {}: {error}", spec.secret)),
    }
    if let Some(secret) = &found.secret {
        let pair = secret.as_serving_secret(&spec.keys).pair;
        found.stored = pair.map(|pair| pair.chain().clone());
    }
    if webhook.uses_certkeel {
        let summary = Summary::new(
            &view,
            spec,
            webhook.manager(),
            webhook.missing_controller(),
            discovery.api.now(),
        );
        found.ours = Some((summary, Report::stored_in(&view).version));
    }
    if let Err(error) = probe_oldest_pod(discovery, &webhook, &view, callers, found).await {
        found
            .not_read
            .push(format!("a handshake through a port-forward: {error}"));
    }
    // Without certkeel the Secret is a guess, and a leaf with other names shows that it was wrong.
    if !webhook.uses_certkeel
        && let (Some(stored), Some(served)) = (&found.stored, &found.served)
        && stored.leaf().names != served.leaf().names
    {
        found.secret = None;
        found.stored = None;
    }
    found.not_read.dedup();
    Ok(())
}

/// Records what a Pod serves, through a port-forward, or else why no call can reach a Pod.
async fn probe_oldest_pod(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    view: &View,
    callers: &Callers,
    found: &mut SurveyEvidence,
) -> Result<(), ApiError> {
    let Some((_, entry)) = callers.entries.first() else {
        return Ok(());
    };
    let Destination::Service { name, port, .. } = &entry.destination else {
        return Ok(());
    };
    let Some(service) = view
        .services()
        .find(|service| service.metadata.name == *name)
    else {
        if view.service.is_read() {
            found.outage = Some(format!("Service {name} does not exist"));
        }
        return Ok(());
    };
    if service.pod_query().is_none() || view.selected_pods.is_none() {
        return Ok(());
    }
    // The oldest Pod is the likeliest to serve an old leaf.
    let ready = view
        .each_selected_pod()
        .filter(|pod| pod.takes_calls() && service.selects(pod));
    let Some(pod) = ready.min_by_key(|pod| pod.created) else {
        found.outage = Some(format!("Service {name} has no ready Pod"));
        return Ok(());
    };
    let Some(port) = service
        .target_port(*port)
        .and_then(|target| pod.port(target))
    else {
        found.outage = Some(format!(
            "Service {name} does not lead port {port} to its Pods"
        ));
        return Ok(());
    };
    let host = entry.destination.host().to_string();
    let namespace = &webhook.spec.namespace;
    let handshake = forward::served_by(&discovery.api, namespace, &pod.name, port, &host);
    found.served = Some(Box::pin(handshake).await?);
    Ok(())
}
