//! Decides what `certkeel uninstall` does while the old issuer takes a webhook back.
//!
//! Such an issuer replaces the bundle and its Secret at once, and calls fail until the Pods serve
//! its pair. So the Pods are woken as soon as the bundles trust that pair.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::rotation::action::Write;
use crate::{
    clock::{NextWake, Unix, backoff},
    model::{
        secret::Secret,
        snapshot::{Origin, Snapshot},
        view::View,
    },
    pki::{Cert, Chain, Pair},
    settings::WebhookSpec,
};

/// The kubelet's own copy of a Secret can lag, so each Pod is woken more than once.
const WAKES: u32 = 3;
const FIRST_WAKE_PAUSE: Duration = Duration::from_millis(400);
/// An issuer that comes back to its own leaf may keep it, and then leaves no sign. It gets this long
/// to replace the leaf once certkeel has been taken out of the manifests.
const TIME_TO_REISSUE: Duration = Duration::from_secs(15);

/// Remembers for which leaf the Pods were woken.
pub struct HandoverPlanner {
    leaf: Option<Cert>,
    wakes: u32,
    wake_at: Duration,
    /// When the view first showed neither the label nor a sidecar.
    released_at: Option<Duration>,
}

/// What to do next.
pub enum HandoverStep {
    /// Puts the old issuer's pair into certkeel's Secret, for the Pods that still mount that.
    Copy(Write),
    /// Wakes the Pods that mount certkeel's Secret.
    Wake,
    /// Another wake follows soon.
    KeepWaking,
    /// The bundles trust no pair of the old issuer yet.
    AwaitIssuer,
    Done,
}

impl HandoverPlanner {
    /// The Pods are taken to have certkeel's leaf, but no other: an earlier run may have ended
    /// before it woke them.
    pub fn new(view: &View) -> Self {
        let is_delivered = view.snapshot.origin() == Origin::Issued;
        Self {
            leaf: view.snapshot.leaf().cloned(),
            wakes: if is_delivered { WAKES } else { 0 },
            wake_at: Duration::ZERO,
            released_at: None,
        }
    }

    /// `mounted` are the Secrets that the Service's Pods mount, by name.
    pub fn next_step(
        &mut self,
        view: &View,
        mounted: &BTreeMap<String, Arc<Secret>>,
        spec: &WebhookSpec,
        next_wake: &mut NextWake,
    ) -> HandoverStep {
        let now = next_wake.now();
        let snapshot = &view.snapshot;
        // A Secret that the old issuer has made anew no longer consents, and is not in the view.
        let serving = mounted
            .get(&spec.secret)
            .map(|secret| secret.as_serving_secret(&spec.keys));
        let pair = serving.as_ref().and_then(|serving| serving.pair.as_ref());
        let trusted_pair = pair.filter(|pair| is_trusted(snapshot, pair.chain(), now.wall));

        if let Some(step) = trusted_pair.and_then(|pair| self.wake_for(pair.cert(), next_wake)) {
            return step;
        }

        // `inject` gives certkeel a Secret of its own where the old issuer would keep writing.
        let mut others = mounted.iter().filter(|(name, _)| **name != spec.secret);
        let issuers_pair =
            others.find_map(|(_, secret)| trusted_pair_in(secret, snapshot, now.wall));
        let has_taken_over = match serving.as_ref().map(|serving| serving.origin) {
            Some(Origin::Foreign) => true,
            Some(Origin::Adopted) => self.has_had_time_to_reissue(view, spec, next_wake),
            Some(Origin::Issued) | None => false,
        };
        match issuers_pair {
            Some((pair, cas))
                if trusted_pair.is_none() && snapshot.pair().is_some() && serving.is_some() =>
            {
                HandoverStep::Copy(Write::Copy { pair, cas })
            }
            Some(_) => HandoverStep::Done,
            None if has_taken_over && trusted_pair.is_some() => HandoverStep::Done,
            None => HandoverStep::AwaitIssuer,
        }
    }

    /// The next step in waking the Pods for `leaf`, or `None` if they have been woken often enough.
    fn wake_for(&mut self, leaf: &Cert, next_wake: &mut NextWake) -> Option<HandoverStep> {
        let now = next_wake.now().mono;
        if self.leaf.as_ref() != Some(leaf) {
            self.leaf = Some(leaf.clone());
            self.wakes = 0;
            self.wake_at = now;
        }
        if self.wakes >= WAKES {
            return None;
        }
        if !next_wake.has_passed(self.wake_at) {
            return Some(HandoverStep::KeepWaking);
        }
        self.wake_at = now + backoff(FIRST_WAKE_PAUSE, self.wakes, Duration::MAX);
        self.wakes += 1;
        Some(HandoverStep::Wake)
    }

    fn has_had_time_to_reissue(
        &mut self,
        view: &View,
        spec: &WebhookSpec,
        next_wake: &mut NextWake,
    ) -> bool {
        if is_labelled(view, spec) || runs_sidecar(view, spec) {
            self.released_at = None;
            return false;
        }
        let since = *self.released_at.get_or_insert(next_wake.now().mono);
        next_wake.has_passed(since + TIME_TO_REISSUE)
    }
}

/// Whether the controller still serves the webhook.
pub fn is_labelled(view: &View, spec: &WebhookSpec) -> bool {
    spec.runner.is_controller()
        && view
            .service
            .get()
            .is_some_and(|service| service.is_managed())
}

/// Whether one of the Service's Pods runs certkeel for this webhook.
pub fn runs_sidecar(view: &View, spec: &WebhookSpec) -> bool {
    view.each_selected_pod()
        .any(|pod| pod.runs_replica_of(spec))
}

/// Whether the serving Secret's leaf is also in another mounted Secret, as after a
/// [`HandoverStep::Copy`] in this run or an earlier one.
pub fn holds_copy(
    view: &View,
    mounted: &BTreeMap<String, Arc<Secret>>,
    spec: &WebhookSpec,
) -> bool {
    let has_same_leaf = |chain: &Chain| Some(chain.leaf()) == view.snapshot.leaf();
    let mut others = mounted.iter().filter(|(name, _)| **name != spec.secret);
    others.any(|(_, secret)| secret.key_names_of_pair(has_same_leaf).is_some())
}

/// The pair, and the Secret's list of CAs.
fn trusted_pair_in(secret: &Secret, snapshot: &Snapshot, now: Unix) -> Option<(Pair, Vec<Cert>)> {
    let keys = secret.key_names_of_pair(|chain| is_trusted(snapshot, chain, now))?;
    let serving = secret.as_serving_secret(&keys);
    Some((serving.pair?, serving.cas))
}

/// Whether there is an entry that verifies certificates, and every such entry accepts `chain`.
fn is_trusted(snapshot: &Snapshot, chain: &Chain, now: Unix) -> bool {
    let mut entries = snapshot
        .present_targets()
        .flat_map(|(_, target)| target.verifying())
        .peekable();
    entries.peek().is_some() && entries.all(|entry| entry.vouches_for(chain, now))
}
