//! One webhook's view of the cluster, computed from the contents of the watch caches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

#[cfg(feature = "cli")]
use super::call::Call;
use super::{
    call::CalledService,
    called_port::CalledPort,
    cert_manager::CertManagerObject,
    consent,
    entry::Destination,
    kind::Kind,
    known::Known,
    lease::{Lease, REPORT},
    pod::{self, PodInfo},
    problem::Problem,
    secret::Secret,
    service::{Service, ServicePort},
    snapshot::{ManagedObject, Snapshot},
    target::{Target, TargetSlot},
    watched_objects::{AssignedCertificate, WatchError, WatchedObjects},
    workload::{Workload, WorkloadId},
};
#[cfg(feature = "cli")]
use crate::clock::Unix;
use crate::{
    api_error::ApiError,
    pki::Cert,
    settings::{CaRetirement, ReportStore, Signer, TargetId, WebhookSpec},
};

/// Everything that is known about one webhook at one moment: the planner's snapshot, and the parsed
/// objects that health checks, restarts and writes also need.
#[derive(Default)]
pub struct View {
    pub snapshot: Snapshot,
    serving: Known<Secret>,
    pub ca_secret: Known<Secret>,
    /// The targets that point at the webhook although no flag names them.
    pub unnamed_targets: BTreeMap<TargetId, Target>,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    /// The other Services that the leaf serves.
    pub shared: Vec<Arc<Service>>,
    /// Each Service of this namespace that an entry calls, by name.
    pub called_services: BTreeMap<String, CalledService>,
    /// Why the controller may not use a Secret. Such a Secret counts as unread.
    pub consent_problems: Vec<Problem>,
    /// Where the leader's report is stored.
    pub report_store: ReportStore,
    /// The Certificate that owns the serving Secret, if one does.
    pub certificate: Option<Arc<CertManagerObject>>,
    /// The Pods from which `snapshot.pods` was made.
    pub counted_pods: Vec<Arc<PodInfo>>,
    /// A reference to the Service as it was last seen. It stays after the Service is deleted.
    pub owner_reference: Option<OwnerReference>,
    /// The Pod in which this process runs.
    pub own_pod: Known<PodInfo>,
    /// The Pods that the Service selects, if they can be listed.
    pub selected_pods: Option<Vec<Arc<PodInfo>>>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    pub watch_errors: Vec<WatchError>,
    /// Every watch has given a first list or an error.
    pub is_complete: bool,
}

/// Interprets `objects` with one webhook's settings.
///
/// `last_owner` is the `owner_reference` of the previous view. It tells a Service that has been
/// deleted from one that never existed.
pub fn project(
    spec: &WebhookSpec,
    mut objects: WatchedObjects,
    last_owner: Option<&OwnerReference>,
) -> View {
    let consent_problems = if spec.rules().needs_consent {
        consent::withhold(spec, &mut objects)
    } else {
        Vec::new()
    };
    let owner_reference = match objects.service.get() {
        Some(service) => Some(service.as_owner()),
        None => last_owner.cloned(),
    };
    let mut view = View {
        snapshot: snapshot_without_pods(spec, &objects, last_owner.is_some()),
        unnamed_targets: unnamed_targets(spec, &objects),
        serving: objects.serving,
        ca_secret: objects.ca_secret,
        lease: objects.lease,
        service: objects.service,
        shared: objects.shared,
        called_services: objects.called_services,
        consent_problems,
        report_store: spec.rules().report_store,
        certificate: objects.certificate.map(|assigned| assigned.resource),
        counted_pods: Vec::new(),
        owner_reference,
        own_pod: objects.own_pod,
        selected_pods: objects.selected,
        workloads: objects.workloads,
        watch_errors: objects.watch_errors,
        is_complete: objects.unanswered == 0,
    };
    // Which Pods count depends on the ports that the entries call, so this needs the rest of the
    // view.
    if let Some(selected) = &view.selected_pods {
        view.counted_pods = pod::counted(spec, &view.webhook_ports(), selected, &objects.namespace);
        view.snapshot.pods = Some(pod::as_seen_by(spec, &view.counted_pods));
    }
    view
}

impl View {
    /// The CA Secret if `object` names that, and otherwise the serving Secret.
    pub fn secret(&self, object: &ManagedObject) -> Option<&Secret> {
        if *object == ManagedObject::CaSecret {
            self.ca_secret.get()
        } else {
            self.serving.get()
        }
    }

    /// When the serving Secret's data last changed, as far as its `managedFields` tell.
    #[cfg(feature = "cli")]
    pub fn last_write(&self) -> Option<Unix> {
        self.serving.get()?.last_write()
    }

