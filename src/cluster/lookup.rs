//! Single reads for the commands, which look at objects of any shape and keep no watch.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::Namespace, discovery::v1::EndpointSlice, networking::v1::NetworkPolicy,
};
use serde_json::Value;

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        json,
        json::Json,
        kind::Kind,
        lease::Lease,
        meta::{Meta, OnlyMeta},
        secret::Secret,
        service::Service,
        target_object::TargetObject,
    },
    settings::{TargetId, TargetKind, WebhookSpec},
};

pub async fn service(api: &Api, spec: &WebhookSpec) -> Result<Option<Value>, ApiError> {
    api.get(&Kind::SERVICE.named(&spec.namespace, spec.owner.name()))
        .await
}

pub async fn namespace(api: &Api, name: &str) -> Result<Option<Value>, ApiError> {
    api.get(&Kind::of::<Namespace>().cluster_wide().named("", name))
        .await
}

pub async fn secret(api: &Api, namespace: &str, name: &str) -> Result<Option<Secret>, ApiError> {
    api.get(&Kind::SECRET.named(namespace, name)).await
}

pub async fn endpoint_slices(api: &Api, spec: &WebhookSpec) -> Result<Vec<Value>, ApiError> {
    let of_service = format!("kubernetes.io/service-name={}", spec.owner.name());
    api.list(
        &Kind::of::<EndpointSlice>()
            .within(&spec.namespace)
            .labelled(of_service),
        Some,
    )
    .await
}

/// The Pod templates that a Service selects, or else its bare Pods.
pub async fn templates(
    api: &Api,
    namespace: &str,
    service: &Value,
) -> Result<Vec<Value>, ApiError> {
    let selected = |pod: Value| json::selects(service, &pod).then_some(pod);
    let mut found = Vec::new();
    for kind in Kind::WORKLOADS {
        let template = |workload: Value| selected(workload["spec"]["template"].clone());
        found.extend(api.list(&kind.within(namespace), template).await?);
    }
    if found.is_empty() {
        found = api.list(&Kind::POD.within(namespace), selected).await?;
    }
    Ok(found)
}

/// The objects of one kind that have an entry which points at the webhook.
pub async fn targets_of(
    api: &Api,
    kind: TargetKind,
    spec: &WebhookSpec,
) -> Result<Vec<TargetId>, ApiError> {
    let mut calling = all_targets(api, kind).await?;
    calling.retain(|object| !object.entries_for(spec).entries.is_empty());
    Ok(calling
        .iter()
        .map(|object| kind.named(&object.name))
        .collect())
}

/// The objects of one kind that call anything.
pub async fn all_targets(api: &Api, kind: TargetKind) -> Result<Vec<Arc<TargetObject>>, ApiError> {
    let calling =
        |object: TargetObject| (!object.target.entries.is_empty()).then(|| Arc::new(object));
    let everywhere = Kind::from(kind).everywhere();
    if kind != TargetKind::Crd {
        return api.list(&everywhere, calling).await;
    }
    // Schemas can add up to 100 MB, and few CRDs convert. A list by name needs no further permission.
    let names = api.list_metadata(&everywhere, |crd: OnlyMeta| {
        may_convert(&crd.metadata).then_some(crd.metadata.name)
    });
    let mut found = Vec::new();
    for name in names.await? {
        found.extend(
            api.list(&Kind::from(kind).named("", &name).query(), calling)
                .await?,
        );
    }
    Ok(found)
}

/// By its field managers. They tell nothing unless they cover the spec.
fn may_convert(crd: &Meta) -> bool {
    !crd.has_manager_of("versions")
        || crd.has_manager_of("webhook")
        || crd.has_manager_of("webhookClientConfig")
}

/// Without a CRD's schemas.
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

pub async fn typed_service(api: &Api, spec: &WebhookSpec) -> Result<Option<Service>, ApiError> {
    api.get(&Kind::SERVICE.named(&spec.namespace, spec.owner.name()))
        .await
}

/// What the sidecars of one namespace, or of all, run with.
pub async fn specs_in_leases(
    api: &Api,
    namespace: Option<&str>,
) -> Result<Vec<WebhookSpec>, ApiError> {
    let query = namespace.map_or(Kind::LEASE.everywhere(), |namespace| {
        Kind::LEASE.within(namespace)
    });
    api.list(
        &query.labelled(crate::model::labels::SERVICE.into()),
        |lease: Lease| lease.spec(),
    )
    .await
}

/// The names of the NetworkPolicies that limit who may reach Pods of these templates.
pub async fn ingress_policies(
    api: &Api,
    namespace: &str,
    templates: &[Value],
) -> Result<Vec<String>, ApiError> {
    let limiting = |policy: Value| {
        let selects = templates
            .iter()
            .any(|it| json::matches(&policy["spec"]["podSelector"], &it["metadata"]["labels"]));
        (selects
            && policy["spec"]["policyTypes"]
                .items()
                .contains(&"Ingress".into()))
        .then(|| policy.name().to_owned())
    };
    api.list(&Kind::of::<NetworkPolicy>().within(namespace), limiting)
        .await
}

/// The message of the latest Event with this reason on the Service.
pub async fn last_event(
    api: &Api,
    spec: &WebhookSpec,
    reason: &str,
) -> Result<Option<String>, ApiError> {
    let ours = Kind::EVENT
        .within(&spec.namespace)
        .labelled("app.kubernetes.io/managed-by=certkeel".into());
    let matching = |event: Value| {
        let is_match =
            event["reason"] == reason && event["involvedObject"]["name"] == spec.owner.name();
        is_match.then(|| {
            (
                event["lastTimestamp"].text().to_owned(),
                event["message"].text().to_owned(),
            )
        })
    };
    Ok(api
        .list(&ours, matching)
        .await?
        .into_iter()
        .max()
        .map(|(_, message)| message))
}
