//! Sends the requests of `certkeel uninstall`. [`crate::plan::uninstall`] decides what they are.

use super::{api::Api, leases, write};
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        meta::OnlyMeta,
        pod::PodInfo,
        snapshot::{CaSecret, ManagedObject},
        view::View,
    },
    pki::{Key, Pair},
    plan::{rotation::action::Write, uninstall},
    settings::WebhookSpec,
};

/// Stores `ca` as the next CA, if the CA Secret has not changed since it was read.
pub async fn offer_ca(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    ca_secret: &CaSecret,
    ca: &Pair,
) -> Result<(), ApiError> {
    let offer = uninstall::offer_ca(ca_secret, ca);
    write::send(api, spec, view, &offer, Some(&ca_secret.meta.version)).await
}

/// Makes a write to the serving Secret, unless that has changed since `view`.
pub async fn copy_pair(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    copy: &Write,
) -> Result<(), ApiError> {
    let version = view.snapshot.version(&ManagedObject::ServingSecret);
    match write::send(api, spec, view, copy, version).await {
        Err(error) if !error.is_stale_read() => Err(error),
        _ => Ok(()),
    }
}

/// Puts the CA's key where cert-controller looks for it.
pub async fn hand_over_key(api: &Api, spec: &WebhookSpec, key: &Key) -> Result<(), ApiError> {
    let serving_secret = Kind::SECRET.named(&spec.namespace, &spec.secret);
    api.patch(&serving_secret, uninstall::ca_key_patch(key))
        .await?;
    Ok(())
}

/// Removes our labels and annotations from the webhook's Services, so that the controller stops
/// serving them.
pub async fn release_services(api: &Api, spec: &WebhookSpec) -> Result<(), ApiError> {
    for name in spec.services() {
        unmark(api, &Kind::SERVICE.named(&spec.namespace, name), None).await?;
    }
    Ok(())
}

/// Unmarks the objects that stay, and then deletes the others. Returns those that it has deleted.
pub async fn remove_all(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    holds_copy: bool,
) -> Result<Vec<ObjectRef>, ApiError> {
    let namespace = &spec.namespace;
    let if_marked = |pod: PodInfo| uninstall::needs_unmarking(&pod, spec).then_some(pod);
    let pods = api.list(&Kind::POD.within(namespace), if_marked).await?;
    for pod in &pods {
        unmark(api, &Kind::POD.named(namespace, &pod.name), None).await?;
    }

    let mut to_delete = Vec::new();
    let serving_secret = Kind::SECRET.named(namespace, &spec.secret);
    if uninstall::deletes_serving_secret(view, spec, &pods, holds_copy) {
        to_delete.push(serving_secret);
    } else {
        let owner_uid = view
            .owner_reference
            .as_ref()
            .map(|owner| owner.uid.as_str());
        unmark(api, &serving_secret, owner_uid).await?;
    }
    let lease = leases::read(api, &Kind::LEASE.named(namespace, &spec.secret)).await?;
    to_delete.extend(uninstall::other_deletions(view, spec, lease.as_ref()));

    let mut deleted = Vec::new();
    for object in to_delete {
        let existed = api.delete(&object).await?;
        if existed {
            deleted.push(object);
        }
    }
    Ok(deleted)
}

/// Removes our labels and annotations, and the owner with `owner_uid`. The object may be gone.
async fn unmark(api: &Api, object: &ObjectRef, owner_uid: Option<&str>) -> Result<(), ApiError> {
    let Some(OnlyMeta { metadata }) = api.get(object).await? else {
        return Ok(());
    };
    let patch = uninstall::unmark_patch(&metadata, owner_uid);
    match api.patch(object, patch).await {
        Err(error) if !error.is_stale_read() => Err(error),
        _ => Ok(()),
    }
}
