//! A single write as a value, for the writes that need no rotation plan.

use serde_json::Value;
#[cfg(feature = "cli")]
use serde_json::json;

use super::kind::ObjectRef;
#[cfg(feature = "cli")]
use super::{cert_manager::CertManagerObject, kind::Kind, meta::ResourceVersion, target_object};
#[cfg(feature = "cli")]
use crate::{pki::Cert, settings::TargetId};

/// A write that is correct as long as its object is still as it was seen.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub object: ObjectRef,
    pub request: Request,
}

/// What to send to the API server.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Creates this object.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Create(Value),
    /// Patches the object.
    Patch(Value),
    /// Patches the `status` subresource.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    PatchStatus(Value),
    /// Creates a Warning Event.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Warn {
        /// A reference to the object that the Event is about.
        subject: Value,
        reason: String,
        message: String,
        /// Identifies the occasion, so that a repeated request creates no second Event.
        once_for: String,
    },
}

impl PendingWrite {
    /// Creates a cluster-scoped object.
    #[cfg(feature = "cli")]
    pub fn create(kind: Kind, name: &str, object: Value) -> Self {
        Self {
            object: kind.named("", name),
            request: Request::Create(object),
        }
    }

    /// Patches the status, if the resource is still at its version. A null in `status` removes a
    /// field.
    #[cfg(feature = "cli")]
    pub fn status(kind: Kind, resource: &CertManagerObject, status: Value) -> Self {
        let metadata = &resource.metadata;
        let patch = json!({
            "metadata": {"resourceVersion": metadata.resource_version},
            "status": status,
        });
        Self {
            object: kind.named(&metadata.namespace, &metadata.name),
            request: Request::PatchStatus(patch),
        }
    }

    /// Sets the bundles of the entries at these indexes, if the target is still at `version`.
    #[cfg(feature = "cli")]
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
    #[cfg(feature = "cli")]
    pub fn warning(kind: Kind, resource: &CertManagerObject, reason: &str, message: &str) -> Self {
        let metadata = &resource.metadata;
        let short_uid = metadata.uid.split('-').next().unwrap_or_default();
        let request = Request::Warn {
            subject: resource.as_reference(kind),
            reason: reason.into(),
            message: message.into(),
            once_for: format!("{short_uid}-{}", metadata.generation),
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
