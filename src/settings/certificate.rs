//! What a cert-manager `Certificate` asks for beyond a webhook's spec.

use std::collections::BTreeMap;

use crate::{
    clock::Unix,
    pki::{Cert, Profile},
};

/// What follows a Secret's name in that of its CA Secret. Charts often use `-ca` for a Certificate of their own.
pub const STORE_SUFFIX: &str = ".certkeel";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateSpec {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub profile: Profile,
    pub schedule: Schedule,
    pub issuer: IssuerRef,
    /// Where `ca_secret` is. Only a ClusterIssuer makes it another than the Certificate's.
    pub ca_namespace: String,
    /// Of its `secretTemplate`.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// As it was written, so the last two may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IssuerRef {
    pub name: String,
    pub kind: String,
    pub group: String,
}

/// How much of a leaf's lifetime is left when it is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Third,
    Seconds(i64),
    Percent(i64),
}

impl IssuerRef {
    pub fn kind(&self) -> &str {
        if self.kind.is_empty() {
            "Issuer"
        } else {
            &self.kind
        }
    }
}

impl Schedule {
    /// A leaf may be ten seconds old when it is issued, and one that is due at once would be renewed without end.
    const SHORTEST_USE: i64 = 15;

    pub fn due(self, cert: &Cert) -> Unix {
        let lifetime = cert.not_after - cert.not_before;
        let window = match self {
            Self::Seconds(seconds) if seconds < lifetime => seconds,
            Self::Percent(percent) => lifetime * percent / 100,
            _ => lifetime / 3,
        };
        (cert.not_after - window).max(cert.not_before + Self::SHORTEST_USE.min(lifetime / 2))
    }
}
