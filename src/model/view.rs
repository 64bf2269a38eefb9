//! One webhook's picture of the cluster, as a pure projection of the stores' contents.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::{
    cert_manager::CertManagerObject,
    consent,
    entry::Destination,
    kind::Kind,
    lease::{Lease, REPORT},
    pod,
    pod::PodInfo,
    problem::Problem,
    secret::Secret,
    service::Service,
    snapshot::{Known, ManagedObject, Snapshot},
    target::{Target, TargetSlot},
    target_object::TargetObject,
    workload::{Workload, WorkloadId},
};
use crate::{
    api_error::ApiError,
    clock::Unix,
    settings::{CaRetirement, ReportStore, TargetId, WebhookSpec},
};

pub use super::watched_objects::{WatchError, WatchedObjects}; // SHIM

#[derive(Default)]
pub struct View {
    pub snapshot: Snapshot,
    serving: Known<Secret>,
    pub ca_secret: Known<Secret>,
    /// Objects that point at the webhook, and that no flag names.
    pub unnamed_targets: BTreeMap<TargetId, Target>,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    /// The other Services that the leaf serves.
    pub shared: Vec<Arc<Service>>,
    /// Why the controller may not use a Secret. Such a Secret counts as unread.
    pub consent_problems: Vec<Problem>,
    /// Where the leader's report is.
    pub report_store: ReportStore,
    /// The Certificate that owns the Secret, if one does.
    pub certificate: Option<Arc<CertManagerObject>>,
    /// The Pods behind `snapshot.pods`.
    pub counted_pods: Vec<Arc<PodInfo>>,
    /// The Service as it was last seen, as an owner reference.
    pub owner_reference: Option<OwnerReference>,
    pub own_pod: Known<PodInfo>,
    /// The Pods that the Service selects, if they can be listed.
    pub selected_pods: Option<Vec<Arc<PodInfo>>>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    pub watch_errors: Vec<WatchError>,
    /// Every watch has given a first answer, good or bad.
    pub is_complete: bool,
}

/// `last_owner` is that of the view before. It tells a Service that has gone from one that never was.
pub fn project(
    spec: &WebhookSpec,
    mut inputs: WatchedObjects,
    last_owner: Option<&OwnerReference>,
) -> View {
    let withheld = if spec.rules().needs_consent {
        consent::withhold(spec, &mut inputs)
    } else {
        Vec::new()
    };
    let slot = |(object, fault): (Known<TargetObject>, _)| TargetSlot {
        known: object.map(|it| it.entries_for(spec)),
        watch_error: fault,
    };
    let uninstalling = match &inputs.service {
        Known::Present(service) => service.is_terminating(),
        Known::Absent => last_owner.is_some(),
        Known::Unread => false,
    };
    let mut snapshot = Snapshot {
        serving: inputs
            .serving
            .map(|secret| secret.as_serving_secret(&spec.keys)),
        ca_secret: inputs.ca_secret.map(Secret::as_ca_secret),
        user_ca: inputs.user_ca.map(|secret| secret.user_ca(spec)),
        targets: inputs
            .targets
            .into_iter()
            .map(|(id, seen)| (id, slot(seen)))
            .collect(),
        uninstalling,
        ..Snapshot::default()
    };
    if let (Some(certificate), Some((resource, family))) =
        (spec.owner.certificate(), &inputs.certificate)
    {
        snapshot.serving = inputs.serving.map(|secret| {
            secret.certified(
                certificate,
                resource,
                spec.signer.user_ca_secret().is_none(),
            )
        });
        snapshot.user_ca = inputs
            .user_ca
            .map(|secret| secret.ca_for(&certificate.profile.shape));
        snapshot.issuer_roots = inputs
            .user_ca
            .get()
            .map(Secret::announced)
            .unwrap_or_default();
        snapshot.schedule = Some(certificate.schedule);
        snapshot.family = family.clone();
        snapshot.uninstalling = resource.metadata.deletion_timestamp.is_some();
    }
    let mut unnamed = BTreeMap::new();
    for (kind, object) in &inputs.all_targets {
        let (id, target) = (kind.named(&object.name), object.entries_for(spec));
        if !target.entries.is_empty() && !snapshot.targets.contains_key(&id) {
            unnamed.insert(id, target);
        }
    }
    let mut view = View {
        snapshot: snapshot,
        serving: inputs.serving,
        ca_secret: inputs.ca_secret,
        unnamed_targets: unnamed,
        lease: inputs.lease,
        owner_reference: inputs
            .service
            .get()
            .map(Service::as_owner)
            .or_else(|| last_owner.cloned()),
        service: inputs.service,
        shared: inputs.shared,
        consent_problems: withheld,
        report_store: spec.rules().report_store,
        certificate: inputs.certificate.map(|(resource, _)| resource),
        counted_pods: Vec::new(),
        own_pod: inputs.own_pod,
        selected_pods: inputs.selected,
        workloads: inputs.workloads,
        watch_errors: inputs.watch_errors,
        is_complete: inputs.unanswered == 0,
    };
    if let Some(selected) = &view.selected_pods {
        view.counted_pods = pod::counted(spec, &view.webhook_ports(), selected, &inputs.namespace);
        view.snapshot.pods = Some(pod::as_seen_by(spec, &view.counted_pods));
    }
    view
}

