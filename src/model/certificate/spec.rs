//! Reading a Certificate's spec, with cert-manager's defaults.

use std::collections::BTreeMap;

use super::{fields::Fields, refusal::Refusal};
use crate::{
    model::{
        cert_manager::{CertManagerObject, GROUP},
        name::NamespacedName,
        secret::ALLOWS_INJECTION,
    },
    pki::{
        ANY_PURPOSE, Algorithm, Attribute, CLIENT_AUTH, KeyEncoding, Profile, SERVER_AUTH, Shape,
    },
    settings::{CertificateSpec, IssuerRef, STORE_SUFFIX, Schedule, is_subdomain},
};

const USUAL_LIFETIME: i64 = 90 * 86_400;
const LIFETIMES: std::ops::RangeInclusive<i64> = 30..=200 * 365 * 86_400;
const USUAL_USAGES: [&str; 2] = ["digital signature", "key encipherment"];

/// In the order of their bits.
const KEY_USAGES: [&str; 9] = [
    "digital signature",
    "content commitment",
    "key encipherment",
    "data encipherment",
    "key agreement",
    "cert sign",
    "crl sign",
    "encipher only",
    "decipher only",
];

const PURPOSES: [(&str, &[u64]); 13] = [
    ("any", ANY_PURPOSE),
    ("server auth", SERVER_AUTH),
    ("client auth", CLIENT_AUTH),
    ("code signing", &[1, 3, 6, 1, 5, 5, 7, 3, 3]),
    ("email protection", &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    ("s/mime", &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    ("ipsec end system", &[1, 3, 6, 1, 5, 5, 7, 3, 5]),
    ("ipsec tunnel", &[1, 3, 6, 1, 5, 5, 7, 3, 6]),
    ("ipsec user", &[1, 3, 6, 1, 5, 5, 7, 3, 7]),
    ("timestamping", &[1, 3, 6, 1, 5, 5, 7, 3, 8]),
    ("ocsp signing", &[1, 3, 6, 1, 5, 5, 7, 3, 9]),
    ("microsoft sgc", &[1, 3, 6, 1, 4, 1, 311, 10, 3, 3]),
    ("netscape sgc", &[2, 16, 840, 1, 113_730, 4, 1]),
];

const SUBJECT_LISTS: [(&str, Attribute); 7] = [
    ("organizations", Attribute::Organization),
    ("organizationalUnits", Attribute::Unit),
    ("countries", Attribute::Country),
    ("provinces", Attribute::Province),
    ("localities", Attribute::Locality),
    ("streetAddresses", Attribute::Street),
    ("postalCodes", Attribute::PostalCode),
];

/// `None` if the name is missing or no Secret could have it.
pub fn secret_of(certificate: &CertManagerObject) -> Option<NamespacedName> {
    let name = certificate.spec["secretName"]
        .as_str()
        .filter(|name| is_subdomain(name, 253))?;
    Some(NamespacedName::new(&certificate.metadata.namespace, name))
}

/// Its issuer is of another API group, and so has a controller of its own.
pub fn is_foreign(certificate: &CertManagerObject) -> bool {
    certificate.spec["issuerRef"]["group"]
        .as_str()
        .is_some_and(|group| !group.is_empty() && group != GROUP)
}

/// With the name of its Secret. `ca_namespace` is left for the Issuer to say.
pub fn read(certificate: &CertManagerObject) -> Result<(CertificateSpec, String), Refusal> {
    let mut spec = Fields::of(&certificate.spec);
    let secret: String = spec.take("secretName")?;
    spec.take::<Option<i64>>("revisionHistoryLimit")?;
    let shape = shape(&mut spec)?;
    let schedule = schedule(&mut spec)?;
    let profile = profile(spec.nested("privateKey")?, shape)?;
    let issuer = issuer(spec.nested("issuerRef")?)?;
    let (labels, annotations) = template(spec.nested("secretTemplate")?)?;
    spec.finish()?;

    let shape = &profile.shape;
    if !is_subdomain(&secret, 253 - STORE_SUFFIX.len()) || secret.ends_with(STORE_SUFFIX) {
        let fix = format!(
            "use up to 244 lowercase letters, digits and inner '-' or '.', not ending in {STORE_SUFFIX}"
        );
        return Err(spec.invalid("secretName", &fix));
    }
    if shape.names().is_empty() && shape.subject.values(Attribute::CommonName).is_empty() {
        return Err(Refusal::invalid(
            "the spec names nothing: set commonName, dnsNames or ipAddresses",
        ));
    }
    if matches!(schedule, Schedule::Seconds(before) if before >= shape.lifetime) {
        return Err(spec.invalid("renewBefore", "it must be shorter than the duration"));
    }
    let metadata = &certificate.metadata;
    let certificate = CertificateSpec {
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        generation: metadata.generation,
        ca_namespace: metadata.namespace.clone(),
        profile,
        schedule,
        issuer,
        labels,
        annotations,
    };
    Ok((certificate, secret))
}

fn shape(spec: &mut Fields<'_>) -> Result<Shape, Refusal> {
    let mut shape = Shape {
        dns_names: spec.take("dnsNames")?,
        ip_addresses: spec.take("ipAddresses")?,
        is_ca: spec.take("isCA")?,
        lifetime: duration(spec, "duration")?.unwrap_or(USUAL_LIFETIME),
        ..Shape::default()
    };
    if shape
        .dns_names
        .iter()
        .any(|name| name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(spec.invalid(
            "dnsNames",
            "a name may not be empty, and must be ASCII without spaces",
        ));
    }
    if !LIFETIMES.contains(&shape.lifetime) {
        return Err(spec.invalid("duration", "use from 30s to 200 years, as in 2160h"));
    }
    let common_name: String = spec.take("commonName")?;
    if common_name.len() > 64 {
        return Err(spec.invalid(
            "commonName",
            "X.509 allows it 64 bytes; put a longer name in dnsNames",
        ));
    }
    shape.subject.add(Attribute::CommonName, &common_name);
    let mut subject = spec.nested("subject")?;
    shape.subject.add(
        Attribute::SerialNumber,
        &subject.take::<String>("serialNumber")?,
    );
    for (key, attribute) in SUBJECT_LISTS {
        subject
            .take::<Vec<String>>(key)?
            .iter()
            .for_each(|value| shape.subject.add(attribute, value));
    }
    subject.finish()?;
    add_usages(spec, &mut shape)?;
    Ok(shape)
}

fn add_usages(spec: &mut Fields<'_>, shape: &mut Shape) -> Result<(), Refusal> {
    let mut usages: Vec<String> = spec.take("usages")?;
    if usages.is_empty() {
        usages.extend(USUAL_USAGES.map(String::from));
    }
    if shape.is_ca {
        usages.push("cert sign".into());
    }
    for usage in &usages {
        let usage = if usage == "signing" {
            "digital signature"
        } else {
            usage
        };
        if let Some(bit) = KEY_USAGES.iter().position(|name| *name == usage) {
            shape.key_usages |= 1 << bit;
        } else if let Some((_, identifier)) = PURPOSES.iter().find(|(name, _)| *name == usage) {
            shape.extended_key_usages.insert(identifier.to_vec());
        } else {
            return Err(spec.invalid(
                "usages",
                &format!("'{usage}' is no usage; one is 'server auth'"),
            ));
        }
    }
    Ok(())
}

fn schedule(spec: &mut Fields<'_>) -> Result<Schedule, Refusal> {
    match (
        duration(spec, "renewBefore")?,
        spec.take("renewBeforePercentage")?,
    ) {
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

fn duration(spec: &mut Fields<'_>, key: &'static str) -> Result<Option<i64>, Refusal> {
    let Some(text) = spec.take::<Option<String>>(key)? else {
        return Ok(None);
    };
    match text.parse::<jiff::SignedDuration>() {
        Ok(duration) => Ok(Some(duration.as_secs())),
        Err(_) => Err(spec.invalid(key, "use hours, minutes and seconds, as in 2160h")),
    }
}

fn profile(mut key: Fields<'_>, shape: Shape) -> Result<Profile, Refusal> {
    let size = key.take::<usize>("size")?;
    let size_or = |usual| if size == 0 { usual } else { size };
    let algorithm = match key.take::<String>("algorithm")?.as_str() {
        "" | "RSA" => Algorithm::Rsa(size_or(2048)),
        "ECDSA" => Algorithm::Ecdsa(size_or(256)),
        "Ed25519" => Algorithm::Ed25519,
        _ => return Err(key.invalid("algorithm", "use RSA, ECDSA or Ed25519")),
    };
    match algorithm {
        _ if algorithm.can_be_generated() => {}
        Algorithm::Rsa(2048..=8192) => {
            return Err(Refusal::unsupported(&format!(
                "{size} as spec.privateKey.size, but 2048, 3072, 4096 or 8192"
            )));
        }
        _ => {
            return Err(key.invalid(
                "size",
                "use 2048, 3072, 4096 or 8192 for RSA, and 256, 384 or 521 for ECDSA",
            ));
        }
    }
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

fn issuer(mut reference: Fields<'_>) -> Result<IssuerRef, Refusal> {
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
        return Err(reference.invalid(
            "kind",
            "use Issuer or ClusterIssuer, or set the group of the other kind",
        ));
    }
    Ok(issuer)
}

type Template = (BTreeMap<String, String>, BTreeMap<String, String>);

fn template(mut template: Fields<'_>) -> Result<Template, Refusal> {
    let (labels, annotations): Template = (template.take("labels")?, template.take("annotations")?);
    template.finish()?;
    let is_reserved = |key: &&String| {
        let is_theirs = key.starts_with("cert-manager.io/") && *key != ALLOWS_INJECTION;
        is_theirs || key.starts_with("certkeel.io/") && *key != "certkeel.io/services"
    };
    for (field, keys) in [("labels", &labels), ("annotations", &annotations)] {
        if let Some(key) = keys.keys().find(is_reserved) {
            return Err(
                template.invalid(field, &format!("{key} is the issuer's to set; remove it"))
            );
        }
    }
    Ok((labels, annotations))
}
