//! Links Certificates into CA hierarchies.
//!
//! One Certificate is the parent of another if the other's issuer signs with its Secret. The
//! Certificates under one root form a [`Family`].

use std::{collections::BTreeMap, sync::Arc};

use super::{objects::CertificateObjects, resolved::ResolvedCertificate};
use crate::{
    model::{family::Family, name::NamespacedName},
    pki::Cert,
};

/// Completes `ancestors` and sets `family` in each Certificate. On entry, `ancestors` holds only
/// the Secret of the Certificate's own issuer.
pub fn link(
    certificates: &mut BTreeMap<NamespacedName, ResolvedCertificate>,
    objects: &CertificateObjects,
) {
    trace_ancestors(certificates);
    let families = families_by_root(certificates, objects);
    for certificate in certificates.values_mut() {
        if let Some(family) = families.get(certificate.root_secret()) {
            certificate.family = family.clone();
        }
    }
}

/// Follows each chain up to a CA that is self-signed or is no Certificate's. A circle is followed
/// round once.
fn trace_ancestors(certificates: &mut BTreeMap<NamespacedName, ResolvedCertificate>) {
    let mut parents = BTreeMap::new();
    for certificate in certificates.values() {
        if let Some(parent) = certificate.issuer_secret() {
            parents.insert(certificate.secret.clone(), parent.clone());
        }
    }
    for certificate in certificates.values_mut() {
        let ancestors = &mut certificate.ancestors;
        while let Some(highest) = ancestors.last()
            && let Some(parent) = parents.get(highest)
            && !ancestors.contains(parent)
        {
            ancestors.push(parent.clone());
        }
    }
}

/// The key is the Secret of the family's root.
fn families_by_root(
    certificates: &BTreeMap<NamespacedName, ResolvedCertificate>,
    objects: &CertificateObjects,
) -> BTreeMap<NamespacedName, Arc<Family>> {
    let mut members_by_root = BTreeMap::<&NamespacedName, Vec<&ResolvedCertificate>>::new();
    for certificate in certificates.values() {
        if !certificate.is_in_a_circle() {
            let root = certificate.root_secret();
            members_by_root.entry(root).or_default().push(certificate);
        }
    }
    members_by_root
        .into_iter()
        .map(|(root, members)| (root.clone(), Arc::new(summarize(&members, objects))))
        .collect()
}

fn summarize(members: &[&ResolvedCertificate], objects: &CertificateObjects) -> Family {
    let mut common: Option<Vec<Cert>> = None;
    let mut longest_leaf = 0;
    for member in members {
        let secret = objects.secret(&member.secret);
        let pair = secret.get().and_then(|secret| secret.tls_pair().ok());
        if may_be_served(member) {
            longest_leaf = longest_leaf.max(member.shape().lifetime);
            // The leaf in the Secret may have been issued for a longer duration than the spec's.
            if let Some(pair) = &pair {
                longest_leaf = longest_leaf.max(pair.cert().not_after - pair.cert().not_before);
            }
        }
        let trusted = match secret.get() {
            Some(secret) if pair.is_some() && member.check_existing_secret(secret).is_ok() => {
                secret.ca_crt()
            }
            // Until its Secret has been read, a member is not known to trust any CA.
            None if !secret.is_read() => &[],
            // Nobody waits for a member that has no leaf, or whose Secret certkeel does not write.
            _ => continue,
        };
        match &mut common {
            Some(common) => common.retain(|ca| trusted.contains(ca)),
            None => common = Some(trusted.to_vec()),
        }
    }
    Family {
        common: common.unwrap_or_default(),
        longest_leaf,
    }
}

/// Nobody serves a root CA that has no names. Any other certificate may be some server's leaf.
fn may_be_served(certificate: &ResolvedCertificate) -> bool {
    let shape = certificate.shape();
    let is_root = certificate.ancestors.is_empty() && shape.is_ca;
    !is_root || !shape.names().is_empty()
}
