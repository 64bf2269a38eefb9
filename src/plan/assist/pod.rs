//! One Pod of an unmanaged webhook: what it serves, and whether waking it has helped.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api_error::ApiError,
    clock::NextWake,
    model::{
        call::Call,
        pod::PodInfo,
        pod_report::PodReport,
        problem::{Cause, Problem},
        view::View,
    },
    pki::{Chain, Fingerprint},
    plan::delivery::{
        context::{DeliveryContext, PodState},
        handshakes::ProbeResult,
        pod_agent::PodAgent,
        ports::SecretPorts,
    },
    settings::WebhookSpec,
};

/// A Pod that serves the same leaf this long after it was woken does not reload.
const TIME_TO_RELOAD: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(super) struct AssistedPod {
    agent: PodAgent,
    ports: SecretPorts,
    /// The chain that it served at the last look.
    served: Option<Chain>,
    /// The leaf that it was woken to give up, and when that first was.
    woken: Option<(Fingerprint, Duration)>,
    /// Why the last wake failed.
    pub wake_error: Option<ApiError>,
}

impl AssistedPod {
    /// Records the probes, and returns the served chain. If the Pod serves several, it prefers one
    /// whose leaf is not the Secret's.
    pub fn observe(
        &mut self,
        pod: &PodInfo,
        view: &View,
        probes: &BTreeMap<Call, ProbeResult>,
    ) -> Option<Chain> {
        self.served = None;
        let secret_leaf = view.snapshot.leaf()?;
        let mut by_port = BTreeMap::new();
        for call in view.calls_to(pod) {
            let result = probes.get(&call)?.clone();
            by_port.insert(call.to, result);
        }
        let probed = self
            .agent
            .probed
            .insert(self.ports.combine(&by_port, secret_leaf));
        let chains = probed.result.served.chains().iter();
        self.served = chains
            .min_by_key(|chain| chain.leaf() == secret_leaf)
            .cloned();
        self.served.clone()
    }

    /// Whether to wake it now. The wake is then taken to have been sent.
    pub fn take_due_wake(
        &mut self,
        pod: &PodInfo,
        served: &Chain,
        context: &mut DeliveryContext<'_>,
    ) -> bool {
        let update = self.agent.decide(PodState::of(pod), context);
        let Some(update) = update.filter(|update| update.wake) else {
            return false;
        };
        let now = context.now.mono;
        self.agent.annotator.sending(&update, now);
        let leaf = served.leaf().fingerprint;
        if self.woken.is_none_or(|(earlier, _)| earlier != leaf) {
            self.woken = Some((leaf, now));
        }
        true
    }

    /// Whether it still serves the leaf that it was woken to give up, and has had its time.
    pub fn has_ignored_wakes(&self, next_wake: &mut NextWake) -> bool {
        match (&self.served, self.woken) {
            (Some(served), Some((leaf, since))) if served.leaf().fingerprint == leaf => {
                next_wake.has_passed(since + TIME_TO_RELOAD)
            }
            _ => false,
        }
    }

    pub fn problem_if_stale(
        &self,
        pod: &PodInfo,
        served: &Chain,
        context: &mut DeliveryContext<'_>,
    ) -> Option<Problem> {
        if !self.has_ignored_wakes(&mut context.next_wake) {
            return None;
        }
        let what_next = match &self.wake_error {
            Some(error) => format!("cannot be woken: {error}"),
            None => "was woken: make the webhook reload its files, or restart it".to_owned(),
        };
        let message = format!(
            "Pod {} still serves leaf {}, although Secret {} holds another, and the Pod {what_next}",
            pod.name,
            served.leaf(),
            context.spec.secret
        );
        Some(Problem::new(Cause::StaleCertificate, &pod.name, message))
    }

    /// The report that the controller would write on a managed webhook's Pod.
    pub fn report(&self, spec: &WebhookSpec) -> PodReport {
        PodReport {
            serves: self.served.clone(),
            ..PodReport::blank(spec)
        }
    }
}
