//! A single write that needs no plan: it is right whenever its object is still as it was seen.

use serde_json::{Value, json};

use super::{
    cert_manager::CertManagerObject,
    kind::{Kind, ObjectRef},
    snapshot::ResourceVersion,
    target_object,
};
use crate::{pki::Cert, settings::TargetId};

#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub object: ObjectRef,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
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
        let patch = target_object::patch(id.kind, version, entries);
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
}
