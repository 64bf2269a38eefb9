//! Everything that a command concludes about one webhook. `status` and `doctor` only print this.

use std::sync::Arc;

use super::{
    calls::{self, CallStep, StepState, Verdict},
    codes::{Code, FixContext, FixMode},
    evidence::Evidence,
    finding::{Finding, add_new},
    provisioning::Provisioning,
    readiness,
    renewal::{self, RenewalEvidence, Renewer},
    renewers::is_renewed,
    reports::{self, ControllerReports},
};
use crate::{
    clock::{NextWake, Now, Unix, rfc3339},
    model::{
        known::Known,
        lease,
        problem::{Cause, Problem},
        report::{NotReady, NotReadyReason, Report},
        snapshot::Origin,
        view::View,
    },
    plan::rotation::{self, Plan},
    settings::{Signer, WebhookSpec},
};

/// What a command has gathered about one webhook.
pub struct Gathered {
    pub view: Arc<View>,
    pub spec: Arc<WebhookSpec>,
    pub source: SpecSource,
    /// It has the command's own observations, and not yet the Pods' reports.
    pub calls: Evidence,
    pub renewal: RenewalEvidence,
    /// Problems that the command has found by requests of its own.
    pub problems: Vec<Problem>,
}

/// Where a command has the webhook's settings from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecSource {
    /// certkeel's own flags, or a Certificate that its controller serves.
    Certkeel,
    /// certkeel does not keep the webhook, and the user has named its Secret.
    NamedSecret,
    /// The Secret is one that the Pods mount, and that looks like a certificate.
    MountedSecret,
    /// Nothing points to a Secret. Many webhooks keep their certificate in none.
    NoSecret,
}

pub struct Assessment {
    pub verdict: Verdict,
    pub ready: Result<(), NotReady>,
    /// The causes of `Degraded`.
    pub problems: Vec<Problem>,
    /// All other findings, worst first.
    pub findings: Vec<Finding>,
    /// Who renews the certificate.
    pub manager: &'static str,
    /// The leader's plan, as far as one look can tell.
    pub plan: Plan,
    /// certkeel keeps the webhook, and its Lease is not known to have run out.
    pub has_leader: bool,
    pub fix_context: FixContext,
}

impl Gathered {
    pub fn assess(&self, now: Now) -> Assessment {
        let unrenewed = self.unrenewed_lease(now.wall);
        let has_leader = self.is_certkeels() && unrenewed.is_none();
        let mut evidence = self.calls.clone();
        reports::add_reports(
            &mut evidence,
            &self.view,
            &self.spec,
            self.controller_reports(has_leader),
        );
        let verdict = calls::judge(&evidence, now.wall);

        let plan = self.observe_plan(now);
        let renewer = self.renewer(has_leader);
        let is_renewal_in_hand =
            renewer.name != renewal::NOBODY && self.renewal.is_renewal_scheduled(now.wall);
        let mut problems = self.problems(&plan, has_leader);
        problems.extend(unrenewed);
        if is_renewal_in_hand && !self.is_certkeels() {
            problems.retain(|problem| problem.cause != Cause::ForeignCertificateExpiring);
        }

        let secret_findings = self.secret_findings(&evidence, &verdict, &problems, now);
        let mut findings =
            readiness::all_findings(secret_findings, &verdict, &self.view, &self.spec);
        if has_leader {
            let failure = self.leaders_failure(&findings, &verdict);
            findings.extend(failure);
        }
        let fix_context = self.fix_context();
        let mut ready = readiness::from_findings(&findings, &fix_context);
        if let Err(not_ready) = &mut ready
            && verdict.is_verified()
            && not_ready.reason != NotReadyReason::Workload
        {
            not_ready.message = format!("calls work, but {}", not_ready.message);
        }

        let renewed_leaf = if is_renewal_in_hand {
            self.view.snapshot.leaf()
        } else {
            None
        };
        findings.extend(renewer.finding);
        findings.extend(self.unread_lease());
        // An annotation that is left from cert-manager does no harm where certkeel fills the bundles.
        if !self.is_replicas_or_labelled() {
            findings.extend(self.renewal.injection_findings());
        }
        findings.extend(renewal::expiry_findings(&verdict, renewed_leaf, now.wall));
        if !verdict.has_failure() {
            add_new(&mut findings, self.undelivered(&verdict, &problems));
        }
        findings.sort_by_key(|finding| finding.severity);
        Assessment {
            verdict,
            ready,
            problems,
            findings,
            manager: renewer.name,
            plan,
            has_leader,
            fix_context,
        }
    }

    /// Whether certkeel keeps the webhook, or is meant to.
    pub fn is_certkeels(&self) -> bool {
        self.source == SpecSource::Certkeel
    }

    /// certkeel wrote the Secret, and nothing of certkeel's is known to look after it now.
    pub fn is_unattended(&self) -> bool {
        !self.is_certkeels() && self.view.snapshot.origin() != Origin::Foreign
    }

