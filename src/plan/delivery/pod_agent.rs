//! What the controller does from outside for a Pod that has no replica: rules 2, 3 and 6. No I/O.

use std::time::Duration;

use super::{
    annotate::{Annotator, Observed},
    handshakes::ServedChains,
    replica::{DeliveryContext, OwnPod},
};
use crate::{
    model::{counted_pod::Outage, pod_report::PodUpdate},
    pki::Fingerprint,
};

/// The controller cannot see the files, and a webhook may never reload. After these the kubelet's own sync has come.
const MOST_WAKES: u32 = 8;
/// A leaf that has been in the Secret for this many seconds has reached every Pod's volume.
pub const LONGEST_DELIVERY: i64 = 180;

#[derive(Clone, Debug, Default)]
pub struct PodAgent {
    /// `None` until a first handshake has been tried.
    pub sighting: Option<ProbeResult>,
    pub annotator: Annotator,
    /// The Secret's leaf, and when it was first seen there.
    offered: Option<(Fingerprint, Duration)>,
}

/// What handshakes with one Pod have shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeResult {
    pub witnessed: ServedChains,
    /// The port that fails and why, while nothing is witnessed.
    pub failure: Option<(u16, std::io::ErrorKind)>,
}

impl PodAgent {
    pub fn decide(
        &mut self,
        pod: OwnPod<'_>,
        situation: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let (snapshot, now) = (situation.snapshot, situation.now);
        let (secret, pair) = (snapshot.serving.get()?, snapshot.pair()?);
        let leaf = pair.cert();
        if self
            .offered
            .is_none_or(|(offered, _)| offered != leaf.fingerprint)
        {
            self.offered = Some((leaf.fingerprint, now.mono));
            self.annotator.restart_waking(now.mono);
        }
        let ProbeResult { witnessed, failure } = self.sighting.as_ref()?;
        let behind = witnessed.chains().iter().find(|chain| chain.leaf() != leaf);
        let mut needs_files =
            witnessed.latest.is_none() && now.wall < secret.written_at + LONGEST_DELIVERY;
        if let Some(present) = behind {
            // Any annotation wakes the kubelet, and the webhook would load what it brings.
            let offered = self.offered.map(|(_, moment)| moment);
            situation
                .in_date(leaf)
                .and_then(|()| situation.may_move(present, pair.chain(), offered))
                .ok()?;
            // A worker that serves the leaf has read it from the volume, however long the proof still takes.
            needs_files = !witnessed.last_showed(leaf);
        } else if witnessed.latest.is_none() && !situation.is_settled_everywhere(pair.chain()) {
            return None;
        }
        let wake = needs_files
            && !pod.terminating
            && self.annotator.wakes < MOST_WAKES
            && situation.next_wake.has_passed(self.annotator.wake_at);
        // Silence may be a NetworkPolicy that API servers get past. A refusal or a broken handshake would meet them too.
        let outage = failure
            .filter(|(_, kind)| !is_silence(*kind))
            .map(|_| Outage::NoHandshake);
        let observed = Observed {
            serves: witnessed.to_report(Some(leaf)),
            is_whole: witnessed.is_proven,
            outage,
            is_witness: true,
            is_out_of_reach: failure.is_some(),
        };
        self.annotator.write(wake, pod, observed, situation)
    }
}

fn is_silence(kind: std::io::ErrorKind) -> bool {
    use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable, PermissionDenied, TimedOut};
    matches!(
        kind,
        TimedOut | HostUnreachable | NetworkUnreachable | PermissionDenied
    )
}
