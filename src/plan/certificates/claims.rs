//! Finds out who has a claim on each entry: the source that its target names, the Certificates
//! that could answer it, and a label on its Service.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    objects::CertificateObjects,
    reference,
    resolve::{self, Resolutions},
    resolved::ResolvedCertificate,
};
use crate::{
    model::{
        certificate::spec,
        entry::{Destination, Entry},
        name::NamespacedName,
        secret::Secret,
        target_object::{InjectionSource, TargetObject},
    },
    pki::Name,
    settings::TargetId,
};

/// One entry, and those who have a claim on it.
pub struct EntryClaims<'a> {
    pub target: &'a TargetId,
    pub entry: &'a Arc<Entry>,
    /// It is `None` where cainjector would inject nothing.
    pub source: Option<CaSource<'a>>,
    /// The Service that it calls, or that is known to be behind its `url`.
    pub service: Option<NamespacedName>,
    /// The Certificates whose leaf would answer it. The source's own comes first.
    pub candidates: Vec<&'a ResolvedCertificate>,
    /// The Secret that the controller keeps for the Service, if that is labelled.
    pub labelled_secret: Option<&'a str>,
}

/// Where a target's CAs come from.
#[derive(Clone)]
pub struct CaSource<'a> {
    pub secret: NamespacedName,
    /// The accepted Certificate that certkeel issues into that Secret, if there is one.
    pub certificate: Option<&'a ResolvedCertificate>,
}

/// The accepted Certificates of each namespace.
type ByNamespace<'a> = BTreeMap<&'a str, Vec<&'a ResolvedCertificate>>;

/// The entries that have a source or a candidate.
pub fn find<'a>(
    objects: &'a CertificateObjects,
    resolutions: &'a Resolutions,
) -> Vec<EntryClaims<'a>> {
    let mut accepted = ByNamespace::new();
    for certificate in resolve::accepted(resolutions) {
        accepted
            .entry(&certificate.secret.namespace)
            .or_default()
            .push(certificate);
    }
    let mut all = Vec::new();
    for (id, target) in &objects.targets {
        let source = find_source(&target.object, objects, &accepted);
        for entry in &target.object.target.entries {
            // An APIService that skips verification can have no bundle, and that is its chart's
            // choice. A `url` with neither a bundle nor a source has a public certificate.
            if entry.insecure || (source.is_none() && entry.uses_system_roots()) {
                continue;
            }
            let service = service_behind(entry, &target.object);
            let mut claims = EntryClaims {
                target: id,
                entry,
                source: source.clone(),
                labelled_secret: labelled_secret(entry, &target.object, service.as_ref(), objects),
                service,
                candidates: Vec::new(),
            };
            claims.candidates = claims.find_candidates(&accepted);
            if claims.source.is_some() || !claims.candidates.is_empty() {
                all.push(claims);
            }
        }
    }
    all
}

impl<'a> EntryClaims<'a> {
    /// Whether the target's annotation lets this Certificate's task write the bundle: it is the
    /// source, or below it.
    pub fn may_be_written_by(&self, certificate: &ResolvedCertificate) -> bool {
        let source = self.source.as_ref().map(|source| &source.secret);
        source.is_some_and(|source| certificate.is_under(source))
    }

    /// Whether only the Service's Pods can tell whose leaf answers the entry.
    pub fn depends_on_pods(&self) -> bool {
        let is_plain = match self.candidates[..] {
            [] => true,
            [only] => self.may_be_written_by(only),
            _ => false,
        };
        self.service.is_some() && (self.labelled_secret.is_some() || !is_plain)
    }

    fn find_candidates(&self, accepted: &ByNamespace<'a>) -> Vec<&'a ResolvedCertificate> {
        // Under a ClusterIssuer, a Certificate in any namespace can ask for any host name. It must
        // not thereby get to write the bundle of another namespace's webhook.
        let home = self
            .service
            .as_ref()
            .or(self.source.as_ref().map(|source| &source.secret));
        let mut candidates: Vec<&ResolvedCertificate> = match home {
            Some(home) => accepted
                .get(home.namespace.as_str())
                .cloned()
                .unwrap_or_default(),
            None => accepted.values().flatten().copied().collect(),
        };
        let host = self.entry.destination.host();
        candidates.retain(|certificate| certificate.shape().can_serve(&host));
        let source = self.source.as_ref().map(|source| &source.secret);
        candidates.sort_by_key(|certificate| Some(&certificate.secret) != source);
        candidates
    }
}

/// For a `url`, this is the Service that the target's annotation names, or else the one whose name
/// in the cluster's DNS is the URL's host.
fn service_behind(entry: &Entry, target: &TargetObject) -> Option<NamespacedName> {
    let host = match &entry.destination {
        Destination::Service {
            namespace, name, ..
        } => return Some(NamespacedName::new(namespace, name)),
        Destination::Url { host, .. } => host,
    };
    if let Some(annotation) = &target.claimed_by {
        return reference::parse(annotation);
    }
    let Name::Dns(host) = host else {
        return None;
    };
    match host.split('.').collect::<Vec<&str>>()[..] {
        [name, namespace, "svc", ..] => reference::parse(&format!("{namespace}/{name}")),
        _ => None,
    }
}

/// A label reaches an entry with a `url` only through the target's annotation.
fn labelled_secret<'a>(
    entry: &Entry,
    target: &TargetObject,
    service: Option<&NamespacedName>,
    objects: &'a CertificateObjects,
) -> Option<&'a str> {
    if matches!(entry.destination, Destination::Url { .. }) && target.claimed_by.is_none() {
        return None;
    }
    objects.labelled_services.get(service?).map(String::as_str)
}

/// Follows the target's annotation.
fn find_source<'a>(
    target: &TargetObject,
    objects: &CertificateObjects,
    accepted: &ByNamespace<'a>,
) -> Option<CaSource<'a>> {
    let issued_into = |secret: &NamespacedName| {
        let mut neighbours = accepted.get(secret.namespace.as_str())?.iter().copied();
        neighbours.find(|certificate| certificate.secret == *secret)
    };
    match target.source.as_ref()? {
        InjectionSource::ApiServer => None,
        InjectionSource::Secret(text) => {
            let secret = reference::parse(text)?;
            if !objects.secret(&secret).get()?.allows_injection() {
                return None;
            }
            let certificate = issued_into(&secret);
            Some(CaSource {
                secret,
                certificate,
            })
        }
        InjectionSource::Certificate(text) => {
            let name = reference::parse(text)?;
            let secret = spec::secret_of(objects.certificates.get(&name)?)?;
            let certificate = issued_into(&secret).filter(|certificate| certificate.name() == name);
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
