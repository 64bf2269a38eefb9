//! The annotations that certkeel writes on a Pod: reports of what it serves, and the wake.

use serde::{Deserialize, Serialize};

use super::{
    counted_pod::ReportDetails,
    meta::{FORMAT, FORMAT_KEY, Meta},
    stored_chain::decode,
};
use crate::{
    pki::{Chain, Fingerprint},
    settings::{PodReporter, WebhookSpec},
};

/// Any change of this annotation's value makes the kubelet refresh the Pod's volumes.
pub const WAKE: &str = "certkeel.io/wake";
/// The served chain, as release `da3bfa1` reports and reads it. The key is fixed, so a Pod can
/// report only one chain in this way.
pub const SERVES: &str = "certkeel.io/serves";
/// A report's key is this and a digest of the Service and the Secret, so that each certkeel in a
/// Pod has its own annotation.
const REPORT_PREFIX: &str = "certkeel.io/report-";

/// What is known of one webhook in one Pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodReport {
    /// The name of the Service or the Certificate.
    pub owner: String,
    /// The name of the serving Secret.
    pub secret: String,
    /// The chain that the Pod serves, if that is known.
    pub serves: Option<Chain>,
    pub details: ReportDetails,
}

/// One write to a Pod's annotations.
#[derive(Clone, Debug)]
pub struct PodUpdate {
    /// Whether to change [`WAKE`] too.
    pub wake: bool,
    pub report: PodReport,
    /// Whether this report's chain is the one that goes in [`SERVES`], for release `da3bfa1`.
    pub writes_legacy_annotation: bool,
}

/// The JSON form of a [`PodReport`] in its annotation.
#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    #[serde(rename = "service")]
    pub owner: String,
    pub secret: String,
    /// The chain in the form of `stored_chain`.
    pub serves: Option<String>,
    #[serde(flatten)]
    pub claims: ReportDetails,
}

impl PodReport {
    /// A report for this webhook that does not yet say what is served.
    pub fn blank(spec: &WebhookSpec) -> Self {
        let reporter = spec.rules().pod_reporter;
        let details = ReportDetails {
            needs: spec.needed_names(),
            needs_client_auth: spec.client_auth,
            targets: ReportDetails::digest_of_targets(spec),
            by_controller: reporter != PodReporter::Replica,
            for_certificate: reporter == PodReporter::ControllerForCertificate,
            ..ReportDetails::default()
        };
        Self {
            owner: spec.owner.name().to_owned(),
            secret: spec.secret.clone(),
            serves: None,
            details,
        }
    }

    /// The reports on a Pod, in the order of their keys. One that cannot be parsed is skipped.
    pub fn all_in(pod: &Meta) -> Vec<Self> {
        pod.annotations
            .iter()
            .filter(|(key, _)| key.starts_with(REPORT_PREFIX))
            .filter_map(|(_, text)| Self::parse(text))
            .collect()
    }

    /// Whether a process that runs with `spec` is the writer of this report.
    pub fn is_by(&self, spec: &WebhookSpec) -> bool {
        let by_controller = self.details.by_controller;
        self.secret == spec.secret
            && by_controller == spec.runner.is_controller()
            && self.details.for_certificate == spec.owner.certificate().is_some()
            && (by_controller || self.owner == spec.owner.name())
    }

    /// The key of its annotation.
    pub fn key(&self) -> String {
        // The controller has one report for a Secret, whichever Services share it, and another if
        // the Secret is a Certificate's. Neither placeholder is a valid name for a Service.
        let service = if self.details.for_certificate {
            "/"
        } else if self.details.by_controller {
            ""
        } else {
            &self.owner
        };
        let identity = format!("{service}/{}", self.secret);
        let digest = Fingerprint::of(identity.as_bytes()).short();
        format!("{REPORT_PREFIX}{digest}")
    }

    fn parse(text: &str) -> Option<Self> {
        let stored: StoredReport = serde_json::from_str(text).ok()?;
        Some(Self {
            owner: stored.owner,
            secret: stored.secret,
            serves: stored.serves.as_deref().and_then(decode),
            details: stored.claims,
        })
    }
}

/// The chain in a Pod's [`SERVES`] annotation, if the Pod is marked with this release's format.
pub fn legacy_served_chain(pod: &Meta) -> Option<Chain> {
    if pod.annotation(FORMAT_KEY) != Some(FORMAT) {
        return None;
    }
    decode(pod.annotation(SERVES)?)
}
