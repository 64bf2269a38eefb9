//! The conditions, and the report that a leader posts.

use serde::{Deserialize, Serialize};

use super::{lease, problem::Problem, service::Service, view::View};
use crate::{
    clock::{Unix, rfc3339},
    settings::ReportStore,
    text::sanitize,
};

/// A condition in the Kubernetes form. It serializes as `metav1.Condition` does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// `Ready` or `Degraded`.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True` or `False`.
    pub status: String,
    /// One word for programs, such as `Provisioned`.
    pub reason: String,
    /// One line for people. Its wording may change.
    pub message: String,
    /// When `status` last changed, in RFC 3339.
    pub last_transition_time: String,
}

/// What the leader keeps in the Lease, for followers, for `status` and for the next leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub conditions: Vec<Condition>,
    pub problems: Vec<Problem>,
    pub rotating: bool,
    /// The CAs that were forced out, so that every replica remembers them through a restore.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revoked: Vec<crate::pki::Fingerprint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<RestartRecord>,
    /// The leader's release. The first one gives none.
    pub version: Option<String>,
}

/// The last restart of one workload. It is kept outside the workload, whose owner may revert it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestartRecord {
    /// Its kind and name.
    pub workload: String,
    /// The short fingerprint of the leaf that the Pods are to serve.
    pub leaf: String,
    /// A Pod came up on the kubelet's older copy after the first one.
    pub is_second: bool,
    pub at: Unix,
    pub is_started: bool,
    pub is_over: bool,
    /// How many restarts in a row have not helped, and whether this is one of them.
    pub failures: u32,
    pub has_failed: bool,
}

impl Report {
    /// Keeps the Lease small when hundreds of targets fail at once.
    const MOST_PROBLEMS: usize = 20;

    pub fn stored_in(view: &View) -> Self {
        match view.report_store {
            ReportStore::Lease => Self::from_lease(view.lease.get()),
            ReportStore::Service => Self::from_service(view.service.get()),
            ReportStore::CaSecret => Self::parse(view.report_on_store()),
        }
    }

    pub fn from_lease(lease: Option<&lease::Lease>) -> Self {
        Self::parse(lease.and_then(|lease| lease.metadata.annotation(lease::REPORT)))
    }

    pub fn from_service(service: Option<&Service>) -> Self {
        Self::parse(service.and_then(|service| service.metadata.annotation(lease::REPORT)))
    }

    fn parse(text: Option<&str>) -> Self {
        let mut report: Self = text
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let problems = report
            .problems
            .iter_mut()
            .flat_map(|it| [&mut it.subject, &mut it.message]);
        let conditions = report
            .conditions
            .iter_mut()
            .flat_map(|it| [&mut it.message, &mut it.last_transition_time]);
        problems
            .chain(conditions)
            .for_each(|text| *text = sanitize(text));
        report
    }

    /// The report that follows this one. A condition whose status stays keeps its time.
    pub fn next(
        &self,
        ready: Result<(), NotReady>,
        found: impl IntoIterator<Item = Problem>,
        now: Unix,
    ) -> Self {
        let mut problems: Vec<Problem> = Vec::new();
        for problem in found {
            if problems.len() < Self::MOST_PROBLEMS && !problem.is_among(&problems) {
                problems.push(problem);
            }
        }
        let condition = |type_: &str, status: &str, reason: &str, message: &str| {
            let same = self
                .conditions
                .iter()
                .find(|before| before.type_ == type_ && before.status == status);
            let last_transition_time = same.map_or_else(
                || rfc3339(now),
                |before| before.last_transition_time.clone(),
            );
            Condition {
                type_: type_.into(),
                status: status.into(),
                reason: reason.into(),
                message: sanitize(message),
                last_transition_time,
            }
        };
        let ready = match ready {
            Ok(()) => condition(
                "Ready",
                "True",
                "Provisioned",
                "the certificate is issued, trusted and served",
            ),
            Err(why) => condition("Ready", "False", why.reason.name(), &why.message),
        };
        let messages: Vec<&str> = problems
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        let degraded = match problems.first() {
            Some(first) => condition("Degraded", "True", first.cause.name(), &messages.join("; ")),
            None => condition("Degraded", "False", "AsExpected", "nothing is wrong"),
        };
        Self {
            conditions: vec![ready, degraded],
            problems,
            ..self.clone()
        }
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    /// The leader's word on the workload, for a follower, which does not watch it.
    pub fn workload(&self) -> Result<(), NotReady> {
        match self.ready() {
            Some(ready) if ready.status == "True" => Ok(()),
            Some(ready) if ready.reason == NotReadyReason::Serving.name() => {
                Err(NotReadyReason::Serving.because(&ready.message))
            }
            Some(ready) if ready.reason == NotReadyReason::Bundle.name() => {
                Err(NotReadyReason::Bundle.because(&ready.message))
            }
            Some(ready) if ready.reason == NotReadyReason::Workload.name() => {
                Err(NotReadyReason::Workload.because(&ready.message))
            }
            _ => {
                Err(NotReadyReason::Workload
                    .because("the leader has not yet reported on the workload"))
            }
        }
    }
}

/// Why `Ready` is false.
#[derive(Clone, Debug)]
pub struct NotReady {
    pub reason: NotReadyReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotReadyReason {
    Certificate,
    Bundle,
    Serving,
    Workload,
}

impl NotReadyReason {
    /// The condition's reason. It is stored, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Certificate => "CertificateNotIssued",
            Self::Bundle => "CaBundleNotInjected",
            Self::Serving => "WebhookNotServing",
            Self::Workload => "DeploymentNotReady",
        }
    }

    pub fn because(self, message: impl Into<String>) -> NotReady {
        NotReady {
            reason: self,
            message: message.into(),
        }
    }
}
