//! A subject as Go's crypto/x509 writes one. rcgen's cannot repeat an attribute, as two organizations need.

use std::collections::{BTreeMap, BTreeSet};

use x509_parser::x509::X509Name;

use super::der::{OBJECT_ID, PRINTABLE_STRING, SEQUENCE, SET, UTF8_STRING, wrap};

/// In the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Country,
    Province,
    Locality,
    Street,
    PostalCode,
    Organization,
    Unit,
    CommonName,
    SerialNumber,
}

/// No attribute has an empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject(BTreeMap<Attribute, BTreeSet<String>>);

/// Each with the last number of its identifier, which starts with 2.5.4.
const NUMBERS: [(Attribute, u8); 9] = [
    (Attribute::Country, 6),
    (Attribute::Province, 8),
    (Attribute::Locality, 7),
    (Attribute::Street, 9),
    (Attribute::PostalCode, 17),
    (Attribute::Organization, 10),
    (Attribute::Unit, 11),
    (Attribute::CommonName, 3),
    (Attribute::SerialNumber, 5),
];

impl Subject {
    pub fn add(&mut self, attribute: Attribute, value: &str) {
        if !value.is_empty() {
            self.0
                .entry(attribute)
                .or_default()
                .insert(value.to_owned());
        }
    }

    pub fn values(&self, attribute: Attribute) -> Vec<&str> {
        self.0
            .get(&attribute)
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn of(name: &X509Name<'_>) -> Self {
        let mut subject = Self::default();
        for (attribute, number) in NUMBERS {
            for found in name
                .iter_attributes()
                .filter(|found| found.attr_type().as_bytes() == identifier(number))
            {
                subject.add(attribute, found.as_str().unwrap_or_default());
            }
        }
        subject
    }

    pub(super) fn to_der(&self) -> Vec<u8> {
        let mut sets = Vec::new();
        for (attribute, number) in NUMBERS {
            let pair = |value: &str| {
                wrap(
                    SEQUENCE,
                    &[wrap(OBJECT_ID, &identifier(number)), string(value)].concat(),
                )
            };
            let mut pairs: Vec<Vec<u8>> = self.values(attribute).into_iter().map(pair).collect();
            // DER wants a set sorted.
            pairs.sort();
            if !pairs.is_empty() {
                sets.extend(wrap(SET, &pairs.concat()));
            }
        }
        wrap(SEQUENCE, &sets)
    }
}

fn identifier(number: u8) -> [u8; 3] {
    [0x55, 0x04, number]
}

fn string(value: &str) -> Vec<u8> {
    let is_printable = value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte));
    wrap(
        if is_printable {
            PRINTABLE_STRING
        } else {
            UTF8_STRING
        },
        value.as_bytes(),
    )
}
