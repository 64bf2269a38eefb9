//! A Deployment, StatefulSet or DaemonSet: whether it has rolled out, and what a restart would do to it.

use serde::Deserialize;

use serde_json::Value;

use super::{kind::Kind, meta::Meta, watched::Watched};

/// In the Pod template. A new value rolls the workload.
pub const RESTARTED_FOR: &str = "certkeel.io/restarted-for";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    pub kind: Kind,
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct Workload {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i64>,
    paused: bool,
    #[serde(alias = "strategy")]
    update_strategy: Value,
    template: Template,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    #[serde(alias = "currentNumberScheduled")]
    replicas: i64,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i64,
    #[serde(alias = "numberAvailable")]
    available_replicas: i64,
    desired_number_scheduled: i64,
}

impl WorkloadId {
    /// The workload of a Pod. A Deployment's name is its ReplicaSet's without the template's hash.
    pub fn of(pod: &Meta) -> Option<Self> {
        let owner = pod
            .owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))?;
        let (kind, name) = match (owner.kind.as_str(), owner.name.as_str()) {
            ("ReplicaSet", name) => (
                "Deployment",
                name.strip_suffix(pod.labels.get("pod-template-hash")?)?
                    .strip_suffix('-')?,
            ),
            other => other,
        };
        Some(Self {
            kind: Kind::WORKLOADS
                .into_iter()
                .find(|known| known.name == kind)?,
            name: name.into(),
        })
    }
}

impl Workload {
    /// What is missing for the rollout to be complete.
    pub fn unfinished(&self) -> Option<String> {
        let (available, wanted) = (self.status.available_replicas, self.wanted());
        self.rolling_out().or_else(|| {
            (available < wanted).then(|| format!("{available} of {wanted} replicas are available"))
        })
    }

    /// Why its Pods are still being replaced.
    pub fn rolling_out(&self) -> Option<String> {
        let (status, strategy, wanted) = (&self.status, &self.spec.update_strategy, self.wanted());
        let held_back = match strategy["type"].as_str() {
            Some("OnDelete") => wanted,
            _ => strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0),
        };
        if status.observed_generation < self.metadata.generation {
            Some("its latest change has not been picked up".into())
        } else if status.updated_replicas < wanted - held_back {
            Some(format!(
                "{} of {wanted} replicas are updated",
                status.updated_replicas
            ))
        } else {
            (status.replicas > wanted)
                .then(|| format!("{} old replicas remain", status.replicas - wanted))
        }
    }

    pub fn restarted_for(&self) -> Option<&str> {
        self.spec.template.metadata.annotation(RESTARTED_FOR)
    }

    /// Why a change of its template would replace no Pod.
    pub fn why_immovable(&self) -> Option<&'static str> {
        if self.spec.paused {
            return Some("is paused");
        }
        (self.spec.update_strategy["type"] == "OnDelete").then_some("has the strategy OnDelete")
    }

    /// Whether some Pod stays ready all through a rollout.
    pub fn keeps_a_pod_ready(&self, kind: Kind, uses_host_ports: bool) -> bool {
        let (strategy, wanted) = (&self.spec.update_strategy, self.wanted());
        // Only a Deployment rounds this down, and a StatefulSet has no such field unless a feature gate is on.
        let share = |field: &str, rounds_up: bool| {
            let value = &strategy["rollingUpdate"][field];
            let percent = value
                .as_str()
                .and_then(|text| text.strip_suffix('%')?.parse::<i64>().ok());
            let rounding = if rounds_up { 99 } else { 0 };
            value.as_i64().or(percent
                .map(|percent| percent.saturating_mul(wanted).saturating_add(rounding) / 100))
        };
        let can_surge =
            share("maxSurge", true).unwrap_or(0) > 0 && !(uses_host_ports && wanted <= 1);
        let unavailable = share("maxUnavailable", kind.name != "Deployment")
            .unwrap_or(1)
            .max(i64::from(!can_surge));
        strategy["type"] != "Recreate" && unavailable < wanted
    }

    fn wanted(&self) -> i64 {
        self.spec
            .replicas
            .unwrap_or(self.status.desired_number_scheduled)
    }
}

impl Watched for Workload {
    fn after(self, _: Option<&Self>, _: std::time::Duration) -> Self {
        Self {
            metadata: self.metadata.slimmed(),
            ..self
        }
    }
}

impl std::fmt::Display for WorkloadId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} {}",
            self.kind.name,
            crate::text::sanitize(&self.name)
        )
    }
}
