//! The objects that the controller assigns to one webhook, out of all that it watches.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    entry_ownership::EntryOwnership,
    known::Known,
    service::Service,
    target_object::{Targets, are_same_targets},
    watched_objects::{AssignedCertificate, WatchedObjects},
};

/// The objects that concern one webhook. The controller watches the cluster once, and gives each
/// webhook only these, so that a change wakes only the webhooks that it affects.
#[derive(Clone, Default)]
pub struct AssignedObjects {
    /// The Services that serve the leaf. A labelled Service comes before those that share its leaf.
    pub services: Vec<Arc<Service>>,
    /// Every Service of the namespace that the entries call, by name, whatever it serves.
    pub called_services: BTreeMap<String, Known<Service>>,
    pub targets: Targets,
    pub entry_ownership: Arc<EntryOwnership>,
    pub certificate: Option<AssignedCertificate>,
}

impl AssignedObjects {
    /// Puts these objects among those from which the webhook's view is made.
    pub fn add_to(&self, inputs: &mut WatchedObjects) {
        let mut services = self.services.iter().cloned();
        inputs.service = services.next().map_or(Known::Absent, Known::Present);
        inputs.shared = services.collect();
        for (name, service) in &self.called_services {
            inputs.add_called_service(name, service.clone());
        }
        inputs.entry_ownership = self.entry_ownership.clone();
        inputs.certificate.clone_from(&self.certificate);
        for (id, target) in &self.targets {
            let object = Known::Present(target.object.clone());
            let watch_error = target.watch_error.clone();
            inputs.targets.insert(id.clone(), (object, watch_error));
        }
    }

    /// Whether nothing has changed between the two. A watch cache allocates a new object for each
    /// change, so comparing pointers is enough.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.has_same_services(other)
            && self.has_same_called_services(other)
            && self.has_same_certificate(other)
            && are_same_targets(&self.targets, &other.targets)
            && self.entry_ownership == other.entry_ownership
    }

    fn has_same_services(&self, other: &Self) -> bool {
        let own_services = self.services.iter().map(Arc::as_ptr);
        own_services.eq(other.services.iter().map(Arc::as_ptr))
    }

    fn has_same_called_services(&self, other: &Self) -> bool {
        let own = &self.called_services;
        let mut pairs = own.values().zip(other.called_services.values());
        own.keys().eq(other.called_services.keys())
            && pairs.all(|pair| match pair {
                (Known::Present(left), Known::Present(right)) => Arc::ptr_eq(left, right),
                (Known::Absent, Known::Absent) | (Known::Unread, Known::Unread) => true,
                _ => false,
            })
    }

    fn has_same_certificate(&self, other: &Self) -> bool {
        match (&self.certificate, &other.certificate) {
            (Some(left), Some(right)) => {
                Arc::ptr_eq(&left.resource, &right.resource) && left.family == right.family
            }
            (None, None) => true,
            _ => false,
        }
    }
}
