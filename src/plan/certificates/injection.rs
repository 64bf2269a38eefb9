//! Does the job of cert-manager's cainjector: decides which entries get which CAs.
//!
//! A target's annotation names a Certificate or a Secret as the source of its CAs. An entry is
//! assigned to the Certificate that certkeel issues into that Secret, and to the Certificate whose
//! leaf answers the entry. These differ when the annotation names a CA. Each Certificate's rotation
//! then writes the bundles of its entries. CAs that certkeel does not issue are simply copied.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    objects::CertificateObjects,
    reference,
    resolve::{Resolution, Resolutions},
    resolved::ResolvedCertificate,
};
use crate::{
    clock::{NextWake, Unix},
    model::{
        certificate::spec,
        entry::{Destination, Entry},
        name::NamespacedName,
        pending_write::PendingWrite,
        secret::Secret,
        target_object::{InjectionSource, TargetObject, Targets, WatchedTarget},
    },
    pki::Cert,
    plan::rotation::bundle::with_trust,
    settings::TargetId,
};

/// Who fills the bundles of the annotated targets.
#[derive(Default)]
pub struct Injection {
    /// What is assigned to each accepted Certificate. One that gets nothing is missing.
    pub by_certificate: BTreeMap<NamespacedName, CertificateTargets>,
    /// The writes that copy CAs from the Secrets that certkeel does not issue into.
    pub copies: Vec<PendingWrite>,
}

/// The entries of one Certificate, and the Services that they call.
#[derive(Default)]
pub struct CertificateTargets {
    /// Each target holds only the entries that are assigned to the Certificate.
    pub targets: Targets,
    /// The Services in the Certificate's namespace that serve its leaf.
    pub services: BTreeSet<String>,
    /// The called Services in that namespace whose leaf is of no known Certificate. The controller
    /// only checks what they serve.
    pub other_services: BTreeSet<String>,
}

/// The accepted Certificates by name.
type AcceptedCertificates<'a> = BTreeMap<&'a NamespacedName, &'a ResolvedCertificate>;

/// Where a target's CAs come from.
struct CaSource<'a> {
    secret: NamespacedName,
    /// The accepted Certificate that certkeel issues into that Secret, if there is one.
    certificate: Option<&'a NamespacedName>,
}

/// Assigns the entries of every annotated target.
pub fn assign_targets(
    objects: &CertificateObjects,
    resolutions: &Resolutions,
    next_wake: &mut NextWake,
    now: Unix,
) -> Injection {
    let mut accepted = AcceptedCertificates::new();
    for (name, resolution) in resolutions {
        if let Resolution::Accepted(certificate) = resolution {
            accepted.insert(name, certificate);
        }
    }

    let mut injection = Injection::default();
    for (id, target) in &objects.targets {
        let Some(source) = find_source(&target.object, objects, &accepted) else {
            continue;
        };
        injection.assign_entries(id, target, &source, &accepted);
        if source.certificate.is_none()
            && target.watch_error.is_none()
            && let Some(secret) = objects.secret(&source.secret).get()
        {
            let write = copy_cas(id, &target.object, secret.ca_crt(), next_wake, now);
            injection.copies.extend(write);
        }
    }
    injection
}

impl Injection {
    fn assign_entries(
        &mut self,
        id: &TargetId,
        target: &WatchedTarget,
        source: &CaSource<'_>,
        accepted: &AcceptedCertificates<'_>,
    ) {
        let mut entries_by_certificate = BTreeMap::<&NamespacedName, Vec<Arc<Entry>>>::new();
        for entry in &target.object.target.entries {
            // An APIService that skips verification can have no bundle, and that is its chart's
            // choice.
            if entry.insecure {
                continue;
            }
            let serving = serving_certificate(entry, source, accepted);
            if let Some(certificate) = serving.or(source.certificate)
                && let Destination::Service {
                    namespace, name, ..
                } = &entry.destination
                && *namespace == certificate.namespace
            {
                let targets = self.targets_of(certificate);
                if serving.is_some() {
                    targets.services.insert(name.clone());
                } else {
                    targets.other_services.insert(name.clone());
                }
            }
            // The set drops the repeat if the two are the same Certificate.
            let certificates: BTreeSet<_> = serving.into_iter().chain(source.certificate).collect();
            for certificate in certificates {
                let entries = entries_by_certificate.entry(certificate).or_default();
                entries.push(entry.clone());
            }
        }
        for (certificate, entries) in entries_by_certificate {
            let narrowed = WatchedTarget {
                object: Arc::new(target.object.with_only(entries)),
                watch_error: target.watch_error.clone(),
            };
            let assigned = self.targets_of(certificate);
            assigned.targets.insert(id.clone(), narrowed);
        }
    }

