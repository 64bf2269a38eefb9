//! When to annotate a Pod, by the rules "Wake the kubelet" and "Report what is served".
//!
//! A replica and the controller both use this.

use std::time::Duration;

use super::context::{DeliveryContext, PodState};
use crate::{
    clock::{NextWake, backoff},
    model::{
        called_port::CalledPort,
        counted_pod::{Outage, ReportDetails},
        pod_report::{PodReport, PodUpdate},
        snapshot::Snapshot,
        stored_chain::StoredChain,
    },
    pki::{Cert, Chain},
    settings::{PodReporter, WebhookSpec},
};

/// For this long after a write, the written report is believed over the one that the watch shows.
const WATCH_LAG: Duration = Duration::from_secs(3);
const FIRST_WAKE_BACKOFF: Duration = Duration::from_millis(400);
const FIRST_RETRY_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// What has been written to one Pod, and when to write again.
#[derive(Clone, Debug, Default)]
pub struct Annotator {
    /// How many wakes have been sent for the Secret's present leaf.
    wakes: u32,
    wake_at: Duration,
    /// When the last successful write ended.
    written_at: Option<Duration>,
    /// The report in that write.
    written_report: Option<PodReport>,
    /// How many writes have failed since then.
    failures: u32,
    retry_at: Duration,
}

/// What is known of a Pod's webhook right now.
pub(super) struct ObservedWebhook<'a> {
    /// The chain to report. With `None`, the chain of the last report stays.
    pub serves: Option<&'a Chain>,
    /// No worker serves any other chain.
    pub is_proven: bool,
    pub outage: Option<Outage>,
    /// The reporter is able to find out what is served.
    pub can_observe: bool,
    /// The controller gets no handshake from the Pod.
    pub is_unreachable: bool,
    /// Where `serves` is served, as far as the reporter knows.
    pub ports: Vec<CalledPort>,
    /// The chains on the ports that do not serve from the Secret.
    pub other_chains: &'a [Chain],
}

impl Annotator {
    /// Records that a write has started.
    ///
    /// The kubelet's own copy of the Secret can lag, so a wake is repeated with backoff.
    pub fn sending(&mut self, update: &PodUpdate, now: Duration) {
        if update.wake {
            self.wake_at = now + backoff(FIRST_WAKE_BACKOFF, self.wakes, LONGEST_BACKOFF);
            self.wakes += 1;
        }
    }

    /// Records that a write has succeeded.
    pub fn succeeded(&mut self, update: PodUpdate, now: Duration) {
        self.written_at = Some(now);
        self.written_report = Some(update.report);
        self.failures = 0;
    }

    /// Records that a write has failed.
    pub fn failed(&mut self, now: Duration) {
        self.retry_at = now + backoff(FIRST_RETRY_BACKOFF, self.failures, LONGEST_BACKOFF);
        self.failures += 1;
    }

    /// Resets the backoff between wakes, because there is a new leaf to deliver.
    pub(super) fn restart_waking(&mut self, now: Duration) {
        self.wakes = 0;
        self.wake_at = now;
    }

    /// How many wakes have been sent for the Secret's present leaf.
    #[cfg(feature = "cli")]
    pub(super) fn wakes(&self) -> u32 {
        self.wakes
    }

    /// Whether a Pod that needs new files may be woken now.
    pub(super) fn may_wake(&self, pod: PodState<'_>, next_wake: &mut NextWake) -> bool {
        !pod.terminating && next_wake.has_passed(self.wake_at)
    }

    /// The write that wakes the kubelet or brings the report up to date, if either is needed.
    pub(super) fn next_update(
        &self,
        wake: bool,
        pod: PodState<'_>,
        observed: &ObservedWebhook<'_>,
        context: &mut DeliveryContext<'_>,
    ) -> Option<PodUpdate> {
        let snapshot = context.snapshot;
        let spec = context.spec;
        let previous = self.previous_report(pod, context);
        let mut report = build_report(previous, pod, observed, spec);

        // A change of only the known CAs is worth a write if the leader may be waiting for it.
        let serves_secret_leaf = observed
            .serves
            .is_some_and(|chain| Some(chain.leaf()) == snapshot.leaf());
        let is_awaited = serves_secret_leaf && holds_back_a_ca(&report.details, snapshot);
        let is_needed = wake || is_awaited || previous != Some(&report);
        if !is_needed || !context.next_wake.has_passed(self.retry_at) {
            return None;
        }

        // The known CAs date the observation, so they do not change for a chain that is only kept.
        if observed.serves.is_some() {
            report.details.knows = visible_cas(snapshot).map(|ca| ca.fingerprint).collect();
        }
        let writes_legacy_annotation = owns_legacy_annotation(&report, pod, spec);
        Some(PodUpdate {
            wake,
            report,
            writes_legacy_annotation,
        })
    }

