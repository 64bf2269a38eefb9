//! The little DER that rcgen and aws-lc leave to us.

use x509_parser::asn1_rs::{Any, FromDer};

pub const BIT_STRING: u8 = 0x03;
pub const OBJECT_ID: u8 = 0x06;
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// What is inside one element.
pub fn content(element: &[u8]) -> Option<&[u8]> {
    Some(Any::from_der(element).ok()?.1.data)
}

/// The encoded members of a sequence.
pub fn members(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    let mut content = content(sequence)?;
    let mut members = Vec::new();
    while !content.is_empty() {
        let rest = Any::from_der(content).ok()?.0;
        members.push(&content[..content.len() - rest.len()]);
        content = rest;
    }
    Some(members)
}

pub fn wrap(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits: Vec<u8> = content
        .len()
        .to_be_bytes()
        .into_iter()
        .skip_while(|byte| *byte == 0)
        .collect();
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], &digits[..], content].concat(),
    }
}
