//! The subject of a certificate, written as Go's crypto/x509 writes one.
//!
//! rcgen's type for a subject cannot repeat an attribute, which a subject with two organizations
//! needs.

use std::collections::{BTreeMap, BTreeSet};

use x509_parser::x509::X509Name;

use super::der::{self, OBJECT_ID, PRINTABLE_STRING, SEQUENCE, SET, UTF8_STRING};

/// An attribute of a distinguished name. They are listed in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    /// `C`
    Country,
    /// `ST`
    Province,
    /// `L`
    Locality,
    /// `street`
    Street,
    /// `postalCode`
    PostalCode,
    /// `O`
    Organization,
    /// `OU`
    Unit,
    /// `CN`
    CommonName,
    /// `serialNumber`, which is unrelated to the certificate's serial number.
    SerialNumber,
}

/// The values of each attribute of a distinguished name. An attribute without values has no entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject(BTreeMap<Attribute, BTreeSet<String>>);

/// The ASN.1 type in which a subject's values are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StringType {
    /// Always UTF8String.
    Utf8,
    /// As Go does: PrintableString if that can hold the value, and UTF8String otherwise.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    PrintableIfPossible,
}

/// Each attribute with the last number of its object identifier, which starts with 2.5.4.
const ATTRIBUTE_NUMBERS: [(Attribute, u8); 9] = [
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
    /// Adds a value to an attribute. An empty value is ignored.
    pub fn add(&mut self, attribute: Attribute, value: &str) {
        if !value.is_empty() {
            let values = self.0.entry(attribute).or_default();
            values.insert(value.to_owned());
        }
    }

    /// The values of an attribute, sorted.
    pub fn values(&self, attribute: Attribute) -> Vec<&str> {
        match self.0.get(&attribute) {
            Some(values) => values.iter().map(String::as_str).collect(),
            None => Vec::new(),
        }
    }

    /// Whether it has no attributes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The common name, which is empty if there is none. Several are joined.
    pub(super) fn common_name(&self) -> String {
        self.values(Attribute::CommonName).concat()
    }

    pub(super) fn set_common_name(&mut self, common_name: &str) {
        self.0.remove(&Attribute::CommonName);
        self.add(Attribute::CommonName, common_name);
    }

    /// Reads a parsed name. Attributes that [`Attribute`] does not list are left out.
    pub(super) fn of(name: &X509Name<'_>) -> Self {
        let mut subject = Self::default();
        for (attribute, number) in ATTRIBUTE_NUMBERS {
            for found in name.iter_attributes() {
                if found.attr_type().as_bytes() == object_identifier(number) {
                    subject.add(attribute, found.as_str().unwrap_or_default());
                }
            }
        }
        subject
    }

    /// A SEQUENCE with one SET for each attribute, which holds all of that attribute's values.
    pub(super) fn to_der(&self, string_type: StringType) -> Vec<u8> {
        let mut sets = Vec::new();
        for (attribute, number) in ATTRIBUTE_NUMBERS {
            let mut members = Vec::new();
            for value in self.values(attribute) {
                let mut type_and_value = der::wrap(OBJECT_ID, &object_identifier(number));
                type_and_value.extend(string_type.encode(value));
                members.push(der::wrap(SEQUENCE, &type_and_value));
            }
            // DER requires the members of a SET to be sorted by their encoding.
            members.sort();
            if !members.is_empty() {
                sets.extend(der::wrap(SET, &members.concat()));
            }
        }
        der::wrap(SEQUENCE, &sets)
    }
}

impl StringType {
    fn encode(self, value: &str) -> Vec<u8> {
        let tag = match self {
            Self::PrintableIfPossible if value.bytes().all(is_printable) => PRINTABLE_STRING,
            Self::PrintableIfPossible | Self::Utf8 => UTF8_STRING,
        };
        der::wrap(tag, value.as_bytes())
    }
}

/// The encoding of the object identifier 2.5.4.`number`.
fn object_identifier(number: u8) -> [u8; 3] {
    [0x55, 0x04, number]
}

/// Whether a PrintableString may contain this byte.
fn is_printable(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte)
}