impl View {
    pub fn secret(&self, object: &ManagedObject) -> Option<&Secret> {
        if *object == ManagedObject::CaSecret {
            self.ca_secret.get()
        } else {
            self.serving.get()
        }
    }

    /// When the serving Secret's data last changed, as far as can be told.
    pub fn last_write(&self) -> Option<Unix> {
        self.serving.get()?.last_write()
    }

    pub fn report_on_store(&self) -> Option<&str> {
        self.ca_secret.get()?.metadata.annotation(REPORT)
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.service
            .get()
            .into_iter()
            .chain(self.shared.iter().map(Arc::as_ref))
    }

    /// The `targetPort`s that the entries reach.
    pub fn webhook_ports(&self) -> Vec<&Value> {
        self.services()
            .flat_map(|service| service.target_ports(&self.called_ports(service)))
            .collect()
    }

    /// The ports on which entries reach this Pod, or would if it were selected. There are none without an entry.
    pub fn ports_of(&self, member: &PodInfo) -> Vec<u16> {
        let is_selected = self.services().any(|service| service.selects(member));
        let mut ports = Vec::new();
        for service in self
            .services()
            .filter(|service| !is_selected || service.selects(member))
        {
            let called = self.called_ports(service);
            if !called.is_empty() {
                ports.extend(
                    service
                        .target_ports(&called)
                        .into_iter()
                        .filter_map(|target| member.port(target)),
                );
            }
        }
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// Whether the controller reports on this Pod.
    pub fn is_probed_by_controller(&self, member: &PodInfo, spec: &WebhookSpec) -> bool {
        spec.rules().probes_from_outside
            && member.mounts(&spec.secret)
            && !self.ports_of(member).is_empty()
    }

    fn called_ports(&self, service: &Service) -> Vec<u16> {
        let entries = self
            .snapshot
            .present_targets()
            .flat_map(|(_, target)| &target.entries);
        let port = |destination: &Destination| match destination {
            Destination::Service { name, .. } if *name != service.metadata.name => None,
            Destination::Service { port, .. } | Destination::Url { port, .. } => Some(*port),
        };
        entries
            .filter_map(|entry| port(&entry.destination))
            .collect()
    }

    /// Whether only Pods outside the Service could still hold an old CA back. Only then is the namespace watched.
    pub fn needs_namespace_pods(&self, spec: &WebhookSpec) -> bool {
        let snapshot = &self.snapshot;
        let is_rotating = snapshot
            .ca_secret
            .get()
            .is_some_and(|it| it.list.current.is_some() && !it.list.old.is_empty());
        let anchor = |ca| {
            snapshot
                .pair()
                .is_some_and(|pair| pair.chain().is_anchored_by(ca))
        };
        let has_stray = snapshot
            .cas_in_bundles()
            .any(|ca| !snapshot.ca_crt().contains(ca) && !anchor(ca));
        let is_current = |member: &PodInfo| {
            member
                .serves(spec)
                .is_some_and(|chain| Some(chain.leaf()) == snapshot.leaf())
        };
        // A Certificate's old CAs go by time, and stay for months.
        (is_rotating && spec.rules().ca_retirement == CaRetirement::AfterPodReports || has_stray)
            && self.each_selected_pod().any(is_current)
    }

    pub fn each_selected_pod(&self) -> impl Iterator<Item = &PodInfo> {
        self.selected_pods.iter().flatten().map(Arc::as_ref)
    }

    /// Why the watch of this object fails.
    pub fn watch_error(&self, kind: Kind, name: &str) -> Option<&ApiError> {
        let failing = self
            .watch_errors
            .iter()
            .find(|watch| watch.kind == kind && watch.name.as_deref() == Some(name));
        failing.map(|watch| &watch.error)
    }
}
