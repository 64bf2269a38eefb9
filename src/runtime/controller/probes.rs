//! Keeps one probe running for each call of a webhook.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::probe::{PodFacts, ProbeResults, RemotePort};
use crate::{
    clock::NextWake,
    cluster::webhook_watcher::WebhookWatcher,
    model::{
        call::Call,
        problem::{Cause, Problem},
    },
    plan::delivery::handshakes::ProbeResult,
    runtime::probe,
};

/// A Pod without a readiness probe is ready before it listens, so a failure must last this long
/// before it is a problem.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);

/// The probes of one webhook. Dropping this stops them.
#[derive(Default)]
pub struct Probes {
    running: BTreeMap<Call, RunningProbe>,
    results: ProbeResults,
}

struct RunningProbe {
    pod: PodFacts,
    /// Since when the probe has been failing, on the monotonic clock.
    failing_since: Option<Duration>,
    _task: AbortOnDropHandle<()>,
}

impl Probes {
    /// Starts and stops probes, so that exactly the `wanted` ones run.
    pub fn keep(&mut self, wanted: BTreeMap<Call, PodFacts>, watcher: &Arc<WebhookWatcher>) {
        self.running
            .retain(|call, probe| wanted.get(call) == Some(&probe.pod));
        self.results.send_if_modified(|by_call| {
            by_call.retain(|call, _| self.running.contains_key(call));
            // The caller is the only reader, and need not wake for its own change.
            false
        });
        for (call, pod) in wanted {
            if self.running.contains_key(&call) {
                continue;
            }
            let task = tokio::spawn(probe::run(RemotePort {
                call: call.clone(),
                pod: pod.clone(),
                watcher: watcher.clone(),
                results: self.results.clone(),
            }));
            let probe = RunningProbe {
                pod,
                failing_since: None,
                _task: AbortOnDropHandle::new(task),
            };
            self.running.insert(call, probe);
        }
    }

    /// A receiver that has the latest result of each probe.
    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<Call, ProbeResult>> {
        self.results.subscribe()
    }

    /// The latest results. A probe that has made no attempt yet has none.
    pub fn results(&self) -> BTreeMap<Call, ProbeResult> {
        self.results.borrow().clone()
    }

    /// One problem for each ready Pod whose probes have failed for [`UNREACHABLE_AFTER`].
    pub fn unreachable_pods(&mut self, now: Duration, next_wake: &mut NextWake) -> Vec<Problem> {
        let results = self.results.borrow();
        let mut problems = Vec::new();
        for (call, probe) in &mut self.running {
            let failure = match results.get(call).and_then(|result| result.failure) {
                Some(failure) if probe.pod.ready => failure,
                _ => {
                    probe.failing_since = None;
                    continue;
                }
            };
            let since = *probe.failing_since.get_or_insert(now);
            if next_wake.has_passed(since + UNREACHABLE_AFTER) {
                let message = format!(
                    "the controller gets no handshake from Pod {} on port {} ({}), so it cannot \
                     see what that Pod serves, and old CAs stay. Check the Service's targetPort, \
                     and let the controller's Pods through any NetworkPolicy. \
                     `certkeel doctor` shows whether the API server's calls work",
                    call.pod, failure.port, failure.kind
                );
                problems.push(Problem::new(Cause::PodUnreachable, &call.pod, message));
            }
        }
        problems
    }
}
