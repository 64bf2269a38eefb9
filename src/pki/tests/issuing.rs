//! Tests the dates and keys of issued certificates, and which CA counts as their signer.

use super::fixtures::{DAY, NOW, ca, leaf, leaf_profile};
use crate::pki::{Author, Pair, PkiError, check_issuer, pem};

/// A new CA with rcgen's default subject, which is the same each time.
fn ca_with_fixed_subject() -> Pair {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let cert_pem = pem::encode("CERTIFICATE", params.self_signed(&key).unwrap().der());
    let key_pem = pem::encode("PRIVATE KEY", key.serialized_der());
    Pair::from_pem(cert_pem.as_bytes(), key_pem.as_bytes()).unwrap()
}

#[test]
fn a_leaf_is_backdated_due_at_two_thirds_and_never_outlives_its_ca() {
    let ca = ca();
    let cert = leaf(&ca).cert().clone();
    assert_eq!(cert.not_before, NOW - 3600);
    assert_eq!(cert.renewal_due_at(Author::Certkeel), NOW + 60 * DAY);
    assert_eq!(cert.not_after, NOW + 90 * DAY);

    let shortly_before_ca_expires = NOW + 290 * DAY;
    let late_leaf = leaf_profile()
        .issue(None, Some(&ca), shortly_before_ca_expires)
        .unwrap();
    assert_eq!(late_leaf.cert().not_after, ca.cert().not_after);
}

#[test]
fn each_ca_has_its_own_subject_and_each_leaf_its_own_key_and_signer() {
    let signer = ca();
    let other_ca = ca();
    assert_ne!(signer.cert().subject, other_ca.cert().subject);

    let first = leaf(&signer);
    let second = leaf(&signer);
    assert!(first.chain().is_anchored_by(signer.cert()));
    assert!(!first.chain().is_anchored_by(other_ca.cert()));
    let mixed = Pair::new(first.chain().clone(), second.key().clone());
    assert_eq!(mixed.unwrap_err(), PkiError::Mismatch);
}

#[test]
fn a_shared_subject_does_not_make_a_signer() {
    let signer = ca_with_fixed_subject();
    let other_ca = ca_with_fixed_subject();
    assert_eq!(signer.cert().subject, other_ca.cert().subject);

    let leaf = leaf(&signer);
    assert!(leaf.cert().is_signed_by(signer.cert()));
    assert!(!leaf.cert().is_signed_by(other_ca.cert()));
}

#[test]
fn a_leaf_is_refused_as_an_issuer() {
    let leaf = leaf(&ca_with_fixed_subject());
    let refusal = check_issuer(&leaf, &leaf_profile().shape.names()).unwrap_err();
    assert!(refusal.to_string().contains("is not a CA"));
}
