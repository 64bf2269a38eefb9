//! The Lease of an election, and what the leader publishes in its annotations.
//!
//! It is an ordinary Lease, which client-go's leader election can read and contend for.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "cli")]
use super::{kind::Query, labels};
use super::{
    kind::{Kind, ObjectRef},
    meta::Meta,
    watched::Watched,
};
#[cfg(feature = "cli")]
use crate::clock::{NextWake, Unix, parse_rfc3339, seconds};
use crate::settings::{Flags, Runner, WebhookSpec};

/// An annotation with the leader's flags as a JSON object. The other commands read it, so that they
/// need only the Service's name.
pub const SETTINGS: &str = "certkeel.io/settings";
/// An annotation with the leader's report as JSON.
pub const REPORT: &str = "certkeel.io/report";

/// Where the controller is installed unless the user names another namespace.
#[cfg(feature = "cli")]
pub const CONTROLLER_NAMESPACE: &str = "certkeel-system";
/// The name of the controller's Lease.
pub const CONTROLLER: &str = "certkeel-controller";
/// The name of the Lease of a controller with `--read-only`, and of the objects of its install.
#[cfg(feature = "cli")]
pub const READ_ONLY_CONTROLLER: &str = "certkeel-monitor";
/// The name of cert-manager's Lease, which may be in any namespace.
#[cfg(feature = "cli")]
pub const CERT_MANAGER: &str = "cert-manager-controller";

/// The duration of a Lease that states none.
const DEFAULT_DURATION_SECONDS: i64 = 15;

/// A parsed Lease.
#[derive(Debug, Deserialize)]
pub struct Lease {
    pub metadata: Meta,
    #[serde(default)]
    spec: LeaseSpecJson,
}

/// A Lease that this process watches but does not contend for. A plain renewal notifies nobody.
#[cfg(feature = "cli")]
#[derive(Deserialize)]
pub struct ObservedLease(pub Lease);

/// What a leader puts in the Lease for others to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublishedStatus {
    /// The name of the Service, for the Lease's label.
    pub service: String,
    pub flags: Flags,
    /// The report as JSON.
    pub report: Option<String>,
    /// The owner reference for the Lease.
    pub owner: Option<Value>,
}

impl Lease {
    /// The identity of the holder, or `None` if the Lease has been released.
    pub fn holder(&self) -> Option<&str> {
        self.spec
            .holder_identity
            .as_deref()
            .filter(|holder| !holder.is_empty())
    }

    /// The flags that the leader has published.
    pub fn flags(&self) -> Option<Flags> {
        serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()
    }

    /// The settings that the leader runs with.
    pub fn spec(&self) -> Option<WebhookSpec> {
        let spec = WebhookSpec::from_flags(&self.flags()?).ok()?;
        Some(WebhookSpec {
            namespace: self.metadata.namespace.clone(),
            ..spec
        })
    }

    /// Its `leaseDurationSeconds`, limited to positive values of that field's type.
    pub fn duration(&self) -> Duration {
        let stated = self.spec.lease_duration_seconds;
        let seconds = stated.unwrap_or(DEFAULT_DURATION_SECONDS);
        Duration::from_secs(seconds.clamp(1, i32::MAX.into()).unsigned_abs())
    }

    /// How often the holder has changed.
    pub fn transitions(&self) -> i32 {
        self.spec.lease_transitions.unwrap_or(0)
    }

    /// Whether it has a holder that renewed it within twice its duration. This compares the clocks
    /// of two machines, so it is only a hint for a caller that has not watched the Lease.
    #[cfg(feature = "cli")]
    pub fn seems_held(&self, now: Unix) -> bool {
        let is_recent = |renewed: Unix| now - renewed <= 2 * seconds(self.duration());
        self.holder().is_some() && self.renewed().is_some_and(is_recent)
    }

    /// Whether its holder has renewed it in time, or has only just released it. Like
    /// [`seems_held`](Self::seems_held), this compares two clocks.
    #[cfg(feature = "cli")]
    pub fn is_renewed(&self, next_wake: &mut NextWake) -> bool {
        /// The seconds by which a renewal may be late, or its holder's clock wrong.
        const GRACE_SECONDS: i64 = 5;
        let expiry = self
            .renewed()
            .map(|renewed| renewed + seconds(self.duration()) + GRACE_SECONDS);
        expiry.is_some_and(|expiry| !next_wake.has_reached(expiry))
    }

    /// Its `renewTime`. This comes from the holder's clock, so an election must not depend on it.
    #[cfg(feature = "cli")]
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

/// The flags in the Lease that was renewed last. A Service has several Leases after a change of
/// `--secret`.
#[cfg(feature = "cli")]
pub fn newest_flags<'a>(leases: impl IntoIterator<Item = &'a Lease>) -> Option<Flags> {
    let newest = leases.into_iter().max_by_key(|lease| lease.renewed())?;
    newest.flags()
}

/// Selects the Leases that carry this Service's label.
#[cfg(feature = "cli")]
pub fn of_service(namespace: &str, service: &str) -> Query {
    Kind::LEASE
        .within(namespace)
        .labelled(format!("{}={service}", labels::SERVICE))
}

impl Watched for Lease {}

#[cfg(feature = "cli")]
impl Watched for ObservedLease {
    fn after(mut self, _: Option<&Self>, _: Duration) -> Self {
        self.0
            .metadata
            .keep_only(|key| [SETTINGS, labels::SERVICE].contains(&key));
        self
    }

    fn is_news(&self, before: &Self) -> bool {
        let Self(lease) = self;
        let Self(before) = before;
        let renewed_at = lease.renewed().unwrap_or_default();
        let had_expired = !before.seems_held(renewed_at);
        had_expired || lease.holder() != before.holder() || lease.flags() != before.flags()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpecJson {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<i64>,
    renew_time: Option<String>,
    lease_transitions: Option<i32>,
}
