//! Decides which Pods of a live list count, when a plan is confirmed just before its write.
//!
//! The list covers the whole namespace, because a Pod may serve one of the Secret's leaves although
//! no Service selects it any more.

use std::sync::Arc;

use crate::{
    model::{
        counted_pod::CountedPod,
        pod::{self, PodInfo},
        view::View,
    },
    settings::WebhookSpec,
};

/// Whether to list the Pods at all. A Service without a selector has no Pods to confirm.
pub fn needs_list(view: &View) -> bool {
    view.services().any(|service| service.pod_query().is_some())
}

/// Whether a listed Pod has to be kept in memory for [`counted`].
pub fn may_count(pod: &PodInfo, view: &View, spec: &WebhookSpec) -> bool {
    is_selected(pod, view) || pod.is_marked || pod.mounts(&spec.secret)
}

/// The listed Pods that count, in the form in which a snapshot holds them.
pub fn counted(listed: &[Arc<PodInfo>], view: &View, spec: &WebhookSpec) -> Vec<Arc<CountedPod>> {
    let mut selected = listed.to_vec();
    selected.retain(|pod| is_selected(pod, view));
    let counted = pod::counted(spec, &view.webhook_ports(), &selected, listed);
    pod::as_seen_by(spec, &counted)
}

fn is_selected(pod: &PodInfo, view: &View) -> bool {
    view.services().any(|service| service.selects(pod))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::service::Service;

    fn pod(app: &str, volumes: Value) -> PodInfo {
        let pod = json!({
            "metadata": {"namespace": "ns", "labels": {"app": app}},
            "spec": {"volumes": volumes},
        });
        serde_json::from_str(&pod.to_string()).unwrap()
    }

    #[test]
    fn a_pod_may_count_if_it_is_selected_or_mounts_the_secret() {
        let spec = WebhookSpec::new("ns", "webhook");
        let mut view = View::default();
        assert!(!needs_list(&view));

        let service = r#"{"metadata": {"namespace": "ns"}, "spec": {"selector": {"app": "a"}}}"#;
        view.service = Some(serde_json::from_str::<Service>(service).unwrap()).into();
        assert!(needs_list(&view));

        let volumes = json!([{"name": "tls", "secret": {"secretName": spec.secret}}]);
        assert!(may_count(&pod("a", json!([])), &view, &spec));
        assert!(may_count(&pod("b", volumes), &view, &spec));
        assert!(!may_count(&pod("b", json!([])), &view, &spec));
    }
}
