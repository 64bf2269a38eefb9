//! One row of `status -A`: a Service or a `url` that the API servers call, whoever keeps its
//! certificate.

use serde::Serialize;

use super::{
    assessment::{Assessment, Gathered},
    calls::{CallStep, StepState, Verdict},
    codes::{Code, FixContext, Severity},
    finding::Finding,
    renewal,
    summary::{CallSummary, FindingSummary, Time},
};
use crate::{
    clock::Unix,
    model::{
        entry::Destination,
        problem::Problem,
        report::{NotReadyReason, Report},
    },
    text::sanitize,
};

/// Its JSON form is an item of `status -A -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: Option<String>,
    pub service: Option<String>,
    pub url: Option<String>,
    pub state: RowState,
    /// Why the state is not `Fine`.
    pub message: Option<String>,
    /// Every step of every call has passed.
    pub verified: bool,
    /// `Ready` as `status --service` would show it.
    #[serde(skip)]
    pub is_ready: bool,
    pub manager: &'static str,
    /// The release of certkeel's leader.
    pub version: Option<String>,
    pub secret: Option<String>,
    pub leaf_not_after: Option<Time>,
    pub ca_not_after: Option<Time>,
    /// `handshake` or `secret`.
    pub leaf_from: Option<&'static str>,
    /// Whether every bundle trusts what is served, if that is known.
    pub trusted: Option<bool>,
    pub fails_closed: bool,
    pub targets: Vec<String>,
    /// What could not be checked.
    pub not_read: Vec<String>,
    pub findings: Vec<FindingSummary>,
    pub calls: Vec<CallSummary>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum RowState {
    /// A step of a call has failed.
    Failing,
    /// No step has failed, and something else is wrong.
    Warning,
    /// A step other than Connection is unknown.
    Unknown,
    Fine,
}

impl RowState {
    /// The name is a metric's label, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failing => "Failing",
            Self::Warning => "Warning",
            Self::Unknown => "Unknown",
            Self::Fine => "Fine",
        }
    }
}

