//! One webhook's part of what the controller watches.

use super::{
    cert_manager::CertManagerObject, family::Family, service::Service, target_object::Targets,
};
use std::sync::Arc;

/// One webhook's part of the catalog.
#[derive(Clone, Default)]
pub struct AssignedObjects {
    /// Its own first.
    pub services: Vec<Arc<Service>>,
    pub targets: Targets,
    pub certificate: Option<(Arc<CertManagerObject>, Arc<Family>)>,
}

impl AssignedObjects {
    pub fn is_same_as(&self, other: &Self) -> bool {
        let certificate = |share: &Self| {
            share
                .certificate
                .clone()
                .map(|(it, family)| (Arc::as_ptr(&it), family))
        };
        let mut targets = self.targets.values().zip(other.targets.values());
        self.services
            .iter()
            .map(Arc::as_ptr)
            .eq(other.services.iter().map(Arc::as_ptr))
            && certificate(self) == certificate(other)
            && self.targets.keys().eq(other.targets.keys())
            && targets.all(|(one, two)| one.0.is_same_as(&two.0) && one.1 == two.1)
    }
}
