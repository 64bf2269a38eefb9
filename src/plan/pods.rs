//! What the Pods serve, and what follows from it.

use std::sync::Arc;

use super::{Cause, Planner, Problem, Snapshot};
use crate::{
    clock::rfc3339,
    pki::{Cert, Chain, Pair},
};

/// How many seconds a Pod gets to serve a new leaf: twice the kubelet's slowest sync.
const PATIENCE: i64 = 180;

/// A Pod behind the Service that is on a node and has not ended.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub runs_certkeel: bool,
    pub serves: Option<Chain>,
}

impl Pod {
    pub fn leaf(&self) -> Option<&Cert> {
        self.serves.as_ref().map(Chain::leaf)
    }
}

impl Snapshot {
    /// The counted Pods that do not report the Secret's leaf.
    ///
    /// An earlier leaf of the same CA will not do: if that CA came back into use, another CA's leaf may be on its way.
    pub fn pods_behind(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let leaf = self.pair().map(Pair::cert);
        self.pods.iter().flatten().filter(move |pod| pod.leaf().is_none() || pod.leaf() != leaf)
    }

    /// There are counted Pods, and none is behind.
    pub fn all_pods_current(&self) -> bool {
        self.pods.as_ref().is_some_and(|pods| !pods.is_empty()) && self.pods_behind().next().is_none()
    }
}

impl Planner<'_> {
    /// Rule 3: CAs outside `listed` that signed a leaf which some Pod serves.
    pub(super) fn cas_in_use_besides(&self, listed: &[Cert]) -> Vec<Cert> {
        let mut found: Vec<Cert> = Vec::new();
        for chain in self.world.pods.iter().flatten().filter_map(|pod| pod.serves.as_ref()) {
            if !listed.iter().chain(&found).any(|ca| chain.anchored_by(ca)) {
                found.extend(self.world.find_anchor(chain, self.now.wall).cloned());
            }
        }
        found
    }

    pub(super) fn note_stale_pods(&mut self) {
        let (Some(secret), Some(pair)) = (self.world.serving.get(), self.world.pair()) else { return };
        let patience = PATIENCE.min((pair.cert().not_after - secret.written) / 3);
        for pod in self.world.pods_behind() {
            let Some(served) = pod.leaf() else { continue };
            if self.alarm.reached((secret.written + patience).min(served.not_after)) {
                let message = format!(
                    "Pod {} still serves leaf {served}, which ends at {}: make the webhook reload its files, or \
                     restart the Pod",
                    pod.name,
                    rfc3339(served.not_after)
                );
                self.problems.push(Problem::new(Cause::StaleCertificate, &pod.name, message));
            }
        }
    }
}
