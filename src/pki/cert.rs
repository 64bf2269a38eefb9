//! A parsed X.509 certificate: its fields, when it is due for renewal, and which CA signed it.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use rustls::pki_types::CertificateDer;
use x509_parser::{extensions::ParsedExtension, parse_x509_certificate};

use super::{
    constraints::Constraints,
    error::PkiError,
    fingerprint::Fingerprint,
    name::Name,
    signature::{self, Signature},
};
use crate::clock::Unix;

/// certkeel's own CAs and webhook leaves are valid from this many seconds before their issuance, in
/// case an API server's clock lags.
pub(super) const BACKDATE: i64 = 3600;

/// How the common name of each of certkeel's own CAs begins.
pub(super) const CA_NAME: &str = "certkeel CA";

/// A certificate remembers the result of checking its signature for at most this many CAs. That is
/// more than a Secret may hold, so that no check is repeated in each pass.
const MAX_REMEMBERED_SIGNATURES: usize = 1024;

/// An X.509 certificate. Clones are cheap, and it dereferences to its [`CertFields`].
///
/// Two are equal if their fingerprints are. `Display` shows the short fingerprint.
#[derive(Clone)]
pub struct Cert(Arc<CertFields>);

/// What certkeel reads from a certificate.
pub struct CertFields {
    der: CertificateDer<'static>,
    /// The SHA-256 of the DER.
    pub fingerprint: Fingerprint,
    /// The subject, as text that is safe to print.
    pub subject: String,
    /// The start of the validity period.
    pub not_before: Unix,
    /// The end of the validity period.
    pub not_after: Unix,
    /// The subject alternative names, with DNS names in lower case.
    pub names: BTreeSet<Name>,
    /// Whether the extended key usages list `clientAuth`.
    pub client_auth: bool,
    pub(super) constraints: Constraints,
    /// The issuer's name is that of one of certkeel's own CAs.
    has_certkeel_issuer: bool,
    pub(super) subject_der: Vec<u8>,
    pub(super) issuer_der: Vec<u8>,
    /// The SubjectPublicKeyInfo, in DER.
    pub(super) public_key: Vec<u8>,
    /// The subject key identifier.
    pub(super) key_id: Option<Vec<u8>>,
    /// The results of checking the signature, by the CA's fingerprint. A check is costly, and each
    /// reconcile asks about the same CAs again.
    checked_signatures: Mutex<Vec<(Fingerprint, Signature)>>,
}

/// Who made a certificate. This decides when it counts as issued, since only certkeel's own are
/// known to be backdated by an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// It was issued an hour after its `notBefore`.
    Certkeel,
    /// It counts as issued at its `notBefore`.
    Other,
}

