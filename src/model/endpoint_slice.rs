//! A parsed EndpointSlice, from which kube-proxy learns where a Service's calls go.

use std::net::IpAddr;

use serde::Deserialize;

use super::service::IpFamily;

/// The label that ties a slice to its Service.
#[cfg(feature = "cli")]
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Some endpoints of one Service, all in one IP family and with the same ports.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice {
    address_type: String,
    endpoints: Option<Vec<SliceEndpoint>>,
    ports: Option<Vec<SlicePortJson>>,
}

/// One backend of a Service, which is usually a Pod.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceEndpoint {
    addresses: Vec<String>,
    conditions: EndpointConditionsJson,
    target_ref: TargetRefJson,
}

impl EndpointSlice {
    /// Whether its addresses are of this family. kube-proxy ignores a slice of DNS names.
    pub fn is_of(&self, family: IpFamily) -> bool {
        self.address_type == family.name()
    }

    /// The TCP port on the endpoints for the Service's port of this name.
    pub fn port_named(&self, name: &str) -> Option<u16> {
        let mut ports = self.ports.iter().flatten();
        let port = ports.find(|port| port.name == name && port.protocol == "TCP")?;
        port.port
    }

    pub fn endpoints(&self) -> &[SliceEndpoint] {
        self.endpoints.as_deref().unwrap_or_default()
    }
}

impl SliceEndpoint {
    /// kube-proxy uses only the first address.
    pub fn address(&self) -> Option<IpAddr> {
        self.addresses.first()?.parse().ok()
    }

    /// The name of the Pod that it stands for.
    pub fn pod(&self) -> Option<&str> {
        (self.target_ref.kind == "Pod").then_some(&self.target_ref.name)
    }

    /// An endpoint that states no condition counts as ready.
    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    /// Whether it is being deleted and still passes its readiness probe.
    pub fn is_draining(&self) -> bool {
        self.conditions.terminating == Some(true) && self.conditions.serving != Some(false)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SlicePortJson {
    name: String,
    protocol: String,
    port: Option<u16>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct EndpointConditionsJson {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TargetRefJson {
    kind: String,
    name: String,
}
