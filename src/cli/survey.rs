//! `status -A` and `doctor -A`: finds every place that the API servers call, and reads what there is to know of each.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{
    discover::{Asked, Webhook},
    terminal,
};
use crate::{
    Error,
    api_error::ApiError,
    cluster::{forward, lookup},
    model::{entry::Destination, kind::Kind, report::Report, view::View},
    settings::{Flags, TargetKind, WebhookSpec, check_label, flags},
    verdict::{
        summary::Summary,
        survey,
        survey::{Callers, Row, SurveyEvidence},
    },
};

pub struct Survey {
    pub asked: Asked,
    /// Worst first. Each has the namespace and the Service behind it, if there is one.
    pub rows: Vec<(Row, Option<(String, String)>)>,
    /// The kinds of target that could not be listed, and why.
    pub not_read: Vec<String>,
}

/// Whether the flags ask for many webhooks, and not for one.
pub fn is_wanted(given: &Flags) -> Result<bool, Error> {
    let (all, has_service) = (
        flags::ALL_NAMESPACES.read(given)?,
        given.contains(flags::SERVICE.name),
    );
    if all && has_service {
        return Err(Error::Settings(
            "-A and --service exclude each other: keep one".into(),
        ));
    }
    Ok(all || !has_service && given.contains(flags::NAMESPACE.name))
}

pub async fn run(given: &Flags) -> Result<Survey, Error> {
    let only = if flags::ALL_NAMESPACES.read(given)? {
        None
    } else {
        flags::NAMESPACE.read(given)?
    };
    only.iter()
        .try_for_each(|name| check_label(flags::NAMESPACE.name, name))?;
    let mut asked = Asked::connect_to_cluster(given).await?;
    let (mut targets, mut not_read) = (Vec::new(), Vec::new());
    for kind in TargetKind::ALL {
        terminal::show_progress(&format!("Listing {}", Kind::from(kind).plural));
        match lookup::all_targets(&asked.api, kind).await {
            Ok(objects) => targets.extend(objects.into_iter().map(|object| (kind, object))),
            Err(fault) if fault.is_refusal() => {
                not_read.push(format!("{}: {fault}", Kind::from(kind).plural))
            }
            Err(fault) => return Err(fault.into()),
        }
    }
    let mut places = Vec::new();
    let with_leases = lookup::specs_in_leases(&asked.api, only.as_deref())
        .await
        .unwrap_or_default();
    for (place, callers) in survey::places(&targets) {
        let service = service_behind(&place, &callers, &with_leases);
        if only.is_none() || service.as_ref().map(|(namespace, _)| namespace) == only.as_ref() {
            places.push((place, callers, service));
        }
    }
    if let Some(namespace) = only.as_ref().filter(|_| places.is_empty())
        && let Ok(None) = lookup::namespace(&asked.api, namespace).await
    {
        return Err(Error::Cluster(format!(
            "namespace {namespace} does not exist: check -n"
        )));
    }
    asked.known_targets = Some(Arc::new(targets));

    let (total, mut rows) = (places.len(), Vec::new());
    let look =
        async |(place, callers, service): (Destination, Callers, Option<(String, String)>)| {
            let mut found = SurveyEvidence::default();
            if let Some((namespace, name)) = &service
                && let Err(why) = examine(&asked.about(namespace, name), &callers, &mut found).await
            {
                found.not_read.push(why.to_string());
            }
            (
                Row::new(&place, &callers, found, asked.api.now().wall),
                service,
            )
        };
    let mut looks = stream::iter(places).map(look).buffer_unordered(8);
    while let Some(row) = looks.next().await {
        rows.push(row);
        terminal::show_progress(&format!("Examined {} of {total} webhooks", rows.len()));
    }
    drop(looks);
    terminal::show_progress("");
    rows.sort_by_cached_key(|(row, _)| row.rank());
    Ok(Survey {
        asked,
        rows,
        not_read,
    })
}

