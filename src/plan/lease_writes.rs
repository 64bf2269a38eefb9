//! Decides what the requests that take, renew and release the Lease hold.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::{
    labels::LabelRights,
    lease::{Lease, PublishedStatus, REPORT, SETTINGS},
    meta,
    meta::ResourceVersion,
};

/// One write that takes or renews the Lease.
pub struct LeaseUpdate<'a> {
    /// The `holderIdentity`.
    pub identity: &'a str,
    /// The `leaseDurationSeconds`.
    pub duration: Duration,
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<&'a ResourceVersion>,
    /// The new count of transitions, if the holder changes.
    pub transitions: Option<i32>,
    /// What the leader publishes in the Lease's metadata.
    pub status: &'a PublishedStatus,
    /// The Lease as it was last seen.
    pub present: Option<&'a Lease>,
}

impl LeaseUpdate<'_> {
    /// A merge patch if there is a `version` to replace, and otherwise a new Lease called `name`.
    pub fn to_json(&self, name: &str, now: Timestamp) -> Value {
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": micro_time(now),
        });
        if let Some(transitions) = self.transitions {
            spec["acquireTime"] = micro_time(now).into();
            spec["leaseTransitions"] = transitions.into();
        }
        json!({"metadata": self.metadata(name), "spec": spec})
    }

    fn metadata(&self, name: &str) -> Value {
        let status = self.status;
        let rights = match self.present {
            Some(lease) if self.version.is_some() => LabelRights::of(&lease.metadata),
            _ => LabelRights::default(),
        };
        let labels = rights.labels_to_set(&status.service);
        let mut metadata = meta::ours(name, labels, self.version, status.owner.as_ref());
        metadata["annotations"][SETTINGS] = json!(status.flags).to_string().into();
        if let Some(report) = &status.report {
            metadata["annotations"][REPORT] = report.as_str().into();
        }
        metadata
    }
}

/// The JSON patch that gives the Lease up, if `identity` still holds it.
///
/// It tests the holder and not the version, because a renewal may still be in flight.
pub fn release_patch(identity: &str, report: Option<&String>, now: Timestamp) -> Value {
    let mut operations = vec![
        json!({"op": "test", "path": "/spec/holderIdentity", "value": identity}),
        json!({"op": "replace", "path": "/spec/holderIdentity", "value": ""}),
        json!({"op": "add", "path": "/spec/renewTime", "value": micro_time(now)}),
    ];
    if let Some(report) = report {
        // A JSON pointer spells a slash inside a key as `~1`.
        let path = format!("/metadata/annotations/{}", REPORT.replace('/', "~1"));
        operations.push(json!({"op": "add", "path": path, "value": report}));
    }
    operations.into()
}

/// Kubernetes' `MicroTime` needs exactly six decimal places.
fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_holder_sets_the_acquire_time() {
        let version = ResourceVersion::from("7");
        let mut update = LeaseUpdate {
            identity: "pod",
            duration: Duration::from_secs(15),
            version: Some(&version),
            transitions: None,
            status: &PublishedStatus::default(),
            present: None,
        };
        let renewal = update.to_json("lease", Timestamp::UNIX_EPOCH);
        assert_eq!(renewal["metadata"]["resourceVersion"], "7");
        assert_eq!(renewal["spec"].get("acquireTime"), None);

        update.transitions = Some(2);
        let takeover = update.to_json("lease", Timestamp::UNIX_EPOCH);
        assert_eq!(
            takeover["spec"]["acquireTime"],
            "1970-01-01T00:00:00.000000Z"
        );
        assert_eq!(takeover["spec"]["leaseTransitions"], 2);
    }

    #[test]
    fn a_release_tests_the_holder_first() {
        let patch = release_patch("pod", Some(&"{}".to_owned()), Timestamp::UNIX_EPOCH);
        let test = json!({"op": "test", "path": "/spec/holderIdentity", "value": "pod"});
        assert_eq!(patch[0], test);
        assert_eq!(
            patch[3]["path"],
            "/metadata/annotations/certkeel.io~1report"
        );
    }
}
