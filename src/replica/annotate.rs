//! When a replica annotates its Pod: to wake the kubelet, and to report what is served.

use std::time::Duration;

use super::{OwnPod, Replica, Situation};
use crate::{clock::backoff, cluster::pods::Annotation, pki::Chain};

/// How long our own write is believed over a watch that does not show it yet.
const ECHO: Duration = Duration::from_secs(3);

/// What has been written to the Pod, and when to write again.
#[derive(Clone, Debug, Default)]
pub struct Annotator {
    wakes: u32,
    wake_at: Duration,
    written_at: Option<Duration>,
    reported: Option<Chain>,
    failures: u32,
    retry_at: Duration,
}

impl Annotator {
    /// There is a new leaf to deliver.
    pub fn restart_waking(&mut self, now: Duration) {
        self.wakes = 0;
        self.wake_at = now;
    }

    /// Rule 2: the kubelet's own copy of the Secret can lag, so a wake is repeated until the files follow.
    pub fn sending(&mut self, annotation: &Annotation, now: Duration) {
        if annotation.wake {
            self.wake_at = now + backoff(Duration::from_millis(400), self.wakes, Duration::from_secs(30));
            self.wakes += 1;
        }
    }

    pub fn succeeded(&mut self, annotation: Annotation, now: Duration) {
        self.written_at = Some(now);
        self.failures = 0;
        if annotation.serves.is_some() {
            self.reported = annotation.serves;
        }
    }

    pub fn failed(&mut self, now: Duration) {
        self.retry_at = now + backoff(Duration::from_millis(250), self.failures, Duration::from_secs(30));
        self.failures += 1;
    }
}

impl Replica {
    pub(super) fn annotation(&self, pod: OwnPod<'_>, situation: &mut Situation<'_>) -> Option<Annotation> {
        let annotator = &self.annotator;
        let mut wake = false;
        if let Some(pair) = situation.world.pair()
            && situation.options.is_mounted()
            && self.files.as_ref() != Some(pair)
            && situation.in_date(pair.cert()).is_ok()
        {
            let present = self.loaded.as_ref().or(self.files.as_ref());
            if present.is_none_or(|present| self.may_move(present, pair, situation).is_ok()) {
                wake = !pod.terminating && situation.alarm.passed(annotator.wake_at);
            } else if !self.ends_tls {
                // Any annotation wakes the kubelet, and the webhook would load what it brings.
                return None;
            }
        }

        let mut is_marked = pod.seen.is_some_and(|pod| pod.runs_certkeel);
        let mut reported = pod.seen.and_then(|pod| pod.serves.as_ref());
        if annotator.written_at.is_some_and(|at| pod.seen.is_none() || !situation.alarm.passed(at + ECHO)) {
            is_marked = true;
            reported = annotator.reported.as_ref().or(reported);
        }
        let serves = self.served(situation.options).filter(|served| Some(*served) != reported).cloned();
        let is_needed = wake || serves.is_some() || situation.spec.adopt && !is_marked;
        if is_needed && situation.alarm.passed(annotator.retry_at) { Some(Annotation { wake, serves }) } else { None }
    }
}
