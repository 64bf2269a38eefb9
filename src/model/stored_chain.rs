//! The form in which a Pod's annotations hold a chain: base64 DER, leaf first, with commas between.

use serde::{Deserialize, Serialize};

use super::meta::{base64, unbase64};
use crate::pki::{Cert, Chain};

/// A chain that serde reads and writes in the stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StoredChain(pub Chain);

pub fn encode(chain: &Chain) -> String {
    let certs = chain.certs().iter();
    let encoded: Vec<String> = certs.map(|cert| base64(cert.der())).collect();
    encoded.join(",")
}

/// Returns `None` if any of the certificates cannot be parsed.
pub fn decode(text: &str) -> Option<Chain> {
    let mut certs = Vec::new();
    for encoded in text.split(',') {
        certs.push(Cert::from_der(&unbase64(encoded)).ok()?);
    }
    Chain::new(certs).ok()
}

impl TryFrom<String> for StoredChain {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        decode(&text).map(Self).ok_or("it is no certificate chain")
    }
}

impl From<StoredChain> for String {
    fn from(stored: StoredChain) -> Self {
        encode(&stored.0)
    }
}