    /// The text of the leader's report on the CA Secret.
    pub fn report_on_ca_secret(&self) -> Option<&str> {
        self.ca_secret.get()?.metadata.annotation(REPORT)
    }

    /// The webhook's own Service, and then those that share its leaf.
    pub fn services(&self) -> impl Iterator<Item = &Service> {
        let shared = self.shared.iter().map(Arc::as_ref);
        self.service.get().into_iter().chain(shared)
    }

    /// The `targetPort`s that the entries reach. For a Service whose ports no entry calls, these
    /// are all of its `targetPort`s.
    pub fn webhook_ports(&self) -> Vec<&Value> {
        self.services()
            .flat_map(|service| service.target_ports(&self.called_ports(service)))
            .collect()
    }

    /// The calls that entries make to this Pod, or would make if it were selected and ready.
    #[cfg(feature = "cli")]
    pub fn calls_to(&self, pod: &PodInfo) -> BTreeSet<Call> {
        let mut calls = BTreeSet::new();
        for service in self.services_for(pod) {
            let Some(address) = service.ip_family().pick(&pod.addresses) else {
                continue;
            };
            for to in self.called_ports_through(service, pod) {
                let pod = pod.name.clone();
                calls.insert(Call { pod, address, to });
            }
        }
        calls
    }

    /// The ports of those calls. A Pod has these before it has an address.
    pub fn ports_of(&self, pod: &PodInfo) -> BTreeSet<u16> {
        let services = self.services_for(pod).into_iter();
        let called = services.flat_map(|service| self.called_ports_through(service, pod));
        called.map(|called| called.port).collect()
    }

    /// Whether the controller probes this Pod and writes its report.
    pub fn is_probed_by_controller(&self, pod: &PodInfo, spec: &WebhookSpec) -> bool {
        spec.rules().probes_from_outside
            && pod.mounts(&spec.secret)
            && !self.ports_of(pod).is_empty()
    }

    /// Whether a CA is about to be removed, unless a Pod outside the Service still needs it. Only
    /// then are all Pods of the namespace watched.
    pub fn needs_namespace_pods(&self, spec: &WebhookSpec) -> bool {
        // A Certificate's old CAs are retired by time and stay for months, so they start no watch.
        let retires_by_reports = spec.rules().ca_retirement == CaRetirement::AfterPodReports;
        let has_ca_to_remove = (retires_by_reports && self.has_old_cas()) || self.has_stray_ca();
        let serves_present_leaf = |pod: &PodInfo| {
            pod.serves(spec)
                .is_some_and(|chain| Some(chain.leaf()) == self.snapshot.leaf())
        };
        has_ca_to_remove && self.each_selected_pod().any(serves_present_leaf)
    }

    /// The Pods that the Service selects. There are none if they cannot be listed.
    pub fn each_selected_pod(&self) -> impl Iterator<Item = &PodInfo> {
        self.selected_pods.iter().flatten().map(Arc::as_ref)
    }

    /// Why the watch of this object fails, if it does.
    pub fn watch_error(&self, kind: Kind, name: &str) -> Option<&ApiError> {
        let failing = self
            .watch_errors
            .iter()
            .find(|watch| watch.kind == kind && watch.name.as_deref() == Some(name))?;
        Some(&failing.error)
    }

    /// The Services that select the Pod. If none does, any of them may do so later.
    fn services_for(&self, pod: &PodInfo) -> Vec<&Service> {
        let mut services: Vec<&Service> = self.services().collect();
        if services.iter().any(|service| service.selects(pod)) {
            services.retain(|service| service.selects(pod));
        }
        services
    }

    /// The Pod's ports that entries reach through `service`, each with the entry's host name.
    fn called_ports_through(&self, service: &Service, pod: &PodInfo) -> Vec<CalledPort> {
        let targets = self.snapshot.present_targets();
        let mut known = Vec::new();
        let mut guessed = Vec::new();
        for entry in targets.flat_map(|(_, target)| &target.entries) {
            let on_pod = |port: &ServicePort| {
                Some(CalledPort {
                    port: pod.port(&port.target_port)?,
                    host: entry.destination.host(),
                })
            };
            match &entry.destination {
                Destination::Service { name, port, .. } => {
                    if *name == service.metadata.name {
                        known.extend(service.port(*port).and_then(on_pod));
                    }
                }
                Destination::Url { port, .. } => match service.port_behind_url(*port) {
                    Some(port) => known.extend(on_pod(port)),
                    None => guessed.extend(service.ports().filter_map(on_pod)),
                },
            }
        }
        // Without any port to probe, old CAs would stay for ever.
        if known.is_empty() { guessed } else { known }
    }

