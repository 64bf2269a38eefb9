//! The steps Destination and Endpoints: from an entry to the Pods that get its calls.

use std::{net::IpAddr, sync::Arc};

use super::{
    codes::Code,
    evidence::{CalledEntry, Evidence, ServiceBehind},
    finding::{Check, Finding},
};
use crate::{
    model::{
        call::{Call, CalledService},
        called_port::CalledPort,
        endpoint_slice::EndpointSlice,
        entry::Destination,
        known::Known,
        name::NamespacedName,
        pod::PodInfo,
        service::{Service, ServicePort},
    },
    pki::Name,
};

/// Where one entry's calls go.
pub struct Route {
    pub destination: Check,
    /// Empty if the step was not reached.
    pub endpoints: Vec<Check>,
    pub calls: Vec<RoutedCall>,
    /// Every call that the entry makes is known to be among `calls`. Otherwise a later step can
    /// fail and cannot pass.
    pub is_complete: bool,
}

/// A call, and the way by which it comes to its Pod.
#[derive(Clone)]
pub struct RoutedCall {
    pub call: Call,
    /// `None` if the Pods have not been read.
    pub pod: Option<Arc<PodInfo>>,
    pub service: NamespacedName,
    /// The Service's port by its name, if it has one. A UDP port may have the same number.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub service_port: String,
    /// The API server calls the Service's own address, with no load balancer between.
    pub is_direct: bool,
    /// It is known to get calls, and so is probed. Otherwise only its report counts. What an unready
    /// Pod serves may be why its Service has no ready one.
    pub takes_calls: bool,
}

/// The Service and the port that an entry leads to.
struct Backend<'a> {
    name: NamespacedName,
    called: &'a CalledService,
    service: &'a Service,
    port: &'a ServicePort,
    is_direct: bool,
}

/// An address that is behind a Service.
struct CandidateEndpoint {
    pod: Option<String>,
    address: IpAddr,
    port: u16,
    state: EndpointState,
}

/// kube-proxy uses the endpoints of the first state that any has, but never `Unready` ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EndpointState {
    Ready,
    /// It is being deleted, and still passes its readiness probe.
    Draining,
    Unready,
}

/// The calls of all entries, each once. These are what a caller should gather observations on.
pub fn all_calls(evidence: &Evidence) -> Vec<RoutedCall> {
    let mut calls: Vec<RoutedCall> = Vec::new();
    let mut destinations = Vec::new();
    for entry in &evidence.entries {
        // A webhook may have hundreds of entries, and nearly all of them with one destination.
        let behind = entry.behind.as_ref().map(ServiceBehind::name);
        let destination = (&entry.entry.destination, behind);
        if destinations.contains(&destination) {
            continue;
        }
        destinations.push(destination);
        for routed in follow(entry, evidence).calls {
            if !calls.iter().any(|other| other.call == routed.call) {
                calls.push(routed);
            }
        }
    }
    calls
}

/// Follows one entry to its endpoints.
pub fn follow(entry: &CalledEntry, evidence: &Evidence) -> Route {
    let (name, port) = match &entry.entry.destination {
        Destination::Service {
            namespace,
            name,
            port,
        } => (NamespacedName::new(namespace, name), *port),
        Destination::Url { host, port } => {
            let outside = format!("{} calls the url {}", entry.target, entry.entry.destination);
            return follow_outside(entry, evidence, Some(host), *port, &outside);
        }
    };
    let (called, service) = match find_service(&name, evidence) {
        Ok(found) => found,
        Err(finding) => return Route::stopped_by(finding),
    };
    if let Some(host) = service.external_name() {
        let outside = format!("Service {} is an ExternalName for {host}", name.name);
        return follow_outside(entry, evidence, None, port, &outside);
    }
    let Some(port) = service.port(port) else {
        return Route::stopped_by(no_service_port(entry, &name, port));
    };
    let backend = Backend {
        name,
        called,
        service,
        port,
        is_direct: true,
    };
    backend.route(&entry.entry.destination.host())
}

