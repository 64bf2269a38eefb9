//! Issues the certificate that a [`Profile`] describes. Every certificate that certkeel makes
//! comes from [`Profile::issue`].

use std::slice;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, SanType, SerialNumber, SigningKey,
};
use time::OffsetDateTime;

#[cfg(feature = "cli")]
use super::{
    algorithm::{Algorithm, KeyEncoding},
    shape::{DIGITAL_SIGNATURE, KEY_CERT_SIGN, Shape},
    subject::Attribute,
};
use super::{
    cert::{BACKDATE, Cert},
    chain::Chain,
    der::{self, BIT_STRING, SEQUENCE},
    error::PkiError,
    key::Key,
    pair::Pair,
    profile::{Backdating, CaLimits, Profile},
    subject::Subject,
    verify::verify,
};
use crate::clock::Unix;

/// Every key usage, in the order of the bits of [`Shape::key_usages`].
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

struct Validity {
    not_before: Unix,
    not_after: Unix,
}

impl Profile {
    /// Issues a certificate that `ca` signs, or that signs itself if there is no `ca`. The chain of
    /// the result includes the intermediates of `ca`.
    ///
    /// `present` is the key that is in use. It matters only if the profile keeps its key.
    pub fn issue(
        &self,
        present: Option<&Key>,
        ca: Option<&Pair>,
        now: Unix,
    ) -> Result<Pair, PkiError> {
        let params = self.rcgen_params(&self.validity(ca, now))?;
        let subject = self.next_subject()?.to_der(self.conventions.string_type);
        let key = self.next_key(present)?;
        let pair = sign(params, &subject, key, ca)?;
        if let Some(ca) = ca
            && self.conventions.ca_limits == CaLimits::Enforced
        {
            verify_issued(&pair, ca, now)?;
        }
        Ok(pair)
    }

    fn validity(&self, ca: Option<&Pair>, now: Unix) -> Validity {
        let lifetime = self.shape.lifetime;
        let mut validity = match self.conventions.backdating {
            Backdating::OneHour => Validity {
                not_before: now - BACKDATE,
                not_after: now.saturating_add(lifetime),
            },
            Backdating::WithinLifetime(seconds) => {
                let not_before = now - seconds;
                Validity {
                    not_before,
                    not_after: not_before + lifetime,
                }
            }
        };
        if let Some(ca) = ca
            && self.conventions.ca_limits == CaLimits::Enforced
        {
            validity.not_after = validity.not_after.min(ca.cert().not_after);
        }
        validity
    }

    fn next_subject(&self) -> Result<Subject, PkiError> {
        let mut subject = self.shape.subject.clone();
        if self.conventions.has_unique_subject {
            let number = u64::from_be_bytes(random_bytes()?);
            subject.set_common_name(&format!("{} {number:016x}", subject.common_name()));
        }
        Ok(subject)
    }

    fn next_key(&self, present: Option<&Key>) -> Result<Key, PkiError> {
        let key = match present {
            Some(key) if self.keeps_key && self.fits(key) => key.clone(),
            _ => Key::generate(self.algorithm)?,
        };
        key.to_encoding(self.algorithm, self.encoding)
    }

    /// Every field but the subject and the issuer, which [`sign`] fills in.
    fn rcgen_params(&self, validity: &Validity) -> Result<CertificateParams, PkiError> {
        let shape = &self.shape;
        let mut params = CertificateParams::default();
        params.serial_number = Some(random_serial_number()?);
        params.not_before = date_time(validity.not_before)?;
        params.not_after = date_time(validity.not_after)?;
        if shape.subject.is_empty() {
            // rcgen's default subject is not empty. With an empty one, rcgen marks the subject
            // alternative names critical, as RFC 5280 asks.
            params.distinguished_name = DistinguishedName::new();
        }
        params.is_ca = match (shape.is_ca, self.conventions.path_length) {
            (false, _) => IsCa::ExplicitNoCa,
            (true, None) => IsCa::Ca(BasicConstraints::Unconstrained),
            (true, Some(length)) => IsCa::Ca(BasicConstraints::Constrained(length)),
        };
        for dns_name in &shape.dns_names {
            let dns_name = dns_name.as_str().try_into().map_err(cannot_issue)?;
            params.subject_alt_names.push(SanType::DnsName(dns_name));
        }
        for address in &shape.ip_addresses {
            params.subject_alt_names.push(SanType::IpAddress(*address));
        }
        for address in &shape.email_addresses {
            let address = address.as_str().try_into().map_err(cannot_issue)?;
            params.subject_alt_names.push(SanType::Rfc822Name(address));
        }
        for uri in &shape.uris {
            let uri = uri.as_str().try_into().map_err(cannot_issue)?;
            params.subject_alt_names.push(SanType::URI(uri));
        }
        for (bit, usage) in KEY_USAGES.into_iter().enumerate() {
            if shape.key_usages & (1 << bit) != 0 {
                params.key_usages.push(usage);
            }
        }
        for identifier in &shape.extended_key_usages {
            let purpose = ExtendedKeyUsagePurpose::Other(identifier.clone());
            params.extended_key_usages.push(purpose);
        }
        Ok(params)
    }
}

