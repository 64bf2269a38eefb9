//! The report that a leader publishes: its conditions, problems and restarts.
//!
//! The report is stored as JSON in an annotation, so its field names never change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    lease::{Lease, REPORT},
    problem::Problem,
    service::Service,
    view::View,
};
use crate::{
    clock::{Unix, rfc3339},
    pki::Fingerprint,
    settings::ReportStore,
    text::sanitize,
};

/// Limits the size of a report when hundreds of targets fail at once.
const MAX_PROBLEMS: usize = 20;

/// A condition in the Kubernetes form. It serializes as `metav1.Condition` does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// `Ready` or `Degraded`. `certkeel status` also has `Verified`.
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

/// What the leader stores for the followers, for `certkeel status` and for the next leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub conditions: Vec<Condition>,
    pub problems: Vec<Problem>,
    /// A CA rotation is in progress.
    pub rotating: bool,
    /// The CAs that were removed by force. They are here so that every replica knows them, and
    /// still does after a restore of etcd.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revoked: Vec<Fingerprint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<RestartRecord>,
    /// On the controller's Lease: the restarts of unmanaged webhooks, by `NAMESPACE/SERVICE`.
    #[serde(
        rename = "restartsByService",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub restarts_by_service: BTreeMap<String, Vec<RestartRecord>>,
    /// The leader's release. Release `da3bfa1` stores none.
    pub version: Option<String>,
}

/// The last restart of one workload. It is kept outside the workload, whose owner may revert it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestartRecord {
    /// The workload's kind and name.
    pub workload: String,
    /// The short fingerprint of the leaf that the Pods are to serve.
    pub leaf: String,
    /// This is the second restart for the leaf, because after the first a Pod came up with the
    /// kubelet's older copy of the Secret.
    pub is_second: bool,
    /// When the restart was started, or else when it was decided.
    pub at: Unix,
    /// The Pod template has been patched. A record is stored before that happens.
    pub is_started: bool,
    /// The rollout has finished.
    pub is_over: bool,
    /// How many restarts in a row have not helped.
    pub failures: u32,
    /// This restart is one of the `failures`.
    pub has_failed: bool,
    /// How many restarts for failing calls came shortly before this one. Only for an unmanaged
    /// webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
}

/// Why `Ready` is false.
#[derive(Clone, Debug)]
pub struct NotReady {
    pub reason: NotReadyReason,
    pub message: String,
}

/// The part of the webhook that is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotReadyReason {
    Certificate,
    Bundle,
    Serving,
    Workload,
}

impl Report {
    /// The report that the leader last stored. It is empty if there is none or it cannot be parsed.
    pub fn stored_in(view: &View) -> Self {
        match view.report_store {
            ReportStore::Lease => Self::from_lease(view.lease.get()),
            ReportStore::Service => Self::from_service(view.service.get()),
            ReportStore::CaSecret => Self::parse(view.report_on_ca_secret()),
            ReportStore::ControllerLease => Self::from_controller_lease(view).unwrap_or_default(),
        }
    }

    /// A report with the restarts that the controller's Lease has for the view's Service.
    fn from_controller_lease(view: &View) -> Option<Self> {
        let service = &view.service.get()?.metadata;
        let key = format!("{}/{}", service.namespace, service.name);
        let restarts = Self::from_lease(view.lease.get())
            .restarts_by_service
            .remove(&key)?;
        Some(Self {
            restarts,
            ..Self::default()
        })
    }

    /// The report on a Lease, or an empty one.
    pub fn from_lease(lease: Option<&Lease>) -> Self {
        Self::parse(lease.and_then(|lease| lease.metadata.annotation(REPORT)))
    }

    /// The report on a Service, or an empty one.
    pub fn from_service(service: Option<&Service>) -> Self {
        Self::parse(service.and_then(|service| service.metadata.annotation(REPORT)))
    }

    /// The report that follows this one, with new conditions and problems.
    pub fn next(
        &self,
        ready: Result<(), NotReady>,
        found: impl IntoIterator<Item = Problem>,
        now: Unix,
    ) -> Self {
        let mut problems: Vec<Problem> = Vec::new();
        for problem in found {
            if problems.len() < MAX_PROBLEMS && !problem.is_among(&problems) {
                problems.push(problem);
            }
        }
        let conditions = vec![
            self.next_ready(ready, now),
            self.next_degraded(&problems, now),
        ];
        Self {
            conditions,
            problems,
            ..self.clone()
        }
    }

    /// The `Ready` condition.
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    /// What the leader says about the workload. A follower uses this, since it does not watch the
    /// workload itself.
    pub fn workload(&self) -> Result<(), NotReady> {
        if self.is_ready() {
            return Ok(());
        }
        let relayed = [
            NotReadyReason::Serving,
            NotReadyReason::Bundle,
            NotReadyReason::Workload,
        ];
        if let Some(ready) = self.ready()
            && let Some(reason) = relayed.iter().find(|reason| ready.reason == reason.name())
        {
            return Err(reason.because(&ready.message));
        }
        Err(NotReadyReason::Workload.because("the leader has not yet reported on the workload"))
    }

    fn parse(text: Option<&str>) -> Self {
        let mut report: Self = text
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        // Anyone who may edit the object can write this text, and it is shown in logs and
        // terminals.
        for problem in &mut report.problems {
            problem.subject = sanitize(&problem.subject);
            problem.message = sanitize(&problem.message);
        }
        for condition in &mut report.conditions {
            condition.message = sanitize(&condition.message);
            condition.last_transition_time = sanitize(&condition.last_transition_time);
        }
        report
    }

    fn next_ready(&self, ready: Result<(), NotReady>, now: Unix) -> Condition {
        match ready {
            Ok(()) => {
                let message = "the certificate is issued and trusted, and no call is known to fail";
                self.next_condition("Ready", "True", "Provisioned", message, now)
            }
            Err(NotReady { reason, message }) => {
                self.next_condition("Ready", "False", reason.name(), &message, now)
            }
        }
    }

    fn next_degraded(&self, problems: &[Problem], now: Unix) -> Condition {
        let Some(first) = problems.first() else {
            return self.next_condition("Degraded", "False", "AsExpected", "nothing is wrong", now);
        };
        let messages: Vec<&str> = problems
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        let message = messages.join("; ");
        self.next_condition("Degraded", "True", first.cause.name(), &message, now)
    }

    /// A condition that keeps its `lastTransitionTime` if its status is the same as in this report.
    fn next_condition(
        &self,
        type_: &str,
        status: &str,
        reason: &str,
        message: &str,
        now: Unix,
    ) -> Condition {
        let unchanged = self
            .conditions
            .iter()
            .find(|before| before.type_ == type_ && before.status == status);
        let last_transition_time = match unchanged {
            Some(before) => before.last_transition_time.clone(),
            None => rfc3339(now),
        };
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: sanitize(message),
            last_transition_time,
        }
    }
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

    /// The reason that has this name.
    #[cfg(feature = "cli")]
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Certificate,
            Self::Bundle,
            Self::Serving,
            Self::Workload,
        ];
        all.into_iter().find(|reason| reason.name() == name)
    }

    /// Adds a message to the reason.
    pub fn because(self, message: impl Into<String>) -> NotReady {
        NotReady {
            reason: self,
            message: message.into(),
        }
    }
}
