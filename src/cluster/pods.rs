//! Annotating Pods, which also wakes their kubelets.

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        kind::{Kind, ObjectRef},
        meta::{FORMAT, FORMAT_KEY},
        pod::PodInfo,
        pod_report::{PodReport, PodUpdate, SERVES, StoredReport, WAKE, encode},
    },
};
use serde_json::json;

pub async fn annotate(api: &Api, pod: &ObjectRef, annotation: &PodUpdate) -> Result<(), ApiError> {
    let PodReport {
        owner,
        secret,
        serves,
        details: claims,
    } = annotation.report.clone();
    let stored = StoredReport {
        owner,
        secret,
        serves: serves.as_ref().map(encode),
        claims,
    };
    let mut annotations =
        json!({FORMAT_KEY: FORMAT, annotation.report.key(): json!(stored).to_string()});
    if annotation.wake {
        annotations[WAKE] = wake_value().into();
    }
    if annotation.writes_legacy_annotation && stored.serves.is_some() && !stored.claims.is_partial {
        annotations[SERVES] = stored.serves.into();
    }
    // Unconditional: each key has one writer, and the kubelet changes the Pod's version all the time.
    api.patch(pod, json!({"metadata": {"annotations": annotations}}))
        .await
        .map(drop)
}

/// Wakes the kubelet for each Pod that mounts the Secret. One that cannot be woken holds up no other.
pub async fn wake_all(api: &Api, namespace: &str, secret: &str) -> Result<(), ApiError> {
    let mounting = |pod: PodInfo| {
        (pod.mounts(secret) && pod.may_serve && pod.termination.is_none()).then_some(pod.name)
    };
    let mut result = Ok(());
    for name in api.list(&Kind::POD.within(namespace), mounting).await? {
        let patch = json!({"metadata": {"annotations": {WAKE: wake_value()}}});
        if let Err(fault) = api.patch(&Kind::POD.named(namespace, &name), patch).await
            && !fault.is_stale_read()
        {
            result = Err(fault);
        }
    }
    result
}

fn wake_value() -> String {
    format!("{:016x}", fastrand::u64(..))
}