    /// Whether a sidecar, the library or a label makes it certkeel's, and not a Certificate.
    fn is_replicas_or_labelled(&self) -> bool {
        self.is_certkeels() && self.spec.owner.certificate().is_none()
    }

    fn observe_plan(&self, now: Now) -> Plan {
        let mut spec = WebhookSpec::clone(&self.spec);
        if !self.is_certkeels() {
            spec.signer = Signer::OtherIssuer;
        }
        rotation::observe(&self.view.snapshot, &spec, now)
    }

    fn controller_reports(&self, has_leader: bool) -> ControllerReports {
        let is_known_unserved =
            self.renewal.renewers.controllers.is_some() && self.renewal.certificate.is_read();
        if !has_leader && (self.is_certkeels() || is_known_unserved) {
            ControllerReports::Abandoned
        } else if has_leader && self.view.lease.is_read() {
            ControllerReports::Current
        } else {
            ControllerReports::Unconfirmed
        }
    }

    fn fix_context(&self) -> FixContext {
        let mut context = FixContext::of(&self.spec);
        if !self.is_certkeels() {
            context.mode = match self.renewal.certificate {
                Known::Present(_) => FixMode::Certificate,
                _ => FixMode::OtherIssuer,
            };
        }
        context
    }

    fn renewer(&self, has_leader: bool) -> Renewer {
        let spec = &self.spec;
        let secret = self.renewal.secret.get();
        let serving = secret.map(|secret| secret.as_serving_secret(&spec.keys));
        // A leaf that waits for its first adoption is certkeel's to renew. One that has replaced
        // certkeel's own shows that its issuer is still at work.
        let stays_foreign = serving.is_some_and(|serving| {
            let awaits_adoption = spec.signer.flags().adopt && !serving.was_ours;
            serving.holds_foreign_data && !awaits_adoption
        });
        if !self.is_replicas_or_labelled() || stays_foreign || spec.signer.is_other_issuer() {
            return self.renewal.renewer(&spec.secret);
        }
        // Without a leader, the problem `LeaseNotRenewed` says why.
        Renewer::named(if has_leader {
            renewal::CERTKEEL
        } else {
            renewal::NOBODY
        })
    }

    fn problems(&self, plan: &Plan, has_leader: bool) -> Vec<Problem> {
        let mut problems = self.problems.clone();
        let mut planned = plan.problems.clone();
        if !self.is_certkeels() {
            planned.retain(|problem| problem.cause == Cause::ForeignCertificateExpiring);
            problems.extend(planned);
            return problems;
        }
        problems.extend(self.view.consent_problems.iter().cloned());
        // Only the leader learns of refused writes and of rivals. These are seen here sooner.
        const SEEN_HERE: [Cause; 5] = [
            Cause::StaleCertificate,
            Cause::ForeignCertificateExpiring,
            Cause::InvalidCaSecret,
            Cause::StaleSecretKey,
            Cause::VerificationOff,
        ];
        let can_see = self.view.snapshot.serving.is_read();
        if has_leader {
            let mut stored = Report::stored_in(&self.view).problems;
            stored.retain(|problem| !can_see || !SEEN_HERE.contains(&problem.cause));
            problems.extend(stored);
        }
        // A refused read here is about the user's rights, and not the webhook's.
        planned.retain(|problem| problem.cause != Cause::PermissionsLost);
        problems.extend(planned);
        // A Certificate has the leader's first problem in its status, and no stored report.
        if let Some(problem) = self
            .view
            .certificate
            .as_ref()
            .and_then(|object| object.degraded())
            && Cause::ALL.contains(&problem.cause)
            && !problems.iter().any(|other| other.cause == problem.cause)
            && !(can_see && SEEN_HERE.contains(&problem.cause))
        {
            problems.push(problem);
        }
        problems
    }

    fn secret_findings(
        &self,
        evidence: &Evidence,
        verdict: &Verdict,
        problems: &[Problem],
        now: Now,
    ) -> Vec<Finding> {
        if let Some(finding) = self.controller_waits(problems) {
            return vec![finding];
        }
        let has_secret = self.view.snapshot.serving.get().is_some();
        let works_without =
            !has_secret && verdict.state_of(CallStep::Certificate) == StepState::Passed;
        let is_wrong_guess = match self.source {
            SpecSource::Certkeel | SpecSource::NamedSecret => false,
            SpecSource::MountedSecret => works_without,
            SpecSource::NoSecret => !has_secret,
        };
        if is_wrong_guess {
            return Vec::new();
        }
        let provisioning = Provisioning {
            view: &self.view,
            spec: &self.spec,
            evidence,
            // A Certificate's CA goes only into the targets that ask for it.
            fills_bundles: self.is_certkeels() && self.spec.owner.certificate().is_none(),
            now: now.wall,
        };
        provisioning.findings(&mut NextWake::new(now))
    }

