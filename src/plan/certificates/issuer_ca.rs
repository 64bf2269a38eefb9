//! Checks whether the CA of a `ca` issuer can sign.

use super::objects::CertificateObjects;
use crate::{
    clock::{NextWake, rfc3339},
    model::{certificate::refusal::Refusal, known::Known, name::NamespacedName, secret::Secret},
    pki::{Pair, Shape},
};

/// cert-manager's reason for a CA whose Secret cannot be had.
const MISSING: &str = "ErrGetKeyPair";
/// cert-manager's reason for a Secret that holds no usable CA.
const INVALID: &str = "ErrInvalidKeyPair";

/// The CA in the Secret `name` if it can sign a certificate of this shape now, or else why not.
/// Returns `None` until the Secret has been read.
pub fn usable_ca(
    objects: &CertificateObjects,
    name: &NamespacedName,
    shape: &Shape,
    next_wake: &mut NextWake,
) -> Option<Result<Pair, Refusal>> {
    let refusal = |reason, why: &str| {
        let message = format!("Secret {name} {why}: put a valid CA in its tls.crt and tls.key");
        Refusal::new(reason, message)
    };
    let watched = objects.secrets.get(name)?;
    let ca = match &watched.secret {
        Known::Present(secret) => {
            valid_ca(secret, shape, next_wake).map_err(|why| refusal(INVALID, &why))
        }
        Known::Absent => Err(refusal(MISSING, "does not exist")),
        Known::Unread => {
            let error = watched.refused_read()?;
            let message = format!("Secret {name} cannot be read: {error}");
            Err(Refusal::new(MISSING, message))
        }
    };
    Some(ca)
}

/// The error is worded to follow the Secret's name.
fn valid_ca(secret: &Secret, shape: &Shape, next_wake: &mut NextWake) -> Result<Pair, String> {
    let ca = secret
        .ca_for(shape)
        .map_err(|error| format!("is refused ({error})"))?;
    let cert = ca.cert();
    if next_wake.has_reached(cert.not_after) {
        let end = rfc3339(cert.not_after);
        return Err(format!("holds a CA that expired at {end}"));
    }
    if !next_wake.has_reached(cert.not_before) {
        let start = rfc3339(cert.not_before);
        return Err(format!("holds a CA that is not valid before {start}"));
    }
    Ok(ca)
}