impl Cert {
    /// Parses one certificate. Bytes after its end are an error.
    pub fn from_der(der: &[u8]) -> Result<Self, PkiError> {
        let Ok(([], x509)) = parse_x509_certificate(der) else {
            return Err(PkiError::BadCertificate);
        };
        let issuer = x509.issuer().to_string();
        let mut fields = CertFields {
            der: der.to_vec().into(),
            fingerprint: Fingerprint::of(der),
            subject: crate::text::sanitize(&x509.subject().to_string()),
            not_before: x509.validity().not_before.timestamp(),
            not_after: x509.validity().not_after.timestamp(),
            names: BTreeSet::new(),
            client_auth: false,
            constraints: Constraints::of(&x509),
            has_certkeel_issuer: issuer.starts_with(&format!("CN={CA_NAME} ")),
            subject_der: x509.subject().as_raw().to_vec(),
            issuer_der: x509.issuer().as_raw().to_vec(),
            public_key: x509.public_key().raw.to_vec(),
            key_id: None,
            checked_signatures: Mutex::default(),
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(alt_names) => {
                    let names = alt_names.general_names.iter().filter_map(Name::from_x509);
                    fields.names.extend(names);
                }
                ParsedExtension::ExtendedKeyUsage(usage) => fields.client_auth = usage.client_auth,
                ParsedExtension::SubjectKeyIdentifier(id) => fields.key_id = Some(id.0.to_vec()),
                _ => {}
            }
        }
        Ok(Self(Arc::new(fields)))
    }

    /// The bytes that it was parsed from.
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0.der
    }

    /// Whether `time` is in the validity period. The second of `notAfter` counts as expired.
    pub fn is_valid_at(&self, time: Unix) -> bool {
        (self.not_before..self.not_after).contains(&time)
    }

    /// The SHA-256 of its public key.
    pub fn key_fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.public_key)
    }

    /// Whether its basic constraints say `CA:TRUE`.
    pub fn is_ca(&self) -> bool {
        self.constraints.is_ca
    }

    /// Whether one of its names is valid for `host`.
    pub fn covers(&self, host: &Name) -> bool {
        self.names.iter().any(|name| name.covers(host))
    }

    /// When it was issued, if `author` made it. Its lifetime is counted from then.
    pub fn issued_at(&self, author: Author) -> Unix {
        match author {
            Author::Certkeel => (self.not_before + BACKDATE).min(self.not_after),
            Author::Other => self.not_before,
        }
    }

    /// When it is due for renewal, which is when a third of its lifetime is left.
    pub fn renewal_due_at(&self, author: Author) -> Unix {
        self.not_after - self.lifetime(author) / 3
    }

    /// When a sixth of its lifetime is left, so that half of the time for its renewal has passed.
    /// From then on certkeel warns, or stops waiting for what holds the renewal up.
    pub fn last_sixth_starts_at(&self, author: Author) -> Unix {
        self.not_after - self.lifetime(author) / 6
    }

    /// Who made it, judged by its issuer's name. A leaf that certkeel issued with a user's CA
    /// therefore gives [`Author::Other`].
    pub fn author(&self) -> Author {
        if self.has_certkeel_issuer {
            Author::Certkeel
        } else {
            Author::Other
        }
    }

    /// Whether both certificates have the same issuer name. Signatures are not checked.
    pub fn has_same_issuer_as(&self, other: &Self) -> bool {
        self.issuer_der == other.issuer_der
    }

    /// Whether the name constraints let a certificate below this one have `name`.
    pub fn permits(&self, name: &Name) -> bool {
        self.constraints.permits(name)
    }

    /// Whether `ca` signed it. The issuer's name is not enough to tell, since some tools give every
    /// CA the same subject, so the signature is checked too. A signature with MD5, SHA-1 or an
    /// algorithm or key size that certkeel cannot check is taken to be the CA's.
    pub fn is_signed_by(&self, ca: &Self) -> bool {
        self.signature_by(ca) != Signature::Invalid
    }

    /// Checks the issuer's name and the signature against `ca`.
    pub(super) fn signature_by(&self, ca: &Self) -> Signature {
        if self.issuer_der != ca.subject_der {
            return Signature::Invalid;
        }
        let mut checked = self
            .checked_signatures
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for (fingerprint, signature) in checked.iter() {
            if *fingerprint == ca.fingerprint {
                return *signature;
            }
        }
        let signature = signature::check(self.der(), ca.der());
        // In a full list, the new result replaces the last one.
        checked.truncate(MAX_REMEMBERED_SIGNATURES - 1);
        checked.push((ca.fingerprint, signature));
        signature
    }

    /// Whether both have the same subject, key and names. Go's crypto/x509 treats such certificates
    /// as one, and puts only one of them on a path.
    pub(super) fn has_same_identity_as(&self, other: &Self) -> bool {
        self.subject_der == other.subject_der
            && self.public_key == other.public_key
            && self.names == other.names
    }

    fn lifetime(&self, author: Author) -> i64 {
        self.not_after - self.issued_at(author)
    }
}

impl std::ops::Deref for Cert {
    type Target = CertFields;

    fn deref(&self) -> &CertFields {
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
