//! A webhook as the manifests show it: its Service, the targets that call it, and its workloads.

use serde_json::Value;

use super::manifests::Manifests;
use crate::{
    model::{
        entry::Destination,
        json::{Json, tls_files},
    },
    settings::TargetId,
};

/// A Service that entries call. Every index is one into `Manifests`.
pub struct WebhookService {
    pub service: String,
    pub namespace: String,
    pub service_index: usize,
    pub targets: Vec<CallingTarget>,
    /// Further Services that the same Pods serve with the same certificate.
    pub shared_with: Vec<String>,
    /// Whether an entry skips TLS verification.
    pub is_insecure: bool,
    /// Whether an entry comes with a bundle.
    pub has_bundle: bool,
    pub called_ports: Vec<CalledServicePort>,
    /// The workloads that the Service selects. There is at least one.
    pub workloads: Vec<BackingWorkload>,
}

/// A target that has an entry for the webhook.
#[derive(PartialEq, Eq)]
pub struct CallingTarget {
    pub id: TargetId,
    pub index: usize,
}

/// A port of a Service that an entry calls.
pub struct CalledServicePort {
    pub service_index: usize,
    pub port: u16,
}

/// A workload whose Pods serve the webhook.
pub struct BackingWorkload {
    pub index: usize,
    /// The JSON pointer to its Pod template.
    pub template_pointer: &'static str,
    /// The name of the container that serves the webhook.
    pub container_name: String,
    /// That container's TLS port.
    pub port: u16,
}

/// The name of a Service. The namespace is empty if an entry leaves it out.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

/// Returns the Service that an entry calls, whether by reference or by a URL in the cluster's DNS.
pub fn called_service(destination: &Destination) -> Option<ServiceName> {
    match destination {
        Destination::Service {
            namespace, name, ..
        } => Some(ServiceName {
            namespace: namespace.clone(),
            name: name.clone(),
        }),
        Destination::Url { host, .. } => {
            let host = host.to_string();
            let labels: Vec<&str> = host.split('.').collect();
            match labels[..] {
                [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
                    Some(ServiceName {
                        namespace: namespace.into(),
                        name: name.into(),
                    })
                }
                _ => None,
            }
        }
    }
}

impl WebhookService {
    /// Iterates over the names of all its Services, the main one first.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.service).chain(&self.shared_with)
    }

    /// The workload that stands for all of them when `inject` looks at how the webhook is set up.
    pub fn first_workload(&self) -> &BackingWorkload {
        &self.workloads[0]
    }

    pub fn has_workload(&self, index: usize) -> bool {
        self.workloads
            .iter()
            .any(|workload| workload.index == index)
    }

    pub fn has_same_workloads(&self, other: &Self) -> bool {
        let own_indexes = self.workloads.iter().map(|workload| workload.index);
        let other_indexes = other.workloads.iter().map(|workload| workload.index);
        own_indexes.eq(other_indexes)
    }

    /// Takes over the Services and targets of a webhook that has the same Pods and certificate.
    pub fn merge(&mut self, mut other: Self) {
        self.shared_with.extend(other.services().cloned());
        other
            .targets
            .retain(|target| !self.targets.contains(target));
        self.targets.extend(other.targets);
        self.called_ports.extend(other.called_ports);
    }

    /// Points the called ports of the Services at another port of the Pods. If no entry in the
    /// input calls the Service, all of its ports are changed.
    pub fn set_target_port(&self, manifests: &mut Manifests<'_>, target_port: u16) {
        if self.called_ports.is_empty() {
            for port in manifests[self.service_index].each_mut("/spec/ports") {
                *port.at("targetPort") = target_port.into();
            }
        }
        for called in &self.called_ports {
            for port in manifests[called.service_index].each_mut("/spec/ports") {
                if port["port"] == called.port {
                    *port.at("targetPort") = target_port.into();
                }
            }
        }
    }
}

impl BackingWorkload {
    pub fn template<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        manifests[self.index]
            .pointer(self.template_pointer)
            .unwrap_or(&Value::Null)
    }

    pub fn pod_spec<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        &self.template(manifests)["spec"]
    }

    pub fn pod_spec_mut<'a>(&self, manifests: &'a mut Manifests<'_>) -> Option<&'a mut Value> {
        manifests[self.index].pointer_mut(&format!("{}/spec", self.template_pointer))
    }

    /// The container that serves the webhook.
    pub fn container<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        let containers = self.pod_spec(manifests)["containers"].items();
        containers
            .iter()
            .find(|container| container["name"].text() == self.container_name)
            .unwrap_or(&Value::Null)
    }

    /// The Secrets that the webhook's container mounts.
    pub fn secret_mounts(&self, manifests: &Manifests<'_>) -> Vec<tls_files::Mount> {
        tls_files::mounts(self.pod_spec(manifests), self.container(manifests))
    }
}
