//! The annotations on a Pod: the wake, and the reports.

use serde::{Deserialize, Serialize};

use super::{
    counted_pod::ReportDetails,
    meta::{FORMAT, FORMAT_KEY, Meta, base64, unbase64},
};
use crate::{
    pki::{Cert, Chain, Fingerprint},
    settings::{PodReporter, WebhookSpec},
};

/// Any change of value makes the kubelet refresh the Pod's volumes.
pub const WAKE: &str = "certkeel.io/wake";
/// The served chain, as the first release reports and reads it. A Pod has room for one.
pub const SERVES: &str = "certkeel.io/serves";
/// Followed by a digest of the Service and the Secret, so that each certkeel in a Pod has its own.
const REPORT: &str = "certkeel.io/report-";

/// What is known of one webhook in one Pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodReport {
    /// The name of the Service or the Certificate.
    pub owner: String,
    pub secret: String,
    pub serves: Option<Chain>,
    pub details: ReportDetails,
}

/// One write to a Pod.
#[derive(Clone, Debug)]
pub struct PodUpdate {
    pub wake: bool,
    pub report: PodReport,
    /// This report is the one that the first release gets to see.
    pub writes_legacy_annotation: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    #[serde(rename = "service")]
    pub owner: String,
    pub secret: String,
    pub serves: Option<String>,
    #[serde(flatten)]
    pub claims: ReportDetails,
}

impl PodReport {
    /// A report for this webhook that does not yet say what is served.
    pub fn blank(spec: &WebhookSpec) -> Self {
        let reporter = spec.rules().pod_reporter;
        let claims = ReportDetails {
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
            details: claims,
        }
    }

    /// In the order of their keys. One that cannot be read is no report.
    pub fn all_in(pod: &Meta) -> Vec<Self> {
        let texts = pod
            .annotations
            .iter()
            .filter(|(key, _)| key.starts_with(REPORT));
        let stored = texts.filter_map(|(_, text)| serde_json::from_str::<StoredReport>(text).ok());
        stored
            .map(
                |StoredReport {
                     owner,
                     secret,
                     serves,
                     claims,
                 }| Self {
                    owner,
                    secret,
                    serves: serves.as_deref().and_then(decode),
                    details: claims,
                },
            )
            .collect()
    }

    pub fn is_by(&self, spec: &WebhookSpec) -> bool {
        let by_controller = self.details.by_controller;
        self.secret == spec.secret
            && by_controller == spec.runner.is_controller()
            && self.details.for_certificate == spec.owner.certificate().is_some()
            && (by_controller || self.owner == spec.owner.name())
    }

    pub fn key(&self) -> String {
        // The controller has one report for a Secret, whichever Services share it.
        let service = if self.details.for_certificate {
            "/"
        } else if self.details.by_controller {
            ""
        } else {
            &self.owner
        };
        REPORT.to_owned()
            + &Fingerprint::of(format!("{service}/{}", self.secret).as_bytes()).short()
    }
}

pub fn legacy_served_chain(pod: &Meta) -> Option<Chain> {
    if pod.annotation(FORMAT_KEY) == Some(FORMAT) {
        decode(pod.annotation(SERVES)?)
    } else {
        None
    }
}

/// Leaf first, as base64 DER with commas between.
pub fn encode(chain: &Chain) -> String {
    chain
        .certs()
        .iter()
        .map(|cert| base64(cert.der()))
        .collect::<Vec<_>>()
        .join(",")
}

fn decode(text: &str) -> Option<Chain> {
    Chain::new(
        text.split(',')
            .map(|der| Cert::from_der(&unbase64(der)).ok())
            .collect::<Option<_>>()?,
    )
    .ok()
}
