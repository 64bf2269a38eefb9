//! Pins the fields of each kind of certificate that certkeel issues, down to their encoding and
//! order. Older releases read these certificates after a rollback, so none of this may change.

use std::time::Duration;

use x509_parser::{extensions::ParsedExtension, parse_x509_certificate};

use super::fixtures::{DAY, NOW, ca};
use crate::pki::{
    Algorithm, Attribute, CLIENT_AUTH, KeyEncoding, KeyType, Name, Pair, PkiError, Profile,
    SERVER_AUTH, Shape, issue_cert_controller_ca,
};

const LIFETIME: Duration = Duration::from_secs(90 * DAY as u64);

const AUTHORITY_KEY_ID: &str = "2.5.29.35 authority key identifier";
const SUBJECT_KEY_ID: &str = "2.5.29.14 subject key identifier";
const NOT_A_CA: &str = "2.5.29.19 critical 3000";
const CA_WITH_ANY_PATH_LENGTH: &str = "2.5.29.19 critical 30030101ff";
const CA_WITH_PATH_LENGTH_0: &str = "2.5.29.19 critical 30060101ff020100";
const DIGITAL_SIGNATURE: &str = "2.5.29.15 critical 03020780";
const DIGITAL_SIGNATURE_AND_KEY_ENCIPHERMENT: &str = "2.5.29.15 critical 030205a0";
const DIGITAL_SIGNATURE_AND_CERT_SIGN: &str = "2.5.29.15 critical 03020284";
const FOR_SERVERS: &str = "2.5.29.37 300a06082b06010505070301";
const FOR_SERVERS_AND_CLIENTS: &str = "2.5.29.37 301406082b0601050507030106082b06010505070302";

const UTF8_STRING: u32 = 12;
const PRINTABLE_STRING: u32 = 19;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each extension in order: its identifier, whether it is critical, and its DER. Key identifiers
/// depend on the random key, so they are only named.
fn extensions(pair: &Pair) -> Vec<String> {
    let (_, x509) = parse_x509_certificate(pair.cert().der()).unwrap();
    let mut lines = Vec::new();
    for extension in x509.extensions() {
        let critical = if extension.critical { " critical" } else { "" };
        let value = match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(_) => "authority key identifier".to_owned(),
            ParsedExtension::SubjectKeyIdentifier(_) => "subject key identifier".to_owned(),
            _ => hex(extension.value),
        };
        lines.push(format!("{}{critical} {value}", extension.oid));
    }
    lines
}

/// The ASN.1 tag of each string in the subject, in order.
fn string_types(pair: &Pair) -> Vec<u32> {
    let (_, x509) = parse_x509_certificate(pair.cert().der()).unwrap();
    let attributes = x509.subject().iter_attributes();
    attributes
        .map(|attribute| attribute.attr_value().tag().0)
        .collect()
}

/// Checks what every kind has in common: version 3, a positive serial number of 16 bytes, and the
/// issuer's subject, key identifier and signature.
fn assert_issued_by(pair: &Pair, issuer: &Pair) {
    let (_, x509) = parse_x509_certificate(pair.cert().der()).unwrap();
    assert_eq!(x509.version(), x509_parser::x509::X509Version::V3);
    assert_eq!(x509.raw_serial().len(), 16);
    assert_eq!(x509.raw_serial()[0] & 0xc0, 0x40);
    assert_eq!(pair.cert().issuer_der, issuer.cert().subject_der);
    assert!(pair.cert().is_signed_by(issuer.cert()));
    for extension in x509.extensions() {
        if let ParsedExtension::AuthorityKeyIdentifier(found) = extension.parsed_extension() {
            let key_id = found.key_identifier.as_ref().map(|id| id.0);
            assert_eq!(key_id, issuer.cert().key_id.as_deref());
        }
    }
}

fn issue_ca(key_type: KeyType) -> Pair {
    Profile::for_ca(key_type, LIFETIME)
        .issue(None, None, NOW)
        .unwrap()
}

