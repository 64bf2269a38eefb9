//! The Pods behind the Service, and the annotations on our own.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Api, FORMAT, FORMAT_KEY, ObjectRef, WorkloadId,
    meta::{Meta, base64, unbase64},
    store::Object,
};
use crate::{
    fault::Fault,
    pki::{Cert, Chain},
    plan::Pod,
};

/// Any change of value makes the kubelet refresh the Pod's volumes.
const WAKE: &str = "certkeel.io/wake";
/// The served chain, leaf first, as base64 DER with commas between.
const SERVES: &str = "certkeel.io/serves";

/// A Pod that the Service selects.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawPod")]
pub struct Member {
    pub pod: Arc<Pod>,
    pub counted: bool,
    pub ended: bool,
    pub terminating: bool,
    pub ready: bool,
    /// Why a container does not run.
    pub trouble: Option<String>,
    pub workload: Option<WorkloadId>,
    pub service_account: String,
}

/// One write to a Pod.
#[derive(Clone, Debug)]
pub struct Annotation {
    pub wake: bool,
    pub serves: Option<Chain>,
}

#[derive(Deserialize)]
struct RawPod {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    service_account_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Value>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: Value,
}

/// Marks our Pod as running certkeel, and wakes the kubelet or reports if asked to.
pub async fn annotate(api: &Api, pod: &ObjectRef, annotation: &Annotation) -> Result<(), Fault> {
    let mut annotations = json!({FORMAT_KEY: FORMAT});
    if annotation.wake {
        annotations[WAKE] = format!("{:016x}", fastrand::u64(..)).into();
    }
    if let Some(chain) = &annotation.serves {
        annotations[SERVES] = chain.certs().iter().map(|cert| base64(cert.der())).collect::<Vec<_>>().join(",").into();
    }
    // Unconditional: these keys have one writer, and the kubelet changes the Pod's version all the time.
    api.patch(pod, json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

pub(super) fn counted(members: &[Arc<Member>]) -> Vec<Arc<Pod>> {
    members.iter().filter(|member| member.counted).map(|member| member.pod.clone()).collect()
}

fn reported_chain(metadata: &Meta) -> Option<Chain> {
    if metadata.annotation(FORMAT_KEY) != Some(FORMAT) {
        return None;
    }
    let certs = metadata.annotation(SERVES)?.split(',').map(|der| Cert::from_der(&unbase64(der)).ok());
    Chain::new(certs.collect::<Option<_>>()?).ok()
}

impl From<RawPod> for Member {
    fn from(RawPod { metadata, spec, status }: RawPod) -> Self {
        let serves = reported_chain(&metadata);
        let ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let reasons = containers.map(|container| &container.state["waiting"]["reason"]);
        let unscheduled = status.conditions.iter().filter(|it| it["type"] == "PodScheduled").map(|it| &it["reason"]);
        Self {
            counted: !ended && !spec.node_name.is_empty(),
            ended,
            terminating: metadata.deletion_timestamp.is_some(),
            ready: status.conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True"),
            trouble: reasons.chain(unscheduled).find_map(Value::as_str).map(crate::text::plain),
            workload: WorkloadId::of(&metadata),
            service_account: spec.service_account_name,
            pod: Arc::new(Pod {
                runs_certkeel: metadata.annotation(FORMAT_KEY).is_some(),
                serves,
                name: metadata.name,
            }),
        }
    }
}

impl Object for Member {}
