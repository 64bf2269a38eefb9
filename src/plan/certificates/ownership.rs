//! Decides which Certificate may write a Secret that several of them name.

use std::collections::BTreeMap;

use super::objects::CertificateObjects;
use crate::model::{certificate::spec, name::NamespacedName, secret::Secret};

/// For each Secret, the name of the Certificate that may write it.
pub type SecretOwners<'a> = BTreeMap<NamespacedName, &'a str>;

/// The Certificate that a Secret's annotation names keeps the Secret. Otherwise the oldest gets
/// it, and the name breaks a tie.
pub fn secret_owners(objects: &CertificateObjects) -> SecretOwners<'_> {
    let mut oldest_first: Vec<_> = objects.certificates.values().collect();
    oldest_first.sort_by_key(|resource| {
        let metadata = &resource.metadata;
        (&metadata.creation_timestamp, &metadata.name)
    });

    let mut owners = SecretOwners::new();
    for resource in oldest_first {
        let Some(secret_name) = spec::secret_of(resource) else {
            continue;
        };
        let name = resource.metadata.name.as_str();
        let secret = objects.secret(&secret_name);
        let is_named_by_secret = secret.get().and_then(Secret::certificate_name) == Some(name);
        if is_named_by_secret || !owners.contains_key(&secret_name) {
            owners.insert(secret_name, name);
        }
    }
    owners
}
