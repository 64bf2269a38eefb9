//! The record that `certkeel rotate --force` leaves for the Certificates under a CA.
//!
//! It is an annotation on the Secret that holds the CA's key, so only whoever may write that Secret
//! can force the CA out. The controller never writes it.

use serde::{Deserialize, Serialize};

use crate::{
    clock::Unix,
    pki::{Cert, Fingerprint},
};

/// A forced-out CA leaves every bundle after this many seconds, even if a leaf has not switched.
const LONGEST_WAIT: i64 = 600;
/// How many CAs are on record at most.
pub const MOST_FORCED_OUT: usize = 64;

/// The CAs that must go. The field names are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct ForcedOut {
    /// Newest first.
    pub cas: Vec<Fingerprint>,
    /// Their public keys, which no later CA in the Secret may have.
    pub keys: Vec<Fingerprint>,
    /// When the last of them was forced out.
    pub at: Unix,
    /// Those of `cas` whose deadline had passed by then. A later `--force` must not bring them back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overdue: Vec<Fingerprint>,
}

impl ForcedOut {
    /// Parses the annotation. A wrong one forces nothing out.
    pub fn parse(text: Option<&str>) -> Self {
        let mut record: Self = text
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        record.cas.truncate(MOST_FORCED_OUT);
        record.keys.truncate(MOST_FORCED_OUT);
        record.overdue.truncate(MOST_FORCED_OUT);
        record
    }

    pub fn contains(&self, ca: &Cert) -> bool {
        self.cas.contains(&ca.fingerprint)
    }

    /// Whether `ca` leaves the bundles whatever is served, given whether the deadline has passed.
    pub fn is_overdue(&self, ca: &Cert, is_past_deadline: bool) -> bool {
        self.overdue.contains(&ca.fingerprint) || (is_past_deadline && self.contains(ca))
    }

    /// When the switch stops waiting for a blocked target, so that it comes before the deadline.
    pub fn urgent_at(&self) -> Unix {
        self.at.saturating_add(LONGEST_WAIT / 2)
    }

    /// When the CAs go, whatever is served.
    pub fn deadline(&self) -> Unix {
        self.at.saturating_add(LONGEST_WAIT)
    }
}