    /// Why the controller reports that it does nothing for the Service, if it does.
    fn controller_waits(&self, problems: &[Problem]) -> Option<Finding> {
        let stored = Report::stored_in(&self.view);
        if stored.ready()?.reason != NotReadyReason::Certificate.name() {
            return None;
        }
        problems.iter().find_map(|problem| {
            let awaited = match problem.cause {
                Cause::ConsentMissing => "consent",
                Cause::SecretUnknown => "the Secret's name",
                _ => return None,
            };
            let message = format!("certkeel waits for {awaited}. {}", problem.message);
            Some(Finding::new(Code::WaitingForOwner, message))
        })
    }

    /// The failure that the leader reports, if it has evidence that this user may not gather.
    fn leaders_failure(&self, findings: &[Finding], verdict: &Verdict) -> Option<Finding> {
        let stored = Report::stored_in(&self.view);
        let ready = stored.ready()?;
        let reason = NotReadyReason::named(&ready.reason)?;
        let is_found_here = findings
            .iter()
            .any(|finding| finding.not_ready_reason() == Some(reason));
        let is_unread = findings
            .iter()
            .any(|finding| matches!(finding.code, Code::Unread(_)));
        let lacks_evidence = match reason {
            NotReadyReason::Serving => {
                verdict.state_of(CallStep::Certificate) == StepState::Unknown
            }
            NotReadyReason::Certificate | NotReadyReason::Bundle | NotReadyReason::Workload => {
                is_unread
            }
        };
        if is_found_here || !lacks_evidence {
            return None;
        }
        let message = format!("the leader reports: {}", ready.message);
        let is_rollout = reason == NotReadyReason::Workload;
        Some(Finding::new(Code::NotReady(reason), message).warning_if(is_rollout))
    }

    /// Warnings about the Pods that a renewal of the Secret has not reached, or would not reach.
    fn undelivered(&self, verdict: &Verdict, problems: &[Problem]) -> Vec<Finding> {
        let Some(leaf) = self.view.snapshot.leaf() else {
            return Vec::new();
        };
        let secret = &self.spec.secret;
        let mut findings = Vec::new();
        for pod in self.view.each_selected_pod() {
            let name = &pod.name;
            let served = verdict
                .served
                .iter()
                .filter(|served| served.call.pod == *name);
            let leaves: Vec<_> = served.map(|served| served.chain.leaf()).collect();
            let is_reported = Problem::new(Cause::StaleCertificate, name, "").is_among(problems);
            if leaves.is_empty() || leaves.contains(&leaf) || is_reported {
                continue;
            }
            if pod.mounts(secret) {
                // A guessed Secret with other names is most likely for something else.
                let is_same_server = leaves.iter().any(|served| served.names == leaf.names);
                if self.is_certkeels() || is_same_server {
                    let message =
                        format!("Pod {name} serves another leaf than Secret {secret} holds");
                    findings.push(Finding::new(Code::NotReloaded, message));
                }
            } else if self.spec.runner.is_controller() {
                let message =
                    format!("Pod {name} does not mount Secret {secret}, so no renewal reaches it");
                findings.push(Finding::new(Code::NotMounted, message));
            }
        }
        findings
    }

    fn unread_lease(&self) -> Option<Finding> {
        if !self.is_certkeels() || self.view.lease.is_read() {
            return None;
        }
        let lease = lease::object_ref_for(&self.spec);
        let message = format!(
            "Lease {}/{} cannot be read, so it is unknown whether anything renews the certificate",
            lease.namespace, lease.name
        );
        Some(Finding::new(Code::Unreadable, message))
    }

    fn unrenewed_lease(&self, now: Unix) -> Option<Problem> {
        if !self.is_certkeels() {
            return None;
        }
        unrenewed_lease(&self.view, &self.spec, now)
    }
}

/// The problem of a webhook that has no leader. Not every user may read the Lease, so one that is
/// unread gives none.
pub fn unrenewed_lease(view: &View, spec: &WebhookSpec, now: Unix) -> Option<Problem> {
    let name = &lease::object_ref_for(spec).name;
    let why = match &view.lease {
        Known::Unread => return None,
        Known::Absent => format!("Lease {name} does not exist"),
        Known::Present(lease) => match lease.metadata.unknown_format("Lease") {
            Some(why) => why,
            None if is_renewed(lease, now) => return None,
            None => format!(
                "Lease {name} was last renewed at {}",
                rfc3339(lease.renewed().unwrap_or(0))
            ),
        },
    };
    let who = if spec.runner.is_controller() {
        "the controller"
    } else {
        "a replica"
    };
    let message = format!("{why}, so nothing is rotated: start {who}, or read its log");
    Some(Problem::new(Cause::LeaseNotRenewed, name, message))
}
