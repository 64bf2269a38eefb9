//! What a cert-manager Certificate asks for beyond a webhook's spec.

use std::collections::BTreeMap;

use crate::{
    clock::Unix,
    pki::{Cert, Profile},
};

/// A Certificate's CA Secret is named like its Secret, with this suffix. The suffix of other
/// webhooks, `-ca`, would collide, because charts often use that for a Certificate of their own.
pub const CA_SECRET_SUFFIX: &str = ".certkeel";

/// The parsed spec of a Certificate, with the metadata that identifies the object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateSpec {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// What the certificate and its key must look like.
    pub profile: Profile,
    pub schedule: Schedule,
    pub issuer: IssuerRef,
    /// The namespace of the issuer's CA. It differs from the Certificate's own only under a
    /// ClusterIssuer.
    pub ca_namespace: String,
    /// `secretTemplate.labels`.
    pub labels: BTreeMap<String, String>,
    /// `secretTemplate.annotations`.
    pub annotations: BTreeMap<String, String>,
}

/// `spec.issuerRef` as it was written, so `kind` and `group` may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IssuerRef {
    pub name: String,
    pub kind: String,
    pub group: String,
}

/// How much of a leaf's lifetime is left when it is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// A third, which is the default.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Third,
    /// `renewBefore`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Seconds(i64),
    /// `renewBeforePercentage`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Percent(i64),
}

impl IssuerRef {
    /// The kind, with cert-manager's default.
    pub fn kind(&self) -> &str {
        if self.kind.is_empty() {
            "Issuer"
        } else {
            &self.kind
        }
    }
}

impl Schedule {
    /// The seconds after `notBefore` within which no leaf is due. A new leaf may be backdated by
    /// ten seconds, and one that was due at once would be renewed without end.
    const SHORTEST_USE: i64 = 15;

    /// When `cert` is due for renewal.
    pub fn due(self, cert: &Cert) -> Unix {
        let lifetime = cert.not_after - cert.not_before;
        let window = match self {
            Self::Seconds(seconds) if seconds < lifetime => seconds,
            Self::Percent(percent) => lifetime * percent / 100,
            // A `renewBefore` that exceeds this leaf's lifetime falls back to the default.
            Self::Third | Self::Seconds(_) => lifetime / 3,
        };
        let earliest = cert.not_before + Self::SHORTEST_USE.min(lifetime / 2);
        (cert.not_after - window).max(earliest)
    }
}
