//! From a planned write to a conditional request.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{api::Api, events, events::NewEvent};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        kind::{Kind, ObjectRef},
        labels::MANAGED_BY,
        meta,
        pending_write::{PendingWrite, Request},
        secret::{GENERATION, Marks, REVISION, ROTATE, Rotation, Secret, SecretUpdate},
        snapshot::{CaRequest, ManagedObject, ResourceVersion, object_ref},
        target_object,
        view::View,
        workload::{RESTARTED_FOR, WorkloadId},
    },
    plan::rotation::action::Write,
    settings::{CertificateSpec, KeyNames, WebhookSpec},
};

/// Makes the write, on the condition that its object is still at the version that it `replaces`.
pub async fn send(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    write: &Write,
    replaces: Option<&ResourceVersion>,
) -> Result<(), ApiError> {
    let copies = view
        .snapshot
        .serving
        .get()
        .map(|secret| secret.copies.clone())
        .unwrap_or_default();
    let (object, mut contents) = match write {
        Write::Bundles { target, entries } => {
            let version = replaces
                .ok_or_else(|| ApiError::new(ApiErrorKind::NotFound, "the target is gone"))?;
            let patch = target_object::patch(target.kind, version, entries);
            return api
                .patch(
                    &object_ref(&ManagedObject::Target(target.clone()), spec),
                    patch,
                )
                .await
                .map(drop);
        }
        Write::CaList {
            list,
            answers_request,
        } => (
            ManagedObject::CaSecret,
            SecretUpdate::store(list, *answers_request),
        ),
        Write::Leaf { pair, cas } => (
            ManagedObject::ServingSecret,
            SecretUpdate::leaf(pair, cas, &spec.keys, &copies),
        ),
        Write::Copy { pair, cas } => (
            ManagedObject::ServingSecret,
            SecretUpdate::copy(pair, cas, &spec.keys, &copies),
        ),
        Write::Publish(cas) => (
            ManagedObject::ServingSecret,
            SecretUpdate::published(cas, &spec.keys, &copies),
        ),
        Write::Adopt(leaf) => (ManagedObject::ServingSecret, SecretUpdate::adopted(leaf)),
    };
    let place = object_ref(&object, spec);
    let (labels, owner) = match spec.owner.certificate() {
        Some(certificate) if object == ManagedObject::ServingSecret => {
            (mark(certificate, view, write, &mut contents), None)
        }
        // Deleting a Certificate leaves its Secret, and takes the CA Secret along.
        Some(certificate) => {
            let CertificateSpec { name, uid, .. } = certificate;
            let owner = json!({"apiVersion": Kind::CERTIFICATE.api_version, "kind": "Certificate", "name": name, "uid": uid});
            (json!({MANAGED_BY: "certkeel"}), Some(owner))
        }
        None => (
            labels_for_service(spec, view, &object),
            view.owner_reference.as_ref().map(|owner| json!(owner)),
        ),
    };
    let mut secret =
        json!({"metadata": meta::ours(&place.name, labels, replaces, owner.as_ref()), "data": {}});
    // In a new object, a null would become an empty value.
    let is_wanted = |(_, value): &(String, Value)| replaces.is_some() || !value.is_null();
    for (key, value) in contents.annotations.into_iter().filter(is_wanted) {
        secret["metadata"]["annotations"][key] = value;
    }
    for (key, value) in contents.data.into_iter().filter(is_wanted) {
        secret["data"][key] = value;
    }
    if replaces.is_some() {
        return api.patch(&place, secret).await.map(drop);
    }
    let usual = KeyNames::default();
    let is_tls = object == ManagedObject::ServingSecret
        && spec.keys.cert == usual.cert
        && spec.keys.key == usual.key;
    secret["type"] = if is_tls {
        "kubernetes.io/tls"
    } else {
        "Opaque"
    }
    .into();
    api.create::<IgnoredAny>(Kind::SECRET, &spec.namespace, secret)
        .await
        .map(drop)
}

fn labels_for_service(spec: &WebhookSpec, view: &View, object: &ManagedObject) -> Value {
    // A Service that is only lent the Secret leaves it to the one that it was made for.
    let lent = view
        .secret(&ManagedObject::ServingSecret)
        .filter(|secret| spec.runner.is_controller() && secret.lists(spec.owner.name()));
    let made_for = lent
        .and_then(|secret| secret.made_for())
        .unwrap_or(spec.owner.name());
    view.secret(object)
        .map(|secret| secret.label_rights.clone())
        .unwrap_or_default()
        .labels_to_set(made_for)
}

/// Adds the annotations that describe a Certificate's leaf to the write that brings it. Returns the labels.
fn mark(
    certificate: &CertificateSpec,
    view: &View,
    write: &Write,
    contents: &mut SecretUpdate,
) -> Value {
    let secret = view.secret(&ManagedObject::ServingSecret);
    let leaf = match write {
        Write::Leaf { pair, .. } => {
            let last = secret
                .map_or(0, Secret::revision)
                .max(view.certificate.as_ref().map_or(0, |it| it.revision()));
            contents
                .annotations
                .insert(REVISION.into(), last.saturating_add(1).to_string().into());
            contents.annotations.insert(GENERATION.into(), Value::Null);
            pair.cert()
        }
        Write::Adopt(leaf) => {
            contents
                .annotations
                .insert(GENERATION.into(), certificate.generation.to_string().into());
            let name = secret.and_then(Secret::certificate_name);
            // Its issuer's name must stay until it is known whether `issuerRef` has changed.
            if name == Some(&certificate.name) {
                return json!({});
            }
            leaf
        }
        _ => return json!({}),
    };
    let marks = Marks::missing_from(secret, certificate, leaf);
    contents.annotations.extend(marks.annotations);
    marks.labels.into()
}

/// Leaves the request on the Secret that it concerns, if that is still at `version`.
pub async fn request_rotation(
    api: &Api,
    spec: &WebhookSpec,
    rotation: Rotation,
    version: &ResourceVersion,
) -> Result<(), ApiError> {
    let word = match rotation {
        Rotation::Leaf => "leaf",
        Rotation::Ca(CaRequest::Staged) => "ca",
        Rotation::Ca(CaRequest::Forced) => "ca-force",
    };
    // The time makes each request a change, also when one is pending.
    let annotations = json!({ROTATE: format!("{word} {}", jiff::Timestamp::now())});
    let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
    api.patch(&object_ref(&rotation.object(), spec), patch)
        .await
        .map(drop)
}

/// Rolls the workload, unless its template has this mark already.
pub async fn restart(
    api: &Api,
    namespace: &str,
    id: &WorkloadId,
    mark: &str,
) -> Result<(), ApiError> {
    let patch = json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_FOR: mark}}}}});
    api.patch(&id.kind.named(namespace, &id.name), patch)
        .await
        .map(drop)
}

impl PendingWrite {
    pub async fn send(self, api: &Api) -> Result<(), ApiError> {
        let ObjectRef {
            kind, namespace, ..
        } = &self.object;
        let created = match self.request {
            Request::Patch(patch) => return api.patch(&self.object, patch).await.map(drop),
            Request::PatchStatus(patch) => {
                return api
                    .patch_status(&self.object, patch)
                    .await
                    .map(drop);
            }
            Request::Create(object) => object,
            Request::Warn {
                subject,
                reason,
                message,
                once_for,
            } => events::event_json(
                api,
                &subject,
                None,
                NewEvent {
                    reason,
                    message,
                    warning: true,
                    once_for: Some(once_for),
                },
            ),
        };
        api.create::<IgnoredAny>(*kind, namespace, created)
            .await
            .map(drop)
    }
}
