//! What `status` has to say about one webhook. Its JSON form is `-o json`.

use serde::{Serialize, Serializer};

use super::{
    assessment::{Assessment, Gathered, SpecSource},
    calls::{CallStep, StepState, Verdict},
    codes::{FixContext, Severity},
    finding::Finding,
};
use crate::{
    clock::{Unix, rfc3339},
    model::{
        known::Known,
        pod::PodInfo,
        problem::{Cause, Problem},
        report::{Condition, Report},
        snapshot::{Origin, Snapshot},
        target::TargetSlot,
    },
    pki::Cert,
    plan::rotation::{Plan, awaited::Stage},
    settings::TargetId,
    text::sanitize,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// `Ready`, `Degraded` and `Verified`.
    pub conditions: Vec<Condition>,
    pub problems: Vec<Problem>,
    pub findings: Vec<FindingSummary>,
    pub calls: Vec<CallSummary>,
    pub service: String,
    pub namespace: String,
    pub secret: String,
    /// Otherwise `secret` is only the default name.
    #[serde(skip)]
    pub is_secret_known: bool,
    pub manager: &'static str,
    pub leader: Option<String>,
    #[serde(skip)]
    pub is_leader_known: bool,
    /// certkeel keeps the Secret, and this user may read it. Otherwise `stage` says nothing.
    #[serde(skip)]
    pub is_rotation_known: bool,
    pub stage: Stage,
    pub waiting_for: Option<String>,
    pub leaf: Option<CertificateSummary>,
    pub ca: Option<CertificateSummary>,
    pub extra_cas: Vec<ExtraCa>,
    pub targets: Vec<TargetSummary>,
    pub replicas: Vec<ReplicaSummary>,
}

#[derive(Clone, Serialize)]
pub struct FindingSummary {
    pub code: String,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
}

/// The five steps of the entries of one target that have the same destination.
#[derive(Serialize)]
pub struct CallSummary {
    pub target: String,
    pub destination: String,
    pub steps: Vec<StepSummary>,
}

#[derive(Serialize)]
pub struct StepSummary {
    pub step: CallStep,
    pub state: StepState,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSummary {
    pub fingerprint: String,
    pub subject: String,
    pub not_after: Time,
    /// Absent when renewing it is not up to certkeel.
    pub renew_at: Option<Time>,
}

/// A CA in a Secret or a bundle that did not sign the leaf.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtraCa {
    #[serde(flatten)]
    pub certificate: CertificateSummary,
    /// It is on its way in, and not out.
    pub next: bool,
    /// The Pods that may still serve a leaf of it.
    pub held_by: Vec<String>,
}

