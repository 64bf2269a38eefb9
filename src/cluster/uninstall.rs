//! The writes of `certkeel uninstall`.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use serde_json::{Map, Value, json};

use super::{api::Api, leases::read, write};
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        labels::MANAGED_BY,
        meta::{Meta, OnlyMeta, base64},
        pod::PodInfo,
        snapshot::{Ca, CaList, CaSecret, Origin, Unwritable},
        view::View,
    },
    pki::{Key, Pair},
    plan::rotation::action::Write,
    settings::WebhookSpec,
};

/// What `inject` and the chart add, rights first: the policy must not go while the rights that it narrows are there.
const ACCESS: [Kind; 6] = [
    Kind::of::<RoleBinding>(),
    Kind::of::<ClusterRoleBinding>().cluster_wide(),
    Kind::of::<Role>(),
    Kind::of::<ClusterRole>().cluster_wide(),
    Kind::of::<ValidatingAdmissionPolicyBinding>().cluster_wide(),
    Kind::of::<ValidatingAdmissionPolicy>().cluster_wide(),
];

/// The leader then takes `ca` along the staged path, as if it had made it.
pub async fn offer_ca(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    store: &CaSecret,
    ca: &Pair,
) -> Result<(), ApiError> {
    let next = Some(Ca {
        cert: ca.cert().clone(),
        key: Some(ca.key().clone()),
    });
    let offer = Write::CaList {
        list: CaList {
            next,
            ..store.list.clone()
        },
        answers_request: true,
    };
    write::send(api, spec, view, &offer, Some(&store.meta.version)).await
}

/// Where cert-controller keeps it.
pub async fn hand_over_key(api: &Api, spec: &WebhookSpec, key: &Key) -> Result<(), ApiError> {
    let patch = json!({"data": {"ca.key": base64(key.to_pem().as_bytes())}});
    api.patch(&Kind::SECRET.named(&spec.namespace, &spec.secret), patch)
        .await
        .map(drop)
}

pub async fn release_services(api: &Api, spec: &WebhookSpec) -> Result<(), ApiError> {
    for name in spec.services() {
        unmark(api, &Kind::SERVICE.named(&spec.namespace, name), None).await?;
    }
    Ok(())
}

/// Returns what it has deleted. The serving Secret stays unless certkeel made it and no Pod mounts it.
pub async fn remove_all(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
) -> Result<Vec<ObjectRef>, ApiError> {
    let WebhookSpec {
        namespace, secret, ..
    } = spec;
    let service = spec.owner.name();
    // A Pod that has ended keeps its annotations until it is deleted, which for an evicted one can be never.
    let is_concerned = |pod: &PodInfo| {
        pod.mounts(secret) || pod.reports.iter().any(|report| report.secret == *secret)
    };
    let pods = api
        .list(&Kind::POD.within(namespace), |pod: PodInfo| {
            is_concerned(&pod).then_some(pod)
        })
        .await?;
    for pod in &pods {
        unmark(api, &Kind::POD.named(namespace, &pod.name), None).await?;
    }
    let is_mounted = pods.iter().any(|pod| pod.mounts(secret) && !pod.ended);
    let (serving, owner) = (
        Kind::SECRET.named(namespace, secret),
        view.owner_reference.as_ref().map(|owner| &owner.uid),
    );
    let is_made_by_us = view.snapshot.origin() == Origin::Issued
        && view
            .snapshot
            .serving
            .get()
            .is_some_and(|it| it.meta.owners.iter().any(|other| Some(&other.uid) == owner));
    let mut doomed = Vec::new();
    if is_made_by_us && !is_mounted {
        doomed.push(serving);
    } else {
        unmark(api, &serving, owner).await?;
    }
    if view
        .snapshot
        .ca_secret
        .get()
        .is_some_and(|store| !matches!(store.meta.unwritable, Some(Unwritable::Unrelated)))
    {
        doomed.push(Kind::SECRET.named(namespace, &spec.ca_secret_name()));
    }
    doomed.extend(
        ACCESS.map(|kind| kind.named(namespace, &format!("certkeel.{namespace}.{service}"))),
    );
    // The Lease goes last, since a second attempt learns the flags from it.
    let lease = Kind::LEASE.named(namespace, secret);
    doomed.extend(
        read(api, &lease)
            .await?
            .and_then(|found| found.flags())
            .map(|_| lease),
    );
    let mut deleted = Vec::new();
    for object in doomed {
        if api.delete(&object).await? {
            deleted.push(object);
        }
    }
    Ok(deleted)
}

/// Takes off our labels and annotations, and the owner with that `uid`.
async fn unmark(api: &Api, object: &ObjectRef, owner: Option<&String>) -> Result<(), ApiError> {
    let Some(OnlyMeta { metadata }) = api.get(object).await? else {
        return Ok(());
    };
    let Meta {
        labels,
        annotations,
        owner_references,
        ..
    } = &metadata;
    let removals = |marks: &std::collections::BTreeMap<String, String>| -> Map<String, Value> {
        let ours = marks.iter().filter(|(key, value)| {
            key.starts_with("certkeel.io/") || *key == MANAGED_BY && *value == "certkeel"
        });
        ours.map(|(key, _)| (key.clone(), Value::Null)).collect()
    };
    let mut patch =
        json!({"metadata": {"labels": removals(labels), "annotations": removals(annotations)}});
    if owner.is_some() {
        let others: Vec<_> = owner_references
            .iter()
            .filter(|other| Some(&other.uid) != owner)
            .collect();
        patch["metadata"]["ownerReferences"] = json!(others);
    }
    match api.patch(object, patch).await {
        Err(fault) if !fault.is_stale_read() => Err(fault),
        _ => Ok(()),
    }
}
