//! What the watch caches hold for one webhook.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    cert_manager::CertManagerObject,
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

/// What the stores hold for one webhook, in types that know nothing of it.
#[derive(Default)]
pub struct WatchedObjects {
    pub serving: Known<Secret>,
    pub ca_secret: Known<Secret>,
    pub user_ca: Known<Secret>,
    pub lease: Known<Lease>,
    pub service: Known<Service>,
    pub shared: Vec<Arc<Service>>,
    pub own_pod: Known<PodInfo>,
    pub selected: Option<Vec<Arc<PodInfo>>>,
    /// Every Pod of the namespace, while those are followed.
    pub namespace: Vec<Arc<PodInfo>>,
    /// Every target that may be read, named or not.
    pub all_targets: Vec<(TargetKind, Arc<TargetObject>)>,
    pub workloads: BTreeMap<WorkloadId, Known<Workload>>,
    pub targets: BTreeMap<TargetId, (Known<TargetObject>, Option<ApiError>)>,
    pub watch_errors: Vec<WatchError>,
    pub unanswered: usize,
    pub certificate: Option<(Arc<CertManagerObject>, Arc<Family>)>,
}

#[derive(Clone, Debug)]
pub struct WatchError {
    pub kind: Kind,
    /// `None` for a selection.
    pub name: Option<String>,
    pub error: ApiError,
}