/// Follows an entry whose host is never dialled, as far as the Service behind it is known.
fn follow_outside(
    entry: &CalledEntry,
    evidence: &Evidence,
    url_host: Option<&Name>,
    port: u16,
    outside: &str,
) -> Route {
    let not_dialled = |why: &str| {
        let message = format!("{outside}, which certkeel never dials{why}");
        Finding::new(Code::NotDialled, message)
    };
    let Some(behind) = &entry.behind else {
        return Route::stopped_by(not_dialled(""));
    };
    let name = behind.name().clone();
    let (called, service) = match find_service(&name, evidence) {
        Ok(found) => found,
        Err(finding) => return Route::stopped_by(not_dialled(&format!(". {}", finding.message))),
    };
    let cluster_ip = service.cluster_ip().map(Name::Ip);
    let is_direct = url_host.is_some() && url_host == cluster_ip.as_ref();
    if is_direct && service.port(port).is_none() {
        return Route::stopped_by(no_service_port(entry, &name, port));
    }
    let Some(service_port) = service.port_behind_url(port) else {
        let why = format!(
            ". It is not known which port of Service {} it leads to",
            name.name
        );
        // No port is probed, since it may not be the one. A report on any of them can still fail.
        let mut route = Route::stopped_by(not_dialled(&why));
        for port in service.ports() {
            let backend = Backend {
                name: name.clone(),
                called,
                service,
                port,
                is_direct: false,
            };
            route
                .calls
                .extend(backend.route(&entry.entry.destination.host()).calls);
        }
        for routed in &mut route.calls {
            routed.takes_calls = false;
        }
        return route;
    };

    let backend = Backend {
        name,
        called,
        service,
        port: service_port,
        is_direct,
    };
    let mut route = backend.route(&entry.entry.destination.host());
    if is_direct {
        return route;
    }
    // The host may well lead to a server that is no endpoint of the Service. So these steps become
    // unknown. The calls stay, since a failure in those Pods still counts.
    let has_endpoints = route.endpoints.iter().all(Result::is_ok);
    if !has_endpoints || matches!(behind, ServiceBehind::Presumed(_)) {
        route.destination = Err(not_dialled(""));
        route.endpoints.clear();
        route.is_complete = false;
    }
    route
}

fn find_service<'a>(
    name: &NamespacedName,
    evidence: &'a Evidence,
) -> Result<(&'a CalledService, &'a Service), Finding> {
    let unread = || {
        let message = format!("Service {} has not been read", name.name);
        Finding::new(Code::Unreadable, message)
    };
    let called = evidence.services.get(name).ok_or_else(unread)?;
    match &called.service {
        Known::Present(service) => Ok((called, service)),
        Known::Absent => Err(no_service(&name.namespace, &name.name)),
        Known::Unread => Err(unread()),
    }
}

fn no_service_port(entry: &CalledEntry, service: &NamespacedName, port: u16) -> Finding {
    let message = format!(
        "{} calls port {port}, which Service {} does not have",
        entry.target, service.name
    );
    Finding::new(Code::NoServicePort, message)
}

/// The finding for a Service that does not exist.
pub fn no_service(namespace: &str, name: &str) -> Finding {
    let message = format!("Service {name} does not exist in namespace {namespace}");
    Finding::new(Code::NoService, message)
}

impl Route {
    fn stopped_by(finding: Finding) -> Self {
        Self {
            destination: Err(finding),
            endpoints: Vec::new(),
            calls: Vec::new(),
            is_complete: false,
        }
    }
}

