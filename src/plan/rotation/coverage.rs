//! "Serve every revision": the names and usages that a new leaf gets.

use super::planner::Planner;
use crate::{
    model::{
        counted_pod::{CountedPod, ReportDetails},
        snapshot::Origin,
    },
    pki::{Cert, Name, Pair, Profile},
    settings::LeafCoverage,
};

/// Whether the name constraints of `issuer`, and of the CAs above it, allow `name`.
pub(super) fn is_permitted(name: &Name, issuer: &Pair) -> bool {
    issuer.chain().certs().iter().all(|ca| ca.permits(name))
}

impl Planner<'_> {
    /// A webhook's leaf, without the optional names that the constraints of `issuer` forbid.
    pub(super) fn leaf_profile_under(&self, issuer: &Pair) -> Profile {
        let mut coverage = self.spec.coverage();
        // With only one revision nothing is carried over, since the user's CA may not have allowed
        // the earlier names.
        if self.rules.has_revisions {
            self.cover_other_revisions(&mut coverage);
        }
        let needed = self.spec.needed_names();
        coverage
            .names
            .retain(|name| needed.contains(name) || is_permitted(name, issuer));
        self.spec.leaf_profile(&coverage)
    }

    /// Keeps each name for as long as a Pod needs it, or may need it and cannot say so.
    fn cover_other_revisions(&self, coverage: &mut LeafCoverage) {
        let managed_leaf = match self.snapshot.origin() {
            Origin::Issued | Origin::Adopted => self.snapshot.leaf(),
            Origin::Foreign => None,
        };
        let mut needs_are_unknown = self.snapshot.pods.is_none();
        for pod in self.snapshot.counted_pods() {
            if let Some(details) = &pod.details {
                if let Some(earlier_leaf) = managed_leaf.or(self.trusted_leaf_of(pod)) {
                    keep_reported_needs(coverage, details, earlier_leaf);
                }
                continue;
            }
            needs_are_unknown = true;
            if managed_leaf.is_none()
                && let Some(served_leaf) = self.trusted_leaf_of(pod)
            {
                keep_everything(coverage, served_leaf);
            }
        }
        // A leaf that does not meet our settings was issued by another revision, which may still
        // have Pods to start.
        if self.snapshot.origin() == Origin::Issued
            && let Some(leaf) = managed_leaf
            && (needs_are_unknown || self.spec.unmet_by(leaf).is_some())
        {
            keep_everything(coverage, leaf);
        }
    }

    /// The leaf that `pod` serves, if a known CA signed it. When the Secret is lost, such leaves
    /// are the only record of its names.
    fn trusted_leaf_of<'p>(&self, pod: &'p CountedPod) -> Option<&'p Cert> {
        let chain = pod.serves.as_ref()?;
        let is_trusted = self.snapshot.find_anchor(chain, self.now.wall).is_some();
        is_trusted.then(|| chain.leaf())
    }
}

/// A report can keep what `earlier_leaf` has, and cannot add to it. So the right to annotate a Pod
/// is not enough to get a name signed.
fn keep_reported_needs(coverage: &mut LeafCoverage, details: &ReportDetails, earlier_leaf: &Cert) {
    let kept_names = details
        .needs
        .iter()
        .filter(|name| earlier_leaf.covers(name));
    coverage.names.extend(kept_names.cloned());
    coverage.client_auth |= details.needs_client_auth && earlier_leaf.client_auth;
}

fn keep_everything(coverage: &mut LeafCoverage, earlier_leaf: &Cert) {
    coverage.names.extend(earlier_leaf.names.iter().cloned());
    coverage.client_auth |= earlier_leaf.client_auth;
}
