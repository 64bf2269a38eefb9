//! A profile is the whole description of a certificate to issue.
//!
//! There are three kinds: certkeel's own CA, a webhook's leaf, and what a cert-manager
//! `Certificate` asks for. This file builds profiles and compares them with certificates that
//! exist. `issue.rs` issues them.

use std::{collections::BTreeSet, time::Duration};

use super::{
    algorithm::{Algorithm, KeyEncoding, KeyType},
    cert::CA_NAME,
    key::Key,
    name::Name,
    pair::Pair,
    shape::{CLIENT_AUTH, DIGITAL_SIGNATURE, KEY_CERT_SIGN, KEY_ENCIPHERMENT, SERVER_AUTH, Shape},
    subject::{Attribute, StringType},
};
use crate::clock::seconds;

/// X.509 allows a common name this many characters.
const MAX_COMMON_NAME: usize = 64;

/// A certificate to issue, and its private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// What the certificate says.
    pub shape: Shape,
    /// The algorithm of the private key.
    pub algorithm: Algorithm,
    /// How the private key is written.
    pub encoding: KeyEncoding,
    /// Whether a renewal reuses the private key.
    pub keeps_key: bool,
    pub(super) conventions: Conventions,
}

/// The ways in which the kinds of certificate differ that a [`Shape`] does not express.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Conventions {
    pub backdating: Backdating,
    pub string_type: StringType,
    /// Each issuance appends a random number to the common name, so that no two subjects are equal.
    pub has_unique_subject: bool,
    /// How many intermediates a CA allows below it. `None` sets no limit.
    pub path_length: Option<u8>,
    pub ca_limits: CaLimits,
}

/// How far before its issuance a certificate is valid, in case an API server's clock lags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backdating {
    /// By an hour, which is added to the lifetime.
    OneHour,
    /// By this many seconds, which count as part of the lifetime. From `notBefore` to `notAfter` is
    /// then exactly the `duration` of a Certificate.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    WithinLifetime(i64),
}

/// Whether the expiry and the constraints of the signing CA bind a new certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CaLimits {
    /// The certificate expires with its CA at the latest, and issuing fails if an API server would
    /// reject it.
    Enforced,
    /// As with cert-manager, the certificate may outlive its CA, and is not verified.
    Ignored,
}

/// How closely a certificate must follow a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    /// What cert-manager asks of a certificate that it finds: its names, the algorithm of its key,
    /// and that it is a CA if one is wanted.
    NamesAndKey,
    /// The whole shape, and the algorithm and encoding of the key.
    Everything,
}

impl Profile {
    /// A CA of certkeel's own, which may sign only leaves. Each issuance gets a subject that no
    /// other CA has.
    pub fn for_ca(key_type: KeyType, lifetime: Duration) -> Self {
        let mut shape = Shape {
            is_ca: true,
            key_usages: DIGITAL_SIGNATURE | KEY_CERT_SIGN,
            lifetime: seconds(lifetime),
            ..Shape::default()
        };
        shape.subject.add(Attribute::CommonName, CA_NAME);
        Self {
            shape,
            algorithm: key_type.into(),
            encoding: KeyEncoding::Pkcs8,
            keeps_key: false,
            conventions: Conventions {
                backdating: Backdating::OneHour,
                string_type: StringType::Utf8,
                has_unique_subject: true,
                path_length: Some(0),
                ca_limits: CaLimits::Ignored,
            },
        }
    }

    /// The leaf that a webhook serves. Each issuance gets a new key, does not outlive its CA, and
    /// fails if an API server would reject the result.
    pub fn for_webhook(
        common_name: &str,
        names: &BTreeSet<Name>,
        client_auth: bool,
        key_type: KeyType,
        encoding: KeyEncoding,
        lifetime: Duration,
    ) -> Self {
        let algorithm = Algorithm::from(key_type);
        let mut shape = Shape {
            key_usages: DIGITAL_SIGNATURE,
            extended_key_usages: [SERVER_AUTH.to_vec()].into(),
            lifetime: seconds(lifetime),
            ..Shape::default()
        };
        let common_name: String = common_name.chars().take(MAX_COMMON_NAME).collect();
        shape.subject.add(Attribute::CommonName, &common_name);
        for name in names {
            match name {
                Name::Dns(dns_name) => shape.dns_names.push(dns_name.clone()),
                Name::Ip(address) => shape.ip_addresses.push(*address),
            }
        }
        if matches!(algorithm, Algorithm::Rsa(_)) {
            shape.key_usages |= KEY_ENCIPHERMENT;
        }
        if client_auth {
            shape.extended_key_usages.insert(CLIENT_AUTH.to_vec());
        }
        Self {
            shape,
            algorithm,
            encoding,
            keeps_key: false,
            conventions: Conventions {
                backdating: Backdating::OneHour,
                string_type: StringType::Utf8,
                has_unique_subject: false,
                path_length: None,
                ca_limits: CaLimits::Enforced,
            },
        }
    }

    /// A certificate whose every field the user chooses, as in a cert-manager `Certificate`.
    #[cfg(feature = "cli")]
    pub fn for_certificate(
        shape: Shape,
        algorithm: Algorithm,
        encoding: KeyEncoding,
        keeps_key: bool,
    ) -> Self {
        Self {
            shape,
            algorithm,
            encoding,
            keeps_key,
            conventions: Conventions {
                backdating: Backdating::WithinLifetime(0),
                string_type: StringType::PrintableIfPossible,
                has_unique_subject: false,
                path_length: None,
                ca_limits: CaLimits::Ignored,
            },
        }
    }

    /// The same profile, whose lifetime begins this many seconds before each issuance.
    #[cfg(feature = "cli")]
    pub fn backdated_by(mut self, seconds: i64) -> Self {
        self.conventions.backdating = Backdating::WithinLifetime(seconds);
        self
    }

    /// The first field of a Certificate's spec that `pair` does not follow, if there is one.
    ///
    /// This is for a profile from [`Profile::for_certificate`]. The other kinds change the subject
    /// or the dates as they are issued, so their certificates do not match them exactly.
    pub fn first_unmet_field(&self, pair: &Pair, strictness: Strictness) -> Option<&'static str> {
        let wanted = &self.shape;
        let found = Shape::of(pair.cert());
        if !self.fits(pair.key()) {
            return Some("privateKey");
        }
        if wanted.names() != found.names() {
            return Some("dnsNames or ipAddresses");
        }
        if as_set(&wanted.uris) != as_set(&found.uris) {
            return Some("uris");
        }
        if as_set(&wanted.email_addresses) != as_set(&found.email_addresses) {
            return Some("emailAddresses");
        }
        if wanted.subject.common_name() != found.subject.common_name() {
            return Some("commonName");
        }
        if wanted.is_ca && !found.is_ca {
            return Some("isCA");
        }
        if strictness == Strictness::NamesAndKey {
            return None;
        }
        if wanted.is_ca != found.is_ca {
            return Some("isCA");
        }
        if wanted.subject != found.subject {
            return Some("subject");
        }
        if wanted.key_usages != found.key_usages
            || wanted.extended_key_usages != found.extended_key_usages
        {
            return Some("usages");
        }
        if wanted.lifetime != found.lifetime {
            return Some("duration");
        }
        if !pair.key().has_encoding(self.algorithm, self.encoding) {
            return Some("privateKey.encoding");
        }
        None
    }

    /// Whether `key` has this profile's algorithm and size.
    pub fn fits(&self, key: &Key) -> bool {
        key.algorithm() == Some(self.algorithm)
    }
}

fn as_set(items: &[String]) -> BTreeSet<&String> {
    items.iter().collect()
}
