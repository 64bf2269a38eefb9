//! A single write that needs no plan: it is right whenever its object is still as it was seen.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    api::Api,
    events,
    events::NewEvent,
    kind::{Kind, ObjectRef},
    resource::CertManagerObject,
    targets,
};
use crate::{api_error::ApiError, model::snapshot::ResourceVersion, pki::Cert, settings::TargetId};

#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub object: ObjectRef,
    request: Request,
}

#[derive(Clone, Debug, PartialEq)]
enum Request {
    Create(Value),
    Patch(Value),
    PatchStatus(Value),
    Warn {
        subject: Value,
        reason: String,
        message: String,
        once_for: String,
    },
}

impl PendingWrite {
    pub fn create(kind: Kind, name: &str, object: Value) -> Self {
        Self {
            object: kind.named("", name),
            request: Request::Create(object),
        }
    }

    /// A null in `status` removes a field.
    pub fn status(kind: Kind, resource: &CertManagerObject, status: Value) -> Self {
        let metadata = &resource.metadata;
        let patch =
            json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status});
        Self {
            object: kind.named(&metadata.namespace, &metadata.name),
            request: Request::PatchStatus(patch),
        }
    }

    pub fn bundles(
        id: &TargetId,
        version: &ResourceVersion,
        entries: &[(usize, Vec<Cert>)],
    ) -> Self {
        let patch = targets::patch(id.kind, version, entries);
        Self {
            object: Kind::from(id.kind).named("", &id.name),
            request: Request::Patch(patch),
        }
    }

    /// One Warning Event for each generation of the object, however many leaders see it.
    pub fn warning(kind: Kind, resource: &CertManagerObject, reason: &str, message: &str) -> Self {
        let metadata = &resource.metadata;
        let request = Request::Warn {
            subject: resource.as_reference(kind),
            reason: reason.into(),
            message: message.into(),
            once_for: format!(
                "{}-{}",
                metadata.uid.split('-').next().unwrap_or_default(),
                metadata.generation
            ),
        };
        Self {
            object: Kind::EVENT.named(&metadata.namespace, &metadata.name),
            request,
        }
    }

    pub fn patch(object: ObjectRef, patch: Value) -> Self {
        Self {
            object,
            request: Request::Patch(patch),
        }
    }

    pub async fn send(self, api: &Api) -> Result<(), ApiError> {
        let ObjectRef {
            kind, namespace, ..
        } = &self.object;
        let created = match self.request {
            Request::Patch(patch) => return api.patch(&self.object, patch).await.map(drop),
            Request::PatchStatus(patch) => {
                return api
                    .patch_part(&self.object, "/status", patch)
                    .await
                    .map(drop);
            }
            Request::Create(object) => object,
            Request::Warn {
                subject,
                reason,
                message,
                once_for,
            } => events::event(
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
