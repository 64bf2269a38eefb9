//! Follows a Service to its workloads, their container and its TLS port.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    calls::{CallingEntry, all_calls, requested_services},
    choice::exactly_one,
};
use crate::{
    error::Error,
    inject::{
        manifests::{Manifests, is_job, kind_and_name},
        notes::Notes,
        options::Options,
        webhook::{BackingWorkload, CalledServicePort, CallingTarget, ServiceName, WebhookService},
    },
    model::json::{Json, pod, selects, tls_files},
    text::sanitize,
};

/// Returns the webhooks that `--service` names, or else all that entries call.
pub fn requested_webhooks(
    manifests: &Manifests<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<WebhookService>, Error> {
    let calls = all_calls(manifests, options);
    requested_services(manifests, &calls, options)?
        .iter()
        .map(|service| locate_webhook(manifests, &calls, service, options, notes))
        .collect()
}

/// Returns the other webhooks that entries call, as far as they can be found without any flag.
pub fn other_webhooks(
    manifests: &Manifests<'_>,
    requested: &[&WebhookService],
    options: &Options,
) -> Vec<WebhookService> {
    let calls = all_calls(manifests, options);
    let is_requested = |service: &ServiceName| {
        requested.iter().any(|webhook| {
            webhook.namespace == service.namespace && webhook.service == service.name
        })
    };
    let services: BTreeSet<&ServiceName> = calls
        .iter()
        .map(|call| &call.service)
        .filter(|service| !is_requested(service))
        .collect();

    // The user's flags are not meant for these webhooks, and their problems are not reported.
    let no_options = Options::default();
    let mut discarded_notes = Notes::default();
    services
        .into_iter()
        .filter_map(|service| {
            locate_webhook(
                manifests,
                &calls,
                service,
                &no_options,
                &mut discarded_notes,
            )
            .ok()
        })
        .collect()
}

/// A workload that a Service selects, and that may or may not serve the webhook.
struct SelectedWorkload<'a> {
    index: usize,
    template_pointer: &'static str,
    pod_spec: &'a Value,
    /// The ports of its Pods that the calls reach.
    called_ports: BTreeSet<u16>,
}

impl SelectedWorkload<'_> {
    fn declares_called_port(&self) -> bool {
        let is_declared = |port: &u16| {
            pod::containers(self.pod_spec).any(|container| pod::declares(container, *port))
        };
        self.called_ports.iter().any(is_declared)
    }
}

fn locate_webhook(
    manifests: &Manifests<'_>,
    all_calls: &[CallingEntry],
    service: &ServiceName,
    options: &Options,
    notes: &mut Notes,
) -> Result<WebhookService, Error> {
    let ServiceName { namespace, name } = service;
    let calls: Vec<&CallingEntry> = all_calls
        .iter()
        .filter(|call| call.service == *service)
        .collect();
    // Knative also has a kind called Service.
    let found = manifests
        .of_kind("Service", namespace)
        .find(|(_, object)| object.name() == name && object["apiVersion"] == "v1");
    let Some((service_index, service_object)) = found else {
        return Err(Error::Local(format!(
            "Service {namespace}/{name} is not in the input: pass all of the webhook's manifests"
        )));
    };

    let mut selected = selected_workloads(manifests, namespace, service_object, &calls, selects);
    if selected.is_empty() {
        let candidates = selected_workloads(
            manifests,
            namespace,
            service_object,
            &calls,
            selects_once_labelled,
        );
        if let [only] = &candidates[..]
            && only.declares_called_port()
        {
            let workload = kind_and_name(&manifests[only.index]);
            notes.warn(format!(
                "Service {name} selects a label that {workload} lacks: check that its Pods get that label at run time. Each Pod must serve TLS even without it, or its sidecar never becomes ready"
            ));
            selected = candidates;
        }
    }
    if selected.is_empty() {
        return Err(Error::Local(format!(
            "Service {name} selects no workload in the input: pass all of its manifests, or pick others with --service. If its Pods get their labels at run time, label the Service for the controller by hand"
        )));
    }
    drop_uncalled_workloads(manifests, &mut selected, name, notes);
    let mut workloads = Vec::new();
    for workload in selected {
        workloads.push(pick_port_and_container(workload, options)?);
    }

    let mut targets = Vec::new();
    let mut called_ports = Vec::new();
    for call in &calls {
        targets.push(CallingTarget {
            id: call.target_id.clone(),
            index: call.target_index,
        });
        called_ports.push(CalledServicePort {
            service_index,
            port: call.port,
        });
    }
    targets.dedup();
    Ok(WebhookService {
        service: name.clone(),
        namespace: namespace.clone(),
        service_index,
        targets,
        shared_with: Vec::new(),
        is_insecure: calls.iter().any(|call| call.is_insecure),
        has_bundle: calls.iter().any(|call| call.has_bundle),
        called_ports,
        workloads,
    })
}

