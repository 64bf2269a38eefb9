//! Checks that the workload behind the Service has rolled out.

use super::{codes::Code, finding::Finding, route};
use crate::{
    model::{known::Known, pod::PodInfo, report::NotReadyReason, view::View},
    settings::WebhookSpec,
};

/// An unfinished rollout fails no call by itself, and still keeps `Ready` false.
pub fn findings(view: &View, spec: &WebhookSpec) -> Vec<Finding> {
    // The controller's spec for a Certificate names no Service, and has no workload of its own.
    let Some(service) = spec.services().next() else {
        return Vec::new();
    };
    let is_behind_url = !spec.dns_names.is_empty() || !spec.ip_addresses.is_empty();
    match &view.service {
        Known::Absent if is_behind_url => return Vec::new(),
        Known::Absent => return vec![route::no_service(&spec.namespace, service)],
        Known::Present(service) if service.pod_query().is_none() => return Vec::new(),
        _ => {}
    }
    if view.selected_pods.is_none() {
        let message = format!("the Pods behind Service {service} cannot be listed");
        return vec![Finding::new(
            Code::Unread(NotReadyReason::Workload),
            message,
        )];
    }

    let pods = view.each_selected_pod();
    let live: Vec<&PodInfo> = pods
        .filter(|pod| !pod.ended && pod.termination.is_none())
        .collect();
    let mut reasons = Vec::new();
    if live.is_empty() {
        reasons.push(format!("no Pod is behind Service {service}"));
    } else {
        reasons.extend(unfinished_workload(view));
        reasons.extend(unready_pod(&live));
        reasons.extend(unprobed_pod(&live, view, spec));
    }
    let reasons = reasons.into_iter();
    reasons
        .map(|reason| Finding::new(Code::RolloutUnfinished, reason))
        .collect()
}

fn unfinished_workload(view: &View) -> Option<String> {
    view.workloads.iter().find_map(|(id, workload)| {
        let progress = workload.get()?.unfinished()?;
        Some(format!("{id}: {progress}"))
    })
}

fn unready_pod(pods: &[&PodInfo]) -> Option<String> {
    let pod = pods.iter().find(|pod| !pod.ready)?;
    Some(match &pod.waiting_reason {
        Some(reason) => format!("Pod {} is not ready ({reason})", pod.name),
        None => format!("Pod {} is not ready", pod.name),
    })
}

fn unprobed_pod(pods: &[&PodInfo], view: &View, spec: &WebhookSpec) -> Option<String> {
    // Without a leaf the controller writes no report. For a Certificate it writes one only if a
    // target asks for injection.
    if view.snapshot.leaf().is_none() || spec.owner.certificate().is_some() {
        return None;
    }
    let lacks_report = |pod: &PodInfo| {
        let counted = pod.counted_for(spec);
        counted.iter().all(|counted| counted.details.is_none())
    };
    let mut pods = pods.iter();
    let pod =
        pods.find(|pod| pod.ready && view.is_probed_by_controller(pod, spec) && lacks_report(pod))?;
    Some(format!(
        "the controller has not yet looked at Pod {}",
        pod.name
    ))
}
