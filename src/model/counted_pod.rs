//! A Pod as the planner sees it, and the details that its report stores.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{called_port::CalledPort, stored_chain::StoredChain};
use crate::{
    clock::Unix,
    pki::{Cert, Chain, Fingerprint, Name},
    settings::WebhookSpec,
};

/// How long after its deadline a live kubelet may still need to end a Pod, in seconds.
const TERMINATION_SLACK: i64 = 10;

/// A Pod that may serve the webhook's leaves, with at most one report. A Pod that runs certkeel
/// twice for the same Secret appears twice.
#[derive(Clone, Debug, Default)]
pub struct CountedPod {
    pub name: String,
    /// certkeel reports on this Pod, from inside it or from the controller.
    pub runs_certkeel: bool,
    /// The chain that it is reported to serve.
    pub serves: Option<Chain>,
    /// `None` without a report, and in a report of release `da3bfa1`.
    pub details: Option<ReportDetails>,
    pub termination: Option<Termination>,
}

impl CountedPod {
    /// The leaf that it is reported to serve.
    pub fn leaf(&self) -> Option<&Cert> {
        self.serves.as_ref().map(Chain::leaf)
    }
}

/// What a report says besides the served chain. The field names are stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportDetails {
    /// The names without which this Pod's revision does not work.
    pub needs: BTreeSet<Name>,
    /// This Pod's revision needs a leaf that is also valid for client authentication.
    pub needs_client_auth: bool,
    /// The CAs that the reporter knew of. A report allows the removal of only these, since a
    /// restore of etcd can bring back a report from before a CA existed.
    pub knows: BTreeSet<Fingerprint>,
    /// A digest that tells whether the reporter watches the same targets as the leader.
    pub targets: String,
    pub outage: Option<Outage>,
    /// The reporter is able to find out what is served, so a missing chain will come later.
    pub is_witness: bool,
    /// Some workers may serve another chain. The reporter gives this one anyway, because with a
    /// slow watch it can mistake the newest leaf for an old one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The controller wrote the report, and not a replica in the Pod.
    pub by_controller: bool,
    /// The controller wrote it for a Certificate. A labelled Service may follow the same Secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub for_certificate: bool,
    /// Where the chain is served. The library does not know, and the releases `da3bfa1` and
    /// `3704765` do not say.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<CalledPort>,
    /// The chains on called ports that do not serve from the Secret. Their CAs stay in the bundles.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_chains: Vec<StoredChain>,
}

impl ReportDetails {
    /// The value of `targets` for these settings. It is stored, so the computation never changes.
    pub fn digest_of_targets(spec: &WebhookSpec) -> String {
        let names: Vec<String> = spec
            .targets
            .iter()
            .map(|id| format!("{}/{}", id.kind.kind(), id.name))
            .collect();
        Fingerprint::of(names.join(",").as_bytes()).short()
    }
}

/// Why requests to a Pod would fail, whatever its certificate. The variant names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outage {
    NoHandshake,
    OnlyOnLoopback,
    /// The Pod answers on its address of one IP family, and the Service uses the other.
    WrongIpFamily,
    /// certkeel terminates TLS, and the webhook at the address of `--forward` accepts no
    /// connection.
    NotListening,
    /// An outage that only a later release knows.
    #[serde(other)]
    Other,
}

impl Outage {
    /// The text that follows the Pod's name in a message.
    pub fn explain(self) -> &'static str {
        match self {
            Self::NoHandshake => "answers no TLS handshake on the webhook's port",
            Self::OnlyOnLoopback => {
                "serves the webhook on loopback only, and not on the Pod's address"
            }
            Self::WrongIpFamily => "does not listen in the IP family that the Service uses",
            Self::NotListening => "has no webhook listening on the address of --forward",
            Self::Other => "reports that calls to it fail",
        }
    }
}

/// The grace period of a Pod that is being deleted.
#[derive(Clone, Copy, Debug)]
pub struct Termination {
    /// When the deletion was requested.
    pub since: Unix,
    /// When the grace period ends.
    pub deadline: Unix,
}

impl Termination {
    /// When a live kubelet would have ended the Pod. If it still exists then, its node is dead or
    /// cut off.
    pub fn overdue_at(self) -> Unix {
        self.deadline + TERMINATION_SLACK
    }
}
