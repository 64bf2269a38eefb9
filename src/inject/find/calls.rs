//! Lists the entries that call a Service, and selects the Services that the user means.

use std::collections::BTreeSet;

use serde_json::Value;

use super::choice::exactly_one;
use crate::{
    error::Error,
    inject::{
        manifests::{Manifests, is_placeholder, namespace_or},
        options::Options,
        webhook::{ServiceName, called_service},
    },
    model::{entry::Destination, json::Json},
    settings::TargetId,
    text::sanitize,
    verdict::hooks,
};

/// One entry of a target that calls a Service.
pub struct CallingEntry {
    pub target_id: TargetId,
    pub target_index: usize,
    pub service: ServiceName,
    pub port: u16,
    /// Whether the entry skips TLS verification.
    pub is_insecure: bool,
    pub has_bundle: bool,
}

/// Lists every entry that calls a Service. One that names no namespace gets that of `--namespace`.
pub fn all_calls(manifests: &Manifests<'_>, options: &Options) -> Vec<CallingEntry> {
    let mut calls = Vec::new();
    for (target_index, target) in manifests.all() {
        let Some(kind) = hooks::target_kind(target) else {
            continue;
        };
        for entry in hooks::entries(target) {
            let Some(mut service) = called_service(&entry.destination) else {
                continue;
            };
            if service.namespace.is_empty() {
                service.namespace = options.namespace.clone().unwrap_or_default();
            }
            let (Destination::Service { port, .. } | Destination::Url { port, .. }) =
                entry.destination;
            calls.push(CallingEntry {
                target_id: TargetId {
                    kind,
                    name: target.name().into(),
                },
                target_index,
                service,
                port,
                is_insecure: entry.insecure,
                has_bundle: has_bundle(target, entry.index),
            });
        }
    }
    calls
}

/// Returns the Services that `--service` names, or else those that entries call.
pub fn requested_services(
    manifests: &Manifests<'_>,
    calls: &[CallingEntry],
    options: &Options,
) -> Result<BTreeSet<ServiceName>, Error> {
    if options.services.is_empty() {
        return called_services(manifests, calls, options);
    }
    options
        .services
        .iter()
        .map(|name| named_service(manifests, calls, name, options))
        .collect()
}

fn has_bundle(target: &Value, entry_index: usize) -> bool {
    // These are the entries of a webhook configuration, a CRD and an APIService.
    let entries = [
        &target["webhooks"][entry_index]["clientConfig"],
        &target["spec"]["conversion"]["webhook"]["clientConfig"],
        &target["spec"],
    ];
    entries
        .iter()
        .any(|entry| !is_placeholder(&entry["caBundle"]))
}

fn called_services(
    manifests: &Manifests<'_>,
    calls: &[CallingEntry],
    options: &Options,
) -> Result<BTreeSet<ServiceName>, Error> {
    if calls.is_empty() {
        return Err(Error::Settings(
            "no entry here calls a Service: name it with --service, and its targets with \
             --validating, --mutating, --crd or --api-service"
                .into(),
        ));
    }
    let mut services = services_in_namespace(calls.iter(), options)?;
    // Entries may also call Services that are installed separately.
    let is_in_input =
        |service: &ServiceName| manifests.contains("Service", &service.namespace, &service.name);
    if services.iter().any(is_in_input) {
        services.retain(is_in_input);
    }
    Ok(services)
}

/// Finds the namespace of a Service that `--service` names: from its callers, or else from itself.
fn named_service(
    manifests: &Manifests<'_>,
    calls: &[CallingEntry],
    name: &str,
    options: &Options,
) -> Result<ServiceName, Error> {
    let own_calls = calls.iter().filter(|call| call.service.name == name);
    let called = services_in_namespace(own_calls, options)?;
    let namespaces = if called.is_empty() {
        declared_namespaces(manifests, name, options)?
    } else {
        called
            .into_iter()
            .map(|service| service.namespace)
            .collect()
    };
    let namespace = exactly_one(namespaces, "the Service's namespace", "namespace")?;
    Ok(ServiceName {
        namespace,
        name: name.to_owned(),
    })
}

/// Returns the namespaces of the Service objects with this name, as far as `--namespace` allows.
fn declared_namespaces(
    manifests: &Manifests<'_>,
    name: &str,
    options: &Options,
) -> Result<BTreeSet<String>, Error> {
    let default = options.namespace.as_deref().unwrap_or_default();
    let mut namespaces: BTreeSet<String> = manifests
        .all()
        .filter(|(_, object)| object.kind() == "Service" && object.name() == name)
        .map(|(_, service)| namespace_or(service, default).to_owned())
        .collect();
    if namespaces.is_empty() {
        let fix = "the input has no such Service; use the one that the webhook's entries name";
        return Err(Error::flag("service", name, fix));
    }
    namespaces.retain(|namespace| !namespace.is_empty() && is_allowed(namespace, options));
    Ok(namespaces)
}

/// Returns the called Services, as far as `--namespace` allows.
fn services_in_namespace<'a>(
    calls: impl Iterator<Item = &'a CallingEntry>,
    options: &Options,
) -> Result<BTreeSet<ServiceName>, Error> {
    let mut services: BTreeSet<ServiceName> = calls.map(|call| call.service.clone()).collect();
    let Some(first) = services.first().cloned() else {
        return Ok(services);
    };
    // An empty namespace sorts first.
    if first.namespace.is_empty() {
        return Err(Error::Settings(
            "cannot find the Service's namespace: name it with --namespace".into(),
        ));
    }
    services.retain(|service| is_allowed(&service.namespace, options));
    if services.is_empty() {
        let given = options.namespace.as_deref().unwrap_or_default();
        let fix = format!(
            "the entries name namespace {}: use that, or change the manifests",
            first.namespace
        );
        return Err(Error::flag("namespace", given, &sanitize(&fix)));
    }
    Ok(services)
}

fn is_allowed(namespace: &str, options: &Options) -> bool {
    options
        .namespace
        .as_ref()
        .is_none_or(|given| given == namespace)
}
