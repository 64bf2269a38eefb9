//! The input of the verdict: the entries, the Services that they call, and what has been observed.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    model::{
        call::{Call, CalledService},
        counted_pod::Outage,
        entry::{Destination, Entry},
        name::NamespacedName,
        view::View,
    },
    pki::Chain,
    settings::{TargetId, WebhookSpec},
};

/// All that is known about the calls to one webhook. Whatever is missing here is unknown.
#[derive(Clone, Default)]
pub struct Evidence {
    pub entries: Vec<CalledEntry>,
    /// Why there may be more entries or endpoints than these: a list that could not be read.
    pub gaps: Vec<String>,
    pub services: BTreeMap<NamespacedName, CalledService>,
    pub observations: BTreeMap<Call, Vec<Observation>>,
}

/// An entry that calls the webhook.
#[derive(Clone)]
pub struct CalledEntry {
    pub target: TargetId,
    pub entry: Arc<Entry>,
    /// This matters only for an entry with a `url`, or one that calls an ExternalName Service.
    pub behind: Option<ServiceBehind>,
}

/// The Service that a host outside the cluster's own routing leads to.
#[derive(Clone)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub enum ServiceBehind {
    /// The target's annotation `certkeel.io/service` names it.
    Annotated(NamespacedName),
    /// certkeel issues this Service's leaf for the host too. That is enough to believe a failure
    /// in its Pods, and not enough to pass a step.
    Presumed(NamespacedName),
}

/// One thing that has been seen of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub enum Observation {
    /// The API server has connected to the Pod, as its proxy shows.
    Connected,
    /// The same, and the Pod has asked it for a client certificate.
    AskedForClientCertificate,
    /// The API server cannot connect. The text is its error.
    NotConnected(String),
    /// Why the proxy has shown nothing.
    ProxyFailed(String),
    /// A handshake on this port, for this host name, has shown the chain.
    Served(Chain),
    /// The Pod serves the chain, but perhaps on another port or for another host name.
    MayBeServed(Chain),
    /// The Pod answers on the port, and not with a handshake that a client would accept.
    BadHandshake(String),
    /// Why a probe has shown nothing.
    ProbeFailed(String),
    /// A replica or the controller reports this.
    Outage(Outage),
}

impl Evidence {
    /// The entries and Services that a view has. It holds no observation yet.
    pub fn of_view(view: &View, spec: &WebhookSpec) -> Self {
        let mut evidence = Self::default();
        let own_service = spec.services().next();
        let own_service = own_service.map(|name| NamespacedName::new(&spec.namespace, name));
        for (id, target) in view.snapshot.present_targets().chain(&view.unnamed_targets) {
            for entry in &target.entries {
                let mut called = CalledEntry {
                    target: id.clone(),
                    entry: entry.clone(),
                    behind: None,
                };
                if matches!(entry.destination, Destination::Url { .. }) {
                    called.behind = own_service.clone().map(ServiceBehind::Presumed);
                }
                evidence.entries.push(called);
            }
        }
        for (name, service) in &view.called_services {
            let name = NamespacedName::new(&spec.namespace, name);
            evidence.services.insert(name, service.clone());
        }
        evidence
    }

    /// Adds an observation, unless it is there already.
    pub fn observe(&mut self, call: Call, observation: Observation) {
        let observations = self.observations.entry(call).or_default();
        if !observations.contains(&observation) {
            observations.push(observation);
        }
    }
}

impl CalledEntry {
    /// The Service that the entry names, unless it has a `url`.
    pub fn service(&self) -> Option<NamespacedName> {
        match &self.entry.destination {
            Destination::Service {
                namespace, name, ..
            } => Some(NamespacedName::new(namespace, name)),
            Destination::Url { .. } => None,
        }
    }
}

impl ServiceBehind {
    pub fn name(&self) -> &NamespacedName {
        match self {
            Self::Annotated(name) | Self::Presumed(name) => name,
        }
    }
}
