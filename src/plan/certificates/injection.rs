//! Does the job of cert-manager's cainjector: hands each entry to the tasks that it concerns.
//!
//! `claims` finds who could have an entry, and `writer` chooses among them. This file turns those
//! choices into the objects of each task. The tasks then write the bundles as they rotate. `copy` has
//! the CAs that certkeel does not issue.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    claims::EntryClaims,
    copy::copy_from_source,
    objects::CertificateObjects,
    reference,
    resolved::ResolvedCertificate,
    writer::{self, EntryRoles, EntryWriter},
};
use crate::{
    clock::NextWake,
    model::{
        assigned::AssignedObjects,
        call::CalledService,
        entry::Entry,
        entry_ownership::EntryOwnership,
        known::Known,
        name::NamespacedName,
        pending_write::PendingWrite,
        problem::{Cause, Problem},
        secret::{ALLOWS_INJECTION, Secret},
        target_object::{InjectionSource, WatchedTarget},
        watched_objects::AssignedCertificate,
    },
    settings::TargetId,
};

/// Services by name, each with its Pods if those are watched.
pub type CalledServices = BTreeMap<NamespacedName, CalledService>;

/// Who gets which entries.
#[derive(Default)]
pub struct Injection {
    /// The labelled Services that have an entry in common with a Certificate.
    pub by_labelled_service: BTreeMap<NamespacedName, EntryOwnership>,
    /// The writes that copy CAs from the Secrets that certkeel does not issue into.
    pub copies: Vec<PendingWrite>,
    by_certificate: BTreeMap<NamespacedName, CertificateEntries>,
}

/// What is assigned to one Certificate.
#[derive(Default)]
struct CertificateEntries {
    entries: BTreeMap<TargetId, Vec<Arc<Entry>>>,
    /// The Services of its namespace that those entries call, and whether each serves its leaf.
    /// The controller only checks what the others serve.
    services: BTreeMap<String, bool>,
    entry_ownership: EntryOwnership,
}

