//! Annotating Pods, which also wakes their kubelets.

use serde_json::{Value, json};

use super::api::Api;
#[cfg(feature = "cli")]
use crate::model::{kind::Kind, pod::PodInfo};
use crate::{
    api_error::ApiError,
    model::{
        kind::ObjectRef,
        meta::{FORMAT, FORMAT_KEY},
        pod_report::{PodUpdate, SERVES, StoredReport, WAKE},
        stored_chain::encode,
    },
};

/// Writes a report to a Pod, and wakes its kubelet if the update says so.
pub async fn annotate(api: &Api, pod: &ObjectRef, update: &PodUpdate) -> Result<(), ApiError> {
    // The patch names no version, because each key has one writer and the kubelet changes the
    // Pod's version all the time.
    let patch = json!({"metadata": {"annotations": annotations_for(update)}});
    api.patch(pod, patch).await?;
    Ok(())
}

/// Wakes the kubelet for each Pod that mounts the Secret, except for the Pods of these names.
///
/// A Pod that cannot be woken holds up no other. The last such error is returned.
#[cfg(feature = "cli")]
pub async fn wake_all(
    api: &Api,
    namespace: &str,
    secret: &str,
    except: &[String],
) -> Result<(), ApiError> {
    let name_if_mounting = |pod: PodInfo| {
        let needs_wake = pod.mounts(secret) && pod.may_serve && pod.termination.is_none();
        (needs_wake && !except.contains(&pod.name)).then_some(pod.name)
    };
    let query = Kind::POD.within(namespace);
    let names = api.list(&query, name_if_mounting).await?;

    let mut result = Ok(());
    for name in names {
        if let Err(error) = wake(api, namespace, &name).await {
            result = Err(error);
        }
    }
    result
}

/// Wakes the kubelet for one Pod, which may be gone.
#[cfg(feature = "cli")]
pub async fn wake(api: &Api, namespace: &str, name: &str) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"annotations": {WAKE: wake_value()}}});
    match api.patch(&Kind::POD.named(namespace, name), patch).await {
        Err(error) if !error.is_stale_read() => Err(error),
        _ => Ok(()),
    }
}

/// The annotations that an update sets, as a JSON object.
pub fn annotations_for(update: &PodUpdate) -> Value {
    let report = &update.report;
    let stored = StoredReport {
        owner: report.owner.clone(),
        secret: report.secret.clone(),
        serves: report.serves.as_ref().map(encode),
        claims: report.details.clone(),
    };
    let mut annotations = json!({FORMAT_KEY: FORMAT, report.key(): json!(stored).to_string()});
    if update.wake {
        annotations[WAKE] = wake_value().into();
    }
    // The annotation of release `da3bfa1` cannot say that only some workers serve the chain.
    if update.writes_legacy_annotation
        && !report.details.is_partial
        && let Some(chain) = stored.serves
    {
        annotations[SERVES] = chain.into();
    }
    annotations
}

/// A random value, because only a change of the annotation wakes the kubelet.
fn wake_value() -> String {
    format!("{:016x}", fastrand::u64(..))
}
