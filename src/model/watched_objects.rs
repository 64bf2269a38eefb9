//! What the watch caches hold for one webhook, from which its view is made.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    call::CalledService,
    cert_manager::CertManagerObject,
    entry_ownership::EntryOwnership,
    family::Family,
    kind::Kind,
    known::Known,
    lease::Lease,
    pod::PodInfo,
    secret::Secret,
    service::Service,
    target_object::TargetObject,
    workload::{Workload, WorkloadId},
};
use crate::{
    api_error::ApiError,
    settings::{TargetId, TargetKind},
};

/// The parsed objects that concern one webhook, before they are interpreted with its settings.
#[derive(Default)]
pub struct WatchedObjects {
    pub serving: Known<Secret>,
    pub ca_secret: Known<Secret>,
    /// The Secret of `--ca-secret`, or of a Certificate's Issuer.
    pub user_ca: Known<Secret>,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    /// The other Services that the leaf serves.
    pub shared: Vec<Arc<Service>>,
    /// Each Service of this namespace that an entry calls, by name.
    pub called_services: BTreeMap<String, CalledService>,
    /// The Pod in which this process runs.
    pub own_pod: Known<PodInfo>,
    /// The Pods that the Service selects, if they can be listed.
    pub selected: Option<Vec<Arc<PodInfo>>>,
    /// Every Pod of the namespace while those are watched, and otherwise empty.
    pub namespace: Vec<Arc<PodInfo>>,
    /// Every target that may be read, whether or not the settings name it.
    pub all_targets: Vec<(TargetKind, Arc<TargetObject>)>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    /// The webhook's targets, each with the error of its watch while that fails.
    pub targets: BTreeMap<TargetId, (Known<TargetObject>, Option<ApiError>)>,
    pub entry_ownership: Arc<EntryOwnership>,
    pub watch_errors: Vec<WatchError>,
    /// How many watches have given neither a first list nor an error.
    pub unanswered: usize,
    /// The Certificate that owns the serving Secret, if one does, with its family.
    pub certificate: Option<AssignedCertificate>,
}

impl WatchedObjects {
    /// Adds a Service that an entry calls. Only a leader goes on to fill in its Pods.
    pub fn add_called_service(&mut self, name: &str, service: Known<Service>) {
        let called = CalledService {
            service,
            ..CalledService::default()
        };
        self.called_services.insert(name.to_owned(), called);
    }
}

/// A watch that is failing.
#[derive(Clone, Debug)]
pub struct WatchError {
    pub kind: Kind,
    /// The name of the watched object, or `None` if the watch does not select by name.
    pub name: Option<String>,
    pub error: ApiError,
}

/// The cert-manager Certificate that a leaf is issued for.
#[derive(Clone)]
pub struct AssignedCertificate {
    pub resource: Arc<CertManagerObject>,
    pub family: Arc<Family>,
}
