//! Single reads with no watch, for the commands.
//!
//! A read of one object returns `None` if there is no such object.

use std::sync::Arc;

use k8s_openapi::api::{core::v1::Namespace, discovery, networking::v1::NetworkPolicy};
use serde_json::Value;

use super::api::Api;
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        cert_manager::CertManagerObject,
        endpoint_slice::{self, EndpointSlice},
        json::{self, Json},
        kind::{Kind, Query},
        labels,
        lease::Lease,
        meta::{Meta, OnlyMeta},
        name::NamespacedName,
        pod::PodInfo,
        secret::Secret,
        service::Service,
        target_object::TargetObject,
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

/// The webhook's Service, with all its fields.
pub async fn service(api: &Api, spec: &WebhookSpec) -> Result<Option<Value>, ApiError> {
    api.get(&Kind::SERVICE.named(&spec.namespace, spec.owner.name()))
        .await
}

/// A Service, in the form in which a view holds it.
pub async fn typed_service(api: &Api, name: &NamespacedName) -> Result<Option<Service>, ApiError> {
    api.get(&Kind::SERVICE.named(&name.namespace, &name.name))
        .await
}

pub async fn secret(api: &Api, name: &NamespacedName) -> Result<Option<Secret>, ApiError> {
    api.get(&Kind::SECRET.named(&name.namespace, &name.name))
        .await
}

pub async fn pods(api: &Api, query: &Query) -> Result<Vec<Arc<PodInfo>>, ApiError> {
    api.list(query, |pod: PodInfo| Some(Arc::new(pod))).await
}

/// The Leases of this name in all namespaces.
pub async fn leases_named(api: &Api, name: &str) -> Result<Vec<Lease>, ApiError> {
    let query = Kind::LEASE.cluster_wide().named("", name).query();
    api.list(&query, Some).await
}

pub async fn certificate(
    api: &Api,
    name: &NamespacedName,
) -> Result<Option<CertManagerObject>, ApiError> {
    api.get(&Kind::CERTIFICATE.named(&name.namespace, &name.name))
        .await
}

