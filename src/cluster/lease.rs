//! The stored form of the Lease, which client-go can read and contest.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, Kind,
    meta::{self, Meta, Object},
    watch::{Update, follow},
};
use crate::{
    Settings,
    clock::{Unix, parse_rfc3339},
    plan::{Fault, Version},
    settings::Flags,
};

/// The leader's flags as a JSON object, from which the other commands learn the rest.
pub const SETTINGS: &str = "certkeel.io/settings";
/// The leader's conditions and problems as JSON.
pub const REPORT: &str = "certkeel.io/report";

#[derive(Debug, Deserialize)]
pub struct Lease {
    pub metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i64>,
    renew_time: Option<String>,
    lease_transitions: Option<i32>,
}

/// One write that takes or renews the Lease.
pub struct Claim<'a> {
    pub identity: &'a str,
    pub term: Duration,
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<&'a Version>,
    /// The new count of transitions, if the holder changes.
    pub transitions: Option<i32>,
    pub annotations: BTreeMap<&'static str, String>,
    pub owner: Option<&'a Value>,
}

impl Lease {
    pub fn holder(&self) -> Option<&str> {
        self.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    pub fn flags(&self) -> Option<Flags> {
        serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()
    }

    pub fn term(&self) -> Duration {
        Duration::from_secs(self.spec.lease_duration_seconds.unwrap_or(15).clamp(1, i32::MAX.into()).unsigned_abs())
    }

    pub fn transitions(&self) -> i32 {
        self.spec.lease_transitions.unwrap_or(0)
    }

    /// For display only: elections never trust another machine's timestamp.
    pub fn renewed(&self) -> Option<Unix> {
        parse_rfc3339(self.spec.renew_time.as_ref()?)
    }
}

impl Claim<'_> {
    pub async fn send(self, api: &Api, settings: &Settings) -> Result<Version, Fault> {
        let now = timestamp(api);
        let mut spec =
            json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.term.as_secs(), "renewTime": now});
        if let Some(transitions) = self.transitions {
            (spec["acquireTime"], spec["leaseTransitions"]) = (now.into(), transitions.into());
        }
        let mut metadata = meta::ours(&settings.secret, &settings.service, self.version, self.owner);
        self.annotations.into_iter().for_each(|(key, text)| metadata["annotations"][key] = text.into());
        let lease = json!({"metadata": metadata, "spec": spec});
        match self.version {
            Some(_) => api.patch(Kind::LEASE, &settings.secret, lease).await,
            None => Ok(api.create::<Lease>(Kind::LEASE, lease).await?.metadata.resource_version),
        }
    }
}

/// Gives the Lease up, if `identity` still holds it. The test stands in for a version, since a renewal may be in flight.
pub async fn release(api: &Api, name: &str, identity: &str, report: Option<&String>) -> Result<(), Fault> {
    let mut steps = vec![
        json!({"op": "test", "path": "/spec/holderIdentity", "value": identity}),
        json!({"op": "replace", "path": "/spec/holderIdentity", "value": ""}),
        json!({"op": "add", "path": "/spec/renewTime", "value": timestamp(api)}),
    ];
    let path = format!("/metadata/annotations/{}", REPORT.replace('/', "~1"));
    steps.extend(report.map(|report| json!({"op": "add", "path": path, "value": report})));
    api.patch(Kind::LEASE, name, steps.into()).await.map(drop)
}

/// The flags that the leader of a Service has published, if there is one.
pub async fn published(api: &Api, service: &str) -> Result<Option<Flags>, Fault> {
    let leases = api.list::<Lease>(Kind::LEASE, &of_service(service)).await?;
    Ok(leases.iter().max_by_key(|lease| lease.renewed()).and_then(Lease::flags))
}

/// Waits until a leader of the Service publishes other flags than `known`.
pub async fn republished(api: &Api, service: &str, known: Option<&Flags>) {
    let differs = tokio::sync::Notify::new();
    let mut report = |update: Update<Lease>| {
        let newest = match update {
            Update::Reset(leases) => leases.into_iter().max_by_key(Lease::renewed),
            Update::Put(lease) => Some(lease),
            _ => None,
        };
        if newest.and_then(|lease| lease.flags()).is_some_and(|flags| Some(&flags) != known) {
            differs.notify_one();
        }
    };
    let query = of_service(service);
    tokio::select! {
        () = follow(api, Kind::LEASE, &query, &mut report) => {}
        () = differs.notified() => {}
    }
}

fn of_service(service: &str) -> String {
    super::by_labels([(&"certkeel.io/service".into(), &service.into())])
}

fn timestamp(api: &Api) -> String {
    format!("{:.6}", jiff::Timestamp::from_millisecond(api.clock.millis()).unwrap_or_default())
}

impl Object for Lease {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}