/// Issues a CA that cert-controller, the rotator in Gatekeeper, accepts as its own: it has the
/// `name` that cert-controller expects, an RSA key in PKCS#1, and ten years to run.
#[cfg(feature = "cli")]
pub fn issue_cert_controller_ca(name: &str, now: Unix) -> Result<Pair, PkiError> {
    const TEN_YEARS: i64 = 3650 * 86_400;
    let mut shape = Shape {
        dns_names: vec![name.to_owned()],
        is_ca: true,
        key_usages: DIGITAL_SIGNATURE | KEY_CERT_SIGN,
        lifetime: TEN_YEARS,
        ..Shape::default()
    };
    shape.subject.add(Attribute::CommonName, name);
    let keeps_key = false;
    let profile =
        Profile::for_certificate(shape, Algorithm::Rsa(2048), KeyEncoding::Pkcs1, keeps_key);
    profile.backdated_by(BACKDATE).issue(None, None, now)
}

/// Fails if an API server that trusts `ca` would reject the new `leaf`.
fn verify_issued(leaf: &Pair, ca: &Pair, now: Unix) -> Result<(), PkiError> {
    // A CA that has just expired gives a leaf that has expired too. The leaf's last valid second
    // is used then, since this check is about the CA's constraints.
    let time = now.min(leaf.cert().not_after - 1);
    let verification = verify(leaf.chain(), None, slice::from_ref(ca.cert()), time);
    match verification.rejection() {
        Some(rejection) => Err(PkiError::Rejected(rejection.to_string())),
        None => Ok(()),
    }
}

/// Makes the certificate for `key`. `subject` is in DER.
///
/// rcgen cannot write a distinguished name that repeats an attribute (`DC=a,DC=b`), and clients
/// compare a leaf's issuer with its CA's subject byte for byte. So rcgen only writes a draft, and
/// the draft is signed again with the exact subject and issuer.
fn sign(
    mut params: CertificateParams,
    subject: &[u8],
    key: Key,
    ca: Option<&Pair>,
) -> Result<Pair, PkiError> {
    let mut issuer_params = CertificateParams::default();
    if let Some(ca) = ca
        && let Some(key_id) = &ca.cert().key_id
    {
        issuer_params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.clone());
        params.use_authority_key_identifier_extension = true;
    }
    let signing_key = ca.map_or(&key, Pair::key).for_rcgen()?;
    let draft = params
        .signed_by(
            &*key.for_rcgen()?,
            &Issuer::new(issuer_params, &*signing_key),
        )
        .map_err(cannot_issue)?;

    let issuer = ca.map_or(subject, |ca| &ca.cert().subject_der);
    let der = sign_with_names(draft.der(), subject, issuer, &signing_key)
        .ok_or_else(|| cannot_issue("signing failed"))?;

    let mut certs = vec![Cert::from_der(&der)?];
    if let Some(ca) = ca {
        certs.extend(ca.chain().without_root().cloned());
    }
    Pair::new(Chain::new(certs)?, key)
}

/// Replaces the subject and the issuer in the certificate `draft`, and signs it again.
fn sign_with_names(
    draft: &[u8],
    subject: &[u8],
    issuer: &[u8],
    signing_key: &KeyPair,
) -> Option<Vec<u8>> {
    // Positions in the `TBSCertificate` of RFC 5280, which is the signed part of a certificate.
    const ISSUER_FIELD: usize = 3;
    const SUBJECT_FIELD: usize = 5;
    // A BIT STRING starts with the number of bits that its last byte leaves unused.
    const NO_UNUSED_BITS: &[u8] = &[0];

    let [draft_body, signature_algorithm, _draft_signature] = der::members(draft)?[..] else {
        return None;
    };
    let mut fields = der::members(draft_body)?;
    *fields.get_mut(SUBJECT_FIELD)? = subject;
    *fields.get_mut(ISSUER_FIELD)? = issuer;
    let body = der::wrap(SEQUENCE, &fields.concat());

    let signature = signing_key.sign(&body).ok()?;
    let signature = der::wrap(BIT_STRING, &[NO_UNUSED_BITS, &signature].concat());
    let content = [&body, signature_algorithm, &signature].concat();
    Some(der::wrap(SEQUENCE, &content))
}

fn random_serial_number() -> Result<SerialNumber, PkiError> {
    let mut serial: [u8; 16] = random_bytes()?;
    // Clearing the top bit makes the number positive, and setting the next one fixes its length.
    serial[0] = (serial[0] & 0x7f) | 0x40;
    Ok(SerialNumber::from_slice(&serial))
}

fn random_bytes<const N: usize>() -> Result<[u8; N], PkiError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(cannot_issue)?;
    Ok(bytes)
}

fn date_time(time: Unix) -> Result<OffsetDateTime, PkiError> {
    OffsetDateTime::from_unix_timestamp(time).map_err(cannot_issue)
}

fn cannot_issue(cause: impl std::fmt::Display) -> PkiError {
    PkiError::CannotIssue(cause.to_string())
}
