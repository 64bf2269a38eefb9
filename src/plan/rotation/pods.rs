//! What the Pods serve and need, and which CAs they hold back.

use std::sync::Arc;

use super::Planner;
use crate::{
    clock::Unix,
    model::{
        counted_pod::{CountedPod, ReportDetails},
        snapshot::Snapshot,
    },
    pki::Cert,
    settings::WebhookSpec,
};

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
        let is_partial = pod.details.as_ref().is_some_and(|claims| claims.is_partial);
        !is_partial && pod.leaf().is_some() && pod.leaf() == self.leaf()
    }

    fn may_serve_under(&self, pod: &CountedPod, ca: &Cert, spec: &WebhookSpec, now: Unix) -> bool {
        if self.is_current(pod) {
            // A restore brings old reports back. A replica cannot know of a CA that is only in another revision's target.
            return pod.details.as_ref().is_some_and(|claims| {
                !claims.knows.contains(&ca.fingerprint)
                    && (self.ca_crt().contains(ca)
                        || claims.targets == ReportDetails::digest_of_targets(spec))
            });
        }
        match pod.termination {
            // Nothing has been delivered to it since, so it has no leaf of a later CA unless it says so.
            Some(leaving) if now >= leaving.overdue_at() => {
                ca.issued_at(ca.author()) <= leaving.since
                    || pod
                        .serves
                        .as_ref()
                        .is_some_and(|chain| chain.is_anchored_by(ca))
            }
            _ => true,
        }
    }
}

impl Planner<'_> {
    /// Rule 2: whether the Pods' reports show that no leaf of `ca` is served.
    pub fn is_unused(&mut self, ca: &Cert) -> bool {
        for leaving in self
            .snapshot
            .pods_behind()
            .filter_map(|pod| pod.termination)
        {
            self.next_wake.has_reached(leaving.overdue_at());
        }
        // With no startup probe to stop it, a new Pod may still come up on a lagging copy of the Secret.
        if self.rules.pods_may_start_stale
            && !self
                .next_wake
                .has_passed(self.ledger.issued_at.max(self.ledger.start) + self.spec.settle)
        {
            return false;
        }
        // A signature that cannot be checked removes nothing.
        let may_have_signed = self
            .snapshot
            .pair()
            .is_some_and(|pair| pair.chain().has_unchecked_link_to(ca));
        let has_witness = self
            .snapshot
            .pods
            .iter()
            .flatten()
            .any(|pod| self.snapshot.is_current(pod));
        has_witness
            && !may_have_signed
            && self
                .snapshot
                .pods_holding(ca, self.spec, self.now.wall)
                .is_empty()
    }

    /// Rule 3: CAs outside `listed` that signed a leaf which some Pod serves.
    pub fn cas_in_use_besides(&self, listed: &[Cert]) -> Vec<Cert> {
        let mut found: Vec<Cert> = Vec::new();
        for chain in self
            .snapshot
            .pods
            .iter()
            .flatten()
            .filter_map(|pod| pod.serves.as_ref())
        {
            if !listed
                .iter()
                .chain(&found)
                .any(|ca| chain.is_anchored_by(ca))
            {
                found.extend(
                    self.snapshot
                        .find_anchor(chain, self.now.wall)
                        .filter(|ca| !self.is_revoked(ca))
                        .cloned(),
                );
            }
        }
        found
    }
}
