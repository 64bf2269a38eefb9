//! Reads the fields of a Certificate that end up in the X.509 certificate: the names, the subject,
//! the usages and the lifetime.

use std::ops::RangeInclusive;

use super::{fields::Fields, refusal::Refusal};
use crate::model::limits;
use crate::pki::{ANY_PURPOSE, Attribute, CLIENT_AUTH, MAX_NAMES, SERVER_AUTH, Shape};

const DAY: i64 = 86_400;
const DEFAULT_LIFETIME: i64 = 90 * DAY;
const ALLOWED_LIFETIMES: RangeInclusive<i64> = 30..=200 * 365 * DAY;
const DEFAULT_USAGES: [&str; 2] = ["digital signature", "key encipherment"];

/// cert-manager's names for the bits of the keyUsage extension, in the order of the bits.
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

/// cert-manager's names for the OIDs of the extendedKeyUsage extension.
const EXTENDED_KEY_USAGES: [(&str, &[u64]); 13] = [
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

/// The fields of `spec.subject` that hold lists.
const SUBJECT_LISTS: [(&str, Attribute); 7] = [
    ("organizations", Attribute::Organization),
    ("organizationalUnits", Attribute::Unit),
    ("countries", Attribute::Country),
    ("provinces", Attribute::Province),
    ("localities", Attribute::Locality),
    ("streetAddresses", Attribute::Street),
    ("postalCodes", Attribute::PostalCode),
];

/// Takes these fields out of `spec`, and leaves the others to the caller.
pub fn read(spec: &mut Fields<'_>) -> Result<Shape, Refusal> {
    let mut shape = Shape {
        dns_names: spec.take("dnsNames")?,
        ip_addresses: spec.take("ipAddresses")?,
        uris: spec.take("uris")?,
        email_addresses: spec.take("emailAddresses")?,
        is_ca: spec.take("isCA")?,
        lifetime: spec.take_seconds("duration")?.unwrap_or(DEFAULT_LIFETIME),
        ..Shape::default()
    };
    let names = shape.dns_names.len()
        + shape.ip_addresses.len()
        + shape.uris.len()
        + shape.email_addresses.len();
    limits::check_count(names, MAX_NAMES, "names")
        .map_err(|why| Refusal::past_limit(&format!("the spec {why}")))?;
    if !shape.dns_names.iter().all(|name| is_plain_text(name)) {
        let fix = "a name may not be empty, and must be ASCII without spaces";
        return Err(spec.invalid("dnsNames", fix));
    }
    if let Some(uri) = shape.uris.iter().find(|uri| !is_uri(uri)) {
        return Err(spec.invalid(
            "uris",
            &format!("'{uri}' is no URI; one is spiffe://cluster.local/ns/a/sa/b"),
        ));
    }
    if let Some(address) = shape
        .email_addresses
        .iter()
        .find(|text| !is_email_address(text))
    {
        return Err(spec.invalid(
            "emailAddresses",
            &format!("'{address}' is no address; one is ops@example.com"),
        ));
    }
    if !ALLOWED_LIFETIMES.contains(&shape.lifetime) {
        return Err(spec.invalid("duration", "use from 30s to 200 years, as in 2160h"));
    }
    add_subject(spec, &mut shape)?;
    add_usages(spec, &mut shape)?;
    Ok(shape)
}

/// Whether `text` is ASCII without spaces, and is not empty.
fn is_plain_text(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// An API server refuses a whole certificate for one URI that it cannot parse.
fn is_uri(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once(':') else {
        return false;
    };
    if !is_plain_text(text)
        || scheme.parse::<http::uri::Scheme>().is_err()
        || !scheme.starts_with(char::is_alphabetic)
    {
        return false;
    }
    let mut escapes = text.split('%').skip(1);
    if !escapes.all(|escape| {
        escape
            .get(..2)
            .is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }) {
        return false;
    }
    // A URI such as `urn:example:a` or `file:///a` has no host to check.
    if !rest.starts_with("//") || rest.starts_with("///") {
        return true;
    }
    let Ok(uri) = text.parse::<http::Uri>() else {
        return false;
    };
    let (Some(host), Some(authority)) = (uri.host(), uri.authority()) else {
        return false;
    };
    let has_valid_port = uri.port().is_some() || authority.as_str().ends_with(host);
    has_valid_port && host.split('.').all(|label| !label.is_empty())
}

fn is_email_address(text: &str) -> bool {
    let parts = text.split_once('@');
    is_plain_text(text) && parts.is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
}

fn add_subject(spec: &mut Fields<'_>, shape: &mut Shape) -> Result<(), Refusal> {
    let common_name: String = spec.take("commonName")?;
    if common_name.len() > 64 {
        let fix = "X.509 allows it 64 bytes; put a longer name in dnsNames";
        return Err(spec.invalid("commonName", fix));
    }
    shape.subject.add(Attribute::CommonName, &common_name);

    let mut subject = spec.nested("subject")?;
    let serial_number: String = subject.take("serialNumber")?;
    shape.subject.add(Attribute::SerialNumber, &serial_number);
    for (key, attribute) in SUBJECT_LISTS {
        for value in subject.take::<Vec<String>>(key)? {
            shape.subject.add(attribute, &value);
        }
    }
    subject.finish()
}

/// `spec.usages` mixes key usages and extended key usages in one list.
fn add_usages(spec: &mut Fields<'_>, shape: &mut Shape) -> Result<(), Refusal> {
    let mut usages: Vec<String> = spec.take("usages")?;
    if usages.is_empty() {
        usages.extend(DEFAULT_USAGES.map(String::from));
    }
    if shape.is_ca {
        usages.push("cert sign".into());
    }
    for usage in &usages {
        let usage = match usage.as_str() {
            "signing" => "digital signature",
            other => other,
        };
        if let Some(bit) = KEY_USAGES.iter().position(|name| *name == usage) {
            shape.key_usages |= 1 << bit;
        } else if let Some((_, oid)) = EXTENDED_KEY_USAGES.iter().find(|(name, _)| *name == usage) {
            shape.extended_key_usages.insert(oid.to_vec());
        } else {
            let fix = format!("'{usage}' is no usage; one is 'server auth'");
            return Err(spec.invalid("usages", &fix));
        }
    }
    Ok(())
}
