//! The stored form of the Lease, which client-go can read and contest.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{
    kind::{Kind, ObjectRef, Query},
    meta::Meta,
    watched::Watched,
};
use crate::{
    clock::{Unix, parse_rfc3339, seconds},
    settings::{Flags, Runner, WebhookSpec},
};

/// The leader's flags as a JSON object, from which the other commands learn the rest.
pub const SETTINGS: &str = "certkeel.io/settings";
/// The leader's conditions and problems as JSON.
pub const REPORT: &str = "certkeel.io/report";

/// The name of the controller's Lease.
pub const CONTROLLER: &str = "certkeel-controller";
/// The name of cert-manager's, in whichever namespace.
pub const CERT_MANAGER: &str = "cert-manager-controller";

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

/// Someone else's Lease, whose plain renewals wake nobody.
#[derive(Deserialize)]
pub struct ObservedLease(pub Lease);

/// What a leader puts in the Lease for others to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublishedStatus {
    pub service: String,
    pub flags: Flags,
    /// The conditions and problems as JSON.
    pub report: Option<String>,
    pub owner: Option<Value>,
}

impl Lease {
    pub fn holder(&self) -> Option<&str> {
        self.spec
            .holder_identity
            .as_deref()
            .filter(|holder| !holder.is_empty())
    }

    pub fn flags(&self) -> Option<Flags> {
        serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()
    }

    /// The spec that its holder runs with.
    pub fn spec(&self) -> Option<WebhookSpec> {
        let spec = WebhookSpec::from_flags(&self.flags()?).ok()?;
        Some(WebhookSpec {
            namespace: self.metadata.namespace.clone(),
            ..spec
        })
    }

    pub fn term(&self) -> Duration {
        Duration::from_secs(
            self.spec
                .lease_duration_seconds
                .unwrap_or(15)
                .clamp(1, i32::MAX.into())
                .unsigned_abs(),
        )
    }

    pub fn transitions(&self) -> i32 {
        self.spec.lease_transitions.unwrap_or(0)
    }

    /// A hint, for someone who has not watched it.
    pub fn seems_held(&self, now: Unix) -> bool {
        self.holder().is_some()
            && self
                .renewed()
                .is_some_and(|renewed| now - renewed <= 2 * seconds(self.term()))
    }

    /// Elections never trust another machine's timestamp.
    pub fn renewed(&self) -> Option<Unix> {
        parse_rfc3339(self.spec.renew_time.as_ref()?)
    }
}

/// The Lease whose holder leads this webhook.
pub fn object_ref_for(spec: &WebhookSpec) -> ObjectRef {
    match &spec.runner {
        Runner::Controller(namespace) => Kind::LEASE.named(namespace, CONTROLLER),
        _ => Kind::LEASE.named(&spec.namespace, &spec.secret),
    }
}

/// A change of `--secret` leaves a Service with several Leases.
pub fn newest_flags<'a>(leases: impl IntoIterator<Item = &'a Lease>) -> Option<Flags> {
    leases
        .into_iter()
        .max_by_key(|lease| lease.renewed())?
        .flags()
}

pub fn of_service(namespace: &str, service: &str) -> Query {
    Kind::LEASE
        .within(namespace)
        .labelled(format!("certkeel.io/service={service}"))
}

impl Watched for Lease {}

impl Watched for ObservedLease {
    fn after(self, _: Option<&Self>, _: Duration) -> Self {
        Self(Lease {
            metadata: self.0.metadata.slimmed(),
            ..self.0
        })
    }

    fn is_news(&self, Self(before): &Self) -> bool {
        let had_run_out = !before.seems_held(self.0.renewed().unwrap_or_default());
        had_run_out || self.0.holder() != before.holder() || self.0.flags() != before.flags()
    }
}
