//! Translates the spec of a cert-manager Certificate into flags of `certkeel run`.
//!
//! `model::certificate` parses the fields and knows cert-manager's defaults. It refuses a whole
//! spec for one unknown or invalid field, whereas `inject` must go on, for example past kustomize's
//! placeholders. So it is given one field at a time. Names and addresses are passed on as text.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    inject::notes::Notes,
    model::{
        cert_manager::CertManagerObject,
        certificate::{self, fields::Fields},
        json::Json,
    },
    pki::{Algorithm, CLIENT_AUTH, KeyEncoding, KeyType, Name, Profile},
    settings::{FlagValue, Flags, WebhookSpec, flags},
};

/// The advice for a program that needs more than a PEM certificate, key and CA.
pub const HOW_TO_KEEP_OTHER_FILES: &str = "Keep its issuer and pass --inject-only. For PKCS#12 or a further output format, you can also leave the manifests as they are and replace cert-manager with `certkeel manifests --certificates`";

/// The fields that ask for files which certkeel does not write.
const REFUSED_FIELDS: [&str; 2] = ["keystores", "additionalOutputFormats"];
/// The fields that have no flag, and that a webhook seldom depends on.
const DROPPED_FIELDS: [&str; 4] = ["uris", "emailAddresses", "otherNames", "secretTemplate"];

/// Returns the flags that ask for what `spec` asks for. `Null` gives cert-manager's defaults.
///
/// The names that `webhook` gets in any case are left out.
pub fn flags_for(spec: &Value, webhook: &WebhookSpec, notes: &mut Notes) -> Flags {
    let mut run_flags = Flags::default();
    add_names(&mut run_flags, spec, webhook);
    if spec["usages"].items().iter().any(is_client_auth) {
        flags::CLIENT_AUTH.write(&mut run_flags, &true);
    }
    if let Some(text) = spec["duration"].as_str() {
        match lifetime(spec) {
            Some(lifetime) => flags::CERT_LIFETIME.write(&mut run_flags, &lifetime),
            None => notes.refuse(format!(
                "its Certificate's duration '{text}' cannot be read: write it as in 2160h"
            )),
        }
    }
    let private_key = &spec["privateKey"];
    flags::KEY_TYPE.write(&mut run_flags, &key_type(private_key, notes));
    if !asks_for_pkcs8(private_key) {
        flags::KEY_ENCODING.write(&mut run_flags, &KeyEncoding::Pkcs1);
    }
    report_unsupported_fields(spec, notes);
    run_flags
}

fn add_names(run_flags: &mut Flags, spec: &Value, webhook: &WebhookSpec) {
    let default_names = webhook.names();
    for name in spec["dnsNames"].items().iter().map(Json::text) {
        // kustomize is meant to fill in names such as `$(SERVICE_NAME).svc`.
        let is_placeholder =
            name.contains(|character: char| character.is_uppercase() || character == '$');
        if !is_placeholder && !default_names.contains(&Name::from_host(name)) {
            run_flags.append(flags::DNS_NAME.name, name);
        }
    }
    for address in spec["ipAddresses"].items() {
        run_flags.append(flags::IP_ADDRESS.name, address.text());
    }
}

/// Parses a minimal Certificate that also has this field. Returns `None` if the value is refused.
fn parse_field(field: &str, value: Value) -> Option<Profile> {
    let minimal = CertManagerObject {
        spec: json!({
            "secretName": "example",
            "commonName": "example",
            "issuerRef": {"name": "example"},
            field: value,
        }),
        ..CertManagerObject::default()
    };
    let (parsed, _) = certificate::spec::read(&minimal).ok()?;
    Some(parsed.profile)
}

fn is_client_auth(usage: &Value) -> bool {
    let profile = parse_field("usages", json!([usage]));
    profile.is_some_and(|profile| profile.shape.extended_key_usages.contains(CLIENT_AUTH))
}

/// `--cert-lifetime` has limits of its own and takes fractions of a second, so the value is neither
/// checked nor rounded here.
fn lifetime(spec: &Value) -> Option<Duration> {
    let duration: SignedDuration = Fields::of(spec).take("duration").ok()?;
    Duration::try_from(duration).ok()
}

fn asks_for_pkcs8(private_key: &Value) -> bool {
    let profile = parse_field("privateKey", json!({"encoding": private_key["encoding"]}));
    profile.is_some_and(|profile| profile.encoding == KeyEncoding::Pkcs8)
}

/// A size of 0 stands for the algorithm's default.
fn parse_algorithm(name: &str, size: u64) -> Option<Algorithm> {
    let profile = parse_field("privateKey", json!({"algorithm": name, "size": size}))?;
    Some(profile.algorithm)
}

/// Returns the requested key type, or warns and returns the nearest that the sidecar can generate.
fn key_type(private_key: &Value, notes: &mut Notes) -> KeyType {
    let algorithm = private_key["algorithm"].text();
    let size = private_key["size"].as_u64().unwrap_or(0);
    let is_rsa = matches!(parse_algorithm(algorithm, 0), Some(Algorithm::Rsa(_)));
    let nearest = match parse_algorithm(algorithm, size) {
        Some(Algorithm::Rsa(2048)) => return KeyType::Rsa2048,
        Some(Algorithm::Rsa(4096)) => return KeyType::Rsa4096,
        Some(Algorithm::Ecdsa(256)) => return KeyType::EcdsaP256,
        Some(Algorithm::Ecdsa(384)) => return KeyType::EcdsaP384,
        _ if is_rsa => KeyType::Rsa4096,
        _ => KeyType::EcdsaP384,
    };
    let name = nearest.to_text();
    notes.warn(format!(
        "the sidecar cannot make the Certificate's kind of key, and makes {name}: check that the program takes it"
    ));
    nearest
}

fn report_unsupported_fields(spec: &Value, notes: &mut Notes) {
    for field in REFUSED_FIELDS {
        if is_set(&spec[field]) {
            notes.refuse(format!(
                "its Certificate asks for {field}, and the sidecar writes only PEM. {HOW_TO_KEEP_OTHER_FILES}"
            ));
        }
    }
    for field in DROPPED_FIELDS {
        if is_set(&spec[field]) {
            notes.warn(format!(
                "the Certificate's {field} is dropped: check that nothing needs it"
            ));
        }
    }
}

/// Whether a list or a map asks for anything. Templates often leave empty ones behind.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => members
            .values()
            .any(|member| member.is_string() || is_set(member)),
        _ => false,
    }
}
