//! When a replica annotates its Pod: to wake the kubelet, and to report what is served.

use std::time::Duration;

use super::replica::{DeliveryContext, OwnPod, Replica};
use crate::{
    clock::backoff,
    model::{
        counted_pod::{Outage, ReportDetails},
        pod_report::{PodReport, PodUpdate},
        snapshot::Snapshot,
    },
    pki::Chain,
    settings::PodReporter,
};

/// How long our own write is believed over a watch that does not show it yet.
const ECHO: Duration = Duration::from_secs(3);

/// What has been written to the Pod, and when to write again.
#[derive(Clone, Debug, Default)]
pub struct Annotator {
    pub(super) wakes: u32,
    pub(super) wake_at: Duration,
    written_at: Option<Duration>,
    reported: Option<PodReport>,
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
    pub fn sending(&mut self, annotation: &PodUpdate, now: Duration) {
        if annotation.wake {
            self.wake_at = now
                + backoff(
                    Duration::from_millis(400),
                    self.wakes,
                    Duration::from_secs(30),
                );
            self.wakes += 1;
        }
    }

    pub fn succeeded(&mut self, annotation: PodUpdate, now: Duration) {
        self.written_at = Some(now);
        self.failures = 0;
        self.reported = Some(annotation.report);
    }

    pub fn failed(&mut self, now: Duration) {
        self.retry_at = now
            + backoff(
                Duration::from_millis(250),
                self.failures,
                Duration::from_secs(30),
            );
        self.failures += 1;
    }
}

impl Replica {
    pub(super) fn annotation(
        &self,
        pod: OwnPod<'_>,
        situation: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let annotator = &self.annotator;
        let mut wake = false;
        if let Some(pair) = situation.snapshot.pair()
            && situation.options.is_mounted()
            && self.files.as_ref() != Some(pair)
            && situation.in_date(pair.cert()).is_ok()
        {
            let present = self.loaded.as_ref().or(self.files.as_ref());
            if present.is_none_or(|present| self.may_move(present, pair, situation).is_ok()) {
                wake = !pod.terminating && situation.next_wake.has_passed(annotator.wake_at);
            } else if !self.ends_tls {
                // Any annotation wakes the kubelet, and the webhook would load what it brings.
                return None;
            }
        }

        let is_witness = self.ends_tls || situation.options.verify_port.is_some();
        let observed = Observed {
            serves: self.served(situation),
            is_whole: situation.options.verify_port.is_none() || self.witnessed.is_proven,
            outage: self.outage,
            is_witness,
            is_out_of_reach: false,
        };
        annotator.write(wake, pod, observed, situation)
    }
}

/// What is known of a Pod's webhook right now.
pub struct Observed<'a> {
    /// `None` leaves the last report standing.
    pub serves: Option<&'a Chain>,
    /// No worker serves anything else.
    pub is_whole: bool,
    pub outage: Option<Outage>,
    pub is_witness: bool,
    pub is_out_of_reach: bool,
}

impl Annotator {
    /// The write that wakes the kubelet or brings the report up to date, if either is needed.
    pub fn write(
        &self,
        wake: bool,
        pod: OwnPod<'_>,
        observed: Observed<'_>,
        situation: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let (snapshot, spec) = (situation.snapshot, situation.spec);
        let trusts_own_write = self
            .written_at
            .is_some_and(|at| pod.seen.is_none() || !situation.next_wake.has_passed(at + ECHO));
        let before = if trusts_own_write {
            self.reported.as_ref()
        } else {
            pod.seen.into_iter().flatten().find(|it| it.is_by(spec))
        };

        // The controller can look again at any time, so a Pod that it cannot reach has no report.
        let standing = before
            .and_then(|report| report.serves.as_ref())
            .filter(|_| !observed.is_out_of_reach);
        let mut report = PodReport::blank(spec);
        report.serves = observed.serves.or(standing).cloned();
        // A Pod that is not ready gets no calls, and each webhook is down for a moment at its start.
        report.details.outage = if pod.ready && !pod.terminating {
            observed.outage
        } else {
            None
        };
        report.details.knows = before
            .map(|report| report.details.knows.clone())
            .unwrap_or_default();
        report.details.is_witness = observed.is_witness;
        report.details.is_partial = match before {
            _ if observed.serves.is_some() && observed.is_whole => false,
            // A Pod that is leaving its reported leaf needs no write to say so.
            Some(before) if before.serves == report.serves => before.details.is_partial,
            _ => report.serves.is_some(),
        };
        let is_fresh = observed.serves.is_some();
        let is_current = observed.serves.map(Chain::leaf) == snapshot.leaf();
        let is_asked = is_fresh && is_current && holds_back_a_ca(&report.details, snapshot);
        if !wake && !is_asked && before == Some(&report)
            || !situation.next_wake.has_passed(self.retry_at)
        {
            return None;
        }
        if is_fresh {
            report.details.knows = snapshot
                .ca_crt()
                .iter()
                .chain(snapshot.cas_in_bundles())
                .map(|ca| ca.fingerprint)
                .collect();
        }
        let is_first = spec.rules().pod_reporter == PodReporter::Replica
            && pod
                .seen
                .into_iter()
                .flatten()
                .filter(|other| !other.details.by_controller)
                .all(|other| other.key() >= report.key());
        Some(PodUpdate {
            wake,
            report,
            writes_legacy_annotation: is_first,
        })
    }
}

/// Whether a fresh proof of the Secret's leaf would say more than a Pod's report does already.
pub fn is_proof_awaited(report: Option<&PodReport>, snapshot: &Snapshot) -> bool {
    let Some(PodReport {
        serves: Some(chain),
        details: claims,
        ..
    }) = report
    else {
        return true;
    };
    Some(chain.leaf()) != snapshot.leaf() || claims.is_partial || holds_back_a_ca(claims, snapshot)
}

/// Whether the leader may be waiting for a report that knows of some CA. The Secret's first CA is not on its way out.
fn holds_back_a_ca(claims: &ReportDetails, snapshot: &Snapshot) -> bool {
    let mut cas = snapshot.ca_crt().iter().chain(snapshot.cas_in_bundles());
    cas.any(|ca| Some(ca) != snapshot.ca_crt().first() && !claims.knows.contains(&ca.fingerprint))
}