/// The objects of one of cert-manager's kinds. Without that kind's CRD there are none.
pub async fn cert_manager_objects(
    api: &Api,
    kind: Kind,
    namespace: &str,
) -> Result<Vec<Arc<CertManagerObject>>, ApiError> {
    let keep = |object: CertManagerObject| Some(Arc::new(object));
    match api.list(&kind.within(namespace), keep).await {
        Err(error) if error.kind == ApiErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}

pub async fn namespace(api: &Api, name: &str) -> Result<Option<Value>, ApiError> {
    api.get(&Kind::of::<Namespace>().cluster_wide().named("", name))
        .await
}

/// The EndpointSlices of a Service.
pub async fn endpoint_slices(
    api: &Api,
    service: &NamespacedName,
) -> Result<Vec<EndpointSlice>, ApiError> {
    let selector = format!("{}={}", endpoint_slice::SERVICE_LABEL, service.name);
    let slices = Kind::of::<discovery::v1::EndpointSlice>().within(&service.namespace);
    api.list(&slices.labelled(selector), Some).await
}

/// The Pod templates that a Service selects. If there are none, the Pods that it selects.
pub async fn templates(
    api: &Api,
    namespace: &str,
    service: &Value,
) -> Result<Vec<Value>, ApiError> {
    let if_selected = |pod: Value| json::selects(service, &pod).then_some(pod);
    let mut templates = Vec::new();
    for kind in Kind::WORKLOADS {
        let template = |workload: Value| if_selected(workload["spec"]["template"].clone());
        templates.extend(api.list(&kind.within(namespace), template).await?);
    }
    if templates.is_empty() {
        return api.list(&Kind::POD.within(namespace), if_selected).await;
    }
    Ok(templates)
}

/// The targets of one kind that have an entry which points at the webhook.
pub async fn targets_of(
    api: &Api,
    kind: TargetKind,
    spec: &WebhookSpec,
) -> Result<Vec<TargetId>, ApiError> {
    let mut ids = Vec::new();
    for object in all_targets(api, kind).await? {
        if !object.entries_for(spec).entries.is_empty() {
            ids.push(kind.named(&object.name));
        }
    }
    Ok(ids)
}

/// The targets of one kind that have any entry.
pub async fn all_targets(api: &Api, kind: TargetKind) -> Result<Vec<Arc<TargetObject>>, ApiError> {
    let if_has_entries =
        |object: TargetObject| (!object.target.entries.is_empty()).then(|| Arc::new(object));
    let everywhere = Kind::from(kind).everywhere();
    if kind != TargetKind::Crd {
        return api.list(&everywhere, if_has_entries).await;
    }
    // The schemas of all CRDs can add up to 100 MB, and few CRDs have a conversion webhook. So the
    // metadata is listed first, and only the likely CRDs are read whole.
    let name_if_likely =
        |crd: OnlyMeta| may_have_conversion_webhook(&crd.metadata).then_some(crd.metadata.name);
    let names = api.list_metadata(&everywhere, name_if_likely).await?;
    let mut crds = Vec::new();
    for name in names {
        // Unlike a get, a list by name needs no further permission.
        let query = Kind::from(kind).named("", &name).query();
        crds.extend(api.list(&query, if_has_entries).await?);
    }
    Ok(crds)
}

/// A target with all its fields, except a CRD's schemas and kubectl's last applied copy.
pub async fn whole_target(api: &Api, id: &TargetId) -> Result<Option<Value>, ApiError> {
    let mut object: Option<Value> = api.get(&Kind::from(id.kind).named("", &id.name)).await?;
    if let Some(object) = &mut object {
        object.take_out("/spec", "versions");
        object.take_out(
            "/metadata/annotations",
            "kubectl.kubernetes.io/last-applied-configuration",
        );
    }
    Ok(object)
}

/// One of cert-manager's CRDs, with its schemas.
pub async fn crd(api: &Api, id: &TargetId) -> Result<Option<Value>, ApiError> {
    api.get(&Kind::from(id.kind).named("", &id.name)).await
}

/// The specs that sidecars have published in their Leases, in one namespace or in all.
pub async fn specs_in_leases(
    api: &Api,
    namespace: Option<&str>,
) -> Result<Vec<WebhookSpec>, ApiError> {
    let leases = match namespace {
        Some(namespace) => Kind::LEASE.within(namespace),
        None => Kind::LEASE.everywhere(),
    };
    let ours = leases.labelled(labels::SERVICE.into());
    api.list(&ours, |lease: Lease| lease.spec()).await
}

/// The names of the NetworkPolicies that limit who may reach Pods of these templates.
pub async fn ingress_policies(
    api: &Api,
    namespace: &str,
    templates: &[Value],
) -> Result<Vec<String>, ApiError> {
    let name_if_limiting = |policy: Value| {
        let spec = &policy["spec"];
        let limits_ingress = spec["policyTypes"].items().contains(&"Ingress".into());
        let selects_a_template = templates
            .iter()
            .any(|template| json::matches(&spec["podSelector"], &template["metadata"]["labels"]));
        (limits_ingress && selects_a_template).then(|| policy.name().to_owned())
    };
    let query = Kind::of::<NetworkPolicy>().within(namespace);
    api.list(&query, name_if_limiting).await
}

/// The message of certkeel's latest Event with this reason on the webhook's Service.
pub async fn last_event(
    api: &Api,
    spec: &WebhookSpec,
    reason: &str,
) -> Result<Option<String>, ApiError> {
    let ours = Kind::EVENT
        .within(&spec.namespace)
        .labelled("app.kubernetes.io/managed-by=certkeel".into());
    let time_and_message = |event: Value| {
        if event["reason"] != reason || event["involvedObject"]["name"] != spec.owner.name() {
            return None;
        }
        let time = event["lastTimestamp"].text().to_owned();
        let message = event["message"].text().to_owned();
        Some((time, message))
    };
    let events = api.list(&ours, time_and_message).await?;
    // The timestamps are RFC 3339 in UTC, so they sort as text.
    let latest = events.into_iter().max();
    Ok(latest.map(|(_, message)| message))
}

/// Judges by the CRD's managed fields. If those do not cover its spec, they rule nothing out.
fn may_have_conversion_webhook(crd: &Meta) -> bool {
    let covers_spec = crd.has_manager_of("versions");
    !covers_spec || crd.has_manager_of("webhook") || crd.has_manager_of("webhookClientConfig")
}
