//! Reads and writes the few pieces of DER, the binary encoding of X.509, that rcgen and aws-lc have
//! no function for.
//!
//! A DER element is a tag, a length, and that many bytes of content.

use x509_parser::asn1_rs::{Any, FromDer};

// The tags of the ASN.1 types that certkeel writes.
pub const BIT_STRING: u8 = 0x03;
pub const OBJECT_ID: u8 = 0x06;
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// A length below this takes one byte. For a longer one, the first byte has this bit set, and says
/// how many bytes of length follow.
const LONG_FORM: u8 = 0x80;

/// The content of an element, without its tag and length.
pub fn content(element: &[u8]) -> Option<&[u8]> {
    let (_rest, parsed) = Any::from_der(element).ok()?;
    Some(parsed.data)
}

/// The elements of a SEQUENCE, each with its tag and length.
pub fn members(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let mut unread = content(sequence)?;
    let mut members = Vec::new();
    while !unread.is_empty() {
        let (rest, _parsed) = Any::from_der(unread).ok()?;
        let member_length = unread.len() - rest.len();
        members.push(&unread[..member_length]);
        unread = rest;
    }
    Some(members)
}

/// Makes an element by putting a tag and a length before `content`.
pub fn wrap(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut element = vec![tag];
    if content.len() < usize::from(LONG_FORM) {
        element.push(content.len() as u8);
    } else {
        let padded_length = content.len().to_be_bytes();
        let length = without_leading_zeros(&padded_length);
        element.push(LONG_FORM | length.len() as u8);
        element.extend(length);
    }
    element.extend(content);
    element
}

/// How many bits a big-endian number has, not counting leading zeros.
pub fn bit_length(number: &[u8]) -> usize {
    let bytes = without_leading_zeros(number);
    match bytes.first() {
        Some(first) => bytes.len() * 8 - first.leading_zeros() as usize,
        None => 0,
    }
}

fn without_leading_zeros(number: &[u8]) -> &[u8] {
    let zeros = number.iter().take_while(|byte| **byte == 0).count();
    &number[zeros..]
}
