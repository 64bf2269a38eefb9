//! What the Pods' reports say about a CA: whether a leaf of it may still be served.

use std::sync::Arc;

use super::planner::Planner;
use crate::{
    clock::Unix,
    model::{
        counted_pod::{CountedPod, ReportDetails},
        snapshot::Snapshot,
    },
    pki::{Cert, Chain},
    settings::{CaRetirement, WebhookSpec},
};

impl Snapshot {
    /// "Retire last": the Pods that may still serve a leaf of `ca`.
    pub fn pods_holding(&self, ca: &Cert, spec: &WebhookSpec, now: Unix) -> Vec<&Arc<CountedPod>> {
        self.counted_pods()
            .filter(|pod| self.may_serve_under(pod, ca, spec, now))
            .collect()
    }

    /// The Pods that count. It is empty if they could not be listed.
    pub(super) fn counted_pods(&self) -> impl Iterator<Item = &Arc<CountedPod>> {
        self.pods.iter().flatten()
    }

    /// The chains that the Pods report.
    pub(super) fn served_chains(&self) -> impl Iterator<Item = &Chain> {
        self.counted_pods().filter_map(|pod| pod.serves.as_ref())
    }

    /// Whether at least one Pod counts, and all that count report the Secret's leaf.
    pub(super) fn all_pods_current(&self) -> bool {
        self.counted_pods().next().is_some() && self.pods_behind().next().is_none()
    }

    fn pods_behind(&self) -> impl Iterator<Item = &Arc<CountedPod>> {
        self.counted_pods().filter(|pod| !self.is_current(pod))
    }

    /// Whether `pod` reports the Secret's leaf for all of its workers.
    ///
    /// An earlier leaf of the same CA is not enough. If that CA came back into use, the kubelet may
    /// still deliver another CA's leaf from in between.
    fn is_current(&self, pod: &CountedPod) -> bool {
        let details = pod.details.as_ref();
        let is_partial = details.is_some_and(|details| details.is_partial);
        !is_partial && pod.leaf().is_some() && pod.leaf() == self.leaf()
    }

    fn may_serve_under(&self, pod: &CountedPod, ca: &Cert, spec: &WebhookSpec, now: Unix) -> bool {
        if self.is_current(pod) {
            let details = pod.details.as_ref();
            return details.is_some_and(|details| self.report_predates(details, ca, spec));
        }
        match pod.termination {
            // The Pod is stuck Terminating and has received nothing since its deletion. So it has
            // no leaf of a later CA, unless it reports one.
            Some(termination) if now >= termination.overdue_at() => {
                let ca_is_older = ca.issued_at(ca.author()) <= termination.since;
                let served = pod.serves.as_ref();
                ca_is_older || served.is_some_and(|chain| chain.is_anchored_by(ca))
            }
            _ => true,
        }
    }

    /// Whether a report is from before `ca` existed. A restore of etcd brings such reports back.
    fn report_predates(&self, details: &ReportDetails, ca: &Cert, spec: &WebhookSpec) -> bool {
        if details.knows.contains(&ca.fingerprint) {
            return false;
        }
        // A replica cannot know of a CA that is only in another revision's target.
        self.ca_crt().contains(ca) || details.targets == ReportDetails::digest_of_targets(spec)
    }
}

impl Planner<'_> {
    /// "Retire last": whether the Pods' reports show that no leaf of `ca` is served.
    pub(super) fn is_unused(&mut self, ca: &Cert) -> bool {
        let snapshot = self.snapshot;
        // The answer can change when a terminating Pod becomes overdue, so plan again then.
        for termination in snapshot.pods_behind().filter_map(|pod| pod.termination) {
            self.next_wake.no_later_than_wall(termination.overdue_at());
        }
        // With no startup probe to stop it, a new Pod may still start on the kubelet's older copy
        // of the Secret.
        if self.rules.pods_may_start_stale {
            let switched_at = self.history.issued_at.max(self.history.start);
            if !self.next_wake.has_passed(switched_at + self.spec.settle) {
                return false;
            }
        }
        // A signature that cannot be checked removes nothing.
        let pair = snapshot.pair();
        let may_have_signed = pair.is_some_and(|pair| pair.chain().has_unchecked_link_to(ca));
        let any_pod_is_current = snapshot.counted_pods().any(|pod| snapshot.is_current(pod));
        let holders = snapshot.pods_holding(ca, self.spec, self.now.wall);
        any_pod_is_current && !may_have_signed && holders.is_empty()
    }

    /// "Same CAs everywhere": the CAs outside `listed` that signed a leaf which some Pod serves.
    pub(super) fn served_cas_besides(&self, listed: &[Cert]) -> Vec<Cert> {
        let mut found: Vec<Cert> = Vec::new();
        for chain in self.snapshot.served_chains() {
            // Such a CA has reached its end, and would leave the list again at once.
            let has_ended = self.rules.ca_retirement == CaRetirement::AfterLeavesExpire
                && chain.leaf().not_after <= self.now.wall;
            let mut known = listed.iter().chain(&found);
            if has_ended || known.any(|ca| chain.is_anchored_by(ca)) {
                continue;
            }
            if let Some(ca) = self.snapshot.find_anchor(chain, self.now.wall)
                && !self.is_revoked(ca)
            {
                found.push(ca.clone());
            }
        }
        found
    }
}
