//! What the Pods serve and need, and which CAs they hold back.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Planner, snapshot::Snapshot};
use crate::{
    clock::Unix,
    pki::{Cert, Chain, Fingerprint, Name},
    settings::WebhookSpec,
};

/// A Pod that counts, with one report. A Pod that runs certkeel twice for this Secret appears twice.
#[derive(Clone, Debug, Default)]
pub struct CountedPod {
    pub name: String,
    pub runs_certkeel: bool,
    pub serves: Option<Chain>,
    /// `None` without a report, and in one of the first release.
    pub claims: Option<ReportDetails>,
    pub leaving: Option<Termination>,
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

/// A Pod that is being deleted.
#[derive(Clone, Copy, Debug)]
pub struct Termination {
    pub since: Unix,
    pub deadline: Unix,
}

impl CountedPod {
    pub fn leaf(&self) -> Option<&Cert> {
        self.serves.as_ref().map(Chain::leaf)
    }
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

impl Termination {
    /// A live kubelet would have ended it by then, so its node is dead or cut off.
    pub fn overdue_at(self) -> Unix {
        self.deadline + 10
    }
}

impl Snapshot {
    /// The counted Pods that do not report the Secret's leaf.
    ///
    /// An earlier leaf of the same CA will not do: if that CA came back into use, another CA's leaf may be on its way.
    pub fn pods_behind(&self) -> impl Iterator<Item = &Arc<CountedPod>> {
        self.pods
            .iter()
            .flatten()
            .filter(|pod| !self.is_current(pod))
    }

    /// There are counted Pods, and none is behind.
    pub fn all_pods_current(&self) -> bool {
        self.pods.as_ref().is_some_and(|pods| !pods.is_empty())
            && self.pods_behind().next().is_none()
    }

    /// Rule 2: the Pods that may still serve a leaf of `ca`.
    pub fn pods_holding(&self, ca: &Cert, spec: &WebhookSpec, now: Unix) -> Vec<&Arc<CountedPod>> {
        self.pods
            .iter()
            .flatten()
            .filter(|pod| self.may_serve_under(pod, ca, spec, now))
            .collect()
    }

    fn is_current(&self, pod: &CountedPod) -> bool {
        let is_partial = pod.claims.as_ref().is_some_and(|claims| claims.is_partial);
        !is_partial && pod.leaf().is_some() && pod.leaf() == self.leaf()
    }

    fn may_serve_under(&self, pod: &CountedPod, ca: &Cert, spec: &WebhookSpec, now: Unix) -> bool {
        if self.is_current(pod) {
            // A restore brings old reports back. A replica cannot know of a CA that is only in another revision's target.
            return pod.claims.as_ref().is_some_and(|claims| {
                !claims.knows.contains(&ca.fingerprint)
                    && (self.published().contains(ca)
                        || claims.targets == ReportDetails::digest_of_targets(spec))
            });
        }
        match pod.leaving {
            // Nothing has been delivered to it since, so it has no leaf of a later CA unless it says so.
            Some(leaving) if now >= leaving.overdue_at() => {
                ca.issued(ca.author()) <= leaving.since
                    || pod
                        .serves
                        .as_ref()
                        .is_some_and(|chain| chain.anchored_by(ca))
            }
            _ => true,
        }
    }
}

impl Planner<'_> {
    /// Rule 2: whether the Pods' reports show that no leaf of `ca` is served.
    pub fn is_unused(&mut self, ca: &Cert) -> bool {
        for leaving in self.world.pods_behind().filter_map(|pod| pod.leaving) {
            self.alarm.has_reached(leaving.overdue_at());
        }
        // With no startup probe to stop it, a new Pod may still come up on a lagging copy of the Secret.
        if self.spec.is_controlled()
            && !self
                .alarm
                .has_passed(self.ledger.issued_at.max(self.ledger.start) + self.spec.settle)
        {
            return false;
        }
        // A signature that cannot be checked removes nothing.
        let may_have_signed = self
            .world
            .pair()
            .is_some_and(|pair| pair.chain().has_unchecked_link_to(ca));
        let has_witness = self
            .world
            .pods
            .iter()
            .flatten()
            .any(|pod| self.world.is_current(pod));
        has_witness
            && !may_have_signed
            && self
                .world
                .pods_holding(ca, self.spec, self.now.wall)
                .is_empty()
    }

    /// Rule 3: CAs outside `listed` that signed a leaf which some Pod serves.
    pub fn cas_in_use_besides(&self, listed: &[Cert]) -> Vec<Cert> {
        let mut found: Vec<Cert> = Vec::new();
        for chain in self
            .world
            .pods
            .iter()
            .flatten()
            .filter_map(|pod| pod.serves.as_ref())
        {
            if !listed.iter().chain(&found).any(|ca| chain.anchored_by(ca)) {
                found.extend(
                    self.world
                        .find_anchor(chain, self.now.wall)
                        .filter(|ca| !self.is_revoked(ca))
                        .cloned(),
                );
            }
        }
        found
    }
}
