//! A parsed certificate, and who signed what.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use aws_lc_rs::digest;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use x509_parser::{extensions::ParsedExtension, parse_x509_certificate};

use super::{
    Name, PkiError,
    limits::Limits,
    signature::{self, Signature},
};
use crate::clock::Unix;

/// How far before its issue a certificate of ours is valid, to allow for slow clocks.
pub(super) const BACKDATE: i64 = 3600;

/// How the common name of each CA of ours begins.
pub(super) const CA_NAME: &str = "certkeel CA";

/// The SHA-256 of a certificate's DER.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

/// Who made a certificate. Only our own are known to be backdated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Certkeel,
    Other,
}

/// An X.509 certificate. Clones are cheap.
#[derive(Clone)]
pub struct Cert(Arc<Facts>);

/// What certkeel reads from a certificate.
pub struct Facts {
    der: CertificateDer<'static>,
    pub fingerprint: Fingerprint,
    pub subject: String,
    pub not_before: Unix,
    pub not_after: Unix,
    pub names: BTreeSet<Name>,
    pub client_auth: bool,
    pub(super) limits: Limits,
    has_our_ca: bool,
    pub(super) subject_der: Vec<u8>,
    pub(super) issuer_der: Vec<u8>,
    pub(super) public_key: Vec<u8>,
    pub(super) key_id: Option<Vec<u8>>,
    /// Signature checks already made: every plan asks the same questions again.
    checked: Mutex<Vec<(Fingerprint, Signature)>>,
}

/// A leaf, and then the certificates sent along with it. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain(Vec<Cert>);

impl Cert {
    pub fn from_der(der: &[u8]) -> Result<Self, PkiError> {
        let Ok(([], x509)) = parse_x509_certificate(der) else {
            return Err(PkiError::BadCertificate);
        };
        let mut facts = Facts {
            der: der.to_vec().into(),
            fingerprint: Fingerprint::of(der),
            subject: crate::text::plain(&x509.subject().to_string()),
            not_before: x509.validity().not_before.timestamp(),
            not_after: x509.validity().not_after.timestamp(),
            names: BTreeSet::new(),
            client_auth: false,
            limits: Limits::of(&x509),
            has_our_ca: x509
                .issuer()
                .to_string()
                .starts_with(&format!("CN={CA_NAME} ")),
            subject_der: x509.subject().as_raw().to_vec(),
            issuer_der: x509.issuer().as_raw().to_vec(),
            public_key: x509.public_key().raw.to_vec(),
            key_id: None,
            checked: Mutex::default(),
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(all) => {
                    facts
                        .names
                        .extend(all.general_names.iter().filter_map(Name::from_x509));
                }
                ParsedExtension::ExtendedKeyUsage(usage) => facts.client_auth = usage.client_auth,
                ParsedExtension::SubjectKeyIdentifier(id) => facts.key_id = Some(id.0.to_vec()),
                _ => {}
            }
        }
        Ok(Self(Arc::new(facts)))
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0.der
    }

    pub fn valid_at(&self, time: Unix) -> bool {
        (self.not_before..self.not_after).contains(&time)
    }

    pub fn covers(&self, host: &Name) -> bool {
        self.names.iter().any(|name| name.covers(host))
    }

    pub fn issued(&self, author: Author) -> Unix {
        match author {
            Author::Certkeel => (self.not_before + BACKDATE).min(self.not_after),
            Author::Other => self.not_before,
        }
    }

    /// When two thirds of its lifetime are over.
    pub fn due(&self, author: Author) -> Unix {
        self.not_after - (self.not_after - self.issued(author)) / 3
    }

    /// When a sixth of its lifetime is left.
    pub fn last_sixth(&self, author: Author) -> Unix {
        self.not_after - (self.not_after - self.issued(author)) / 6
    }

    /// As far as its issuer's name tells. A leaf of ours under a user's CA does not show it.
    pub fn author(&self) -> Author {
        if self.has_our_ca {
            Author::Certkeel
        } else {
            Author::Other
        }
    }

    pub fn has_issuer_of(&self, other: &Self) -> bool {
        self.issuer_der == other.issuer_der
    }

    /// Whether the name constraints let a certificate below this one have `name`.
    pub fn permits(&self, name: &Name) -> bool {
        self.limits.permits(name)
    }

    /// Decided by signature: some tools give every CA the same subject. One that cannot be checked may be good.
    pub fn signed_by(&self, ca: &Self) -> bool {
        self.signature_by(ca) != Signature::Invalid
    }

    pub(super) fn signature_by(&self, ca: &Self) -> Signature {
        if self.issuer_der != ca.subject_der {
            return Signature::Invalid;
        }
        let mut checked = self.checked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, signature)) = checked.iter().find(|(by, _)| *by == ca.fingerprint) {
            return *signature;
        }
        let signature = signature::check(self.der(), ca.der());
        checked.truncate(15);
        checked.push((ca.fingerprint, signature));
        signature
    }

    /// Go takes these for one certificate, and puts only one of them on a path.
    pub(super) fn is_twin_of(&self, other: &Self) -> bool {
        self.subject_der == other.subject_der
            && self.public_key == other.public_key
            && self.names == other.names
    }
}

impl Chain {
    /// Longer paths than this are not followed.
    const DEEPEST: usize = 8;

    pub fn new(certs: Vec<Cert>) -> Result<Self, PkiError> {
        if certs.is_empty() {
            Err(PkiError::NoCertificate)
        } else {
            Ok(Self(certs))
        }
    }

    pub fn of(cert: Cert) -> Self {
        Self(vec![cert])
    }

    /// What is sent along with a leaf that this chain's first certificate signs.
    pub fn without_root(&self) -> impl Iterator<Item = &Cert> {
        self.0.iter().filter(|cert| !cert.signed_by(cert))
    }

    pub fn leaf(&self) -> &Cert {
        &self.0[0]
    }

    pub fn certs(&self) -> &[Cert] {
        &self.0
    }

    /// Whether signatures lead from the leaf to `ca`. Only [`verify`](super::verify) says if that is enough.
    pub fn anchored_by(&self, ca: &Cert) -> bool {
        self.path().any(|cert| cert == ca || cert.signed_by(ca))
    }

    pub fn has_unchecked_link_to(&self, ca: &Cert) -> bool {
        self.0
            .iter()
            .any(|cert| cert.signature_by(ca) == Signature::Unchecked)
    }

    /// The highest certificate that the chain itself links the leaf to.
    pub fn top(&self) -> &Cert {
        self.path().last().unwrap_or(self.leaf())
    }

    fn path(&self) -> impl Iterator<Item = &Cert> {
        let parent = |cert: &&Cert| {
            self.0[1..]
                .iter()
                .find(|ca| ca != cert && cert.signed_by(ca))
        };
        std::iter::successors(Some(self.leaf()), parent).take(Self::DEEPEST)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..hex.len()).step_by(2).map(byte).collect();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or("a fingerprint is 64 hex digits")
    }
}

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        Self(hash)
    }

    /// Enough digits to tell certificates apart in a log.
    pub fn short(self) -> String {
        self.to_string()[..12].to_owned()
    }
}

impl std::ops::Deref for Cert {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

impl PartialEq for Cert {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Cert {}

impl fmt::Display for Cert {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.fingerprint.short())
    }
}

impl fmt::Debug for Cert {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Cert({self})")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.short())
    }
}
