//! Finds the entries that call a webhook, and reads the Services, endpoints and Pods behind them.

use std::{collections::BTreeSet, sync::Arc};

use super::probes;
use crate::{
    api_error::ApiError,
    cli::discover::Discovery,
    cluster::{api::Api, lookup},
    model::{
        call::CalledService, entry::Destination, kind::Kind, known::Known, name::NamespacedName,
        target_object::TargetObject, view::View,
    },
    plan::certificates::reference,
    settings::WebhookSpec,
    verdict::{
        assessment::SpecSource,
        evidence::{CalledEntry, Evidence, Observation, ServiceBehind},
    },
};

/// The entries of the view, and those of the listed targets that no flag names.
pub fn entries_of_webhook(
    discovery: &Discovery,
    view: &View,
    spec: &WebhookSpec,
    source: SpecSource,
    only: Option<&Destination>,
) -> Evidence {
    let mut evidence = Evidence::of_view(view, spec);
    let own_service = spec
        .services()
        .next()
        .map(|name| NamespacedName::new(&spec.namespace, name));
    // certkeel's own settings say which urls it serves. For any other webhook the annotation does.
    let follows_annotation = source != SpecSource::Certkeel || only.is_some();
    for (id, object) in discovery.listed_targets() {
        let annotated = annotated_service(object);
        let is_watched = view
            .snapshot
            .present_targets()
            .any(|(watched, _)| *watched == id);
        let own_entries = object.entries_for(spec).entries;
        for entry in &object.target.entries {
            let is_own = own_entries.iter().any(|own| Arc::ptr_eq(own, entry));
            let has_url = matches!(entry.destination, Destination::Url { .. });
            let is_claimed = has_url && follows_annotation && annotated == own_service;
            if (is_own && !is_watched) || (!is_own && is_claimed) {
                evidence.entries.push(CalledEntry {
                    target: id.clone(),
                    entry: entry.clone(),
                    behind: None,
                });
            }
        }
        for called in &mut evidence.entries {
            if called.target == id
                && let Some(service) = &annotated
            {
                called.behind = Some(ServiceBehind::Annotated(service.clone()));
            }
        }
    }
    if let Some(destination) = only {
        let entries = &mut evidence.entries;
        entries.retain(|called| called.entry.destination.without_service_port() == *destination);
    }
    evidence
}

/// The Service that a target's annotation `certkeel.io/service` names.
pub fn annotated_service(target: &TargetObject) -> Option<NamespacedName> {
    reference::parse(target.claimed_by.as_ref()?)
}

/// Reads what is behind the entries, and probes every endpoint.
pub async fn gather(discovery: &Discovery, evidence: &mut Evidence) {
    let api = &discovery.api;
    for kind in discovery.unlisted_kinds() {
        evidence
            .gaps
            .push(format!("{kind}. Entries there may call this webhook too"));
    }
    let mut names = BTreeSet::new();
    for entry in &evidence.entries {
        names.extend(entry.service());
        names.extend(entry.behind.as_ref().map(|behind| behind.name().clone()));
    }
    for name in &names {
        let called = evidence.services.entry(name.clone()).or_default();
        if let Err(error) = fill_in(api, name, called).await {
            let service = &name.name;
            evidence.gaps.push(format!(
                "Service {service} may have endpoints besides its Pods: {error}"
            ));
        }
    }
    probes::probe_all(api, evidence).await;

    // A Pod that began to stop meanwhile refuses connections, and is no longer an endpoint.
    let mut observations = evidence.observations.values().flatten();
    if observations.any(|observation| matches!(observation, Observation::NotConnected(_))) {
        for (name, called) in &mut evidence.services {
            if called.slices.is_some()
                && let Ok(slices) = lookup::endpoint_slices(api, name).await
            {
                called.slices = Some(slices);
            }
        }
    }
}

/// Reads those parts that the view lacks. The error is that of the EndpointSlices. The verdict
/// itself notices any other part that is missing.
async fn fill_in(
    api: &Api,
    name: &NamespacedName,
    called: &mut CalledService,
) -> Result<(), ApiError> {
    if !called.service.is_read() {
        let service = lookup::typed_service(api, name).await;
        called.service = service.map_or(Known::Unread, Known::from);
    }
    let Some(service) = called.service.get() else {
        return Ok(());
    };
    if service.external_name().is_some() {
        return Ok(());
    }
    if called.pods.is_none() {
        // The slices of a Service without a selector may name any Pod of the namespace.
        let query = service
            .pod_query()
            .unwrap_or_else(|| Kind::POD.within(&name.namespace));
        called.pods = lookup::pods(api, &query).await.ok();
    }
    called.slices = Some(lookup::endpoint_slices(api, name).await?);
    Ok(())
}
