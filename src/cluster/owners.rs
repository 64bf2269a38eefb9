//! Makes the Service the owner of objects that were there before it, so that an uninstall removes them.
//!
//! It also gives back a label that the first release took from a chart's Secret.

use serde_json::{Value, json};

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        labels::MANAGED_BY,
        snapshot::{ManagedObject, Origin, Unwritable, object_ref},
        view::View,
    },
    settings::WebhookSpec,
};

/// An object of ours, with the patch that its metadata needs.
pub struct Unowned {
    pub object: ObjectRef,
    patch: Value,
}

pub fn first_unowned(view: &View, spec: &WebhookSpec) -> Option<Unowned> {
    for object in [ManagedObject::ServingSecret, ManagedObject::CaSecret] {
        if let Some(secret) = view
            .secret(&object)
            .filter(|secret| secret.metadata.unknown_format("").is_none())
            && let Some(value) = &secret.label_rights.give_back
            && !spec.signer.is_other_issuer()
        {
            let patch = json!({"resourceVersion": secret.metadata.resource_version, "labels": {MANAGED_BY: value}});
            return Some(Unowned {
                object: object_ref(&object, spec),
                patch,
            });
        }
    }
    // Deleting a Service must not take along a Secret that the controller did not create.
    if !spec.rules().claims_existing_secrets {
        return None;
    }
    let owner = view
        .service
        .get()
        .filter(|service| !service.is_terminating())?
        .as_owner();
    let mut secrets = Vec::new();
    if view.snapshot.origin() != Origin::Foreign && !spec.signer.is_other_issuer() {
        secrets.push(ManagedObject::ServingSecret);
    }
    if view
        .snapshot
        .ca_secret
        .get()
        .is_some_and(|secret| secret.list.all().next().is_some())
    {
        secrets.push(ManagedObject::CaSecret);
    }
    let mut ours = Vec::new();
    for secret in secrets {
        let stored = view
            .snapshot
            .secret_meta(&secret)
            .filter(|it| !matches!(it.unwritable, Some(Unwritable::LaterFormat(_))));
        ours.extend(
            stored.map(|stored| (object_ref(&secret, spec), &stored.version, &stored.owners)),
        );
    }
    if let Some(lease) = view.lease.get().map(|lease| &lease.metadata) {
        ours.push((
            Kind::LEASE.named(&spec.namespace, &lease.name),
            &lease.resource_version,
            &lease.owner_references,
        ));
    }
    let (object, version, owners) = ours
        .into_iter()
        .find(|(.., owners)| owners.iter().all(|present| present.uid != owner.uid))?;
    let owners: Vec<_> = owners.iter().chain([&owner]).collect();
    Some(Unowned {
        object,
        patch: json!({"resourceVersion": version, "ownerReferences": owners}),
    })
}

impl Unowned {
    pub async fn mend(&self, api: &Api) -> Result<(), ApiError> {
        api.patch(&self.object, json!({"metadata": self.patch}))
            .await
            .map(drop)
    }
}
