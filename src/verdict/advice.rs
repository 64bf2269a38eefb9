//! `doctor` says whatever `Ready` and `Degraded` say, with the fix.

use super::{
    checks::Finding,
    summary::Summary,
    survey::{Row, RowState},
};
use crate::model::{problem::Cause, report::NotReadyReason};

pub fn from_conditions(summary: &Summary) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(fault) = &summary.seen_fault {
        let finding = Finding::new(
            fault.reason.name(),
            &fault.message,
            fix_for_unready(fault.reason),
        );
        // A rollout fails no request by itself. `NoReadyEndpoint` is the error for one that does.
        findings.push(finding.warning_if(fault.reason == NotReadyReason::Workload));
    }
    for problem in &summary.problems {
        findings.push(Finding::new(
            problem.cause.name(),
            &problem.message,
            fix_for(&problem.cause),
        ));
    }
    findings
}

/// Joins what a survey has seen of a webhook with the findings on it.
pub fn with_row(row: &Row, mut findings: Vec<Finding>) -> Vec<Finding> {
    // Many webhooks keep their certificate in no Secret, or in one that nothing points to.
    if row.secret.is_none() && row.manager != "certkeel" {
        findings.retain(|finding| {
            finding.code != "NoCertificate" && finding.code != NotReadyReason::Certificate.name()
        });
    }
    let Some(message) = &row.message else {
        let unknown = Finding::new(
            "NotChecked",
            "its certificate could not be seen",
            "check it by hand, or name its Secret with --service and --secret",
        );
        findings.extend((row.state == RowState::Unknown).then(|| unknown.warning()));
        return findings;
    };
    let is_failing = row.state == RowState::Failing;
    if findings
        .iter()
        .all(|finding| finding.cause != *message && !finding.error)
    {
        let (code, fix) = match is_failing {
            true => (
                "CallsFail",
                "mend the certificate or the bundle, and restart any Pod that has not loaded it",
            ),
            false => (
                "AtRisk",
                "have it renewed, loaded and verified, or hand the webhook to certkeel's controller",
            ),
        };
        findings.insert(0, Finding::new(code, message, fix).warning_if(!is_failing));
    }
    findings
}

fn fix_for_unready(reason: NotReadyReason) -> &'static str {
    match reason {
        NotReadyReason::Certificate => {
            "have its issuer fill the Secret; certkeel replaces a stranger's only with --adopt"
        }
        NotReadyReason::Bundle => {
            "make that object exist, point at the webhook, and be one of its issuer's targets"
        }
        NotReadyReason::Serving => {
            "restart that Pod, and check that the webhook listens on the Pod's address and reloads"
        }
        NotReadyReason::Workload => {
            "wait for the rollout, or see why it is stuck: kubectl describe pods"
        }
    }
}

fn fix_for(cause: &Cause) -> &'static str {
    match cause {
        Cause::TargetBlocked => "lift that refusal before the CA ends",
        Cause::RivalInjector => "take caBundle out of that tool's manifests, or stop it",
        Cause::RivalIssuer => "stop that tool, or run certkeel with --inject-only",
        Cause::PermissionsLost => {
            "grant the rule that MissingPermission names; for the controller, apply `certkeel manifests` again"
        }
        Cause::SecretNotWritable => {
            "delete the Secret, exempt it from that refusal, or upgrade certkeel"
        }
        Cause::InvalidCaSecret => {
            "put a CA that may sign for the webhook into that Secret, or correct --ca-secret"
        }
        Cause::StaleCertificate => "make the webhook reload its files, or restart that Pod",
        Cause::ForeignCertificateExpiring => "have its issuer renew it, or pass --adopt",
        Cause::ForeignSecret => "mend the Secret, empty it, or pass --adopt to have it overwritten",
        Cause::LeaseNotRenewed => {
            "start a replica, or lift what keeps the replicas from writing the Lease"
        }
        Cause::RotationStalled => "end that wait as the message says; renewals go on meanwhile",
        Cause::InvalidAnnotation => "correct that annotation of the Service, or remove it",
        Cause::SecretUnknown => {
            "name the Secret: kubectl annotate service NAME certkeel.io/secret=SECRET"
        }
        Cause::ConsentMissing => "have the Secret's owner run the command in the message",
        Cause::PodUnreachable => {
            "let the controller's Pods reach that port, and check the Service's targetPort"
        }
        Cause::RestartImpossible => {
            "restart those Pods yourself, or make the webhook reload its files"
        }
        Cause::RestartDeferred => {
            "restart it at a quiet time, or give it a second replica and a rolling update"
        }
        Cause::RestartFailed => {
            "let certkeel.io/restarted-for stay in the Pod template, and see how the rollout went"
        }
        Cause::Unknown(_) => "run the doctor of the release that the webhook runs",
    }
}
