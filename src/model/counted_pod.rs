//! A Pod that counts for a rotation, and what it reports.

use crate::{
    clock::Unix,
    pki::{Cert, Chain, Fingerprint, Name},
    settings::WebhookSpec,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A Pod that counts, with one report. A Pod that runs certkeel twice for this Secret appears twice.
#[derive(Clone, Debug, Default)]
pub struct CountedPod {
    pub name: String,
    pub runs_certkeel: bool,
    pub serves: Option<Chain>,
    /// `None` without a report, and in one of the first release.
    pub details: Option<ReportDetails>,
    pub termination: Option<Termination>,
}

impl CountedPod {
    pub fn leaf(&self) -> Option<&Cert> {
        self.serves.as_ref().map(Chain::leaf)
    }
}

/// What a report says besides the served chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportDetails {
    /// The names without which this Pod's revision does not work.
    pub needs: BTreeSet<Name>,
    pub needs_client_auth: bool,
    /// The CAs that the reporter knew of. A report from before a CA was there cannot let that CA go.
    pub knows: BTreeSet<Fingerprint>,
    /// Tells whether the reporter watches the same targets as the leader.
    pub targets: String,
    pub outage: Option<Outage>,
    /// The reporter can tell what is served, so a missing chain is only late.
    pub is_witness: bool,
    /// Some worker may serve another chain. With a slow watch, the reporter can take the newest leaf for an old one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The controller wrote it, and no replica in the Pod.
    pub by_controller: bool,
    /// It did so for a Certificate. A labelled Service may follow the same Secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub for_certificate: bool,
}

impl ReportDetails {
    /// Stored in reports, so it never changes.
    pub fn digest_of_targets(spec: &WebhookSpec) -> String {
        let names: Vec<String> = spec
            .targets
            .iter()
            .map(|id| format!("{}/{}", id.kind.kind(), id.name))
            .collect();
        Fingerprint::of(names.join(",").as_bytes()).short()
    }
}

/// Why calls to a Pod would fail, whatever its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outage {
    NoHandshake,
    OnlyOnLoopback,
    /// The front's webhook accepts no connection.
    NotListening,
    /// One that a later release reports.
    #[serde(other)]
    Other,
}

impl Outage {
    pub fn explain(self) -> &'static str {
        match self {
            Self::NoHandshake => "answers no TLS handshake on the webhook's port",
            Self::OnlyOnLoopback => {
                "serves the webhook on loopback only, and not on the Pod's address"
            }
            Self::NotListening => "has no webhook listening on the address of --forward",
            Self::Other => "reports that calls to it fail",
        }
    }
}

/// A Pod that is being deleted.
#[derive(Clone, Copy, Debug)]
pub struct Termination {
    pub since: Unix,
    pub deadline: Unix,
}

impl Termination {
    /// A live kubelet would have ended it by then, so its node is dead or cut off.
    pub fn overdue_at(self) -> Unix {
        self.deadline + 10
    }
}