/// Returns the long-running workloads that a Service selects.
///
/// Pods that run to completion, such as Jobs and Helm's tests, often have the same labels and serve
/// nothing.
fn selected_workloads<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &str,
    service: &Value,
    calls: &[&CallingEntry],
    is_selected: fn(&Value, &Value) -> bool,
) -> Vec<SelectedWorkload<'a>> {
    let mut selected = Vec::new();
    for (index, object) in manifests.in_namespace(namespace) {
        let Some(template_pointer) = pod::template_pointer(object) else {
            continue;
        };
        let template = manifests.template(index);
        let pod_spec = &template["spec"];
        let keeps_running =
            !is_job(object) && matches!(pod_spec["restartPolicy"].text(), "" | "Always");
        if keeps_running && is_selected(service, template) {
            let called_ports = called_pod_ports(service, calls, pod_spec);
            selected.push(SelectedWorkload {
                index,
                template_pointer,
                pod_spec,
                called_ports,
            });
        }
    }
    selected
}

/// Whether the template lacks one of the selector's labels, and has all the others. Some programs
/// add such a label to their leading Pod.
fn selects_once_labelled(service: &Value, template: &Value) -> bool {
    let labels = &template["metadata"]["labels"];
    let selector = service["spec"]["selector"]
        .as_object()
        .into_iter()
        .flatten();
    let (matched, unmatched): (Vec<_>, Vec<_>) =
        selector.partition(|(key, value)| labels[key] == **value);
    !matched.is_empty() && matches!(unmatched[..], [(key, _)] if labels[key].is_null())
}

/// Returns the Pod's ports behind the called ports of the Service. If no call matches a port of
/// the Service, all of its ports count.
fn called_pod_ports(service: &Value, calls: &[&CallingEntry], pod_spec: &Value) -> BTreeSet<u16> {
    let mut service_ports: Vec<&Value> = calls
        .iter()
        .filter_map(|call| pod::service_port(service, call.port))
        .collect();
    if service_ports.is_empty() {
        service_ports.extend(service["spec"]["ports"].items());
    }
    service_ports
        .into_iter()
        .filter_map(|port| pod::target_port(port, pod_spec).ok())
        .collect()
}

/// Pods that lack a named target port get no calls, whatever their labels. If that is true of every
/// workload, all of them stay, and the user is asked for `--port`.
fn drop_uncalled_workloads(
    manifests: &Manifests<'_>,
    workloads: &mut Vec<SelectedWorkload<'_>>,
    service: &str,
    notes: &mut Notes,
) {
    if workloads
        .iter()
        .all(|workload| workload.called_ports.is_empty())
    {
        return;
    }
    for uncalled in workloads.extract_if(.., |workload| workload.called_ports.is_empty()) {
        let workload = kind_and_name(&manifests[uncalled.index]);
        notes.warn(format!(
            "Service {service} also selects {workload}, which serves no webhook: narrow the selector, or its Pods hold back adoption and keep old CAs trusted"
        ));
    }
}

fn pick_port_and_container(
    workload: SelectedWorkload<'_>,
    options: &Options,
) -> Result<BackingWorkload, Error> {
    let port = match options.port {
        Some(port) => port,
        None => exactly_one(workload.called_ports, "the webhook's TLS port", "port")?,
    };
    let container_name = match &options.container {
        Some(name) => check_container_name(workload.pod_spec, name)?,
        None => guess_container(workload.pod_spec, port)?,
    };
    Ok(BackingWorkload {
        index: workload.index,
        template_pointer: workload.template_pointer,
        container_name: container_name.to_owned(),
        port,
    })
}

fn check_container_name<'a>(pod_spec: &Value, name: &'a str) -> Result<&'a str, Error> {
    let containers = pod_spec["containers"].items();
    if containers.iter().any(|container| container["name"] == name) {
        return Ok(name);
    }
    let fix = format!(
        "use one of: {}",
        container_names(pod_spec, |_| true).join(", ")
    );
    Err(Error::flag("container", name, &sanitize(&fix)))
}

/// Prefers a container that declares the port, and then one that mounts a certificate.
fn guess_container(pod_spec: &Value, port: u16) -> Result<&str, Error> {
    let mut candidates = container_names(pod_spec, |container| pod::declares(container, port));
    if candidates.is_empty() {
        candidates = container_names(pod_spec, |container| {
            !tls_files::likely_mounts(pod_spec, container).is_empty()
        });
    }
    if candidates.is_empty() {
        candidates = container_names(pod_spec, |_| true);
    }
    exactly_one(candidates, "the webhook's container", "container")
}

fn container_names(pod_spec: &Value, is_wanted: impl Fn(&Value) -> bool) -> Vec<&str> {
    let containers = pod_spec["containers"].items().iter();
    containers
        .filter(|container| is_wanted(container))
        .map(|container| container["name"].text())
        .collect()
}
