//! What the controller does from outside for a Pod that has no replica.
//!
//! It follows the rules "Wake the kubelet", "Hold untrusted pairs" and "Report what is served".

use super::{
    annotator::{Annotator, ObservedWebhook},
    context::{DeliveryContext, PodState},
    load,
    ports::PodProbes,
    secret_leaf::SecretLeaf,
};
use crate::model::pod_report::PodUpdate;

/// A leaf that has been in the Secret for this many seconds has reached every Pod's volume.
pub const LONGEST_DELIVERY: i64 = 180;

/// The controller cannot see the files, and a webhook may never reload, so wakes need a limit.
/// After this many, the kubelet's own sync has come.
const MOST_WAKES: u32 = 8;

/// What the controller knows and remembers of one Pod.
#[derive(Clone, Debug, Default)]
pub struct PodAgent {
    /// `None` until a handshake has been tried on each port. The caller keeps this current.
    pub probed: Option<PodProbes>,
    pub annotator: Annotator,
    secret_leaf: SecretLeaf,
}

impl PodAgent {
    /// The write to the Pod, if one is needed and does no harm.
    pub fn decide(
        &mut self,
        pod: PodState<'_>,
        context: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let now = context.now;
        let secret = context.snapshot.serving.get()?;
        let next = context.snapshot.pair()?.chain();
        let leaf = next.leaf();
        if self.secret_leaf.observe(leaf, now.mono) {
            self.annotator.restart_waking(now.mono);
        }

        // Any annotation wakes the kubelet, and the webhook would load the new files. So nothing
        // is written while they could do harm.
        let probed = self.probed.as_ref()?;
        let served = &probed.result.served;
        let stale_chain = served.chains().iter().find(|chain| chain.leaf() != leaf);
        let needs_files = if let Some(present) = stale_chain {
            if !load::may_switch(present, next, &self.secret_leaf, context) {
                return None;
            }
            // A worker that serves the leaf has read it from the volume, even if the proof is not
            // complete.
            !served.last_showed(leaf)
        } else if served.latest.is_none() {
            if !load::is_safe_for_any_pod(next, context) {
                return None;
            }
            now.wall < secret.written_at + LONGEST_DELIVERY
        } else {
            false
        };
        let wake = needs_files
            && self.annotator.wakes() < MOST_WAKES
            && self.annotator.may_wake(pod, &mut context.next_wake);

        let observed = ObservedWebhook {
            serves: served.to_report(Some(leaf)),
            is_proven: served.is_proven,
            outage: probed.result.outage(),
            can_observe: true,
            is_unreachable: probed.result.failure.is_some(),
            ports: probed.ports.clone(),
            other_chains: &probed.other_chains,
        };
        self.annotator.next_update(wake, pod, &observed, context)
    }
}
