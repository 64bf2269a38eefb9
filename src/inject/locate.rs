//! From the entries to the Service, the workload, the container and the port.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Notes, Options, manifests::Manifests};
use crate::{
    Error,
    diagnose::hooks,
    objects::{Json, pod, selects, tls_files},
    plan::Destination,
    settings::TargetId,
};

pub struct Webhook {
    pub service: String,
    pub namespace: String,
    pub service_index: usize,
    pub targets: Vec<(TargetId, usize)>,
    /// The other Services of the namespace that entries call.
    pub neighbours: BTreeSet<String>,
    /// Never empty.
    pub workloads: Vec<Workload>,
}

pub struct Workload {
    pub index: usize,
    /// The JSON pointer to its Pod template.
    pub template: &'static str,
    pub container: String,
    pub port: u16,
}

/// One entry of a target that names a Service.
struct Call {
    id: TargetId,
    index: usize,
    service: String,
    namespace: String,
    port: u16,
}

pub fn webhook(manifests: &Manifests<'_>, options: &Options, notes: &mut Notes) -> Result<Webhook, Error> {
    let mut calls = calls(manifests, options);
    let (namespace, service) = pick_service(manifests, &calls, options)?;
    calls.retain(|call| call.namespace == namespace);
    let neighbours = calls.extract_if(.., |call| call.service != service).map(|call| call.service).collect();
    let Some((service_index, object)) =
        manifests.of_kind("Service", &namespace).find(|(_, it)| it.name() == service && it["apiVersion"] == "v1")
    else {
        return Err(Error::Local(format!(
            "Service {namespace}/{service} is not in the input: pass all of the webhook's manifests"
        )));
    };
    let mut backing = behind(manifests, &namespace, object);
    // Pods that lack the port's name get no calls, whatever their labels.
    let gets_calls = |spec: &Value| !called_ports(object, &calls, spec).is_empty();
    if backing.iter().any(|(.., spec)| gets_calls(spec)) {
        for (index, ..) in backing.extract_if(.., |(.., spec)| !gets_calls(spec)) {
            let (kind, name) = (manifests[index].kind(), manifests[index].name());
            notes.warnings.push(format!(
                "Service {service} also selects {kind} {name}, which serves no webhook: narrow the selector, or its \
                 Pods hold back adoption and keep old CAs trusted"
            ));
        }
    }
    let mut workloads = Vec::new();
    for (index, template, spec) in backing {
        let ports = options.port.map_or_else(|| called_ports(object, &calls, spec), |port| [port].into());
        let port = only(ports, "the webhook's TLS port", "port")?;
        workloads.push(Workload { index, template, container: pick_container(spec, port, options)?, port });
    }
    if workloads.is_empty() {
        return Err(Error::Local(format!(
            "Service {service} selects no workload in the input: pass all of the webhook's manifests"
        )));
    }
    let mut targets: Vec<(TargetId, usize)> = calls.into_iter().map(|call| (call.id, call.index)).collect();
    targets.dedup();
    Ok(Webhook { service, namespace, service_index, targets, neighbours, workloads })
}

/// The workloads that a Service selects, each with the pointer to its template and its Pod spec.
///
/// Pods that run to an end, such as Jobs and Helm's tests, often carry the same labels and serve nothing.
pub fn behind<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &str,
    service: &Value,
) -> Vec<(usize, &'static str, &'a Value)> {
    let selected = |(index, workload): (usize, &Value)| {
        if workload.kind().ends_with("Job") {
            return None;
        }
        let template = pod::template_pointer(workload)?;
        let spec = &manifests[index].pointer(template).filter(|pod| selects(service, pod))?["spec"];
        matches!(spec["restartPolicy"].text(), "" | "Always").then_some((index, template, spec))
    };
    manifests.within(namespace).filter_map(selected).collect()
}

impl Workload {
    pub fn pod<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        manifests[self.index].pointer(self.template).unwrap_or(&Value::Null)
    }

    pub fn container<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        let containers = self.pod(manifests)["spec"]["containers"].items();
        containers.iter().find(|it| it["name"].text() == self.container).unwrap_or(&Value::Null)
    }
}

