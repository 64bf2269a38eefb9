//! Making CAs and leaves.

use std::{collections::BTreeSet, time::Duration};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, SanType, SerialNumber, SigningKey,
};
use time::OffsetDateTime;

use super::{
    Algorithm, Cert, Chain, Key, KeyEncoding, KeyType, Name, Pair, PkiError, Rejection, Shape,
    cert::{BACKDATE, CA_NAME},
    der::{BIT_STRING, SEQUENCE, members, wrap},
    verdict,
};
use crate::clock::{Unix, seconds};

/// What a leaf is to be.
#[derive(Clone, Debug)]
pub struct LeafSpec {
    pub common_name: String,
    pub names: BTreeSet<Name>,
    pub client_auth: bool,
    pub key_type: KeyType,
    pub key_encoding: KeyEncoding,
    pub lifetime: Duration,
}

/// A self-signed CA whose subject no other CA has.
pub fn new_ca(key_type: KeyType, lifetime: Duration, now: Unix) -> Result<Pair, PkiError> {
    let key = Key::generate(key_type)?;
    let subject = format!("{CA_NAME} {:016x}", u64::from_be_bytes(random()?));
    let mut params = params(
        &subject,
        now - BACKDATE,
        now.saturating_add(seconds(lifetime)),
    )?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::DigitalSignature,
    ];
    sign(params, None, key, None)
}

/// A leaf with a new key, which does not outlive `ca` and carries its intermediates.
pub fn new_leaf(spec: &LeafSpec, ca: &Pair, now: Unix) -> Result<Pair, PkiError> {
    let key =
        Algorithm::from(spec.key_type).encode(&Key::generate(spec.key_type)?, spec.key_encoding)?;
    let not_after = now
        .saturating_add(seconds(spec.lifetime))
        .min(ca.cert().not_after);
    let mut params = params(&spec.common_name, now - BACKDATE, not_after)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.subject_alt_names = spec.names.iter().map(alt_name).collect::<Result<_, _>>()?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if matches!(spec.key_type, KeyType::Rsa2048 | KeyType::Rsa4096) {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.extended_key_usages.extend(
        spec.client_auth
            .then_some(ExtendedKeyUsagePurpose::ClientAuth),
    );

    let leaf = sign(params, None, key, Some(ca))?;
    match verdict::verify(
        leaf.chain(),
        None,
        std::slice::from_ref(ca.cert()),
        now.min(not_after - 1),
    )
    .rejection()
    {
        Some(rejection) => Err(PkiError::Rejected(rejection)),
        None => Ok(leaf),
    }
}

/// Whether an API server would accept a leaf with these names from a user's CA, dates aside.
pub fn check_issuer(ca: &Pair, names: &BTreeSet<Name>) -> Result<(), PkiError> {
    for cert in ca.chain().without_root() {
        if let Some(flaw) = cert.limits.malformed {
            return Err(PkiError::Rejected(Rejection::Because(
                cert.clone(),
                verdict::Defect::Malformed(flaw),
            )));
        }
    }
    match verdict::defect_as_issuer(ca.cert(), names) {
        Some(defect) => Err(PkiError::Rejected(Rejection::Because(
            ca.cert().clone(),
            defect,
        ))),
        None => Ok(()),
    }
}

/// The same for a certificate that may be for clients only.
pub fn check_issuer_for(ca: &Pair, shape: &Shape) -> Result<(), PkiError> {
    let can_sign = ca.cert().limits.is_ca && !ca.cert().limits.rules_out_signing;
    if can_sign && !shape.is_for_servers() {
        Ok(())
    } else {
        check_issuer(ca, &shape.names())
    }
}

/// `subject` replaces that of `params`. Without a `ca` it signs itself, and with one it carries its intermediates.
pub(super) fn sign(
    mut params: CertificateParams,
    subject: Option<&[u8]>,
    key: Key,
    ca: Option<&Pair>,
) -> Result<Pair, PkiError> {
    let mut issuer = CertificateParams::default();
    if let Some(id) = ca.and_then(|ca| ca.cert().key_id.as_ref()) {
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
        params.use_authority_key_identifier_extension = true;
    }
    let ca_key = ca.map_or(&key, Pair::key).for_rcgen()?;
    let draft = params
        .signed_by(&*key.for_rcgen()?, &Issuer::new(issuer, &*ca_key))
        .map_err(failed)?;
    let issuer = ca.map(|ca| &ca.cert().subject_der[..]);
    let der = with_names(draft.der(), subject, issuer, &ca_key)
        .ok_or_else(|| failed("signing failed"))?;
    let mut certs = vec![Cert::from_der(&der)?];
    certs.extend(
        ca.into_iter()
            .flat_map(|ca| ca.chain().without_root().cloned()),
    );
    Pair::new(Chain::new(certs)?, key)
}

pub(super) fn params(
    common_name: &str,
    not_before: Unix,
    not_after: Unix,
) -> Result<CertificateParams, PkiError> {
    let mut serial: [u8; 16] = random()?;
    serial[0] = serial[0] & 0x7f | 0x40; // Positive, and of fixed length.
    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = OffsetDateTime::from_unix_timestamp(not_before).map_err(failed)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after).map_err(failed)?;
    params.distinguished_name = DistinguishedName::new();
    // X.509 allows a common name 64 characters.
    params.distinguished_name.push(
        DnType::CommonName,
        common_name.chars().take(64).collect::<String>(),
    );
    Ok(params)
}

pub(super) fn alt_name(name: &Name) -> Result<SanType, PkiError> {
    match name {
        Name::Dns(name) => name
            .as_str()
            .try_into()
            .map(SanType::DnsName)
            .map_err(failed),
        Name::Ip(address) => Ok(SanType::IpAddress(*address)),
    }
}

/// Signs `draft` again with these names, byte for byte. Without an `issuer`, that is its own subject.
///
/// Clients compare those bytes, and rcgen cannot write a subject that repeats an attribute (`DC=a,DC=b`).
fn with_names(
    draft: &[u8],
    subject: Option<&[u8]>,
    issuer: Option<&[u8]>,
    ca_key: &KeyPair,
) -> Option<Vec<u8>> {
    const ISSUER_FIELD: usize = 3;
    const SUBJECT_FIELD: usize = 5;
    let parts = members(draft)?;
    let mut fields = members(parts.first()?)?;
    let subject = subject.unwrap_or(fields.get(SUBJECT_FIELD)?);
    *fields.get_mut(SUBJECT_FIELD)? = subject;
    *fields.get_mut(ISSUER_FIELD)? = issuer.unwrap_or(subject);
    let body = wrap(SEQUENCE, &fields.concat());
    let signature = wrap(BIT_STRING, &[&[0], &ca_key.sign(&body).ok()?[..]].concat());
    Some(wrap(
        SEQUENCE,
        &[&body[..], parts.get(1)?, &signature].concat(),
    ))
}

fn random<const N: usize>() -> Result<[u8; N], PkiError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

fn failed(cause: impl std::fmt::Display) -> PkiError {
    PkiError::CannotIssue(cause.to_string())
}
