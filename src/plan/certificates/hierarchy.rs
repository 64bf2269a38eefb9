//! Links Certificates into CA hierarchies.
//!
//! One Certificate is the parent of another if the other's issuer signs with its Secret. The
//! Certificates under one root form a [`Family`].

use std::{collections::BTreeMap, sync::Arc};

use super::{objects::CertificateObjects, resolved::ResolvedCertificate};
use crate::{
    model::{
        family::{Family, MemberTrust, Members},
        name::NamespacedName,
        secret::Secret,
    },
    pki::Cert,
};

/// Completes `ancestors` and sets `family` in each Certificate. On entry, `ancestors` holds only
/// the Secret of the Certificate's own issuer.
pub fn link(
    certificates: &mut BTreeMap<NamespacedName, ResolvedCertificate>,
    objects: &CertificateObjects,
) {
    trace_ancestors(certificates);
    let families = families(certificates, objects);
    for certificate in certificates.values_mut() {
        let key = (
            certificate.root_secret().clone(),
            certificate.secret.namespace.clone(),
        );
        if let Some(family) = families.get(&key) {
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

/// The key is the Secret of the family's root, and a namespace.
fn families(
    certificates: &BTreeMap<NamespacedName, ResolvedCertificate>,
    objects: &CertificateObjects,
) -> BTreeMap<(NamespacedName, String), Arc<Family>> {
    let mut members_by_root = BTreeMap::<&NamespacedName, Vec<&ResolvedCertificate>>::new();
    for certificate in certificates.values() {
        if !certificate.is_in_a_circle() {
            let root = certificate.root_secret();
            members_by_root.entry(root).or_default().push(certificate);
        }
    }
    let mut families = BTreeMap::new();
    for (root, members) in members_by_root {
        let everywhere = Arc::new(summarize(&members, objects));
        let forced_out = objects
            .secret(root)
            .get()
            .map(Secret::forced_out)
            .unwrap_or_default();
        // The Certificates are in the order of their namespaces.
        for neighbours in
            members.chunk_by(|left, right| left.secret.namespace == right.secret.namespace)
        {
            let family = Family {
                in_namespace: summarize(neighbours, objects),
                everywhere: everywhere.clone(),
                forced_out: forced_out.clone(),
            };
            let namespace = neighbours[0].secret.namespace.clone();
            families.insert((root.clone(), namespace), Arc::new(family));
        }
    }
    families
}

fn summarize(members: &[&ResolvedCertificate], objects: &CertificateObjects) -> Members {
    let mut summary = Members {
        are_several: members.len() > 1,
        ..Members::default()
    };
    // If a CA holds up those below it, that CA is the one to name.
    let mut highest_first = members.to_vec();
    highest_first.sort_by_key(|member| member.ancestors.len());
    for member in highest_first {
        summary.longest_leaf = summary.longest_leaf.max(longest_lifetime(member, objects));
        if let Some(cas) = trusted_cas(member, objects)
            && !summary.trust.iter().any(|trust| trust.cas == cas)
        {
            let certificate = member.name();
            summary.trust.push(MemberTrust { certificate, cas });
        }
    }
    summary
}

/// The lifetime of the leaves that the member's Pods may serve, in seconds.
fn longest_lifetime(member: &ResolvedCertificate, objects: &CertificateObjects) -> i64 {
    if !may_be_served(member) {
        return 0;
    }
    // The leaf in the Secret may have been issued for a longer duration than the spec's.
    let secret = objects.secret(&member.secret);
    let pair = secret.get().and_then(|secret| secret.tls_pair().ok());
    let in_secret = pair.map_or(0, |pair| pair.cert().not_after - pair.cert().not_before);
    in_secret.max(member.shape().lifetime)
}

/// The member's `ca.crt`, in a fixed order. It is `None` if nobody need wait for that member,
/// because it has no leaf, or certkeel does not write its Secret.
fn trusted_cas(member: &ResolvedCertificate, objects: &CertificateObjects) -> Option<Vec<Cert>> {
    let secret = objects.secret(&member.secret);
    // Until its Secret has been read, a member is not known to trust any CA.
    if !secret.is_read() {
        return Some(Vec::new());
    }
    let secret = secret.get()?;
    if secret.tls_pair().is_err() || member.check_existing_secret(secret).is_err() {
        return None;
    }
    let mut cas = secret.ca_crt().to_vec();
    cas.sort_by_key(|ca| ca.fingerprint);
    Some(cas)
}

/// Nobody serves a root CA that has no names. Any other certificate may be some server's leaf.
fn may_be_served(certificate: &ResolvedCertificate) -> bool {
    let shape = certificate.shape();
    let is_root = certificate.ancestors.is_empty() && shape.is_ca;
    !is_root || !shape.names().is_empty()
}
