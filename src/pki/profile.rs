//! A certificate whose every field the user chooses, as cert-manager's `Certificate` lets them.

use std::{collections::BTreeSet, net::IpAddr};

use rcgen::{BasicConstraints, DistinguishedName, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose};
use x509_parser::{
    asn1_rs::{FromDer, Oid},
    extensions::{GeneralName, ParsedExtension},
    parse_x509_certificate,
};

use super::{
    Algorithm, Attribute, Cert, Key, KeyEncoding, Name, Pair, PkiError, Subject, cert, der, issue,
};
use crate::clock::Unix;

pub const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
pub const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];
pub const ANY_PURPOSE: &[u64] = &[2, 5, 29, 37, 0];

/// In the order of their bits.
const KEY_USAGES: [KeyUsagePurpose; 9] = [
    KeyUsagePurpose::DigitalSignature,
    KeyUsagePurpose::ContentCommitment,
    KeyUsagePurpose::KeyEncipherment,
    KeyUsagePurpose::DataEncipherment,
    KeyUsagePurpose::KeyAgreement,
    KeyUsagePurpose::KeyCertSign,
    KeyUsagePurpose::CrlSign,
    KeyUsagePurpose::EncipherOnly,
    KeyUsagePurpose::DecipherOnly,
];

/// What a certificate says, apart from its dates, its key and its issuer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub subject: Subject,
    /// As they were written, and in that order.
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub is_ca: bool,
    /// Bit `n` stands for `KEY_USAGES[n]`.
    pub key_usages: u16,
    /// The identifiers of its extended key usages.
    pub purposes: BTreeSet<Vec<u64>>,
    /// In seconds.
    pub lifetime: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub shape: Shape,
    pub algorithm: Algorithm,
    pub encoding: KeyEncoding,
    /// A renewal keeps the private key.
    pub keeps_key: bool,
}

/// How closely a certificate must follow a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// What cert-manager asks of a certificate that it finds: its names and the kind of its key.
    NamesAndKey,
    Everything,
}

impl Shape {
    pub fn of(cert: &Cert) -> Self {
        let mut shape = Self {
            is_ca: cert.limits.is_ca,
            lifetime: cert.not_after - cert.not_before,
            ..Self::default()
        };
        let Ok((_, x509)) = parse_x509_certificate(cert.der()) else {
            return shape;
        };
        shape.subject = Subject::of(x509.subject());
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(all) => {
                    all.general_names
                        .iter()
                        .for_each(|name| shape.add_name(name));
                }
                ParsedExtension::KeyUsage(usage) => shape.key_usages = usage.flags,
                ParsedExtension::ExtendedKeyUsage(_) => {
                    shape.purposes = der::members(extension.value)
                        .into_iter()
                        .flatten()
                        .filter_map(arcs)
                        .collect();
                }
                _ => {}
            }
        }
        shape
    }

    /// The least that any CA can sign.
    pub fn for_clients() -> Self {
        Self {
            purposes: [CLIENT_AUTH.to_vec()].into(),
            ..Self::default()
        }
    }

    pub fn names(&self) -> BTreeSet<Name> {
        let hosts = self
            .dns_names
            .iter()
            .map(|name| Name::Dns(name.to_ascii_lowercase()));
        hosts
            .chain(self.ip_addresses.iter().copied().map(Name::Ip))
            .collect()
    }

    pub fn is_for_servers(&self) -> bool {
        self.purposes.is_empty()
            || self.purposes.contains(SERVER_AUTH)
            || self.purposes.contains(ANY_PURPOSE)
    }

    /// Whether a client that calls `host` would take it.
    pub fn can_serve(&self, host: &Name) -> bool {
        self.is_for_servers() && self.names().iter().any(|name| name.covers(host))
    }

    /// For how many seconds it is valid already when it is issued, in case an API server's clock lags.
    fn head_start(&self) -> i64 {
        (self.lifetime / 100).clamp(1, 10)
    }

    fn add_name(&mut self, name: &GeneralName<'_>) {
        match (name, cert::name(name)) {
            (GeneralName::DNSName(host), _) => self.dns_names.push((*host).to_owned()),
            (_, Some(Name::Ip(address))) => self.ip_addresses.push(address),
            _ => {}
        }
    }
}

