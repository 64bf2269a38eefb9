//! A Deployment, StatefulSet or DaemonSet: whether it has rolled out, and what a restart would do.

use std::{fmt, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::{kind::Kind, meta::Meta, watched::Watched};
use crate::text::sanitize;

/// An annotation in the Pod template. certkeel restarts a workload by giving it a new value.
pub const RESTARTED_FOR: &str = "certkeel.io/restarted-for";

/// Names a workload in the webhook's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    pub kind: Kind,
    pub name: String,
}

/// A parsed Deployment, StatefulSet or DaemonSet.
#[derive(Debug, Deserialize)]
pub struct Workload {
    metadata: Meta,
    #[serde(default)]
    spec: WorkloadSpecJson,
    #[serde(default)]
    status: WorkloadStatusJson,
}

impl WorkloadId {
    /// The workload that controls a Pod, if it is of one of the three kinds.
    pub fn of(pod: &Meta) -> Option<Self> {
        let owner = pod
            .owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))?;
        // Other groups have kinds of the same names, such as OpenKruise's StatefulSet.
        if !owner.api_version.starts_with("apps/") {
            return None;
        }
        if owner.kind != "ReplicaSet" {
            return Self::new(&owner.kind, &owner.name);
        }
        // A Deployment names its ReplicaSets `NAME-HASH`, so there is no need to read them.
        let hash = pod.labels.get("pod-template-hash")?;
        let deployment = owner.name.strip_suffix(hash)?.strip_suffix('-')?;
        Self::new("Deployment", deployment)
    }

    fn new(kind_name: &str, name: &str) -> Option<Self> {
        let kind = Kind::WORKLOADS
            .into_iter()
            .find(|kind| kind.name == kind_name)?;
        Some(Self {
            kind,
            name: name.into(),
        })
    }
}

/// Restart records store this text, so it never changes.
impl fmt::Display for WorkloadId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.name, sanitize(&self.name))
    }
}

impl Workload {
    /// Why the rollout is not complete: Pods are still being replaced, or too few are available.
    pub fn unfinished(&self) -> Option<String> {
        if let Some(reason) = self.rolling_out() {
            return Some(reason);
        }
        let available = self.status.available_replicas;
        let wanted = self.wanted_replicas();
        (available < wanted).then(|| format!("{available} of {wanted} replicas are available"))
    }

    /// If its Pods are still being replaced, a message that says how far that has got.
    pub fn rolling_out(&self) -> Option<String> {
        if self.status.observed_generation < self.metadata.generation {
            return Some("its latest change has not been picked up".into());
        }
        let wanted = self.wanted_replicas();
        let updated = self.status.updated_replicas;
        if updated < wanted.saturating_sub(self.replicas_left_out_of_rollout()) {
            return Some(format!("{updated} of {wanted} replicas are updated"));
        }
        let existing = self.status.replicas;
        (existing > wanted).then(|| format!("{} old replicas remain", existing.abs_diff(wanted)))
    }

    /// The value of [`RESTARTED_FOR`] in its Pod template.
    pub fn restarted_for(&self) -> Option<&str> {
        self.spec.template.metadata.annotation(RESTARTED_FOR)
    }

    /// Why a change of its template would replace no Pod. The text follows the workload's name.
    pub fn why_immovable(&self) -> Option<&'static str> {
        if self.spec.paused {
            Some("is paused")
        } else if self.spec.update_strategy["type"] == "OnDelete" {
            Some("has the strategy OnDelete")
        } else {
            None
        }
    }

    /// Whether one of its `ready` Pods stays so throughout a rollout. A StatefulSet deletes a ready
    /// Pod even while the others are not ready.
    pub fn keeps_a_pod_ready(&self, kind: Kind, ready: i64, uses_host_ports: bool) -> bool {
        if self.spec.update_strategy["type"] == "Recreate" {
            return false;
        }
        let wanted = self.wanted_replicas();
        let max_surge = self.rolling_update_limit("maxSurge", Rounding::Up);
        // The replacement of a lone Pod cannot start while that Pod holds the node's port.
        let is_blocked_by_host_port = uses_host_ports && wanted <= 1;
        let can_surge = max_surge.unwrap_or(0) > 0 && !is_blocked_by_host_port;

        let rounding = if kind.name == "Deployment" {
            Rounding::Down
        } else {
            Rounding::Up
        };
        // A StatefulSet has no such field unless a feature gate is on, and replaces one Pod at a
        // time.
        let max_unavailable = self
            .rolling_update_limit("maxUnavailable", rounding)
            .unwrap_or(1);
        // Without a surge, a rollout can only proceed by taking a Pod down.
        let min_unavailable = if can_surge { 0 } else { 1 };
        max_unavailable.max(min_unavailable) < ready
    }

    /// A DaemonSet has no `spec.replicas`, and gives the number in its status.
    fn wanted_replicas(&self) -> i64 {
        self.spec
            .replicas
            .unwrap_or(self.status.desired_number_scheduled)
    }

    /// How many Pods the strategy leaves on their old template.
    fn replicas_left_out_of_rollout(&self) -> i64 {
        let strategy = &self.spec.update_strategy;
        if strategy["type"] == "OnDelete" {
            return self.wanted_replicas();
        }
        strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0)
    }

    /// A field of `rollingUpdate`, which is a number or a percentage, as a number of Pods.
    fn rolling_update_limit(&self, field: &str, rounding: Rounding) -> Option<i64> {
        let limit = &self.spec.update_strategy["rollingUpdate"][field];
        if let Some(pods) = limit.as_i64() {
            return Some(pods);
        }
        let percent: i64 = limit.as_str()?.strip_suffix('%')?.parse().ok()?;
        let hundredths = percent.saturating_mul(self.wanted_replicas());
        match rounding {
            Rounding::Up => Some(hundredths.saturating_add(99) / 100),
            Rounding::Down => Some(hundredths / 100),
        }
    }
}

impl Watched for Workload {
    fn after(mut self, _: Option<&Self>, _: Duration) -> Self {
        self.metadata.keep_only(|_| false);
        self.spec
            .template
            .metadata
            .keep_only(|key| key == RESTARTED_FOR);
        self
    }
}

enum Rounding {
    Up,
    Down,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpecJson {
    replicas: Option<i64>,
    paused: bool,
    /// A Deployment calls it `strategy`.
    #[serde(alias = "strategy")]
    update_strategy: Value,
    template: PodTemplateJson,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodTemplateJson {
    metadata: Meta,
}

/// The aliases are a DaemonSet's names for the same counts.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatusJson {
    observed_generation: i64,
    #[serde(alias = "currentNumberScheduled")]
    replicas: i64,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i64,
    #[serde(alias = "numberAvailable")]
    available_replicas: i64,
    desired_number_scheduled: i64,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_of_another_group_is_no_workload() {
        for (api_version, is_workload) in [("apps/v1", true), ("apps.kruise.io/v1beta1", false)] {
            let owner = json!({"apiVersion": api_version, "kind": "StatefulSet", "name": "a", "controller": true});
            let pod: Meta = serde_json::from_value(json!({"ownerReferences": [owner]})).unwrap();
            assert_eq!(WorkloadId::of(&pod).is_some(), is_workload);
        }
    }
}
