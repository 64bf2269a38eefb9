//! The entries that call a Service, and which of those Services are meant.

use std::collections::BTreeSet;

use super::{Options, locate::only, manifests::Manifests};
use crate::{
    Error,
    model::{entry::Destination, json::Json},
    settings::TargetId,
    verdict::hooks,
};

/// One entry of a target that names a Service.
pub struct Call {
    pub id: TargetId,
    pub index: usize,
    pub service: String,
    pub namespace: String,
    pub port: u16,
    pub is_insecure: bool,
    pub has_bundle: bool,
}

pub fn calls(manifests: &Manifests<'_>, options: &Options) -> Vec<Call> {
    let mut calls = Vec::new();
    for (index, object) in manifests.all() {
        let Some(kind) = hooks::target_kind(object) else {
            continue;
        };
        for entry in hooks::entries(object) {
            let Some((service, mut namespace, port)) = called(&entry.destination) else {
                continue;
            };
            if namespace.is_empty() {
                namespace = options.namespace.clone().unwrap_or_default();
            }
            let places = [
                &object["webhooks"][entry.index]["clientConfig"],
                &object["spec"]["conversion"]["webhook"]["clientConfig"],
                &object["spec"],
            ];
            let has_bundle = places
                .iter()
                .any(|place| !["", "Cg=="].contains(&place["caBundle"].text().trim()));
            let id = TargetId {
                kind,
                name: object.name().into(),
            };
            calls.push(Call {
                id,
                index,
                service,
                namespace,
                port,
                is_insecure: entry.insecure,
                has_bundle,
            });
        }
    }
    calls
}

/// The Service, its namespace and its port, also where a URL names them.
pub fn called(destination: &Destination) -> Option<(String, String, u16)> {
    match destination {
        Destination::Service {
            namespace,
            name,
            port,
        } => Some((name.clone(), namespace.clone(), *port)),
        Destination::Url { host, port } => {
            match host.to_string().split('.').collect::<Vec<_>>()[..] {
                [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
                    Some((name.into(), namespace.into(), *port))
                }
                _ => None,
            }
        }
    }
}

/// As namespace and name.
pub fn called_services(
    manifests: &Manifests<'_>,
    calls: &[Call],
    options: &Options,
) -> Result<BTreeSet<(String, String)>, Error> {
    if calls.is_empty() {
        let fix = "name it with --service, and its targets with --validating, --mutating, --crd or --api-service";
        return Err(Error::Settings(format!(
            "no entry here calls a Service: {fix}"
        )));
    }
    let mut found = in_namespace(calls.iter(), options)?;
    // Entries may also call Services that are installed separately.
    if found
        .iter()
        .any(|(namespace, name)| manifests.find("Service", namespace, name).is_some())
    {
        found.retain(|(namespace, name)| manifests.find("Service", namespace, name).is_some());
    }
    Ok(found)
}

pub fn named_service(
    manifests: &Manifests<'_>,
    calls: &[Call],
    name: &str,
    options: &Options,
) -> Result<(String, String), Error> {
    let calling = in_namespace(calls.iter().filter(|call| call.service == name), options)?;
    let mut namespaces: BTreeSet<String> = calling
        .into_iter()
        .map(|(namespace, _)| namespace)
        .collect();
    if namespaces.is_empty() {
        let services = manifests
            .all()
            .filter(|(_, it)| it.kind() == "Service" && it.name() == name);
        let usual = options.namespace.as_deref().unwrap_or_default();
        namespaces = services
            .map(|(_, it)| {
                it["metadata"]["namespace"]
                    .as_str()
                    .unwrap_or(usual)
                    .to_owned()
            })
            .collect();
        if namespaces.is_empty() {
            return Err(Error::flag(
                "service",
                name,
                "the input has no such Service; use the one that the webhook's entries name",
            ));
        }
        namespaces.retain(|it| {
            !it.is_empty() && options.namespace.as_ref().is_none_or(|wanted| wanted == it)
        });
    }
    Ok((
        only(namespaces, "the Service's namespace", "namespace")?,
        name.to_owned(),
    ))
}

/// The called Services that `--namespace` leaves.
fn in_namespace<'a>(
    calls: impl Iterator<Item = &'a Call>,
    options: &Options,
) -> Result<BTreeSet<(String, String)>, Error> {
    let mut found: BTreeSet<(String, String)> = calls
        .map(|call| (call.namespace.clone(), call.service.clone()))
        .collect();
    let Some((first, _)) = found.first().cloned() else {
        return Ok(found);
    };
    if first.is_empty() {
        return Err(Error::Settings(
            "cannot find the Service's namespace: name it with --namespace".into(),
        ));
    }
    found.retain(|(namespace, _)| {
        options
            .namespace
            .as_ref()
            .is_none_or(|wanted| wanted == namespace)
    });
    if found.is_empty() {
        let fix = crate::text::sanitize(&format!(
            "the entries name namespace {first}: use that, or change the manifests"
        ));
        return Err(Error::flag(
            "namespace",
            options.namespace.as_deref().unwrap_or_default(),
            &fix,
        ));
    }
    Ok(found)
}
