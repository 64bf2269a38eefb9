//! PEM in and out.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::pem::{PemObject, SectionKind};
use zeroize::Zeroizing;

use super::{Cert, PkiError};

/// The largest PEM input that is read, in bytes.
pub const MAX_PEM: u64 = 1 << 20;

const BEGIN: &[u8] = b"-----BEGIN ";

type Block = (SectionKind, Zeroizing<Vec<u8>>);

/// Every certificate in the text. One broken block refuses all, since a file may be half written.
pub fn certs_from_pem(text: &[u8]) -> Result<Vec<Cert>, PkiError> {
    let certs = blocks(text)?
        .into_iter()
        .filter(|(kind, _)| *kind == SectionKind::Certificate)
        .map(|(_, der)| Cert::from_der(&der))
        .collect::<Result<Vec<_>, _>>()?;
    if certs.is_empty() {
        Err(PkiError::NoCertificate)
    } else {
        Ok(certs)
    }
}

/// The certificates that an API server takes from a `caBundle`: it skips what it cannot read.
pub fn bundle_from_pem(text: &[u8]) -> Vec<Cert> {
    let mut certs = Vec::new();
    for (start, piece) in pieces(text) {
        if (start == 0 || text[start - 1] == b'\n')
            && let Ok(Some((SectionKind::Certificate, der))) = decode(piece)
            && let Ok(cert) = Cert::from_der(&der)
            && !certs.contains(&cert)
        {
            certs.push(cert);
        }
    }
    certs
}

pub fn certs_to_pem(certs: &[Cert]) -> String {
    certs
        .iter()
        .map(|cert| encode("CERTIFICATE", cert.der()))
        .collect()
}

pub(super) fn blocks(text: &[u8]) -> Result<Vec<Block>, PkiError> {
    if text.len() as u64 > MAX_PEM {
        return Err(PkiError::TooLarge(text.len() as u64));
    }
    pieces(text)
        .filter_map(|(_, piece)| decode(piece).transpose())
        .collect()
}

pub(super) fn encode(label: &str, der: &[u8]) -> String {
    let mut text = String::with_capacity(der.len() * 2 + 80);
    text.push_str(&format!("-----BEGIN {label}-----\n"));
    for line in der.chunks(48) {
        BASE64_STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text.push_str(&format!("-----END {label}-----\n"));
    text
}

/// Cuts the text before each block, so that a BOM or a broken block spoils no other.
fn pieces(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut starts = (0..text.len())
        .filter(|&at| text[at..].starts_with(BEGIN))
        .peekable();
    std::iter::from_fn(move || {
        let start = starts.next()?;
        Some((
            start,
            &text[start..starts.peek().copied().unwrap_or(text.len())],
        ))
    })
}

fn decode(piece: &[u8]) -> Result<Option<Block>, PkiError> {
    // The parser's own errors quote the input, which may be a key.
    let block = <(SectionKind, Vec<u8>)>::pem_slice_iter(piece)
        .next()
        .transpose()
        .map_err(|_| PkiError::BrokenPem)?;
    Ok(block.map(|(kind, der)| (kind, Zeroizing::new(der))))
}
