//! One webhook's picture of the cluster, as a pure projection of the stores' contents.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    Kind, Service, WorkloadId,
    lease::Lease,
    pods::{self, Member},
    secrets::Secret,
    targets::TargetObject,
    workload::Workload,
};
use crate::{
    fault::Fault,
    plan::{Known, Snapshot, TargetSlot},
    settings::{TargetId, WebhookSpec},
};

/// What the stores hold for one webhook, in types that know nothing of it.
#[derive(Default)]
pub struct Inputs {
    pub serving: Known<Secret>,
    pub store: Known<Secret>,
    pub user_ca: Known<Secret>,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    pub own_pod: Known<Member>,
    pub selected: Option<Vec<Arc<Member>>>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    pub targets: BTreeMap<TargetId, (Known<TargetObject>, Option<Fault>)>,
    pub faults: Vec<WatchFault>,
    pub unanswered: usize,
}

#[derive(Clone, Debug)]
pub struct WatchFault {
    pub kind: Kind,
    /// `None` for a selection.
    pub name: Option<String>,
    pub fault: Fault,
}

#[derive(Debug, Default)]
pub struct View {
    pub world: Snapshot,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    /// The Service as it was last seen, as an owner reference.
    pub owner: Option<Value>,
    pub own_pod: Known<Member>,
    /// The Pods that the Service selects, if they can be listed.
    pub members: Option<Vec<Arc<Member>>>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    pub faults: Vec<WatchFault>,
    /// Every watch has given a first answer, good or bad.
    pub is_complete: bool,
}

/// `last_owner` is that of the view before. It tells a Service that has gone from one that never was.
pub fn project(spec: &WebhookSpec, inputs: Inputs, last_owner: Option<&Value>) -> View {
    let slot =
        |(object, fault): (Known<TargetObject>, _)| TargetSlot { known: object.map(|it| it.seen_by(spec)), fault };
    let uninstalling = match &inputs.service {
        Known::Present(service) => service.is_leaving(),
        Known::Absent => last_owner.is_some(),
        Known::Unread => false,
    };
    let world = Snapshot {
        serving: inputs.serving.map(|secret| secret.serving(&spec.keys)),
        store: inputs.store.map(Secret::store),
        user_ca: inputs.user_ca.map(|secret| secret.user_ca(spec)),
        targets: inputs.targets.into_iter().map(|(id, seen)| (id, slot(seen))).collect(),
        pods: inputs.selected.as_deref().map(pods::counted),
        uninstalling,
    };
    View {
        world,
        lease: inputs.lease,
        owner: inputs.service.get().map(Service::as_owner).or_else(|| last_owner.cloned()),
        service: inputs.service,
        own_pod: inputs.own_pod,
        members: inputs.selected,
        workloads: inputs.workloads,
        faults: inputs.faults,
        is_complete: inputs.unanswered == 0,
    }
}

impl View {
    pub fn each_member(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().flatten().map(Arc::as_ref)
    }

    /// Why the watch of this object fails.
    pub fn fault(&self, kind: Kind, name: &str) -> Option<&Fault> {
        let failing = self.faults.iter().find(|watch| watch.kind == kind && watch.name.as_deref() == Some(name));
        failing.map(|watch| &watch.fault)
    }
}
