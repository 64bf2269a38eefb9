//! Sends the writes that [`crate::plan`] asks for.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    api::Api,
    events::{self, NewEvent},
};
#[cfg(feature = "cli")]
use crate::model::{secret::Rotation, snapshot::object_ref};
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        meta::ResourceVersion,
        pending_write::{PendingWrite, Request},
        view::View,
        workload::WorkloadId,
    },
    plan::{
        rotation::action::Write,
        writes::{self, WriteRequest},
    },
    settings::WebhookSpec,
};

/// Makes the write, on the condition that its object is still at the version `replaces`.
pub async fn send(
    api: &Api,
    spec: &WebhookSpec,
    view: &View,
    write: &Write,
    replaces: Option<&ResourceVersion>,
) -> Result<(), ApiError> {
    match writes::request_for(spec, view, write, replaces)? {
        WriteRequest::Patch { object, patch } => {
            api.patch(&object, patch).await?;
        }
        WriteRequest::CreateSecret(secret) => {
            api.create::<IgnoredAny>(Kind::SECRET, &spec.namespace, secret)
                .await?;
        }
    }
    Ok(())
}

/// Makes a single write that belongs to no rotation plan.
pub async fn send_pending(api: &Api, write: &PendingWrite) -> Result<(), ApiError> {
    match write.request.clone() {
        Request::Patch(patch) => {
            api.patch(&write.object, patch).await?;
        }
        Request::PatchStatus(patch) => {
            api.patch_status(&write.object, patch).await?;
        }
        Request::Create(body) => create(api, &write.object, body).await?,
        Request::Warn {
            subject,
            reason,
            message,
            once_for,
        } => {
            let event = NewEvent {
                reason,
                message,
                warning: true,
                once_for: Some(once_for),
            };
            let body = events::event_json(api, &subject, None, event);
            create(api, &write.object, body).await?;
        }
    }
    Ok(())
}

/// Asks the leader for a rotation, if the Secret that it concerns is still at `version`.
#[cfg(feature = "cli")]
pub async fn request_rotation(
    api: &Api,
    spec: &WebhookSpec,
    rotation: Rotation,
    version: &ResourceVersion,
) -> Result<(), ApiError> {
    let secret = object_ref(&rotation.object(), spec);
    let patch = writes::rotation_patch(rotation, version, jiff::Timestamp::now());
    api.patch(&secret, patch).await?;
    Ok(())
}

/// Starts a rollout of the workload, unless its Pod template has `mark` already.
pub async fn restart(
    api: &Api,
    namespace: &str,
    id: &WorkloadId,
    mark: &str,
) -> Result<(), ApiError> {
    let workload = id.kind.named(namespace, &id.name);
    api.patch(&workload, writes::restart_patch(mark)).await?;
    Ok(())
}

async fn create(api: &Api, object: &ObjectRef, body: Value) -> Result<(), ApiError> {
    api.create::<IgnoredAny>(object.kind, &object.namespace, body)
        .await?;
    Ok(())
}
