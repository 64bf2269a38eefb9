//! cert-manager's three kinds. Their specs stay JSON, so that no wrong value can spoil a watch.

use serde::Deserialize;
use serde_json::Value;

use super::{kind::Kind, meta::Meta, watched::Watched};

pub const GROUP: &str = "cert-manager.io";

/// A Certificate, an Issuer or a ClusterIssuer.
#[derive(Debug, Deserialize)]
pub struct CertManagerObject {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

impl Kind {
    pub const CERTIFICATE: Self = Self::of_cert_manager("Certificate", "certificates");
    pub const ISSUER: Self = Self::of_cert_manager("Issuer", "issuers");
    pub const CLUSTER_ISSUER: Self =
        Self::of_cert_manager("ClusterIssuer", "clusterissuers").cluster_wide();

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
    pub fn conditions(&self) -> &[Value] {
        self.status["conditions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    pub fn revision(&self) -> u64 {
        self.status["revision"].as_u64().unwrap_or(0)
    }

    /// `cmctl renew` asks for a new leaf in this way.
    pub fn is_issuing(&self) -> bool {
        self.conditions()
            .iter()
            .any(|condition| condition["type"] == "Issuing" && condition["status"] == "True")
    }

    pub fn as_reference(&self, kind: Kind) -> Value {
        let Meta {
            name,
            namespace,
            uid,
            ..
        } = &self.metadata;
        serde_json::json!({"apiVersion": kind.api_version, "kind": kind.name, "namespace": namespace, "name": name, "uid": uid})
    }
}

impl Watched for CertManagerObject {
    fn after(self, _: Option<&Self>, _: std::time::Duration) -> Self {
        Self {
            metadata: self.metadata.slimmed(),
            ..self
        }
    }
}