fn issue_leaf(
    common_name: &str,
    client_auth: bool,
    key_type: KeyType,
    encoding: KeyEncoding,
    ca: &Pair,
) -> Result<Pair, PkiError> {
    let names = ["::1", "b.c", "10.0.0.1", "a.c"]
        .map(Name::from_host)
        .into();
    let profile = Profile::for_webhook(
        common_name,
        &names,
        client_auth,
        key_type,
        encoding,
        LIFETIME,
    );
    profile.issue(None, Some(ca), NOW)
}

fn issue_default_leaf(common_name: &str, ca: &Pair) -> Result<Pair, PkiError> {
    let client_auth = false;
    issue_leaf(
        common_name,
        client_auth,
        KeyType::EcdsaP256,
        KeyEncoding::Pkcs8,
        ca,
    )
}

fn issue_certificate(shape: Shape, ca: Option<&Pair>) -> Pair {
    let keeps_key = false;
    let profile =
        Profile::for_certificate(shape, Algorithm::Ecdsa(256), KeyEncoding::Pkcs1, keeps_key);
    profile.backdated_by(10).issue(None, ca, NOW).unwrap()
}

/// The names of [`issue_leaf`]: a.c, b.c, 10.0.0.1 and ::1.
const SORTED_NAMES: &str =
    "2.5.29.17 30228203612e638203622e6387040a000001871000000000000000000000000000000001";

#[test]
fn the_fields_of_a_ca() {
    for key_type in [KeyType::EcdsaP256, KeyType::Rsa2048] {
        let ca = issue_ca(key_type);
        assert_issued_by(&ca, &ca);
        let suffix = ca.cert().subject.strip_prefix("CN=certkeel CA ").unwrap();
        let number = u64::from_str_radix(suffix, 16).unwrap();
        assert_eq!(suffix, format!("{number:016x}"));
        assert_eq!(string_types(&ca), [UTF8_STRING]);
        assert_eq!(ca.cert().not_before, NOW - 3600);
        assert_eq!(ca.cert().not_after, NOW + 90 * DAY);
        assert_eq!(ca.key().encoding(), KeyEncoding::Pkcs8);
        assert_eq!(
            extensions(&ca),
            [
                DIGITAL_SIGNATURE_AND_CERT_SIGN,
                SUBJECT_KEY_ID,
                CA_WITH_PATH_LENGTH_0
            ]
        );
    }
}

#[test]
fn the_fields_of_a_webhooks_leaf() {
    let ca = ca();
    let leaf = issue_default_leaf("hook", &ca).unwrap();
    assert_issued_by(&leaf, &ca);
    assert_eq!(
        hex(&leaf.cert().subject_der),
        "300f310d300b06035504030c04686f6f6b"
    );
    assert_eq!(leaf.cert().not_before, NOW - 3600);
    assert_eq!(leaf.cert().not_after, NOW + 90 * DAY);
    assert_eq!(leaf.key().encoding(), KeyEncoding::Pkcs8);
    assert_eq!(leaf.chain().certs().len(), 1);
    assert_eq!(
        extensions(&leaf),
        [
            AUTHORITY_KEY_ID,
            SORTED_NAMES,
            DIGITAL_SIGNATURE,
            FOR_SERVERS,
            SUBJECT_KEY_ID,
            NOT_A_CA
        ]
    );
}

#[test]
fn the_fields_of_a_webhooks_leaf_with_rsa_client_auth_and_a_long_name() {
    let long_name = "n".repeat(70);
    let client_auth = true;
    let leaf = issue_leaf(
        &long_name,
        client_auth,
        KeyType::Rsa2048,
        KeyEncoding::Pkcs1,
        &ca(),
    )
    .unwrap();
    assert_eq!(leaf.cert().subject, format!("CN={}", "n".repeat(64)));
    assert_eq!(string_types(&leaf), [UTF8_STRING]);
    assert_eq!(leaf.key().encoding(), KeyEncoding::Pkcs1);
    assert_eq!(
        extensions(&leaf),
        [
            AUTHORITY_KEY_ID,
            SORTED_NAMES,
            DIGITAL_SIGNATURE_AND_KEY_ENCIPHERMENT,
            FOR_SERVERS_AND_CLIENTS,
            SUBJECT_KEY_ID,
            NOT_A_CA
        ]
    );
}

