//! cert-manager's Certificate, Issuer and ClusterIssuer, as a watch delivers them.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
#[cfg(feature = "cli")]
use serde_json::json;

#[cfg(feature = "cli")]
use super::problem::{Cause, Problem};
use super::{kind::Kind, meta::Meta, watched::Watched};

/// cert-manager's API group.
pub const GROUP: &str = "cert-manager.io";

/// The reason of the `Issuing` condition that certkeel sets. It is stored, so it never changes.
pub const OWN_ISSUING_REASON: &str = "CertkeelIssuing";

/// A Certificate, an Issuer or a ClusterIssuer.
///
/// The spec and the status stay JSON, so that a wrong value in one object cannot fail the watch of
/// them all. `model::certificate` parses a Certificate's spec.
#[derive(Debug, Deserialize)]
pub struct CertManagerObject {
    pub metadata: Meta,
    #[serde(default)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

impl Kind {
    pub const CERTIFICATE: Self = Self::of_cert_manager("Certificate", "certificates");
    #[cfg(feature = "cli")]
    pub const ISSUER: Self = Self::of_cert_manager("Issuer", "issuers");
    #[cfg(feature = "cli")]
    pub const CLUSTER_ISSUER: Self =
        Self::of_cert_manager("ClusterIssuer", "clusterissuers").cluster_wide();

    /// A namespaced kind of cert-manager's API group.
    pub const fn of_cert_manager(name: &'static str, plural: &'static str) -> Self {
        Self {
            name,
            group: GROUP,
            api_version: "cert-manager.io/v1",
            plural,
            namespaced: true,
        }
    }
}

impl CertManagerObject {
    /// `status.conditions`.
    pub fn conditions(&self) -> &[Value] {
        self.status["conditions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    /// `status.revision`, which counts the issuances. It is 0 before the first.
    pub fn revision(&self) -> u64 {
        self.status["revision"].as_u64().unwrap_or(0)
    }

    /// Whether the status says `Ready=True`.
    #[cfg(feature = "cli")]
    pub fn is_ready(&self) -> bool {
        self.true_conditions("Ready").next().is_some()
    }

    /// Whether someone other than certkeel has set `Issuing=True`, which is how `cmctl renew` asks
    /// for a new leaf.
    pub fn asks_for_renewal(&self) -> bool {
        let mut conditions = self.true_conditions("Issuing");
        conditions.any(|condition| condition["reason"] != OWN_ISSUING_REASON)
    }

    /// Its `Degraded` condition, if it has one.
    #[cfg(feature = "cli")]
    pub fn degraded(&self) -> Option<Problem> {
        let condition = self.true_conditions("Degraded").next()?;
        let cause = Cause::from(condition["reason"].as_str()?.to_owned());
        Some(Problem::new(
            cause,
            &self.metadata.name,
            condition["message"].as_str()?,
        ))
    }

    /// An ObjectReference to this object, as an Event holds it.
    #[cfg(feature = "cli")]
    pub fn as_reference(&self, kind: Kind) -> Value {
        json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": self.metadata.namespace,
            "name": self.metadata.name,
            "uid": self.metadata.uid,
        })
    }

    fn true_conditions(&self, type_: &str) -> impl Iterator<Item = &Value> {
        let conditions = self.conditions().iter();
        conditions
            .filter(move |condition| condition["type"] == type_ && condition["status"] == "True")
    }
}

impl Watched for CertManagerObject {
    fn after(self, _: Option<&Self>, _: Duration) -> Self {
        Self {
            metadata: self.metadata.slimmed(),
            ..self
        }
    }
}
