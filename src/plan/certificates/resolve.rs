//! Decides for each Certificate whether certkeel issues it.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    hierarchy, issuer,
    objects::CertificateObjects,
    ownership::{SecretOwners, secret_owners},
    resolved::ResolvedCertificate,
    scope::CertificateScope,
};
use crate::{
    api_error::ApiErrorKind,
    model::{
        cert_manager::CertManagerObject,
        certificate::{refusal::Refusal, spec},
        known::Known,
        name::NamespacedName,
        secret::LONGEST_PASSWORD,
    },
    settings::IssuerRef,
};

/// The resolution of each Certificate, by the Certificate's name.
pub type Resolutions = BTreeMap<NamespacedName, Resolution>;

/// What certkeel does with one Certificate.
pub enum Resolution {
    /// Its issuer is of another API group, so certkeel leaves it alone.
    Foreign,
    /// Nothing is decided until its Secret has been read.
    Pending,
    /// certkeel does not issue it, and says why in its status.
    Refused(Refusal),
    /// certkeel issues it.
    Accepted(Box<ResolvedCertificate>),
}

/// Resolves every Certificate. The result has exactly the keys of `objects.certificates`.
pub fn resolve(objects: &CertificateObjects, scope: &CertificateScope) -> Resolutions {
    let owners = secret_owners(objects);
    let mut resolutions = Resolutions::new();
    let mut candidates = BTreeMap::new();
    for (name, resource) in &objects.certificates {
        if spec::is_foreign(resource) {
            resolutions.insert(name.clone(), Resolution::Foreign);
            continue;
        }
        match read_candidate(resource, objects, scope, &owners) {
            Ok(candidate) => {
                candidates.insert(name.clone(), candidate);
            }
            Err(refusal) => {
                resolutions.insert(name.clone(), Resolution::Refused(refusal));
            }
        }
    }
    hierarchy::link(&mut candidates, objects);
    for (name, candidate) in candidates {
        resolutions.insert(name, decide(candidate, objects));
    }
    resolutions
}

/// The Certificates that certkeel issues.
pub fn accepted(resolutions: &Resolutions) -> impl Iterator<Item = &ResolvedCertificate> {
    resolutions
        .values()
        .filter_map(|resolution| match resolution {
            Resolution::Accepted(certificate) => Some(certificate.as_ref()),
            _ => None,
        })
}

/// Checks the Certificate's spec, its right to its Secret, and its issuer's spec.
fn read_candidate(
    resource: &CertManagerObject,
    objects: &CertificateObjects,
    scope: &CertificateScope,
    owners: &SecretOwners<'_>,
) -> Result<ResolvedCertificate, Refusal> {
    let (mut spec, secret_name) = spec::read(resource)?;
    let secret = NamespacedName::new(&resource.metadata.namespace, secret_name);
    if let Some(owner) = owners.get(&secret)
        && *owner != spec.name
    {
        let message = format!(
            "Secret {} belongs to Certificate {owner}: give this one another secretName",
            secret.name
        );
        return Err(Refusal::new("IncorrectCertificate", message));
    }
    spec.cert_manager_seen_at = objects.cert_manager_seen_at;
    let issuer_secret = find_issuer_secret(&spec.issuer, &secret.namespace, objects, scope)?;
    if let Some(ca) = &issuer_secret {
        spec.ca_namespace.clone_from(&ca.namespace);
    }
    Ok(ResolvedCertificate {
        spec: Arc::new(spec),
        secret,
        ancestors: issuer_secret.into_iter().collect(),
        family: Arc::default(),
    })
}

/// The Secret of the CA that a Certificate in `namespace` refers to, or `None` for `selfSigned`.
fn find_issuer_secret(
    reference: &IssuerRef,
    namespace: &str,
    objects: &CertificateObjects,
    scope: &CertificateScope,
) -> Result<Option<NamespacedName>, Refusal> {
    let described = format!("{} {}", reference.kind(), reference.name);
    let key = match reference.kind() {
        "Issuer" => NamespacedName::new(namespace, &reference.name),
        _ => NamespacedName::new("", &reference.name),
    };
    let Some(resource) = objects.issuers.get(&key) else {
        let message = format!("{described} does not exist: create it, or correct spec.issuerRef");
        return Err(Refusal::new(Refusal::NO_ISSUER, message));
    };
    let secret = issuer::ca_secret(resource, scope).map_err(|refusal| {
        let message = format!("{described} cannot be used, since {}", refusal.message);
        Refusal::new(refusal.reason, message)
    })?;
    if let Some(ca) = &secret
        && !scope.serves(&ca.namespace)
    {
        let message = format!(
            "the CA of {described} is in namespace {}: add that to the controller's --namespaces, \
             or change its --cluster-resource-namespace",
            ca.namespace
        );
        return Err(Refusal::new("IssuerNotReady", message));
    }
    Ok(secret)
}

/// Makes the checks that need the candidate's whole chain, or the contents of its Secret.
fn decide(mut candidate: ResolvedCertificate, objects: &CertificateObjects) -> Resolution {
    if candidate.is_in_a_circle() {
        return Resolution::Refused(circle_refusal(&candidate));
    }
    if let Some(resolution) = fill_in_password(&mut candidate, objects) {
        return resolution;
    }
    let Some(watched) = objects.secrets.get(&candidate.secret) else {
        return Resolution::Pending;
    };
    match &watched.secret {
        Known::Absent => Resolution::Accepted(Box::new(candidate)),
        Known::Present(secret) => match candidate.check_existing_secret(secret) {
            Ok(()) => Resolution::Accepted(Box::new(candidate)),
            Err(refusal) => Resolution::Refused(refusal),
        },
        Known::Unread => match watched.refused_read() {
            Some(error) if error.kind == ApiErrorKind::PastLimit => {
                Resolution::Refused(Refusal::new(Refusal::PAST_LIMIT, &error.message))
            }
            Some(error) => {
                let message = format!("its Secret cannot be read: {error}");
                Resolution::Refused(Refusal::new("PermissionsLost", message))
            }
            None => Resolution::Pending,
        },
    }
}

/// Puts a keystore's password from its Secret into the spec. Returns the resolution if that fails.
fn fill_in_password(
    candidate: &mut ResolvedCertificate,
    objects: &CertificateObjects,
) -> Option<Resolution> {
    let (name, key) = candidate
        .spec
        .extra_files
        .pkcs12
        .as_ref()?
        .password_source
        .clone()?;
    let secret = objects
        .passwords
        .get(&NamespacedName::new(&candidate.secret.namespace, &name))?;
    if !secret.is_read() {
        return Some(Resolution::Pending);
    }
    let Some(password) = secret.get().and_then(|secret| secret.0.get(&key)) else {
        let message = format!(
            "the keystore's password is missing: put it into Secret {name} under the key {key}, as \
             text of up to {LONGEST_PASSWORD} bytes"
        );
        return Some(Resolution::Refused(Refusal::new(
            Refusal::NO_PASSWORD,
            message,
        )));
    };
    let pkcs12 = Arc::make_mut(&mut candidate.spec)
        .extra_files
        .pkcs12
        .as_mut()?;
    pkcs12.password = Some(password.clone());
    None
}

fn circle_refusal(certificate: &ResolvedCertificate) -> Refusal {
    let ancestors = certificate.ancestors.iter();
    let names: Vec<&str> = ancestors.map(|secret| secret.name.as_str()).collect();
    let message = format!(
        "its Issuers form a circle through Secret {}: let one of these Certificates use a \
         selfSigned Issuer",
        names.join(", ")
    );
    Refusal::new("IssuerCircle", message)
}