#[test]
fn only_a_webhooks_leaf_is_verified_after_it_is_issued() {
    let not_a_ca = issue_default_leaf("hook", &ca()).unwrap();
    let refusal = issue_default_leaf("below", &not_a_ca).unwrap_err();
    assert!(refusal.to_string().contains("is not a CA"), "{refusal}");

    let certificate = issue_certificate(Shape::for_clients(), Some(&not_a_ca));
    assert_issued_by(&certificate, &not_a_ca);
}

#[test]
fn the_fields_of_a_certificates_leaf() {
    let mut shape = Shape {
        dns_names: vec!["B.c".to_owned(), "a.c".to_owned()],
        ip_addresses: vec![[10, 0, 0, 2].into(), [10, 0, 0, 1].into()],
        key_usages: 0b101,
        extended_key_usages: [CLIENT_AUTH.to_vec(), SERVER_AUTH.to_vec()].into(),
        lifetime: 400 * DAY,
        ..Shape::default()
    };
    shape.subject.add(Attribute::CommonName, "hook");
    shape.subject.add(Attribute::Organization, "a_b");
    let ca = ca();
    let leaf = issue_certificate(shape, Some(&ca));
    assert_issued_by(&leaf, &ca);
    assert_eq!(leaf.cert().subject, "O=a_b, CN=hook");
    assert_eq!(string_types(&leaf), [UTF8_STRING, PRINTABLE_STRING]);
    assert_eq!(leaf.cert().not_before, NOW - 10);
    assert_eq!(leaf.cert().not_after, NOW - 10 + 400 * DAY);
    assert!(leaf.cert().not_after > ca.cert().not_after);
    assert_eq!(leaf.key().encoding(), KeyEncoding::Pkcs1);
    let names_as_written = "2.5.29.17 30168203422e638203612e6387040a00000287040a000001";
    assert_eq!(
        extensions(&leaf),
        [
            AUTHORITY_KEY_ID,
            names_as_written,
            DIGITAL_SIGNATURE_AND_KEY_ENCIPHERMENT,
            FOR_SERVERS_AND_CLIENTS,
            SUBJECT_KEY_ID,
            NOT_A_CA
        ]
    );
}

#[test]
fn the_fields_of_a_short_lived_self_signed_certificate_without_a_subject() {
    let shape = Shape {
        dns_names: vec!["a.c".to_owned()],
        lifetime: 300,
        ..Shape::default()
    };
    let pair = issue_certificate(shape, None);
    assert_issued_by(&pair, &pair);
    assert_eq!(hex(&pair.cert().subject_der), "3000");
    assert_eq!(pair.cert().not_before, NOW - 10);
    assert_eq!(pair.cert().not_after, NOW + 290);
    let critical_names = "2.5.29.17 critical 30058203612e63";
    assert_eq!(
        extensions(&pair),
        [critical_names, SUBJECT_KEY_ID, NOT_A_CA]
    );
}

#[test]
fn the_fields_of_a_ca_for_cert_controller() {
    let ca = issue_cert_controller_ca("a.c", NOW).unwrap();
    assert_issued_by(&ca, &ca);
    assert_eq!(ca.cert().subject, "CN=a.c");
    assert_eq!(string_types(&ca), [PRINTABLE_STRING]);
    assert_eq!(ca.cert().not_before, NOW - 3600);
    assert_eq!(ca.cert().not_after, NOW - 3600 + 3650 * DAY);
    assert!(ca.key().to_pem().starts_with("-----BEGIN RSA PRIVATE KEY"));
    let names = "2.5.29.17 30058203612e63";
    assert_eq!(
        extensions(&ca),
        [
            names,
            DIGITAL_SIGNATURE_AND_CERT_SIGN,
            SUBJECT_KEY_ID,
            CA_WITH_ANY_PATH_LENGTH
        ]
    );
}