impl Row {
    /// The row for a destination of which only the calls are known.
    pub fn of_calls(
        destination: &Destination,
        verdict: &Verdict,
        findings: &[Finding],
        context: &FixContext,
    ) -> Self {
        let entries = || verdict.entries.iter().map(|judged| &judged.entry);
        let mut targets: Vec<String> = entries()
            .map(|called| sanitize(&called.target.to_string()))
            .collect();
        targets.dedup();
        let unknowns = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Unknown);
        let leaves = verdict.served.iter().map(|served| served.chain.leaf());
        let leaf_not_after = leaves.map(|leaf| leaf.not_after).min();
        let (state, cause) = state_and_cause(verdict, findings);
        let mut row = Self {
            namespace: None,
            service: None,
            url: None,
            state,
            message: cause.map(|finding| finding.message.clone()),
            verified: verdict.is_verified(),
            is_ready: !verdict.has_failure(),
            manager: renewal::UNKNOWN,
            version: None,
            secret: None,
            leaf_not_after: leaf_not_after.map(Time),
            ca_not_after: first_ca_expiry(verdict).map(Time),
            leaf_from: leaf_not_after.map(|_| "handshake"),
            trusted: match verdict.state_of(CallStep::Trust) {
                StepState::Failed => Some(false),
                StepState::Unknown => None,
                StepState::Passed => Some(true),
            },
            fails_closed: entries().any(|called| !called.entry.fails_open),
            targets,
            not_read: unknowns.map(|finding| finding.message.clone()).collect(),
            findings: findings
                .iter()
                .map(|finding| FindingSummary::new(finding, context))
                .collect(),
            calls: CallSummary::all_of(verdict),
        };
        match destination {
            Destination::Service {
                namespace, name, ..
            } => {
                row.namespace = Some(sanitize(namespace));
                row.service = Some(sanitize(name));
            }
            Destination::Url { .. } => row.url = Some(sanitize(&destination.to_string())),
        }
        row
    }

    /// The row for a destination whose Service has been examined.
    pub fn of_webhook(
        destination: &Destination,
        gathered: &Gathered,
        assessment: &Assessment,
    ) -> Self {
        let mut findings = assessment.findings.clone();
        findings.extend(assessment.problems.iter().map(problem_as_finding));
        findings.sort_by_key(|finding| finding.severity);
        let mut row = Self::of_calls(
            destination,
            &assessment.verdict,
            &findings,
            &assessment.fix_context,
        );
        if let Err(not_ready) = &assessment.ready
            && row.state == RowState::Warning
        {
            row.message = Some(sanitize(&not_ready.message));
        }

        row.is_ready = assessment.ready.is_ok();
        row.manager = assessment.manager;
        if assessment.manager == renewal::CERTKEEL {
            row.version = Report::stored_in(&gathered.view)
                .version
                .as_deref()
                .map(sanitize);
        }
        if let Some(secret) = gathered.renewal.secret.get() {
            row.secret = Some(secret.metadata.name.clone());
            let pair = secret.as_serving_secret(&gathered.spec.keys).pair;
            if let Some(pair) = pair
                && row.leaf_from.is_none()
            {
                row.leaf_not_after = Some(Time(pair.cert().not_after));
                row.leaf_from = Some("secret");
            }
        }
        row
    }

    /// `NAMESPACE/SERVICE`, or the url.
    pub fn name(&self) -> String {
        match (&self.namespace, &self.service) {
            (Some(namespace), Some(service)) => format!("{namespace}/{service}"),
            _ => self.url.clone().unwrap_or_default(),
        }
    }

    /// A sort key that puts the worst first.
    pub fn rank(&self) -> (RowState, bool, Unix, String) {
        let ends = [self.leaf_not_after, self.ca_not_after]
            .into_iter()
            .flatten();
        let first_end = ends.map(|Time(end)| end).min().unwrap_or(Unix::MAX);
        (self.state, !self.fails_closed, first_end, self.name())
    }
}

/// A cause of `Degraded` in the form of a finding.
pub fn problem_as_finding(problem: &Problem) -> Finding {
    Finding::new(Code::Degraded(problem.cause.clone()), &problem.message)
}

fn state_and_cause<'a>(
    verdict: &'a Verdict,
    findings: &'a [Finding],
) -> (RowState, Option<&'a Finding>) {
    let failed_step = verdict.findings.iter().find(|finding| finding.is_error());
    let leaders_failure = findings
        .iter()
        .find(|finding| finding.code == Code::NotReady(NotReadyReason::Serving));
    if let Some(failure) = failed_step.or(leaders_failure) {
        return (RowState::Failing, Some(failure));
    }
    if let Some(warning) = findings
        .iter()
        .find(|finding| finding.severity != Severity::Unknown)
    {
        return (RowState::Warning, Some(warning));
    }
    let needed = [
        CallStep::Destination,
        CallStep::Endpoints,
        CallStep::Certificate,
        CallStep::Trust,
    ];
    if needed
        .iter()
        .all(|step| verdict.state_of(*step) == StepState::Passed)
    {
        (RowState::Fine, None)
    } else {
        (RowState::Unknown, None)
    }
}

/// Each entry works until its last CA for the served chains expires, or an intermediate does.
/// This is the first such time.
fn first_ca_expiry(verdict: &Verdict) -> Option<Unix> {
    let served = &verdict.served;
    let mut ends = Vec::new();
    for judged in &verdict.entries {
        let cas = judged.entry.entry.cas.iter();
        let in_use = cas.filter(|ca| {
            served.is_empty() || served.iter().any(|served| served.chain.is_anchored_by(ca))
        });
        ends.extend(in_use.map(|ca| ca.not_after).max());
    }
    for served in served {
        if served.first_to_expire != *served.chain.leaf() {
            ends.push(served.first_to_expire.not_after);
        }
    }
    ends.into_iter().min()
}