/// The one item, or a refusal that names the flag which settles it.
pub fn only<T: ToString>(candidates: impl IntoIterator<Item = T>, what: &str, flag: &str) -> Result<T, Error> {
    let mut candidates: Vec<T> = candidates.into_iter().collect();
    let names = crate::text::plain(&candidates.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    match (candidates.pop(), candidates.is_empty()) {
        (Some(one), true) => Ok(one),
        (None, _) => Err(Error::Settings(format!("cannot find {what}: name it with --{flag}"))),
        _ => Err(Error::Settings(format!("cannot tell {what} ({names}): pick one with --{flag}"))),
    }
}

fn calls(manifests: &Manifests<'_>, options: &Options) -> Vec<Call> {
    let mut calls = Vec::new();
    for (index, object) in manifests.all() {
        let Some(kind) = hooks::target_kind(object) else { continue };
        for (service, namespace, port) in hooks::entries(object).iter().filter_map(|entry| called(&entry.destination)) {
            let namespace =
                if namespace.is_empty() { options.namespace.clone().unwrap_or_default() } else { namespace };
            calls.push(Call { id: TargetId { kind, name: object.name().into() }, index, service, namespace, port });
        }
    }
    calls
}

/// The Service, its namespace and its port, also where a URL names them.
fn called(destination: &Destination) -> Option<(String, String, u16)> {
    match destination {
        Destination::Service { namespace, name, port } => Some((name.clone(), namespace.clone(), *port)),
        Destination::Url { host, port } => match host.to_string().split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
                Some((name.into(), namespace.into(), *port))
            }
            _ => None,
        },
    }
}

fn pick_service(manifests: &Manifests<'_>, calls: &[Call], options: &Options) -> Result<(String, String), Error> {
    let wanted = |(namespace, name): &(&str, &str)| {
        options.service.as_ref().is_none_or(|it| it == name)
            && options.namespace.as_ref().is_none_or(|it| it == namespace)
    };
    let mut found: BTreeSet<(&str, &str)> =
        calls.iter().map(|call| (&*call.namespace, &*call.service)).filter(wanted).collect();
    if found.is_empty()
        && !calls.is_empty()
        && calls.iter().all(|call| options.service.as_ref().is_none_or(|it| *it == call.service))
    {
        let fix = format!("the entries name namespace {}: use that, or change the manifests", calls[0].namespace);
        return Err(Error::flag(
            "namespace",
            options.namespace.as_deref().unwrap_or_default(),
            &crate::text::plain(&fix),
        ));
    }
    if found.is_empty() && options.service.is_some() {
        let namespace = |it: &'_ Value| -> Option<String> {
            it["metadata"]["namespace"].as_str().map(Into::into).or(options.namespace.clone())
        };
        let services =
            manifests.all().filter(|(_, it)| it.kind() == "Service" && Some(it.name()) == options.service.as_deref());
        let namespaces: BTreeSet<String> = services.map(|(_, it)| namespace(it).unwrap_or_default()).collect();
        let name = options.service.clone().unwrap_or_default();
        if namespaces.is_empty() {
            return Err(Error::flag(
                "service",
                &name,
                "the input has no such Service; use the one that the webhook's entries name",
            ));
        }
        let namespaces = namespaces.into_iter().filter(|it| !it.is_empty() && wanted(&(it, &name)));
        return Ok((only(namespaces, "the Service's namespace", "namespace")?, name));
    }
    // Entries may also call Services that are installed separately.
    if found.iter().any(|(namespace, name)| manifests.find("Service", namespace, name).is_some()) {
        found.retain(|(namespace, name)| manifests.find("Service", namespace, name).is_some());
    }
    let name = only(found.iter().map(|(_, name)| *name).collect::<BTreeSet<_>>(), "the webhook's Service", "service")?;
    let namespaces = found.iter().map(|(namespace, _)| *namespace).filter(|it| !it.is_empty());
    Ok((only(namespaces, "the Service's namespace", "namespace")?.into(), name.into()))
}

fn called_ports(service: &Value, calls: &[Call], spec: &Value) -> BTreeSet<u16> {
    let mut called: Vec<&Value> = calls.iter().filter_map(|call| pod::service_port(service, call.port)).collect();
    if called.is_empty() {
        called.extend(service["spec"]["ports"].items());
    }
    called.into_iter().filter_map(|port| pod::target_port(port, spec).ok()).collect()
}

fn pick_container(spec: &Value, port: u16, options: &Options) -> Result<String, Error> {
    let all = spec["containers"].items();
    let names = |keep: &dyn Fn(&Value) -> bool| {
        all.iter().filter(|it| keep(it)).map(|it| it["name"].text()).collect::<Vec<_>>()
    };
    if let Some(name) = &options.container {
        let fix = crate::text::plain(&format!("use one of: {}", names(&|_| true).join(", ")));
        return names(&|it| it["name"] == **name)
            .first()
            .map(|_| name.clone())
            .ok_or_else(|| Error::flag("container", name, &fix));
    }
    let rounds = [
        names(&|it| pod::declares(it, port)),
        names(&|it| !tls_files::likely_mounts(spec, it).is_empty()),
        names(&|_| true),
    ];
    let candidates = rounds.into_iter().find(|names| !names.is_empty()).unwrap_or_default();
    only(candidates, "the webhook's container", "container").map(Into::into)
}
