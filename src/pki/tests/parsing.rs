//! Tests the reading of PEM and of host names.

use proptest::{prelude::*, test_runner::RngSeed};

use super::fixtures::{ca, leaf};
use crate::pki::{Name, Pair, certs_from_pem, certs_to_pem};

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
        let loaded = Pair::from_pem(text.as_bytes(), text.as_bytes()).unwrap();
        assert_eq!(loaded, pair);
    }
}

#[test]
fn oversized_pem_is_refused_with_its_size() {
    let text = vec![b' '; (1 << 20) + 1];
    let refusal = certs_from_pem(&text).unwrap_err();
    assert!(refusal.to_string().contains("1048577 bytes"));
}

#[test]
fn a_wildcard_covers_one_label() {
    let wildcard = Name::from_host("*.example.com");
    assert!(wildcard.covers(&Name::from_host("A.example.com.")));
    assert!(!wildcard.covers(&Name::from_host("a.b.example.com")));
    assert!(!wildcard.covers(&Name::from_host("example.com")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_pem_never_panics_and_no_key_shows(offset in 0..1200usize, is_cut: bool, byte: u8) {
        let pair = leaf(&ca());
        let key = pair.key().to_pem();
        let mut text = (certs_to_pem(pair.chain().certs()) + &key).into_bytes();
        let offset = offset % text.len();
        if is_cut {
            text.truncate(offset);
        } else {
            text[offset] = byte;
        }

        let result = Pair::from_pem(&text, &text);
        let message = result.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let shown = format!("{result:?} {message}");
        prop_assert!(shown.len() < 300, "{shown}");
        prop_assert!(key.lines().all(|line| !shown.contains(line)), "{shown}");
    }
}
