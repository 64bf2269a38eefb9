//! The webhook's Service, which selects its Pods and owns the objects that certkeel creates.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "cli")]
use super::json::container::services_named;
use super::{
    kind::{Kind, Query},
    lease::{REPORT, SETTINGS},
    limits,
    meta::Meta,
    pod::PodInfo,
    watched::Watched,
};
#[cfg(feature = "cli")]
use crate::settings::Flags;

/// With the value `true`, this label hands the Service to the controller.
pub const MANAGED: &str = "certkeel.io/managed";
/// kube-proxy ignores a Service that has one of these labels.
const LABELS_AGAINST_KUBE_PROXY: [&str; 2] = [
    "service.kubernetes.io/service-proxy-name",
    "service.kubernetes.io/headless",
];

const MAX_PORTS: usize = 1000;
const MAX_SELECTOR_TERMS: usize = 100;
/// The most labels and annotations under `certkeel.io/`.
const MAX_OWN_KEYS: usize = 100;
/// The most labels and annotations of any owner. With 50,000, each write takes the API server seconds.
const MAX_KEYS: usize = 5000;

/// A parsed Service.
#[derive(Debug, Deserialize)]
pub struct Service {
    pub metadata: Meta,
    #[serde(default)]
    spec: ServiceSpecJson,
    /// The limit that it is past, if any. It then seems to have no ports and no selector.
    #[serde(skip)]
    pub past_limit: Option<String>,
    /// It has so many labels and annotations that writing a report to it would load the API server.
    #[serde(skip)]
    pub is_costly_to_write: bool,
}

/// One of a Service's `spec.ports`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    /// It may be empty if the Service has only one port.
    pub name: String,
    pub port: u16,
    /// A number or a name.
    pub target_port: Value,
    protocol: String,
    node_port: Option<u16>,
}

impl ServicePort {
    pub fn name_or_number(&self) -> String {
        if self.name.is_empty() {
            return self.port.to_string();
        }
        self.name.clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

impl Service {
    /// Its TCP ports. A port of another protocol takes no call.
    pub fn ports(&self) -> impl Iterator<Item = &ServicePort> {
        let ports = self.spec.ports.iter();
        ports.filter(|port| port.protocol.is_empty() || port.protocol == "TCP")
    }

    /// The TCP port with this number.
    pub fn port(&self, number: u16) -> Option<&ServicePort> {
        self.ports().find(|port| port.port == number)
    }

    /// The port that a `url` with this port leads to, if that is plain. A load balancer on the way
    /// may change the number.
    pub fn port_behind_url(&self, number: u16) -> Option<&ServicePort> {
        let node_port = self.ports().find(|port| port.node_port == Some(number));
        let only_port = match self.ports().count() {
            1 => self.ports().next(),
            _ => None,
        };
        self.port(number).or(node_port).or(only_port)
    }

    /// The `targetPort` behind each of the `called` ports. If the Service has none of those ports,
    /// the `targetPort` behind every port.
    pub fn target_ports(&self, called: &[u16]) -> Vec<&Value> {
        let is_called = |port: &ServicePort| called.contains(&port.port);
        let none_is_called = !self.ports().any(is_called);
        self.ports()
            .filter(|port| none_is_called || is_called(port))
            .map(|port| &port.target_port)
            .collect()
    }

    /// The family of its `clusterIP`, which is the address that an API server calls.
    pub fn ip_family(&self) -> IpFamily {
        match self.spec.ip_families.first() {
            Some(family) if family == "IPv6" => IpFamily::V6,
            _ => IpFamily::V4,
        }
    }

    /// The host name of an ExternalName Service.
    pub fn external_name(&self) -> Option<&str> {
        (self.spec.type_ == "ExternalName").then_some(&self.spec.external_name)
    }

    /// Its `clusterIP`. A headless Service has none.
    pub fn cluster_ip(&self) -> Option<IpAddr> {
        self.spec.cluster_ip.parse().ok()
    }

    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }

    /// The label for which kube-proxy ignores it, if it has one.
    pub fn label_against_kube_proxy(&self) -> Option<&'static str> {
        LABELS_AGAINST_KUBE_PROXY
            .into_iter()
            .find(|label| self.metadata.labels.contains_key(*label))
    }

    /// Whether it leads only to Pods on the caller's own node.
    pub fn is_node_local(&self) -> bool {
        self.spec.internal_traffic_policy == "Local"
    }