/// The Services that [`assign`] needs, and whether it needs the Pods of each.
pub fn services_to_read(all: &[EntryClaims<'_>]) -> BTreeMap<NamespacedName, bool> {
    let mut services = BTreeMap::new();
    for claims in all {
        let Some(service) = &claims.service else {
            continue;
        };
        let source = claims.source.as_ref().and_then(|source| source.certificate);
        let is_beside_source =
            source.is_some_and(|source| source.secret.namespace == service.namespace);
        if is_beside_source || !claims.candidates.is_empty() || claims.depends_on_pods() {
            *services.entry(service.clone()).or_default() |= claims.depends_on_pods();
        }
    }
    services
}

/// Assigns every entry on which a Certificate or an annotation has a claim.
pub fn assign(
    all: &[EntryClaims<'_>],
    objects: &CertificateObjects,
    services: &CalledServices,
    next_wake: &mut NextWake,
) -> Injection {
    let mut injection = Injection::default();
    // The entries of one target follow each other, and have one source.
    for of_target in all.chunk_by(|left, right| left.target == right.target) {
        let mut to_copy = Vec::new();
        for claims in of_target {
            let service = claims.service.as_ref().and_then(|name| services.get(name));
            let pods = service.and_then(|service| service.pods.as_deref());
            let roles = writer::choose(claims, pods, objects, next_wake.now().wall);
            injection.add(claims, &roles, objects);
            if matches!(roles.writer, EntryWriter::CopiedFromSecret) {
                to_copy.push(claims.entry.clone());
            }
            if pods.is_some() {
                injection.explain_writer(claims, &roles);
            }
        }
        injection
            .copies
            .extend(copy_from_source(&of_target[0], to_copy, objects, next_wake));
    }
    injection
}

impl Injection {
    /// The objects for the tasks of an accepted Certificate.
    pub fn objects_for(
        &mut self,
        certificate: &ResolvedCertificate,
        objects: &CertificateObjects,
        services: &CalledServices,
    ) -> AssignedObjects {
        let name = certificate.name();
        let own = self.by_certificate.remove(&name).unwrap_or_default();
        let mut assigned = AssignedObjects {
            entry_ownership: Arc::new(own.entry_ownership),
            ..AssignedObjects::default()
        };
        if let Some(resource) = objects.certificates.get(&name) {
            assigned.certificate = Some(AssignedCertificate {
                resource: resource.clone(),
                family: certificate.family.clone(),
            });
        }
        for (id, entries) in own.entries {
            if let Some(whole) = objects.targets.get(&id) {
                let narrowed = WatchedTarget {
                    object: Arc::new(whole.object.with_only(entries)),
                    watch_error: whole.watch_error.clone(),
                };
                assigned.targets.insert(id, narrowed);
            }
        }
        for (service_name, serves_leaf) in own.services {
            let called = services.get(&NamespacedName::new(&name.namespace, &service_name));
            let service = called.map_or(Known::Unread, |called| called.service.clone());
            if serves_leaf && let Known::Present(service) = &service {
                assigned.services.push(service.clone());
            }
            assigned.called_services.insert(service_name, service);
        }
        assigned
    }

    fn add(
        &mut self,
        claims: &EntryClaims<'_>,
        roles: &EntryRoles<'_>,
        objects: &CertificateObjects,
    ) {
        let key = (claims.target.clone(), claims.entry.destination.clone());
        let writer_secret = match roles.writer {
            EntryWriter::Certificate(writer) => Some(&writer.secret),
            _ => None,
        };
        // The Secrets whose CAs the writer keeps in the bundle besides its own.
        let mut other_secrets = Vec::new();
        for serving in &roles.serving {
            let own = self.add_entry(serving, claims, true);
            if Some(&serving.secret) != writer_secret {
                own.entry_ownership.read_only.insert(key.clone());
                if claims.may_be_written_by(serving) {
                    other_secrets.push(&serving.secret);
                }
            }
            if let Some(problem) = injection_not_allowed(claims, objects) {
                own.entry_ownership.add_problem(problem);
            }
            if claims.service.is_none() {
                own.entry_ownership
                    .add_problem(service_unknown(claims, serving));
            }
        }

        let writers_ownership = match (roles.writer, &claims.service) {
            (EntryWriter::Certificate(writer), _) => {
                let source = claims.source.as_ref().map(|source| &source.secret);
                other_secrets.extend(source.filter(|source| **source != writer.secret));
                Some(&mut self.add_entry(writer, claims, false).entry_ownership)
            }
            (EntryWriter::Label, Some(service)) => Some(self.labelled(service)),
            _ => None,
        };
        if let Some(entry_ownership) = writers_ownership {
            for secret in other_secrets {
                entry_ownership.add_cas(objects.secret(secret).get().map_or(&[], Secret::ca_crt));
            }
        }
        if let (Some(service), Some(_)) = (&claims.service, claims.labelled_secret)
            && !matches!(roles.writer, EntryWriter::Label)
        {
            self.labelled(service).read_only.insert(key);
        }
    }

    fn add_entry(
        &mut self,
        certificate: &ResolvedCertificate,
        claims: &EntryClaims<'_>,
        serves_leaf: bool,
    ) -> &mut CertificateEntries {
        let own = self.by_certificate.entry(certificate.name()).or_default();
        let entries = own.entries.entry(claims.target.clone()).or_default();
        if !entries.iter().any(|entry| Arc::ptr_eq(entry, claims.entry)) {
            entries.push(claims.entry.clone());
        }
        if let Some(service) = &claims.service
            && service.namespace == certificate.secret.namespace
        {
            *own.services.entry(service.name.clone()).or_default() |= serves_leaf;
        }
        own
    }

    /// If a label and an annotation both ask for the entry, tells the one that does not write it.
    fn explain_writer(&mut self, claims: &EntryClaims<'_>, roles: &EntryRoles<'_>) {
        let (Some(service), Some(labelled), Some(source)) =
            (&claims.service, claims.labelled_secret, &claims.source)
        else {
            return;
        };
        let serving = roles.serving.first().copied();
        let other_secret = &serving
            .map_or(&source.secret, |serving| &serving.secret)
            .name;
        if other_secret == labelled {
            return;
        }
        let target = claims.target;
        if !matches!(roles.writer, EntryWriter::Label) {
            let message = format!(
                "the Pods of Service {service} mount Secret {other_secret} and not {labelled}, so \
                 the caBundle of {target} follows its cert-manager.io annotation: mount \
                 {labelled}, or remove the label certkeel.io/managed"
            );
            self.labelled(service)
                .add_problem(Problem::new(Cause::OtherWriter, target, message));
        } else if let Some(certificate) = serving.or(source.certificate) {
            let message = format!(
                "Service {service} has the label certkeel.io/managed, so the caBundle of {target} \
                 follows Secret {labelled} unless the Pods mount {other_secret} in its place: remove \
                 either the label or the target's cert-manager.io annotation"
            );
            let own = self.by_certificate.entry(certificate.name()).or_default();
            own.entry_ownership
                .add_problem(Problem::new(Cause::OtherWriter, target, message));
        }
    }

    fn labelled(&mut self, service: &NamespacedName) -> &mut EntryOwnership {
        self.by_labelled_service.entry(service.clone()).or_default()
    }
}

/// The problem of a target whose `inject-ca-from-secret` names a Secret that does not allow that.
fn injection_not_allowed(
    claims: &EntryClaims<'_>,
    objects: &CertificateObjects,
) -> Option<Problem> {
    let target = claims.target;
    let Some(InjectionSource::Secret(text)) = &objects.targets.get(target)?.object.source else {
        return None;
    };
    let name = reference::parse(text)?;
    if objects.secret(&name).get()?.allows_injection() {
        return None;
    }
    let message = format!(
        "the caBundle of {target} is not kept, since Secret {name} does not allow that. Its owner \
         can run: kubectl annotate secret {} -n {} {ALLOWS_INJECTION}=true",
        name.name, name.namespace
    );
    Some(Problem::new(Cause::ConsentMissing, target, message))
}

fn service_unknown(claims: &EntryClaims<'_>, certificate: &ResolvedCertificate) -> Problem {
    let target = claims.target;
    let message = format!(
        "{target} calls {}, and certkeel cannot tell which Pods answer there, so it neither checks \
         nor restarts them. Name their Service: kubectl annotate {} {} certkeel.io/service={}/SERVICE",
        claims.entry.destination,
        target.kind.kind().to_lowercase(),
        target.name,
        certificate.secret.namespace
    );
    Problem::new(Cause::ServiceUnknown, target, message)
}
