//! Parses the `NAMESPACE/NAME` values of cainjector's annotations.

use crate::{
    model::{
        name::NamespacedName,
        target_object::{InjectionSource, Targets},
    },
    settings::is_subdomain,
};

/// The Secrets that targets name in `cert-manager.io/inject-ca-from-secret`.
pub fn secrets_named_by(targets: &Targets) -> impl Iterator<Item = NamespacedName> {
    targets
        .values()
        .filter_map(|target| match &target.object.source {
            Some(InjectionSource::Secret(reference)) => parse(reference),
            _ => None,
        })
}

/// Returns `None` if no object could have that namespace and name.
pub fn parse(reference: &str) -> Option<NamespacedName> {
    let (namespace, name) = reference.split_once('/')?;
    let is_valid = is_subdomain(namespace, 63) && is_subdomain(name, 253);
    is_valid.then(|| NamespacedName::new(namespace, name))
}
