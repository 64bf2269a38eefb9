//! Reads and checks a Certificate's spec, with cert-manager's defaults.

use std::collections::BTreeMap;

use super::{extra_files, fields::Fields, refusal::Refusal, shape};
use crate::{
    model::{
        cert_manager::{CertManagerObject, GROUP},
        name::NamespacedName,
        secret::ALLOWS_INJECTION,
    },
    pki::{Algorithm, Attribute, KeyEncoding, Profile, Shape},
    settings::{CA_SECRET_SUFFIX, CertificateSpec, IssuerRef, Schedule, is_subdomain},
};

/// The Secret that the Certificate names, even if the rest of its spec is wrong. Returns `None` if
/// the name is missing or no Secret could have it.
pub fn secret_of(certificate: &CertManagerObject) -> Option<NamespacedName> {
    let name = certificate.spec["secretName"].as_str()?;
    is_subdomain(name, 253).then(|| NamespacedName::new(&certificate.metadata.namespace, name))
}

/// The Secret with the password of the Certificate's keystore, if it asks for one.
pub fn password_secret_of(certificate: &CertManagerObject) -> Option<NamespacedName> {
    let files = extra_files::read(&mut Fields::of(&certificate.spec)).ok()?;
    let (name, _) = files.pkcs12?.password_source?;
    Some(NamespacedName::new(&certificate.metadata.namespace, name))
}

/// Whether the Certificate's issuer is of another API group, and so has a controller of its own.
pub fn is_foreign(certificate: &CertManagerObject) -> bool {
    certificate.spec["issuerRef"]["group"]
        .as_str()
        .is_some_and(|group| !group.is_empty() && group != GROUP)
}

/// Returns the parsed spec and its `secretName`.
///
/// `ca_namespace` is set to the Certificate's namespace. The caller changes it for a ClusterIssuer.
pub fn read(certificate: &CertManagerObject) -> Result<(CertificateSpec, String), Refusal> {
    certificate.check_limits()?;
    let mut spec = Fields::of(&certificate.spec);
    let secret_name: String = spec.take("secretName")?;
    // These concern CertificateRequests, and certkeel creates none. They have no effect.
    spec.take::<Option<i64>>("revisionHistoryLimit")?;
    spec.take::<bool>("encodeUsagesInRequest")?;
    let extra_files = extra_files::read(&mut spec)?;
    let shape = shape::read(&mut spec)?;
    let schedule = read_schedule(&mut spec)?;
    let backdating = schedule.backdating(shape.lifetime);
    let profile = read_private_key(spec.nested("privateKey")?, shape)?.backdated_by(backdating);
    let issuer = read_issuer_ref(spec.nested("issuerRef")?)?;
    let template = read_secret_template(spec.nested("secretTemplate")?)?;
    spec.finish()?;

    check_secret_name(&spec, &secret_name)?;
    let shape = &profile.shape;
    let has_other_names = !shape.uris.is_empty() || !shape.email_addresses.is_empty();
    if shape.names().is_empty()
        && !has_other_names
        && shape.subject.values(Attribute::CommonName).is_empty()
    {
        let message =
            "the spec names nothing: set commonName, dnsNames, ipAddresses, uris or emailAddresses";
        return Err(Refusal::invalid(message));
    }
    if matches!(schedule, Schedule::Seconds(before) if before >= shape.lifetime) {
        return Err(spec.invalid("renewBefore", "it must be shorter than the duration"));
    }

    let metadata = &certificate.metadata;
    let parsed = CertificateSpec {
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        generation: metadata.generation,
        ca_namespace: metadata.namespace.clone(),
        cert_manager_seen_at: 0,
        profile,
        schedule,
        issuer,
        extra_files,
        labels: template.labels,
        annotations: template.annotations,
        warnings: spec.warnings,
    };
    Ok((parsed, secret_name))
}

/// The name must leave room for the CA Secret's suffix, and must not be that of a CA Secret.
fn check_secret_name(spec: &Fields<'_>, name: &str) -> Result<(), Refusal> {
    let longest = 253 - CA_SECRET_SUFFIX.len();
    if is_subdomain(name, longest) && !name.ends_with(CA_SECRET_SUFFIX) {
        return Ok(());
    }
    let fix = format!(
        "use up to {longest} lowercase letters, digits and inner '-' or '.', not ending in \
         {CA_SECRET_SUFFIX}"
    );
    Err(spec.invalid("secretName", &fix))
}