    fn targets_of(&mut self, certificate: &NamespacedName) -> &mut CertificateTargets {
        self.by_certificate.entry(certificate.clone()).or_default()
    }
}

/// Follows the target's annotation. Returns `None` wherever cainjector would inject nothing.
fn find_source<'a>(
    target: &TargetObject,
    objects: &CertificateObjects,
    accepted: &AcceptedCertificates<'a>,
) -> Option<CaSource<'a>> {
    match target.source.as_ref()? {
        InjectionSource::Secret(text) => {
            let secret = reference::parse(text)?;
            if !objects.secret(&secret).get()?.allows_injection() {
                return None;
            }
            let certificate = accepted
                .iter()
                .find(|(_, certificate)| certificate.secret == secret)
                .map(|(name, _)| *name);
            Some(CaSource {
                secret,
                certificate,
            })
        }
        InjectionSource::Certificate(text) => {
            let name = reference::parse(text)?;
            let secret = spec::secret_of(objects.certificates.get(&name)?)?;
            let certificate = accepted.get_key_value(&name).map(|(name, _)| *name);
            // A Certificate that certkeel does not issue counts only if its Secret names it.
            let stored = objects.secret(&secret);
            let named_by_secret = stored.get().and_then(Secret::certificate_name);
            if certificate.is_none() && named_by_secret != Some(&name.name) {
                return None;
            }
            Some(CaSource {
                secret,
                certificate,
            })
        }
    }
}

/// The Certificate whose leaf answers the entry. That is the source's own if it covers the entry's
/// host, or else the only Certificate below the source that does.
fn serving_certificate<'a>(
    entry: &Entry,
    source: &CaSource<'a>,
    accepted: &AcceptedCertificates<'a>,
) -> Option<&'a NamespacedName> {
    let host = entry.destination.host();
    if let Some(name) = source.certificate
        && accepted.get(name)?.shape().can_serve(&host)
    {
        return Some(name);
    }
    // Under a ClusterIssuer, a Certificate in any namespace can ask for any host name. It must not
    // thereby get to write the bundle of another namespace's webhook.
    let allowed_namespace = match &entry.destination {
        Destination::Service { namespace, .. } => namespace,
        Destination::Url { .. } => &source.secret.namespace,
    };
    let mut descendants = accepted.iter().filter(|(name, certificate)| {
        name.namespace == *allowed_namespace
            && certificate.ancestors.contains(&source.secret)
            && certificate.shape().can_serve(&host)
    });
    let (first, _) = descendants.next()?;
    let is_ambiguous = descendants.next().is_some();
    (!is_ambiguous).then_some(*first)
}

/// The write that adds `cas` to the bundles that lack them. It removes only expired CAs.
fn copy_cas(
    id: &TargetId,
    object: &TargetObject,
    cas: &[Cert],
    next_wake: &mut NextWake,
    now: Unix,
) -> Option<PendingWrite> {
    let is_unexpired = |ca: &Cert| ca.not_after > now;
    let mut cas = cas.to_vec();
    cas.retain(is_unexpired);
    let mut bundles = with_trust(&object.target, &cas);
    if bundles.is_empty() || !object.target.may_change(&cas, next_wake) {
        return None;
    }
    for (_, bundle) in &mut bundles {
        bundle.retain(is_unexpired);
    }
    Some(PendingWrite::bundles(id, &object.target.version, &bundles))
}
