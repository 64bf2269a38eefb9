//! The fingerprint that identifies a certificate in logs and in stored state.

use std::fmt;

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

/// A SHA-256 hash, usually of a certificate's DER. It is shown and stored as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// Hashes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
        Self(hash)
    }

    /// The first hex digits, which are enough to tell certificates apart in a log.
    pub fn short(self) -> String {
        const DIGITS: usize = 12;
        self.to_string()[..DIGITS].to_owned()
    }

    fn from_hex(hex: &str) -> Option<Self> {
        let mut bytes = Vec::new();
        for start in (0..hex.len()).step_by(2) {
            let digits = hex.get(start..start + 2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
        }
        bytes.try_into().ok().map(Self)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Self::from_hex(&hex).ok_or("a fingerprint is 64 hex digits")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for byte in self.0 {
            write!(out, "{byte:02x}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.short())
    }
}