fn read_schedule(spec: &mut Fields<'_>) -> Result<Schedule, Refusal> {
    let mut renewal = spec.nested("renewal")?;
    let policy: String = renewal.take("policy")?;
    if !["", "RenewBefore"].contains(&policy.as_str()) {
        return Err(Refusal::unsupported(&format!(
            "{policy} as spec.renewal.policy"
        )));
    }
    renewal.finish()?;

    let seconds = spec.take_seconds("renewBefore")?;
    let percent: Option<i64> = spec.take("renewBeforePercentage")?;
    match (seconds, percent) {
        (None, None) => Ok(Schedule::Third),
        (Some(seconds @ 1..), None) => Ok(Schedule::Seconds(seconds)),
        (None, Some(percent @ 1..100)) => Ok(Schedule::Percent(percent)),
        (Some(_), None) => Err(spec.invalid("renewBefore", "use at least 1s")),
        (None, Some(_)) => Err(spec.invalid("renewBeforePercentage", "use a number from 1 to 99")),
        (Some(_), Some(_)) => {
            Err(spec.invalid("renewBeforePercentage", "it excludes renewBefore; keep one"))
        }
    }
}

/// Combines `spec.privateKey` with the shape into a profile.
fn read_private_key(mut key: Fields<'_>, shape: Shape) -> Result<Profile, Refusal> {
    let algorithm = read_algorithm(&mut key)?;
    let encoding = match key.take::<String>("encoding")?.as_str() {
        "" | "PKCS1" => KeyEncoding::Pkcs1,
        "PKCS8" => KeyEncoding::Pkcs8,
        _ => return Err(key.invalid("encoding", "use PKCS1 or PKCS8")),
    };
    let keeps_key = match key.take::<String>("rotationPolicy")?.as_str() {
        "" | "Always" => false,
        "Never" => true,
        _ => return Err(key.invalid("rotationPolicy", "use Always or Never")),
    };
    key.finish()?;
    Ok(Profile::for_certificate(
        shape, algorithm, encoding, keeps_key,
    ))
}

fn read_algorithm(key: &mut Fields<'_>) -> Result<Algorithm, Refusal> {
    let size: usize = key.take("size")?;
    let size_or = |default| if size == 0 { default } else { size };
    let algorithm = match key.take::<String>("algorithm")?.as_str() {
        "" | "RSA" => Algorithm::Rsa(size_or(2048)),
        "ECDSA" => Algorithm::Ecdsa(size_or(256)),
        "Ed25519" => Algorithm::Ed25519,
        _ => return Err(key.invalid("algorithm", "use RSA, ECDSA or Ed25519")),
    };
    if algorithm.can_be_generated() {
        return Ok(algorithm);
    }
    // cert-manager accepts any RSA size in this range, so the spec is unsupported but not wrong.
    if matches!(algorithm, Algorithm::Rsa(2048..=8192)) {
        let what = format!("{size} as spec.privateKey.size, but 2048, 3072, 4096 or 8192");
        return Err(Refusal::unsupported(&what));
    }
    let fix = "use 2048, 3072, 4096 or 8192 for RSA, and 256, 384 or 521 for ECDSA";
    Err(key.invalid("size", fix))
}

fn read_issuer_ref(mut reference: Fields<'_>) -> Result<IssuerRef, Refusal> {
    let issuer = IssuerRef {
        name: reference.take("name")?,
        kind: reference.take("kind")?,
        group: reference.take("group")?,
    };
    reference.finish()?;
    if issuer.name.is_empty() {
        return Err(reference.invalid("name", "it must name an Issuer or a ClusterIssuer"));
    }
    if !["Issuer", "ClusterIssuer"].contains(&issuer.kind()) {
        let fix = "use Issuer or ClusterIssuer, or set the group of the other kind";
        return Err(reference.invalid("kind", fix));
    }
    Ok(issuer)
}

/// The metadata that the user wants on the Secret.
struct SecretTemplate {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

fn read_secret_template(mut fields: Fields<'_>) -> Result<SecretTemplate, Refusal> {
    let template = SecretTemplate {
        labels: fields.take("labels")?,
        annotations: fields.take("annotations")?,
    };
    fields.finish()?;
    for (field, map) in [
        ("labels", &template.labels),
        ("annotations", &template.annotations),
    ] {
        if let Some(key) = map.keys().find(|key| is_reserved(key)) {
            let fix = format!("{key} is the issuer's to set; remove it");
            return Err(fields.invalid(field, &fix));
        }
    }
    Ok(template)
}

/// certkeel sets the keys under both prefixes itself, except the two by which a user allows
/// something.
fn is_reserved(key: &str) -> bool {
    let has_reserved_prefix =
        key.starts_with("cert-manager.io/") || key.starts_with("certkeel.io/");
    has_reserved_prefix && key != ALLOWS_INJECTION && key != "certkeel.io/services"
}
