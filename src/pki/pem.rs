//! Reads and writes PEM, the text form of certificates and keys.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::pem::{PemObject, SectionKind};
use zeroize::Zeroizing;

use super::{cert::Cert, error::PkiError};

/// The largest PEM input that is read, in bytes.
pub const MAX_PEM: u64 = 1 << 20;

const BEGIN: &[u8] = b"-----BEGIN ";

/// This many bytes make the 64 characters of base64 on one line.
const BYTES_PER_LINE: usize = 48;

#[derive(Clone, Copy, Default)]
pub struct BlockCounts {
    pub keys: usize,
    /// Certificates, and blocks with any other label.
    pub others: usize,
}

/// One decoded PEM block. Its content is wiped when it is dropped, since it may be a key.
pub(super) struct PemBlock {
    /// What the label on the BEGIN line stands for.
    pub kind: SectionKind,
    pub der: Zeroizing<Vec<u8>>,
}

impl PemBlock {
    pub fn is_private_key(&self) -> bool {
        use SectionKind::{EcPrivateKey, PrivateKey, RsaPrivateKey};
        matches!(self.kind, PrivateKey | RsaPrivateKey | EcPrivateKey)
    }
}

/// The text from one BEGIN marker up to the next, or up to the end of the input.
struct PemSegment<'a> {
    text: &'a [u8],
    /// Its BEGIN marker is at the start of a line.
    starts_a_line: bool,
}

/// Every certificate in the text. It is an error if there is none, or if any block is broken, since
/// the text may come from a file that is half written.
pub fn certs_from_pem(text: &[u8]) -> Result<Vec<Cert>, PkiError> {
    let mut certs = Vec::new();
    for block in blocks(text)? {
        if block.kind == SectionKind::Certificate {
            certs.push(Cert::from_der(&block.der)?);
        }
    }
    if certs.is_empty() {
        return Err(PkiError::NoCertificate);
    }
    Ok(certs)
}

/// The certificates that an API server takes from a `caBundle`. It skips duplicates, blocks that it
/// cannot read, and blocks that do not begin at the start of a line.
pub fn bundle_from_pem(text: &[u8]) -> Vec<Cert> {
    let mut certs = Vec::new();
    for segment in segments(text) {
        if segment.starts_a_line
            && let Ok(Some(block)) = decode(segment.text)
            && block.kind == SectionKind::Certificate
            && let Ok(cert) = Cert::from_der(&block.der)
            && !certs.contains(&cert)
        {
            certs.push(cert);
        }
    }
    certs
}

/// How many blocks of each kind the text has. It decodes none of them.
pub fn count_blocks(text: &[u8]) -> BlockCounts {
    let mut counts = BlockCounts::default();
    for segment in segments(text) {
        let mut lines = segment.text.split(|byte| b"\r\n".contains(byte));
        let first_line = String::from_utf8_lossy(lines.next().unwrap_or_default());
        if first_line.contains("PRIVATE KEY") {
            counts.keys += 1;
        } else {
            counts.others += 1;
        }
    }
    counts
}

/// Writes one block for each certificate.
pub fn certs_to_pem(certs: &[Cert]) -> String {
    certs
        .iter()
        .map(|cert| encode("CERTIFICATE", cert.der()))
        .collect()
}

/// Every block with a label that rustls knows. Fails if the text is too large or a block is broken.
pub(super) fn blocks(text: &[u8]) -> Result<Vec<PemBlock>, PkiError> {
    let size = text.len() as u64;
    if size > MAX_PEM {
        return Err(PkiError::TooLarge(size));
    }
    let mut blocks = Vec::new();
    for segment in segments(text) {
        if let Some(block) = decode(segment.text)? {
            blocks.push(block);
        }
    }
    Ok(blocks)
}

/// Writes one block.
pub(super) fn encode(label: &str, der: &[u8]) -> String {
    // The string must not grow, since that could leave a copy of a key in freed memory.
    const ROOM_FOR_MARKERS: usize = 80;
    let mut text = String::with_capacity(der.len() * 2 + ROOM_FOR_MARKERS);
    text.push_str(&format!("-----BEGIN {label}-----\n"));
    for line in der.chunks(BYTES_PER_LINE) {
        BASE64_STANDARD.encode_string(line, &mut text);
        text.push('\n');
    }
    text.push_str(&format!("-----END {label}-----\n"));
    text
}

/// Cuts the text before each BEGIN marker. Each segment is decoded alone, so that a byte order mark
/// or a broken block does not hide the block that follows it.
fn segments(text: &[u8]) -> impl Iterator<Item = PemSegment<'_>> {
    let mut starts = (0..text.len())
        .filter(|&offset| text[offset..].starts_with(BEGIN))
        .peekable();
    std::iter::from_fn(move || {
        let start = starts.next()?;
        let end = starts.peek().copied().unwrap_or(text.len());
        Some(PemSegment {
            text: &text[start..end],
            starts_a_line: start == 0 || text[start - 1] == b'\n',
        })
    })
}

/// Decodes the block in one segment. `None` means that rustls does not know its label.
fn decode(segment: &[u8]) -> Result<Option<PemBlock>, PkiError> {
    match <(SectionKind, Vec<u8>)>::pem_slice_iter(segment).next() {
        Some(Ok((kind, der))) => Ok(Some(PemBlock {
            kind,
            der: Zeroizing::new(der),
        })),
        // The parser's own error quotes the input, which may be a key.
        Some(Err(_)) => Err(PkiError::BrokenPem),
        None => Ok(None),
    }
}
