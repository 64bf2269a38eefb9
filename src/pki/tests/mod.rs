mod issued_fields;

use std::time::Duration;

use proptest::prelude::*;

use super::*;

pub const NOW: i64 = 1_800_000_000;
const DAY: i64 = 86_400;

const LEAF_LIFETIME: Duration = Duration::from_secs(90 * DAY as u64);

/// A new CA, issued at [`NOW`] for 300 days.
pub fn ca() -> Pair {
    let lifetime = Duration::from_secs(300 * DAY as u64);
    Profile::for_ca(KeyType::EcdsaP256, lifetime)
        .issue(None, None, NOW)
        .unwrap()
}

/// The profile of a leaf for `hook.ns.svc` that lasts 90 days.
pub fn leaf_profile() -> Profile {
    let names = [Name::from_host("hook.ns.svc")].into();
    let client_auth = false;
    Profile::for_webhook(
        "hook",
        &names,
        client_auth,
        KeyType::default(),
        KeyEncoding::default(),
        LEAF_LIFETIME,
    )
}

/// A new leaf of [`leaf_profile`], which `ca` issues at [`NOW`].
pub fn leaf(ca: &Pair) -> Pair {
    leaf_profile().issue(None, Some(ca), NOW).unwrap()
}

#[test]
fn a_leaf_is_backdated_due_at_two_thirds_and_never_outlives_its_ca() {
    let ca = ca();
    let cert = leaf(&ca).cert().clone();
    assert_eq!(
        [cert.not_before, cert.due(Author::Certkeel), cert.not_after],
        [NOW - 3600, NOW + 60 * DAY, NOW + 90 * DAY]
    );
    assert_eq!(
        leaf_profile()
            .issue(None, Some(&ca), NOW + 290 * DAY)
            .unwrap()
            .cert()
            .not_after,
        ca.cert().not_after
    );
}

#[test]
fn each_ca_has_its_own_subject_and_each_leaf_its_own_key_and_signer() {
    let (one, two) = (ca(), ca());
    assert_ne!(one.cert().subject, two.cert().subject);
    let (first, second) = (leaf(&one), leaf(&one));
    assert!(first.chain().anchored_by(one.cert()) && !first.chain().anchored_by(two.cert()));
    assert_eq!(
        Pair::new(first.chain().clone(), second.key().clone()).unwrap_err(),
        PkiError::Mismatch
    );
}

#[test]
fn a_shared_subject_does_not_make_a_signer() {
    let [one, two] = [(); 2].map(|()| {
        let (key, mut params) = (
            rcgen::KeyPair::generate().unwrap(),
            rcgen::CertificateParams::default(),
        );
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let cert = pem::encode("CERTIFICATE", params.self_signed(&key).unwrap().der());
        Pair::from_pem(
            cert.as_bytes(),
            pem::encode("PRIVATE KEY", key.serialized_der()).as_bytes(),
        )
        .unwrap()
    });
    assert_eq!(one.cert().subject, two.cert().subject);
    assert!(leaf(&one).cert().signed_by(one.cert()) && !leaf(&one).cert().signed_by(two.cert()));
    assert!(
        check_issuer(&leaf(&one), &leaf_profile().shape.names())
            .unwrap_err()
            .to_string()
            .contains("is not a CA")
    );
}

#[test]
fn pem_with_a_bom_crlf_or_text_around_it_loads_like_clean_pem() {
    let pair = leaf(&ca());
    let both = certs_to_pem(pair.chain().certs()) + "Bag Attributes\n" + &pair.key().to_pem();
    for text in [
        both.clone(),
        format!("\u{feff}{both}"),
        both.replace('\n', "\r\n"),
        format!("é\n{}", both.trim_end()),
    ] {
        assert_eq!(
            Pair::from_pem(text.as_bytes(), text.as_bytes()).unwrap(),
            pair
        );
    }
}

#[test]
fn oversized_pem_is_refused_with_its_size() {
    assert!(
        certs_from_pem(&vec![b' '; (1 << 20) + 1])
            .unwrap_err()
            .to_string()
            .contains("1048577 bytes")
    );
}

#[test]
fn a_wildcard_covers_one_label() {
    let covers = |host| Name::from_host("*.example.com").covers(&Name::from_host(host));
    assert_eq!(
        ["A.example.com.", "a.b.example.com", "example.com"].map(covers),
        [true, false, false]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_pem_never_panics_and_no_key_shows(at in 0..1200usize, cut: bool, byte: u8) {
        let pair = leaf(&ca());
        let key = pair.key().to_pem();
        let mut text = (certs_to_pem(pair.chain().certs()) + &key).into_bytes();
        let at = at % text.len();
        if cut { text.truncate(at) } else { text[at] = byte }
        let result = Pair::from_pem(&text, &text);
        let shown = format!("{result:?} {}", result.as_ref().err().map(ToString::to_string).unwrap_or_default());
        prop_assert!(shown.len() < 300 && key.lines().all(|line| !shown.contains(line)), "{shown}");
    }
}
