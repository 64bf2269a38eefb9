//! Checks, before anything is issued, whether a CA that the user provides is fit to sign.

use std::collections::BTreeSet;

use super::{
    cert::Cert,
    error::PkiError,
    name::Name,
    pair::Pair,
    shape::Shape,
    verify::{Defect, Rejection, defect_as_issuer},
};

/// Fails if an API server would reject a leaf with these `names` that `ca` signed. Dates are not
/// checked.
pub fn check_issuer(ca: &Pair, names: &BTreeSet<Name>) -> Result<(), PkiError> {
    for cert in ca.chain().without_root() {
        if let Some(flaw) = cert.constraints.malformed {
            return Err(rejected(cert, Defect::Malformed(flaw)));
        }
    }
    match defect_as_issuer(ca.cert(), names) {
        Some(defect) => Err(rejected(ca.cert(), defect)),
        None => Ok(()),
    }
}

/// Like [`check_issuer`], for a certificate of any `shape`. One that is not for servers needs only
/// a CA that may sign certificates.
pub fn check_issuer_for(ca: &Pair, shape: &Shape) -> Result<(), PkiError> {
    let constraints = &ca.cert().constraints;
    let can_sign = constraints.is_ca && !constraints.rules_out_signing;
    if can_sign && !shape.is_for_servers() {
        return Ok(());
    }
    check_issuer(ca, &shape.names())
}

fn rejected(cert: &Cert, defect: Defect) -> PkiError {
    let rejection = Rejection::Defective(cert.clone(), defect);
    PkiError::Rejected(rejection.to_string())
}
