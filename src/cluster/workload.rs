//! Whether a Deployment, StatefulSet or DaemonSet has rolled out.

use serde::Deserialize;

use super::{Kind, meta::Meta, store::Object};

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
    update_strategy: serde_json::Value,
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
    pub(super) fn of(pod: &Meta) -> Option<Self> {
        let owner = pod.owner_references.iter().find(|owner| owner["controller"] == true)?;
        let (kind, name) = match (owner["kind"].as_str()?, owner["name"].as_str()?) {
            ("ReplicaSet", name) => {
                ("Deployment", name.strip_suffix(pod.labels.get("pod-template-hash")?)?.strip_suffix('-')?)
            }
            other => other,
        };
        Some(Self { kind: Kind::WORKLOADS.into_iter().find(|known| known.name == kind)?, name: name.into() })
    }
}

impl Workload {
    /// What is missing for the rollout to be complete.
    pub fn unfinished(&self) -> Option<String> {
        let status = &self.status;
        let strategy = &self.spec.update_strategy;
        let wanted = self.spec.replicas.unwrap_or(status.desired_number_scheduled);
        let held_back = match strategy["type"].as_str() {
            Some("OnDelete") => wanted,
            _ => strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0),
        };
        if status.observed_generation < self.metadata.generation {
            Some("its latest change has not been picked up".into())
        } else if status.updated_replicas < wanted - held_back {
            Some(format!("{} of {wanted} replicas are updated", status.updated_replicas))
        } else if status.replicas > wanted {
            Some(format!("{} old replicas remain", status.replicas - wanted))
        } else {
            (status.available_replicas < wanted)
                .then(|| format!("{} of {wanted} replicas are available", status.available_replicas))
        }
    }
}

impl Object for Workload {
    fn after(self, _: Option<&Self>, _: std::time::Duration) -> Self {
        Self { metadata: self.metadata.slimmed(), ..self }
    }
}

impl std::fmt::Display for WorkloadId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.kind.name, crate::text::plain(&self.name))
    }
}