#[derive(Serialize)]
pub struct TargetSummary {
    pub kind: &'static str,
    pub name: String,
    pub entries: usize,
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct ReplicaSummary {
    pub name: String,
    pub ready: bool,
    /// The fingerprint of the leaf that it serves.
    pub serves: Option<String>,
    /// That leaf is the Secret's.
    pub current: bool,
    /// The Secret holds another leaf. With the Secret unread, it is neither current nor old.
    #[serde(skip)]
    pub is_old: bool,
}

/// A time that serializes in RFC 3339.
#[derive(Clone, Copy)]
pub struct Time(pub Unix);

impl Summary {
    pub fn new(gathered: &Gathered, assessment: &Assessment, now: Unix) -> Self {
        let view = &gathered.view;
        let spec = &gathered.spec;
        let snapshot = &view.snapshot;
        let plan = &assessment.plan;
        let ready = assessment.ready.clone();
        let mut report = Report::stored_in(view).next(ready, assessment.problems.clone(), now);
        report.conditions.push(verified(&assessment.verdict, now));

        let mut leader = None;
        if assessment.has_leader {
            leader = view.lease.get().and_then(|lease| lease.holder());
        }
        let signer = signer(gathered, assessment, now);
        let extra_cas = extra_cas(gathered, plan, signer, now);
        let (stage, waiting_for) = stage(gathered, plan, &extra_cas);
        let context = &assessment.fix_context;
        let findings = assessment.findings.iter();
        let targets = snapshot.targets.iter();
        let pods = view.each_selected_pod().filter(|pod| !pod.ended);
        Self {
            findings: findings
                .map(|finding| FindingSummary::new(finding, context))
                .collect(),
            calls: CallSummary::all_of(&assessment.verdict),
            service: context.service.clone(),
            namespace: spec.namespace.clone(),
            secret: spec.secret.clone(),
            is_secret_known: is_secret_known(gathered, assessment),
            manager: assessment.manager,
            leader: leader.map(sanitize),
            is_leader_known: !gathered.is_certkeels() || view.lease.is_read(),
            is_rotation_known: gathered.is_certkeels()
                && (snapshot.serving.is_read() || !view.consent_problems.is_empty()),
            stage,
            waiting_for: waiting_for.as_deref().map(sanitize),
            leaf: leaf_summary(gathered, &assessment.verdict),
            ca: signer.map(|ca| ca_summary(gathered, ca)),
            extra_cas,
            targets: targets
                .map(|(id, slot)| TargetSummary::new(id, slot, snapshot, assessment, now))
                .collect(),
            replicas: pods
                .map(|pod| ReplicaSummary::new(pod, gathered, &assessment.verdict))
                .collect(),
            conditions: report.conditions,
            problems: report.problems,
        }
    }
}

/// The condition `Verified`. Nothing stores it, so its time is that of this look.
fn verified(verdict: &Verdict, now: Unix) -> Condition {
    let first_failure = verdict.findings.iter().find(|finding| finding.is_error());
    let (status, reason, message) = if verdict.is_verified() {
        ("True", "CallsWork", "every step of every call has passed")
    } else if let Some(failure) = first_failure {
        ("False", "CallsFail", failure.message.as_str())
    } else {
        let first = verdict.findings.first();
        let message = first.map_or("", |finding| finding.message.as_str());
        ("False", "NotChecked", message)
    };
    Condition {
        type_: "Verified".into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: rfc3339(now),
    }
}

fn is_secret_known(gathered: &Gathered, assessment: &Assessment) -> bool {
    let mut problems = assessment.problems.iter();
    let is_asked_for = problems.any(|problem| problem.cause == Cause::SecretUnknown);
    let is_default =
        gathered.source == SpecSource::NoSecret && gathered.view.snapshot.serving.get().is_none();
    !is_asked_for && !is_default
}

/// The CA that the leaf chains to.
fn signer<'a>(gathered: &'a Gathered, assessment: &'a Assessment, now: Unix) -> Option<&'a Cert> {
    let snapshot = &gathered.view.snapshot;
    let planned = assessment.plan.signer.as_ref();
    if gathered.is_certkeels() && planned.is_some() {
        return planned;
    }
    let served = assessment
        .verdict
        .served
        .first()
        .map(|served| &served.chain);
    let chain = snapshot.pair().map(|pair| pair.chain()).or(served)?;
    let in_bundle = snapshot
        .cas_in_bundles()
        .find(|ca| ca.is_valid_at(now) && chain.is_anchored_by(ca));
    in_bundle.or_else(|| snapshot.find_anchor(chain, now))
}

/// The stage, and what it waits for.
fn stage(gathered: &Gathered, plan: &Plan, extra_cas: &[ExtraCa]) -> (Stage, Option<String>) {
    // While its Issuer's CA is being replaced, the leaf's own plan has nothing to do yet.
    if plan.stage() == Stage::Steady
        && gathered.is_certkeels()
        && extra_cas.iter().any(|ca| ca.next)
    {
        return (
            Stage::AddingTrust,
            Some("the next CA to begin to sign".into()),
        );
    }
    (plan.stage(), waiting_for(gathered, plan))
}

fn waiting_for(gathered: &Gathered, plan: &Plan) -> Option<String> {
    if gathered.is_unattended() {
        return Some("only a Certificate would renew this: see kubectl get certificates".into());
    }
    if !gathered.is_certkeels() {
        return Some("another tool manages this certificate".into());
    }
    if !gathered.view.consent_problems.is_empty() {
        return Some("consent".into());
    }
    if !gathered.view.snapshot.serving.is_read() {
        return None;
    }
    match &plan.awaited {
        Some(awaited) => Some(awaited.to_string()),
        None => Some(plan.left_alone.as_ref()?.explain(&gathered.spec)),
    }
}

fn is_renewed_by_certkeel(gathered: &Gathered) -> bool {
    gathered.is_certkeels() && gathered.view.snapshot.origin() != Origin::Foreign
}

/// The Secret's leaf or, where that is not known, one that a Pod serves.
fn leaf_summary(gathered: &Gathered, verdict: &Verdict) -> Option<CertificateSummary> {
    let snapshot = &gathered.view.snapshot;
    let Some(leaf) = snapshot.leaf() else {
        let served = verdict.served.first()?;
        return Some(CertificateSummary::new(served.chain.leaf(), None));
    };
    let renew_at = is_renewed_by_certkeel(gathered).then(|| snapshot.renewal_due_at(leaf));
    Some(CertificateSummary::new(leaf, renew_at))
}

fn ca_summary(gathered: &Gathered, ca: &Cert) -> CertificateSummary {
    let is_own_ca =
        is_renewed_by_certkeel(gathered) && gathered.spec.signer.user_ca_secret().is_none();
    let author = gathered.view.snapshot.origin().author();
    CertificateSummary::new(ca, is_own_ca.then(|| ca.renewal_due_at(author)))
}

fn extra_cas(gathered: &Gathered, plan: &Plan, signer: Option<&Cert>, now: Unix) -> Vec<ExtraCa> {
    let snapshot = &gathered.view.snapshot;
    let newest = snapshot
        .ca_secret
        .get()
        .and_then(|secret| secret.list.newest());
    let mut seen: Vec<&Cert> = signer.into_iter().collect();
    let mut extras = Vec::new();
    for ca in plan
        .cas
        .iter()
        .chain(snapshot.ca_crt())
        .chain(snapshot.cas_in_bundles())
    {
        // A Secret without a CA has the planner trust its leaf as it is.
        if seen.contains(&ca) || Some(ca) == snapshot.leaf() || snapshot.is_used_on_another_port(ca)
        {
            continue;
        }
        seen.push(ca);
        // An Issuer announces its next root before any leaf's own CA Secret lists it.
        let is_announced = snapshot.issuer_roots.contains(ca)
            && signer.is_some_and(|signer| ca.not_before > signer.not_before);
        let next = is_announced || newest.is_some_and(|newest| newest.cert == *ca);
        let mut held_by = Vec::new();
        if !next && gathered.is_certkeels() {
            let pods = snapshot.pods_holding(ca, &gathered.spec, now);
            held_by.extend(pods.iter().map(|pod| pod.name.clone()));
        }
        extras.push(ExtraCa {
            certificate: CertificateSummary::new(ca, None),
            next,
            held_by,
        });
    }
    extras
}

impl FindingSummary {
    /// A finding that concerns no one webhook.
    pub fn general(finding: &Finding) -> Self {
        Self::new(finding, &FixContext::without_webhook())
    }