/// A url has one only if certkeel serves it.
fn service_behind(
    place: &Destination,
    callers: &Callers,
    with_leases: &[WebhookSpec],
) -> Option<(String, String)> {
    if let Destination::Service {
        namespace, name, ..
    } = place
    {
        return Some((namespace.clone(), name.clone()));
    }
    let claimed = callers
        .claimed_by
        .as_ref()
        .and_then(|text| text.split_once('/'))
        .map(|(a, b)| (a.into(), b.into()));
    let names_it = |spec: &&WebhookSpec| {
        place.is(spec)
            && callers
                .entries
                .iter()
                .any(|(id, _)| spec.targets.contains(id))
    };
    claimed.or_else(|| {
        with_leases
            .iter()
            .find(names_it)
            .map(|spec| (spec.namespace.clone(), spec.owner.name().to_owned()))
    })
}

async fn examine(
    asked: &Asked,
    callers: &Callers,
    found: &mut SurveyEvidence,
) -> Result<(), Error> {
    let webhook = asked.find().await?;
    let spec = &webhook.spec;
    let (watcher, _watching) = asked.watch(&webhook);
    drop(watcher.subscribe().wait_for(|view| view.is_complete).await);
    let view = watcher.view();
    let refusals = view
        .watch_errors
        .iter()
        .filter(|watch| webhook.uses_certkeel || [Kind::SERVICE, Kind::POD].contains(&watch.kind));
    found
        .not_read
        .extend(refusals.map(|watch| format!("{}: {}", watch.kind.plural, watch.error)));
    match lookup::secret(&asked.api, &spec.namespace, &spec.secret).await {
        Ok(secret) => found.secret = secret,
        Err(fault) => found
            .not_read
            .push(format!("Secret {}: {fault}", spec.secret)),
    }
    found.stored = found
        .secret
        .as_ref()
        .and_then(|secret| Some(secret.as_serving_secret(&spec.keys).pair?.chain().clone()));
    if webhook.uses_certkeel {
        let summary = Summary::new(
            &view,
            spec,
            webhook.manager(),
            webhook.unclaimed(),
            asked.api.now(),
        );
        found.ours = Some((summary, Report::stored_in(&view).version));
    }
    if let Err(fault) = shake_hands(asked, &webhook, &view, callers, found).await {
        found
            .not_read
            .push(format!("a handshake through a port-forward: {fault}"));
    }
    // The Secret was a guess. One that holds no leaf for this webhook's name is another's.
    if let (Some(stored), Some(served), false) =
        (&found.stored, &found.served, webhook.uses_certkeel)
        && stored.leaf().names != served.leaf().names
    {
        (found.secret, found.stored) = (None, None);
    }
    found.not_read.dedup();
    Ok(())
}

async fn shake_hands(
    asked: &Asked,
    webhook: &Webhook,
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
        found.outage = view
            .service
            .is_read()
            .then(|| format!("Service {name} does not exist"));
        return Ok(());
    };
    if service.pod_query().is_none() || view.selected_pods.is_none() {
        return Ok(());
    }
    // The oldest Pod is the likeliest to serve an old leaf.
    let ready = view
        .each_selected_pod()
        .filter(|member| member.takes_calls() && service.selects(member));
    let Some(member) = ready.min_by_key(|member| member.created) else {
        found.outage = Some(format!("Service {name} has no ready Pod"));
        return Ok(());
    };
    let Some(port) = service
        .target_port(*port)
        .and_then(|target| member.port(target))
    else {
        found.outage = Some(format!(
            "Service {name} does not lead port {port} to its Pods"
        ));
        return Ok(());
    };
    let host = entry.destination.host().to_string();
    found.served = Some(
        Box::pin(forward::served_by(
            &asked.api,
            &webhook.spec.namespace,
            &member.name,
            port,
            &host,
        ))
        .await?,
    );
    Ok(())
}