impl Backend<'_> {
    /// The step Endpoints, for an entry that asks for `host`.
    fn route(&self, host: &Name) -> Route {
        let mut route = Route {
            destination: Ok(()),
            endpoints: Vec::new(),
            calls: Vec::new(),
            is_complete: false,
        };
        let candidates = match self.check_target_port().and_then(|()| self.candidates()) {
            Ok(candidates) => candidates,
            Err(finding) => {
                route.endpoints.push(Err(finding));
                return route;
            }
        };

        let best = candidates.iter().map(|candidate| candidate.state).min();
        let best = best.unwrap_or(EndpointState::Unready);
        let takes_calls = best != EndpointState::Unready;
        route.is_complete = takes_calls;
        route.endpoints.push(self.check_routing(takes_calls));
        for candidate in candidates {
            if candidate.state != best {
                continue;
            }
            match self.call_to(&candidate, host, takes_calls) {
                Some(call) => route.calls.push(call),
                None if takes_calls => {
                    let message = format!(
                        "endpoint {} of Service {} is no Pod, so it cannot be probed",
                        candidate.address, self.name.name
                    );
                    route
                        .endpoints
                        .push(Err(Finding::new(Code::TestByHand, message)));
                    route.is_complete = false;
                }
                None => {}
            }
        }
        route
    }

    /// A Pod that lacks a named `targetPort` is merely no endpoint. Only all of them lacking it is
    /// a mistake.
    fn check_target_port(&self) -> Check {
        let target_port = &self.port.target_port;
        let pods: Vec<&PodInfo> = self.selected_pods().collect();
        if pods.is_empty() || pods.iter().any(|pod| pod.port(target_port).is_some()) {
            return Ok(());
        }
        let message = format!(
            "Service {} sends port {} to {target_port}, which no container names",
            self.name.name, self.port.port
        );
        Err(Finding::new(Code::WrongTargetPort, message))
    }

    fn check_routing(&self, takes_calls: bool) -> Check {
        let name = &self.name.name;
        if !takes_calls {
            let family = self.service.ip_family().name();
            let port = self.port.port;
            let message =
                format!("Service {name} has no ready endpoint for port {port} in {family}");
            return Err(Finding::new(Code::NoReadyEndpoint, message));
        }
        let limit = if !self.is_direct {
            return Ok(());
        } else if self.service.is_headless() {
            "is headless, so only an API server with --enable-aggregator-routing can call it".into()
        } else if self.service.is_node_local() {
            "has internalTrafficPolicy: Local, so calls need a Pod on the API server's own node"
                .into()
        } else if let Some(label) = self.service.label_against_kube_proxy() {
            format!("has the label {label}, so kube-proxy does not route it")
        } else {
            return Ok(());
        };
        let message = format!("Service {name} {limit}");
        Err(Finding::new(Code::TestByHand, message))
    }

    /// The slices are what kube-proxy goes by. Without them, the Pods show what they should hold.
    fn candidates(&self) -> Result<Vec<CandidateEndpoint>, Finding> {
        if let Some(slices) = &self.called.slices {
            return Ok(self.candidates_in_slices(slices));
        }
        if self.called.pods.is_some() && self.service.pod_query().is_some() {
            return Ok(self.candidates_among_pods());
        }
        let message = format!(
            "the endpoints of Service {} have not been read",
            self.name.name
        );
        Err(Finding::new(Code::Unreadable, message))
    }

    fn candidates_in_slices(&self, slices: &[EndpointSlice]) -> Vec<CandidateEndpoint> {
        let mut candidates = Vec::new();
        for slice in slices {
            let Some(port) = slice.port_named(&self.port.name) else {
                continue;
            };
            if !slice.is_of(self.service.ip_family()) {
                continue;
            }
            for endpoint in slice.endpoints() {
                let Some(address) = endpoint.address() else {
                    continue;
                };
                let state = if endpoint.is_ready() {
                    EndpointState::Ready
                } else if endpoint.is_draining() {
                    EndpointState::Draining
                } else {
                    EndpointState::Unready
                };
                // A slice follows a change of `targetPort` only after a moment.
                let mut selected = self.selected_pods();
                let pod = selected.find(|pod| Some(pod.name.as_str()) == endpoint.pod());
                let port_in_spec = pod.and_then(|pod| pod.port(&self.port.target_port));
                candidates.push(CandidateEndpoint {
                    pod: endpoint.pod().map(String::from),
                    address,
                    port: port_in_spec.unwrap_or(port),
                    state,
                });
            }
        }
        candidates
    }

    fn candidates_among_pods(&self) -> Vec<CandidateEndpoint> {
        let mut candidates = Vec::new();
        for pod in self.selected_pods() {
            let Some(address) = self.service.ip_family().pick(&pod.addresses) else {
                continue;
            };
            let Some(port) = pod.port(&self.port.target_port) else {
                continue;
            };
            let state = if pod.takes_calls() || self.service.publishes_unready_pods() {
                EndpointState::Ready
            } else if pod.ready {
                EndpointState::Draining
            } else {
                EndpointState::Unready
            };
            candidates.push(CandidateEndpoint {
                pod: Some(pod.name.clone()),
                address,
                port,
                state,
            });
        }
        candidates
    }

    /// `None` if the endpoint names no Pod, or names one that has another address.
    fn call_to(
        &self,
        candidate: &CandidateEndpoint,
        host: &Name,
        takes_calls: bool,
    ) -> Option<RoutedCall> {
        let name = candidate.pod.clone()?;
        let mut pods = self.called.pods.iter().flatten();
        let pod = pods.find(|pod| pod.name == name);
        if pod.is_some_and(|pod| !pod.addresses.contains(&candidate.address)) {
            return None;
        }
        let call = Call {
            pod: name,
            address: candidate.address,
            to: CalledPort {
                port: candidate.port,
                host: host.clone(),
            },
        };
        Some(RoutedCall {
            call,
            pod: pod.cloned(),
            service: self.name.clone(),
            service_port: self.port.name_or_number(),
            is_direct: self.is_direct,
            takes_calls,
        })
    }

    /// The Pods that the Service selects, without those that have ended.
    fn selected_pods(&self) -> impl Iterator<Item = &PodInfo> {
        let pods = self.called.pods.iter().flatten().map(Arc::as_ref);
        pods.filter(|pod| !pod.ended && self.service.selects(pod))
    }
}