impl Profile {
    /// The field of a Certificate's spec that `pair` does not follow.
    pub fn unmet_by(&self, pair: &Pair, strictness: Strictness) -> Option<&'static str> {
        let (wanted, found) = (&self.shape, Shape::of(pair.cert()));
        let common_name = |shape: &Shape| shape.subject.values(Attribute::CommonName).concat();
        let mut checks = vec![
            ("privateKey", self.fits_key_of(pair)),
            ("dnsNames or ipAddresses", wanted.names() == found.names()),
            ("commonName", common_name(wanted) == common_name(&found)),
            ("isCA", found.is_ca || !wanted.is_ca),
        ];
        if strictness == Strictness::Everything {
            checks.extend([
                ("isCA", wanted.is_ca == found.is_ca),
                ("subject", wanted.subject == found.subject),
                (
                    "usages",
                    wanted.key_usages == found.key_usages && wanted.purposes == found.purposes,
                ),
                ("duration", wanted.lifetime == found.lifetime),
                (
                    "privateKey.encoding",
                    self.algorithm.is_encoded(pair.key(), self.encoding),
                ),
            ]);
        }
        checks
            .into_iter()
            .find(|(_, is_met)| !is_met)
            .map(|(field, _)| field)
    }

    pub fn fits_key_of(&self, pair: &Pair) -> bool {
        let parsed = parse_x509_certificate(pair.cert().der()).ok();
        parsed.and_then(|(_, x509)| Algorithm::of(x509.public_key())) == Some(self.algorithm)
    }

    /// It follows `present`, and signs itself if there is no `ca`. As with cert-manager, it may outlive its CA.
    pub fn issue(
        &self,
        present: Option<&Pair>,
        ca: Option<&Pair>,
        now: Unix,
    ) -> Result<Pair, PkiError> {
        let shape = &self.shape;
        let not_before = now - shape.head_start();
        let mut params = issue::params("to be replaced", not_before, not_before + shape.lifetime)?;
        if shape.subject.is_empty() {
            // rcgen then marks the names critical, as RFC 5280 asks.
            params.distinguished_name = DistinguishedName::new();
        }
        params.is_ca = if shape.is_ca {
            IsCa::Ca(BasicConstraints::Unconstrained)
        } else {
            IsCa::ExplicitNoCa
        };
        let hosts = shape.dns_names.iter().cloned().map(Name::Dns);
        let names = hosts.chain(shape.ip_addresses.iter().copied().map(Name::Ip));
        params.subject_alt_names = names
            .map(|name| issue::alt_name(&name))
            .collect::<Result<_, _>>()?;
        let usages = KEY_USAGES
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| shape.key_usages >> bit & 1 == 1);
        params.key_usages = usages.map(|(_, usage)| usage).collect();
        params.extended_key_usages = shape
            .purposes
            .iter()
            .cloned()
            .map(ExtendedKeyUsagePurpose::Other)
            .collect();
        issue::sign(
            params,
            Some(&shape.subject.to_der()),
            self.key_after(present)?,
            ca,
        )
    }

    fn key_after(&self, present: Option<&Pair>) -> Result<Key, PkiError> {
        let key = match present {
            Some(pair) if self.keeps_key && self.fits_key_of(pair) => pair.key().clone(),
            _ => self.algorithm.generate()?,
        };
        self.algorithm.encode(&key, self.encoding)
    }
}

/// A CA that cert-controller takes for its own: it has its name, an RSA key in PKCS#1, and ten years to run.
pub fn rotator_ca(name: &str, now: Unix) -> Result<Pair, PkiError> {
    const SIGNS_DATA_AND_CERTIFICATES: u16 = 0b10_0001;
    let mut shape = Shape {
        dns_names: vec![name.to_owned()],
        is_ca: true,
        key_usages: SIGNS_DATA_AND_CERTIFICATES,
        lifetime: 3650 * 86_400,
        ..Shape::default()
    };
    shape.subject.add(Attribute::CommonName, name);
    Profile {
        shape,
        algorithm: Algorithm::Rsa(2048),
        encoding: KeyEncoding::Pkcs1,
        keeps_key: false,
    }
    .issue(None, None, now)
}

fn arcs(identifier: &[u8]) -> Option<Vec<u64>> {
    Some(Oid::from_der(identifier).ok()?.1.iter()?.collect())
}
