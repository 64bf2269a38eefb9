//! Decides which existing object needs a change to its owner references or labels.
//!
//! The Service becomes an owner of the Secrets and the Lease that existed before it, so that the
//! garbage collector deletes them with it. Also, release `da3bfa1` overwrote the `managed-by` label
//! on Secrets that a chart had created, and those Secrets get their label back.
//!
//! Under the controller, the Service stops owning a Secret that has gained someone else's data.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        labels::MANAGED_BY,
        meta::ResourceVersion,
        pending_write::PendingWrite,
        problem::{Cause, Problem},
        snapshot::{ManagedObject, Origin, Unwritable, object_ref},
        view::View,
    },
    settings::WebhookSpec,
};

/// The next patch that is due, if any. It applies only to the version that `view` shows.
pub fn next_write(view: &View, spec: &WebhookSpec) -> Option<PendingWrite> {
    remove_owner(view, spec)
        .or_else(|| restore_label(view, spec))
        .or_else(|| add_owner(view, spec))
}

/// The problem to report if `write` is refused. Only one that removes the owner matters.
pub fn problem_if_refused(
    write: &PendingWrite,
    view: &View,
    spec: &WebhookSpec,
    error: &ApiError,
) -> Option<Problem> {
    if remove_owner(view, spec)?.object != write.object {
        return None;
    }
    let name = &write.object.name;
    let message = format!(
        "Secret {name} holds someone else's data, and would be deleted with its Service: remove \
         its ownerReferences. certkeel may not ({error})"
    );
    Some(Problem::new(
        Cause::SecretNotWritable,
        format!("owner of {name}"),
        message,
    ))
}

/// Whoever may delete the Service must not thereby delete what someone else has put in its Secret.
fn remove_owner(view: &View, spec: &WebhookSpec) -> Option<PendingWrite> {
    if !spec.rules().needs_consent {
        return None;
    }
    let service = view.owner_reference.as_ref()?;
    for object in [ManagedObject::ServingSecret, ManagedObject::CaSecret] {
        let Some(secret) = view.secret(&object) else {
            continue;
        };
        let metadata = &secret.metadata;
        let mut owners = metadata.owner_references.to_vec();
        owners.retain(|owner| owner.uid != service.uid);
        let is_owned = owners.len() < metadata.owner_references.len();
        if is_owned
            && metadata.unknown_format("Secret").is_none()
            && secret.key_of_another_writer().is_some()
        {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "ownerReferences": owners}});
            return Some(PendingWrite::patch(object_ref(&object, spec), patch));
        }
    }
    None
}

fn restore_label(view: &View, spec: &WebhookSpec) -> Option<PendingWrite> {
    if spec.signer.is_other_issuer() {
        return None;
    }
    for object in [ManagedObject::ServingSecret, ManagedObject::CaSecret] {
        let Some(secret) = view.secret(&object) else {
            continue;
        };
        if secret.metadata.unknown_format("Secret").is_some() {
            continue;
        }
        if let Some(label) = &secret.label_rights.give_back {
            let patch = json!({"metadata": {
                "resourceVersion": secret.metadata.resource_version,
                "labels": {MANAGED_BY: label},
            }});
            return Some(PendingWrite::patch(object_ref(&object, spec), patch));
        }
    }
    None
}

fn add_owner(view: &View, spec: &WebhookSpec) -> Option<PendingWrite> {
    // Deleting a Service must not delete a Secret that the controller did not create.
    if !spec.rules().claims_existing_secrets {
        return None;
    }
    let service = view.service.get()?;
    if service.is_terminating() {
        return None;
    }
    let owner = service.as_owner();
    let dependent = dependents(view, spec)
        .into_iter()
        .find(|dependent| !dependent.is_owned_by(&owner))?;

    // A merge patch replaces the whole list, so it has to repeat the other owners.
    let mut owners = dependent.owners.to_vec();
    owners.push(owner);
    let patch = json!({"metadata": {
        "resourceVersion": dependent.version,
        "ownerReferences": owners,
    }});
    Some(PendingWrite::patch(dependent.object, patch))
}

/// An existing object that should be deleted with the Service.
struct Dependent<'a> {
    object: ObjectRef,
    version: &'a ResourceVersion,
    owners: &'a [OwnerReference],
}

impl Dependent<'_> {
    fn is_owned_by(&self, owner: &OwnerReference) -> bool {
        self.owners.iter().any(|present| present.uid == owner.uid)
    }
}

fn dependents<'a>(view: &'a View, spec: &WebhookSpec) -> Vec<Dependent<'a>> {
    let mut dependents = Vec::new();
    for secret in secrets_with_our_data(view, spec) {
        let Some(meta) = view.snapshot.secret_meta(&secret) else {
            continue;
        };
        if matches!(meta.unwritable, Some(Unwritable::LaterFormat(_))) {
            continue;
        }
        dependents.push(Dependent {
            object: object_ref(&secret, spec),
            version: &meta.version,
            owners: &meta.owners,
        });
    }
    if let Some(lease) = view.lease.get() {
        dependents.push(Dependent {
            object: Kind::LEASE.named(&spec.namespace, &lease.metadata.name),
            version: &lease.metadata.resource_version,
            owners: &lease.metadata.owner_references,
        });
    }
    dependents
}

fn secrets_with_our_data(view: &View, spec: &WebhookSpec) -> Vec<ManagedObject> {
    let mut secrets = Vec::new();
    if view.snapshot.origin() != Origin::Foreign && !spec.signer.is_other_issuer() {
        secrets.push(ManagedObject::ServingSecret);
    }
    if let Some(ca_secret) = view.snapshot.ca_secret.get()
        && ca_secret.list.all().next().is_some()
    {
        secrets.push(ManagedObject::CaSecret);
    }
    secrets
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::Value;

    use super::*;
    use crate::model::known::Known;

    fn with_metadata<T: DeserializeOwned>(metadata: Value) -> Known<T> {
        let json = json!({"metadata": metadata, "spec": {}}).to_string();
        Some(serde_json::from_str::<T>(&json).unwrap()).into()
    }

    fn owner(name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": name})
    }

    #[test]
    fn the_service_joins_the_other_owners_once() {
        let spec = WebhookSpec::new("ns", "webhook");
        let mut view = View::default();
        view.service = with_metadata(json!({"name": "webhook", "uid": "webhook"}));
        view.lease = with_metadata(
            json!({"name": "lease", "resourceVersion": "7", "ownerReferences": [owner("other")]}),
        );
        let patch = json!({"metadata": {
            "resourceVersion": "7",
            "ownerReferences": [owner("other"), view.service.get().unwrap().as_owner()],
        }});
        let expected = PendingWrite::patch(Kind::LEASE.named("ns", "lease"), patch);
        assert_eq!(next_write(&view, &spec), Some(expected));

        view.lease = with_metadata(json!({"name": "lease", "ownerReferences": [owner("webhook")]}));
        assert_eq!(next_write(&view, &spec), None);
    }

    #[test]
    fn a_secret_of_a_chart_gets_its_label_back() {
        let spec = WebhookSpec::new("ns", "webhook");
        let mut view = View::default();
        view.ca_secret = with_metadata(json!({
            "resourceVersion": "7",
            "labels": {MANAGED_BY: "certkeel"},
            "annotations": {"meta.helm.sh/release-name": "chart"},
        }));
        let patch = json!({"metadata": {"resourceVersion": "7", "labels": {MANAGED_BY: "Helm"}}});
        let expected = PendingWrite::patch(object_ref(&ManagedObject::CaSecret, &spec), patch);
        assert_eq!(next_write(&view, &spec), Some(expected));
    }
}
