//! The `Ready` condition. It is false when a step of a call fails, and also while the Secret, a
//! bundle or the workload is not in place. An unknown step does not make it false.

use std::collections::BTreeMap;

use super::{
    calls::{self, Verdict},
    codes::{Code, FixContext},
    evidence::Evidence,
    finding::{Finding, add_new},
    provisioning::Provisioning,
    reports::{self, ControllerReports},
    rollout,
};
use crate::{
    clock::{NextWake, Unix},
    model::{
        call::Call,
        report::{NotReady, NotReadyReason},
        view::View,
    },
    plan::delivery::handshakes::ProbeResult,
    settings::WebhookSpec,
};

/// Where several reasons apply, the condition gives the first of these.
const REASONS: [NotReadyReason; 4] = [
    NotReadyReason::Certificate,
    NotReadyReason::Bundle,
    NotReadyReason::Serving,
    NotReadyReason::Workload,
];
/// How many findings the condition's message quotes.
const MAX_MESSAGES: usize = 3;

/// `Ready` as the leader sees it.
pub struct LeaderReadiness {
    pub ready: Result<(), NotReady>,
    /// Nothing keeps it false but a rollout, which needs no warning.
    pub is_only_rolling_out: bool,
}

/// Judges by the view, the Pods' reports and, in the controller, its own `probes`.
pub fn as_leader(
    view: &View,
    spec: &WebhookSpec,
    probes: &BTreeMap<Call, ProbeResult>,
    next_wake: &mut NextWake,
    now: Unix,
) -> LeaderReadiness {
    let mut evidence = Evidence::of_view(view, spec);
    reports::add_reports(&mut evidence, view, spec, ControllerReports::Current);
    reports::add_probes(&mut evidence, probes);
    let verdict = calls::judge(&evidence, now);
    for served in &verdict.served {
        next_wake.no_later_than_wall(served.first_to_expire.not_after);
    }

    let secret_findings = own_provisioning(view, spec, &evidence, now).findings(next_wake);
    let findings = all_findings(secret_findings, &verdict, view, spec);
    let ready = from_findings(&unread_as_failures(findings), &FixContext::of(spec));
    let is_workload = |not_ready: &NotReady| not_ready.reason == NotReadyReason::Workload;
    // A Certificate is often ready before its chart's Pods exist, and has no workload of its own.
    let has_workload = spec.services().next().is_some();
    let is_failing = has_workload && verdict.has_failure();
    LeaderReadiness {
        is_only_rolling_out: ready.as_ref().is_err_and(is_workload) && !is_failing,
        ready,
    }
}

/// The part of `Ready` that needs no Pods: a certificate, and bundles that trust it.
pub fn provisioned(
    view: &View,
    spec: &WebhookSpec,
    next_wake: &mut NextWake,
    now: Unix,
) -> Result<(), NotReady> {
    let evidence = Evidence::of_view(view, spec);
    let findings = own_provisioning(view, spec, &evidence, now).findings(next_wake);
    from_findings(&unread_as_failures(findings), &FixContext::of(spec))
}

/// Joins the findings on the Secret and the bundles with those on the calls and the rollout.
pub fn all_findings(
    mut findings: Vec<Finding>,
    verdict: &Verdict,
    view: &View,
    spec: &WebhookSpec,
) -> Vec<Finding> {
    add_new(&mut findings, verdict.findings.iter().cloned());
    add_new(&mut findings, rollout::findings(view, spec));
    findings
}

/// The condition that follows from the findings. Its message ends with the fix of the first error.
pub fn from_findings(findings: &[Finding], context: &FixContext) -> Result<(), NotReady> {
    for reason in REASONS {
        let mut causes: Vec<&Finding> = findings.iter().collect();
        causes.retain(|finding| finding.not_ready_reason() == Some(reason));
        let Some(first) = causes.first() else {
            continue;
        };
        let quoted = causes.iter().take(MAX_MESSAGES);
        let quoted: Vec<&str> = quoted.map(|finding| finding.message.as_str()).collect();
        let mut message = quoted.join("; ");
        if causes.len() > MAX_MESSAGES {
            message += &format!("; and {} more", causes.len() - MAX_MESSAGES);
        }
        // The other messages end with a command, or quote one that has its own fix.
        let has_own_advice = matches!(first.code, Code::WaitingForOwner | Code::NotReady(_));
        if first.is_error() && !has_own_advice {
            message += &format!(". Fix: {}", first.fix(context));
        }
        return Err(reason.because(message));
    }
    Ok(())
}

fn own_provisioning<'a>(
    view: &'a View,
    spec: &'a WebhookSpec,
    evidence: &'a Evidence,
    now: Unix,
) -> Provisioning<'a> {
    Provisioning {
        view,
        spec,
        evidence,
        fills_bundles: true,
        now,
    }
}

/// What a command's user may not read says nothing about the webhook. But certkeel itself cannot
/// keep a Secret or a target that it cannot read.
fn unread_as_failures(mut findings: Vec<Finding>) -> Vec<Finding> {
    for finding in &mut findings {
        if let Code::Unread(reason) = finding.code {
            *finding = Finding::new(Code::NotReady(reason), &finding.message);
        }
    }
    findings
}
