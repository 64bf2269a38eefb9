//! `doctor` says whatever `Ready` and `Degraded` say, with the fix.

use super::{Unready, checks::Finding, summary::Summary};
use crate::plan::Cause;

pub fn from_conditions(summary: &Summary) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(not_ready) = &summary.not_ready {
        let finding = Finding::new(not_ready.reason.name(), &not_ready.message, fix_for_unready(not_ready.reason));
        // A rollout fails no request by itself. `NoReadyEndpoint` is the error for one that does.
        findings.push(finding.warning_if(not_ready.reason == Unready::Workload));
    }
    for problem in &summary.problems {
        findings.push(Finding::new(problem.cause.name(), &problem.message, fix_for(&problem.cause)));
    }
    findings
}

fn fix_for_unready(reason: Unready) -> &'static str {
    match reason {
        Unready::Certificate => "have its issuer fill the Secret; certkeel replaces a stranger's only with --adopt",
        Unready::Bundle => "make that object exist, point at the webhook, and be one of its issuer's targets",
        Unready::Serving => "restart that Pod, and check that the webhook listens on the Pod's address and reloads",
        Unready::Workload => "wait for the rollout, or see why it is stuck: kubectl describe pods",
    }
}

fn fix_for(cause: &Cause) -> &'static str {
    match cause {
        Cause::TargetBlocked => "lift that refusal before the CA ends",
        Cause::RivalInjector => "take caBundle out of that tool's manifests, or stop it",
        Cause::RivalIssuer => "stop that tool, or run certkeel with --inject-only",
        Cause::PermissionsLost => "grant the rule that MissingPermission names",
        Cause::SecretNotWritable => "delete the Secret, exempt it from that refusal, or upgrade certkeel",
        Cause::InvalidCaSecret => "put a CA that may sign for the webhook into that Secret, or correct --ca-secret",
        Cause::StaleCertificate => "make the webhook reload its files, or restart that Pod",
        Cause::ForeignCertificateExpiring => "have its issuer renew it, or pass --adopt",
        Cause::ForeignSecret => "mend the Secret, empty it, or pass --adopt to have it overwritten",
        Cause::LeaseNotRenewed => "start a replica, or lift what keeps the replicas from writing the Lease",
        Cause::RotationStalled => "end that wait as the message says; renewals go on meanwhile",
        Cause::Unknown(_) => "run the doctor of the release that the webhook runs",
    }
}