    pub fn new(finding: &Finding, context: &FixContext) -> Self {
        Self {
            code: finding.name().to_owned(),
            severity: finding.severity,
            message: finding.message.clone(),
            fix: finding.fix(context),
        }
    }
}

impl CallSummary {
    pub fn all_of(verdict: &Verdict) -> Vec<Self> {
        let mut calls = Vec::new();
        for judged in &verdict.entries {
            let steps = judged.steps.iter();
            calls.push(Self {
                target: sanitize(&judged.entry.target.to_string()),
                destination: sanitize(&judged.entry.entry.destination.to_string()),
                steps: steps
                    .map(|&(step, state)| StepSummary { step, state })
                    .collect(),
            });
        }
        calls
    }
}

impl TargetSummary {
    fn new(
        id: &TargetId,
        slot: &TargetSlot,
        snapshot: &Snapshot,
        assessment: &Assessment,
        now: Unix,
    ) -> Self {
        let has = |cause| Problem::new(cause, id, "").is_among(&assessment.problems);
        let entries = assessment.verdict.entries.iter();
        let steps = entries
            .filter(|judged| judged.entry.target == *id)
            .flat_map(|judged| &judged.steps);
        let trust = steps
            .filter(|(step, _)| *step == CallStep::Trust)
            .map(|(_, state)| *state)
            .min();
        let state = match &slot.known {
            Known::Unread => "Unreadable",
            Known::Absent => "Absent",
            _ if has(Cause::TargetBlocked) || has(Cause::PermissionsLost) => "Blocked",
            _ if has(Cause::RivalInjector) => "Contested",
            Known::Present(target) if target.entries.is_empty() => "Skipped",
            Known::Present(target) if target.verifying().next().is_none() => "Insecure",
            Known::Present(target) => match snapshot.pair() {
                Some(pair) if target.trusts(pair.chain(), now) => "Trusted",
                // Its entries may call a port with another certificate than the Secret's.
                _ if trust == Some(StepState::Passed) => "Trusted",
                _ => "NotTrusted",
            },
        };
        Self {
            kind: id.kind.kind(),
            name: id.name.clone(),
            entries: slot.known.get().map_or(0, |target| target.entries.len()),
            state,
        }
    }
}

impl ReplicaSummary {
    /// The Pod's report is the better source, since it covers every worker process.
    fn new(pod: &PodInfo, gathered: &Gathered, verdict: &Verdict) -> Self {
        let secret_leaf = gathered.view.snapshot.leaf();
        let reported = pod.serves(&gathered.spec);
        let probed = verdict
            .served
            .iter()
            .filter(|served| served.call.pod == pod.name);
        let probed = probed
            .map(|served| served.chain.leaf())
            .max_by_key(|leaf| Some(*leaf) == secret_leaf);
        let served = reported.as_ref().map(|chain| chain.leaf()).or(probed);
        Self {
            name: pod.name.clone(),
            ready: pod.ready,
            serves: served.map(|leaf| leaf.fingerprint.to_string()),
            is_old: secret_leaf.is_some() && served != secret_leaf,
            current: served.is_some() && served == secret_leaf,
        }
    }
}

impl CertificateSummary {
    fn new(cert: &Cert, renew_at: Option<Unix>) -> Self {
        Self {
            fingerprint: cert.fingerprint.to_string(),
            subject: cert.subject.clone(),
            not_after: Time(cert.not_after),
            renew_at: renew_at.map(Time),
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&rfc3339(self.0))
    }
}
