//! What a cert-manager Certificate asks for beyond a webhook's spec.

use std::collections::BTreeMap;

#[cfg(feature = "cli")]
use crate::pki::{Password, Pkcs12Profile};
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
    /// When cert-manager was last known to be installed, or 0. What it wrote until then is adopted.
    pub cert_manager_seen_at: Unix,
    #[cfg(feature = "cli")]
    pub extra_files: ExtraFiles,
    /// `secretTemplate.labels`.
    pub labels: BTreeMap<String, String>,
    /// `secretTemplate.annotations`.
    pub annotations: BTreeMap<String, String>,
    /// The durations that certkeel can read and cert-manager could not, each as a message.
    pub warnings: Vec<String>,
}

/// The files that a Certificate asks for beside `tls.crt`, `tls.key` and `ca.crt`.
#[cfg(feature = "cli")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtraFiles {
    /// `key.der`.
    pub der_key: bool,
    /// `tls-combined.pem`.
    pub combined_pem: bool,
    /// `keystore.p12` and `truststore.p12`.
    pub pkcs12: Option<Pkcs12Spec>,
}

/// `spec.keystores.pkcs12`.
#[cfg(feature = "cli")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pkcs12Spec {
    pub profile: Pkcs12Profile,
    /// The name of the Secret that holds the password, and its key there.
    pub password_source: Option<(String, String)>,
    /// With a source, this is `None` until that has been read. `certkeel status` never reads it.
    pub password: Option<Password>,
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
    /// The seconds after `notBefore` within which no leaf is due. Even the shortest leaf may be
    /// backdated by ten seconds, and one that was due at once would be renewed without end.
    const SHORTEST_USE: i64 = 15;
    /// No leaf is backdated by more seconds than this.
    const LONGEST_BACKDATING: i64 = 3600;

    /// When `cert` is due for renewal.
    pub fn due(self, cert: &Cert) -> Unix {
        let lifetime = cert.not_after - cert.not_before;
        let earliest = cert.not_before + Self::SHORTEST_USE.min(lifetime / 2);
        (cert.not_after - self.window(lifetime)).max(earliest)
    }

    /// For how many seconds before its issuance a leaf of this lifetime is valid, in case an API
    /// server's clock lags. They count as part of the lifetime, so they must stay a small share of
    /// it and of both of its parts.
    pub fn backdating(self, lifetime: i64) -> i64 {
        let window = self.window(lifetime);
        let shorter_part = window.min(lifetime - window);
        let most = Self::LONGEST_BACKDATING
            .min(lifetime / 20)
            .min(shorter_part / 4);
        let least = (lifetime / 100).clamp(1, 10);
        most.max(least)
    }

    /// When certkeel issued `cert`, which is later than its `notBefore`.
    pub fn issued_at(self, cert: &Cert) -> Unix {
        cert.not_before + self.backdating(cert.not_after - cert.not_before)
    }

    /// The renewal window: the seconds that a leaf of this lifetime has left when it is due.
    fn window(self, lifetime: i64) -> i64 {
        match self {
            Self::Seconds(seconds) if seconds < lifetime => seconds,
            Self::Percent(percent) => lifetime * percent / 100,
            // A `renewBefore` that exceeds this leaf's lifetime falls back to the default.
            Self::Third | Self::Seconds(_) => lifetime / 3,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    #[test]
    fn backdating_is_up_to_an_hour_and_a_small_share_of_each_part_of_the_lifetime() {
        for (schedule, lifetime, expected) in [
            (Schedule::Third, 2160 * HOUR, HOUR),
            (Schedule::Third, HOUR, 180),
            (Schedule::Third, 30, 1),
            (Schedule::Seconds(600), 2160 * HOUR, 150),
            (Schedule::Seconds(2160 * HOUR - 600), 2160 * HOUR, 150),
            (Schedule::Percent(1), 2 * HOUR, 18),
            (Schedule::Seconds(HOUR - 15), HOUR, 10),
        ] {
            assert_eq!(
                schedule.backdating(lifetime),
                expected,
                "{schedule:?} of {lifetime}"
            );
        }
    }
}
