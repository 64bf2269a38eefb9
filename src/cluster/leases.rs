//! Reading and writing Leases.

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        labels::LabelRights,
        lease::{Lease, PublishedStatus, REPORT, SETTINGS, newest_flags, of_service},
        meta,
        snapshot::ResourceVersion,
    },
    settings::Flags,
};
use serde_json::json;
use std::time::Duration;

/// One write that takes or renews the Lease.
pub struct LeaseUpdate<'a> {
    pub identity: &'a str,
    pub term: Duration,
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<&'a ResourceVersion>,
    /// The new count of transitions, if the holder changes.
    pub transitions: Option<i32>,
    pub posting: &'a PublishedStatus,
    /// The Lease as it was last seen.
    pub present: Option<&'a Lease>,
}

impl LeaseUpdate<'_> {
    pub async fn send(self, api: &Api, place: &ObjectRef) -> Result<ResourceVersion, ApiError> {
        let now = timestamp(api);
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.term.as_secs(), "renewTime": now});
        if let Some(transitions) = self.transitions {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] = transitions.into();
        }
        let posting = self.posting;
        let rights = match (self.version, self.present) {
            (Some(_), Some(lease)) => LabelRights::of(&lease.metadata),
            _ => LabelRights::default(),
        };
        let mut metadata = meta::ours(
            &place.name,
            rights.labels_to_set(&posting.service),
            self.version,
            posting.owner.as_ref(),
        );
        metadata["annotations"][SETTINGS] = json!(posting.flags).to_string().into();
        if let Some(report) = &posting.report {
            metadata["annotations"][REPORT] = report.as_str().into();
        }
        let lease = json!({"metadata": metadata, "spec": spec});
        match self.version {
            Some(_) => api.patch(place, lease).await,
            None => Ok(api
                .create::<Lease>(Kind::LEASE, &place.namespace, lease)
                .await?
                .metadata
                .resource_version),
        }
    }
}

pub async fn read(api: &Api, place: &ObjectRef) -> Result<Option<Lease>, ApiError> {
    api.get(place).await
}

/// Gives the Lease up, if `identity` still holds it. The test stands in for a version, since a renewal may be in flight.
pub async fn release(
    api: &Api,
    place: &ObjectRef,
    identity: &str,
    report: Option<&String>,
) -> Result<(), ApiError> {
    let mut steps = vec![
        json!({"op": "test", "path": "/spec/holderIdentity", "value": identity}),
        json!({"op": "replace", "path": "/spec/holderIdentity", "value": ""}),
        json!({"op": "add", "path": "/spec/renewTime", "value": timestamp(api)}),
    ];
    let path = format!("/metadata/annotations/{}", REPORT.replace('/', "~1"));
    steps.extend(report.map(|report| json!({"op": "add", "path": path, "value": report})));
    api.patch(place, steps.into()).await.map(drop)
}

/// The flags that the leader of a Service has published, if there is one.
pub async fn published(
    api: &Api,
    namespace: &str,
    service: &str,
) -> Result<Option<Flags>, ApiError> {
    Ok(newest_flags(
        &api.list(&of_service(namespace, service), Some::<Lease>)
            .await?,
    ))
}

fn timestamp(api: &Api) -> String {
    format!(
        "{:.6}",
        jiff::Timestamp::from_millisecond(api.transport.clock.unix_millis()).unwrap_or_default()
    )
}
