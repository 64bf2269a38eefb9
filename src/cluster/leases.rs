//! Reads and writes Leases. [`crate::plan::lease_writes`] decides what the writes hold.

use jiff::Timestamp;

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        lease::Lease,
        meta::ResourceVersion,
    },
    plan::lease_writes::{self, LeaseUpdate},
};
#[cfg(feature = "cli")]
use crate::{
    model::lease::{newest_flags, of_service},
    settings::Flags,
};

/// Returns `None` if there is no such Lease.
pub async fn read(api: &Api, lease: &ObjectRef) -> Result<Option<Lease>, ApiError> {
    api.get(lease).await
}

/// Takes or renews the Lease. Returns its new version.
pub async fn write(
    api: &Api,
    lease: &ObjectRef,
    update: LeaseUpdate<'_>,
) -> Result<ResourceVersion, ApiError> {
    let body = update.to_json(&lease.name, now(api));
    if update.version.is_some() {
        return api.patch(lease, body).await;
    }
    let created: Lease = api.create(Kind::LEASE, &lease.namespace, body).await?;
    Ok(created.metadata.resource_version)
}

/// Gives the Lease up and leaves a last report on it, if `identity` still holds it.
pub async fn release(
    api: &Api,
    lease: &ObjectRef,
    identity: &str,
    report: Option<&String>,
) -> Result<(), ApiError> {
    let patch = lease_writes::release_patch(identity, report, now(api));
    api.patch(lease, patch).await?;
    Ok(())
}

/// The flags that a leader has published for this Service, if any.
#[cfg(feature = "cli")]
pub async fn published(
    api: &Api,
    namespace: &str,
    service: &str,
) -> Result<Option<Flags>, ApiError> {
    let leases: Vec<Lease> = api.list(&of_service(namespace, service), Some).await?;
    Ok(newest_flags(&leases))
}

fn now(api: &Api) -> Timestamp {
    Timestamp::from_millisecond(api.transport.clock.unix_millis()).unwrap_or_default()
}
