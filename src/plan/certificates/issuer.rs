//! Reading an Issuer or a ClusterIssuer, and judging its CA.

use super::{objects::CertificateObjects, scope::CertificateScope};
use crate::{
    clock::{NextWake, rfc3339},
    model::{
        cert_manager::CertManagerObject,
        certificate::{fields::Fields, refusal::Refusal},
        name::NamespacedName,
        snapshot::Known,
    },
    pki::{Pair, Shape},
    settings::is_subdomain,
};

/// The Secret of its CA, or `None` if it is `selfSigned`.
pub fn ca_secret(
    issuer: &CertManagerObject,
    scope: &CertificateScope,
) -> Result<Option<NamespacedName>, Refusal> {
    let mut spec = Fields::of(&issuer.spec);
    let (self_signed, mut ca) = (spec.nested("selfSigned")?, spec.nested("ca")?);
    let name: String = ca.take("secretName")?;
    spec.finish().and(self_signed.finish()).and(ca.finish())?;
    if self_signed.is_present() == ca.is_present() {
        return Err(Refusal::invalid(
            "the spec needs either selfSigned: {} or ca",
        ));
    }
    if self_signed.is_present() {
        return Ok(None);
    }
    if !is_subdomain(&name, 253) {
        return Err(ca.invalid(
            "secretName",
            "it must be the name of a Secret, without a namespace",
        ));
    }
    let own = &issuer.metadata.namespace;
    Ok(Some(NamespacedName::new(
        if own.is_empty() {
            &scope.resource_namespace
        } else {
            own
        }
        .clone(),
        name,
    )))
}

/// The CA in that Secret, if it can sign a certificate of this shape now. `None` until the Secret has been read.
pub fn usable_ca(
    objects: &CertificateObjects,
    place: &NamespacedName,
    shape: &Shape,
    next_wake: &mut NextWake,
) -> Option<Result<Pair, Refusal>> {
    let secret = format!("Secret {place}");
    let refuse = |reason, why: String| {
        Some(Err(Refusal::new(
            reason,
            format!("{secret} {why}: put a valid CA in its tls.crt and tls.key"),
        )))
    };
    let watched = objects.secrets.get(place)?;
    let ca = match (&watched.secret, &watched.watch_error) {
        (Known::Unread, Some(fault)) if fault.is_refusal() => {
            return Some(Err(Refusal::new(
                "ErrGetKeyPair",
                format!("{secret} cannot be read: {fault}"),
            )));
        }
        (Known::Unread, _) => return None,
        (Known::Absent, _) => return refuse("ErrGetKeyPair", "does not exist".into()),
        (Known::Present(found), _) => match found.ca_for(shape) {
            Ok(ca) => ca,
            Err(flaw) => return refuse("ErrInvalidKeyPair", format!("is refused ({flaw})")),
        },
    };
    let cert = ca.cert();
    if next_wake.has_reached(cert.not_after) {
        return refuse(
            "ErrInvalidKeyPair",
            format!("holds a CA that expired at {}", rfc3339(cert.not_after)),
        );
    }
    if !next_wake.has_reached(cert.not_before) {
        return refuse(
            "ErrInvalidKeyPair",
            format!(
                "holds a CA that is not valid before {}",
                rfc3339(cert.not_before)
            ),
        );
    }
    Some(Ok(ca))
}