    /// The report that the Pod carries now, as far as is known.
    fn previous_report<'a>(
        &'a self,
        pod: PodState<'a>,
        context: &mut DeliveryContext<'_>,
    ) -> Option<&'a PodReport> {
        let Some(reports) = pod.reports else {
            return self.written_report.as_ref();
        };
        if let Some(written_at) = self.written_at
            && !context.next_wake.has_passed(written_at + WATCH_LAG)
        {
            return self.written_report.as_ref();
        }
        reports.iter().find(|report| report.is_by(context.spec))
    }
}

/// Whether a new proof of the Secret's leaf would say more than a Pod's report does already.
#[cfg(feature = "cli")]
pub fn is_proof_awaited(report: Option<&PodReport>, snapshot: &Snapshot) -> bool {
    let Some(report) = report else {
        return true;
    };
    let Some(chain) = &report.serves else {
        return true;
    };
    Some(chain.leaf()) != snapshot.leaf()
        || report.details.is_partial
        || holds_back_a_ca(&report.details, snapshot)
}

/// The report that the Pod should carry. Its known CAs are still those of the previous report.
fn build_report(
    previous: Option<&PodReport>,
    pod: PodState<'_>,
    observed: &ObservedWebhook<'_>,
    spec: &WebhookSpec,
) -> PodReport {
    let mut report = PodReport::blank(spec);
    report.details.is_witness = observed.can_observe;
    report.serves = observed.serves.cloned();
    report.details.ports.clone_from(&observed.ports);
    let other_chains = observed.other_chains.iter().cloned();
    report.details.other_chains = other_chains.map(StoredChain).collect();
    if let Some(previous) = previous {
        report.details.knows = previous.details.knows.clone();
        // The controller can probe again at any time, so it keeps no chain for an unreachable Pod.
        if report.serves.is_none() && !observed.is_unreachable {
            report.serves = previous.serves.clone();
        }
    }

    // A Pod that is not ready gets no calls, and every webhook is down for a moment at its start.
    if pod.ready && !pod.terminating {
        report.details.outage = observed.outage;
    }

    report.details.is_partial = if observed.serves.is_some() && observed.is_proven {
        false
    } else if let Some(previous) = previous
        && previous.serves == report.serves
    {
        // A Pod that is leaving its reported leaf needs no write to say so.
        previous.details.is_partial
    } else {
        report.serves.is_some()
    };
    report
}

/// Release `da3bfa1` reads one chain from each Pod. The replica with the lowest key writes it.
fn owns_legacy_annotation(report: &PodReport, pod: PodState<'_>, spec: &WebhookSpec) -> bool {
    if spec.rules().pod_reporter != PodReporter::Replica {
        return false;
    }
    let key = report.key();
    let reports: &[PodReport] = pod.reports.unwrap_or_default();
    reports
        .iter()
        .filter(|other| !other.details.by_controller)
        .all(|other| other.key() >= key)
}

/// Whether the leader may be waiting to retire a CA that this report does not know of.
fn holds_back_a_ca(details: &ReportDetails, snapshot: &Snapshot) -> bool {
    // The Secret's first CA is not being retired.
    let first_ca = snapshot.ca_crt().first();
    visible_cas(snapshot).any(|ca| Some(ca) != first_ca && !details.knows.contains(&ca.fingerprint))
}

/// The CAs in the serving Secret and in the bundles, with repeats.
fn visible_cas(snapshot: &Snapshot) -> impl Iterator<Item = &Cert> {
    snapshot.ca_crt().iter().chain(snapshot.cas_in_bundles())
}