    /// The ports of `service` that the entries call. An entry with a URL counts for every Service.
    fn called_ports(&self, service: &Service) -> Vec<u16> {
        let entries = self
            .snapshot
            .present_targets()
            .flat_map(|(_, target)| &target.entries);
        let called_port = |destination: &Destination| match destination {
            Destination::Service { name, .. } if *name != service.metadata.name => None,
            Destination::Service { port, .. } | Destination::Url { port, .. } => Some(*port),
        };
        entries
            .filter_map(|entry| called_port(&entry.destination))
            .collect()
    }

    /// Whether the CA Secret has old CAs beside a current one.
    fn has_old_cas(&self) -> bool {
        let ca_secret = self.snapshot.ca_secret.get();
        ca_secret.is_some_and(|secret| secret.list.current.is_some() && !secret.list.old.is_empty())
    }

    /// Whether a bundle holds a CA that the serving Secret neither lists nor needs for its leaf.
    fn has_stray_ca(&self) -> bool {
        let snapshot = &self.snapshot;
        let anchors_leaf = |ca: &Cert| {
            let pair = snapshot.pair();
            pair.is_some_and(|pair| pair.chain().is_anchored_by(ca))
        };
        snapshot
            .cas_of_our_own_in_bundles()
            .any(|ca| !snapshot.ca_crt().contains(ca) && !anchors_leaf(ca))
    }
}

fn snapshot_without_pods(
    spec: &WebhookSpec,
    objects: &WatchedObjects,
    had_service: bool,
) -> Snapshot {
    let mut snapshot = Snapshot {
        targets: named_targets(spec, objects),
        entry_ownership: objects.entry_ownership.clone(),
        ..Snapshot::default()
    };
    let serving = &objects.serving;
    let user_ca = &objects.user_ca;
    if let Some(certificate) = spec.owner.certificate()
        && let Some(AssignedCertificate { resource, family }) = &objects.certificate
    {
        let is_self_signed = spec.signer.user_ca_secret().is_none();
        snapshot.serving =
            serving.map(|secret| secret.certified(certificate, resource, is_self_signed));
        snapshot.ca_secret = objects.ca_secret.map(Secret::as_certificates_ca_secret);
        snapshot.user_ca = user_ca.map(|secret| secret.ca_for(&certificate.profile.shape));
        snapshot.issuer_roots = user_ca
            .get()
            .map(|secret| secret.announced(snapshot.ca_crt()))
            .unwrap_or_default();
        snapshot.schedule = Some(certificate.schedule);
        snapshot.family = family.clone();
        snapshot.forced_out = match spec.signer {
            // The key of that CA is in the CA Secret, and not in any Certificate's.
            Signer::OwnCa { .. } => objects
                .ca_secret
                .get()
                .map(Secret::forced_out)
                .unwrap_or_default(),
            _ => family.forced_out.clone(),
        };
        // A restore of a root's Secret brings the root back and loses the record that forced it out.
        if let (Some(leaf), Some(ca_secret)) = (snapshot.leaf(), snapshot.ca_secret.get())
            && ca_secret.list.revoked.contains(&leaf.fingerprint)
        {
            let restored = leaf.fingerprint;
            snapshot.forced_out.cas.push(restored);
        }
        snapshot.uninstalling = resource.metadata.deletion_timestamp.is_some();
    } else {
        snapshot.serving = if spec.rules().needs_consent {
            serving.map(|secret| secret.as_protected_serving_secret(spec))
        } else {
            serving.map(|secret| secret.as_serving_secret(&spec.keys))
        };
        snapshot.ca_secret = objects.ca_secret.map(Secret::as_ca_secret);
        snapshot.user_ca = user_ca.map(|secret| secret.user_ca(spec));
        snapshot.uninstalling = match &objects.service {
            Known::Present(service) => service.is_terminating(),
            Known::Absent => had_service,
            Known::Unread => false,
        };
    }
    snapshot
}

fn named_targets(spec: &WebhookSpec, objects: &WatchedObjects) -> BTreeMap<TargetId, TargetSlot> {
    let mut targets = BTreeMap::new();
    for (id, (known, watch_error)) in &objects.targets {
        let slot = TargetSlot {
            known: known.map(|object| objects.entry_ownership.mark(id, object.entries_for(spec))),
            watch_error: watch_error.clone(),
        };
        targets.insert(id.clone(), slot);
    }
    targets
}

fn unnamed_targets(spec: &WebhookSpec, objects: &WatchedObjects) -> BTreeMap<TargetId, Target> {
    let mut unnamed = BTreeMap::new();
    for (kind, object) in &objects.all_targets {
        let id = kind.named(&object.name);
        let target = object.entries_for(spec);
        if !target.entries.is_empty() && !objects.targets.contains_key(&id) {
            unnamed.insert(id, target);
        }
    }
    unnamed
}