    /// Whether Pods that are not ready get calls too.
    pub fn publishes_unready_pods(&self) -> bool {
        self.spec.publish_not_ready_addresses
    }

    /// The query for its Pods, or `None` if it has no selector.
    pub fn pod_query(&self) -> Option<Query> {
        if self.spec.selector.is_empty() {
            return None;
        }
        let terms: Vec<String> = self
            .spec
            .selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let pods = Kind::POD.within(&self.metadata.namespace);
        Some(pods.labelled(terms.join(",")))
    }

    /// Whether its selector matches the Pod's labels. A Service with no selector selects nothing.
    pub fn selects(&self, pod: &PodInfo) -> bool {
        let selector = &self.spec.selector;
        !selector.is_empty()
            && selector
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
    }

    /// Whether both Services have the same selector, and that is not empty.
    #[cfg(feature = "cli")]
    pub fn has_selector_of(&self, other: &Self) -> bool {
        !self.spec.selector.is_empty() && self.spec.selector == other.spec.selector
    }

    /// Whether its [`MANAGED`] label hands it to the controller.
    #[cfg(feature = "cli")]
    pub fn is_managed(&self) -> bool {
        self.metadata
            .labels
            .get(MANAGED)
            .is_some_and(|value| value == "true")
    }

    /// Whether its [`MANAGED`] label forbids the controller to wake or restart its Pods.
    #[cfg(feature = "cli")]
    pub fn has_opted_out(&self) -> bool {
        self.metadata
            .labels
            .get(MANAGED)
            .is_some_and(|value| value == "false")
    }

    /// The flags that the controller has published on it. Anyone who may edit the Service can
    /// change them.
    #[cfg(feature = "cli")]
    pub fn published_flags(&self) -> Option<Flags> {
        if !self.is_managed() {
            return None;
        }
        let flags: Flags = serde_json::from_str(self.metadata.annotation(SETTINGS)?).ok()?;
        // A Service that was copied from another one carries that one's annotation.
        let names_this_service = services_named(&flags).any(|name| name == self.metadata.name);
        names_this_service.then_some(flags)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The owner reference for certkeel's objects. The Service outlives every rollout and is
    /// deleted by an uninstall, which is when the garbage collector should delete them.
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".into(),
            kind: "Service".into(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            ..OwnerReference::default()
        }
    }

    fn check_limits(&self) -> Result<(), String> {
        let own_keys = self.metadata.annotations.len() + self.metadata.labels.len();
        limits::check_count(
            own_keys,
            MAX_OWN_KEYS,
            "labels and annotations under certkeel.io/",
        )?;
        limits::check_count(self.spec.ports.len(), MAX_PORTS, "ports")?;
        limits::check_count(
            self.spec.selector.len(),
            MAX_SELECTOR_TERMS,
            "labels in its selector",
        )
    }
}

impl Watched for Service {
    /// A Service that is past a limit is still read, so that it can be told so in its report.
    fn read(json: &str) -> Result<Self, String> {
        let mut service: Self = limits::parse_any_size(json)?;
        let keys = service.metadata.annotations.len() + service.metadata.labels.len();
        let key_limit = limits::check_count(keys, MAX_KEYS, "labels and annotations");
        service.is_costly_to_write = key_limit.is_err();
        let is_used =
            |key: &str| key.starts_with("certkeel.io/") || LABELS_AGAINST_KUBE_PROXY.contains(&key);
        service.metadata.keep_only(is_used);
        if let Err(why) = key_limit.and_then(|()| service.check_limits()) {
            service
                .metadata
                .keep_only(|key| [MANAGED, SETTINGS, REPORT].contains(&key));
            service.spec = ServiceSpecJson::default();
            service.past_limit = Some(why);
        }
        Ok(service)
    }
}

impl IpFamily {
    /// Its name in Kubernetes objects.
    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }

    /// The first of `addresses` that is of this family.
    pub fn pick(self, addresses: &[IpAddr]) -> Option<IpAddr> {
        let mut addresses = addresses.iter().copied();
        addresses.find(|address| address.is_ipv6() == (self == Self::V6))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpecJson {
    #[serde(rename = "type")]
    type_: String,
    selector: BTreeMap<String, String>,
    ports: Box<[ServicePort]>,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ip_families: Vec<String>,
    external_name: String,
    internal_traffic_policy: String,
    publish_not_ready_addresses: bool,
}
