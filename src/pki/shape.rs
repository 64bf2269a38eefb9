//! The shape of a certificate: what it says, apart from its dates, its key and its issuer.
//!
//! A shape is built to describe a certificate to issue, or read from a certificate that exists, so
//! that the two can be compared.

use std::{collections::BTreeSet, net::IpAddr};

use x509_parser::{
    asn1_rs::{FromDer, Oid},
    extensions::{GeneralName, ParsedExtension},
    parse_x509_certificate,
};

use super::{cert::Cert, der, name::Name, subject::Subject};

/// The object identifier of the extended key usage `serverAuth`.
pub const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
/// The object identifier of the extended key usage `clientAuth`.
pub const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];
/// The object identifier of the extended key usage `anyExtendedKeyUsage`.
pub const ANY_PURPOSE: &[u64] = &[2, 5, 29, 37, 0];

// The bits of `Shape::key_usages` that certkeel sets of its own accord.
pub(super) const DIGITAL_SIGNATURE: u16 = 1 << 0;
pub(super) const KEY_ENCIPHERMENT: u16 = 1 << 2;
pub(super) const KEY_CERT_SIGN: u16 = 1 << 5;

/// What a certificate says, apart from its dates, its key and its issuer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The subject's distinguished name.
    pub subject: Subject,
    /// The DNS names among the subject alternative names, in their original order and case.
    pub dns_names: Vec<String>,
    /// The IP addresses among the subject alternative names, in their original order.
    pub ip_addresses: Vec<IpAddr>,
    /// The URIs among the subject alternative names, in their original order.
    pub uris: Vec<String>,
    /// The email addresses among the subject alternative names, in their original order.
    pub email_addresses: Vec<String>,
    /// Whether the basic constraints say `CA:TRUE`.
    pub is_ca: bool,
    /// The key usages. `1 << n` stands for the usage that RFC 5280 numbers `n`.
    pub key_usages: u16,
    /// The object identifiers of the extended key usages.
    pub extended_key_usages: BTreeSet<Vec<u64>>,
    /// How long the certificate is valid, in seconds.
    pub lifetime: i64,
}

impl Shape {
    /// Reads the shape of a certificate.
    pub fn of(cert: &Cert) -> Self {
        let mut shape = Self {
            is_ca: cert.constraints.is_ca,
            lifetime: cert.not_after - cert.not_before,
            ..Self::default()
        };
        let Ok((_, x509)) = parse_x509_certificate(cert.der()) else {
            return shape;
        };
        shape.subject = Subject::of(x509.subject());
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(alt_names) => {
                    for name in &alt_names.general_names {
                        shape.add_name(name);
                    }
                }
                ParsedExtension::KeyUsage(usage) => shape.key_usages = usage.flags,
                ParsedExtension::ExtendedKeyUsage(_) => {
                    let identifiers = der::members(extension.value).unwrap_or_default();
                    shape.extended_key_usages =
                        identifiers.into_iter().filter_map(parse_oid).collect();
                }
                _ => {}
            }
        }
        shape
    }

    /// A certificate for clients only and without names, which any CA can sign. It serves to check
    /// a CA when no particular certificate is in question.
    #[cfg(feature = "cli")]
    pub fn for_clients() -> Self {
        Self {
            extended_key_usages: [CLIENT_AUTH.to_vec()].into(),
            ..Self::default()
        }
    }

    /// The names that a client may call it by: its IP addresses, and its DNS names in lower case.
    pub fn names(&self) -> BTreeSet<Name> {
        let mut names = BTreeSet::new();
        for dns_name in &self.dns_names {
            names.insert(Name::Dns(dns_name.to_ascii_lowercase()));
        }
        for address in &self.ip_addresses {
            names.insert(Name::Ip(*address));
        }
        names
    }

    /// Whether the extended key usages let a server present it. Having none allows every use.
    pub fn is_for_servers(&self) -> bool {
        self.extended_key_usages.is_empty()
            || self.extended_key_usages.contains(SERVER_AUTH)
            || self.extended_key_usages.contains(ANY_PURPOSE)
    }

    /// Whether its names and extended key usages satisfy a client that calls `host`.
    #[cfg(feature = "cli")]
    pub fn can_serve(&self, host: &Name) -> bool {
        self.is_for_servers() && self.names().iter().any(|name| name.covers(host))
    }

    fn add_name(&mut self, name: &GeneralName<'_>) {
        match name {
            // `Name::from_x509` would change its case.
            GeneralName::DNSName(dns_name) => self.dns_names.push((*dns_name).to_owned()),
            GeneralName::URI(uri) => self.uris.push((*uri).to_owned()),
            GeneralName::RFC822Name(address) => self.email_addresses.push((*address).to_owned()),
            _ => {
                if let Some(Name::Ip(address)) = Name::from_x509(name) {
                    self.ip_addresses.push(address);
                }
            }
        }
    }
}

/// The numbers of an object identifier, from its DER.
fn parse_oid(der: &[u8]) -> Option<Vec<u64>> {
    let (_, identifier) = Oid::from_der(der).ok()?;
    Some(identifier.iter()?.collect())
}
