//! From a Service to its workloads, their container and its port.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Notes, Options,
    calls::{Call, called_services, calls, named_service},
    manifests::Manifests,
};
use crate::{
    Error,
    model::json::{Json, pod, selects, tls_files},
    settings::TargetId,
};

pub struct Webhook {
    pub service: String,
    pub namespace: String,
    pub service_index: usize,
    pub targets: Vec<(TargetId, usize)>,
    /// Further Services that the same Pods serve with the same certificate.
    pub shared_with: Vec<String>,
    /// An entry skips verification.
    pub is_insecure: bool,
    /// An entry comes with a CA.
    pub has_bundle: bool,
    /// The Services' ports that entries call, each with the index of its Service.
    called: Vec<(usize, u16)>,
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

/// Those of `--service`, or else all that entries call.
pub fn asked(
    manifests: &Manifests<'_>,
    options: &Options,
    notes: &mut Notes,
) -> Result<Vec<Webhook>, Error> {
    let calls = calls(manifests, options);
    let mut places = BTreeSet::new();
    for service in &options.services {
        places.insert(named_service(manifests, &calls, service, options)?);
    }
    if options.services.is_empty() {
        places = called_services(manifests, &calls, options)?;
    }
    places
        .into_iter()
        .map(|(namespace, service)| webhook(manifests, &calls, namespace, service, options, notes))
        .collect()
}

/// The rest of those that entries call, as far as they can be found.
pub fn others<'a>(
    manifests: &Manifests<'_>,
    asked: impl Iterator<Item = &'a Webhook>,
    options: &Options,
) -> Vec<Webhook> {
    let calls = calls(manifests, options);
    let mut places: BTreeSet<(&String, &String)> = calls
        .iter()
        .map(|call| (&call.namespace, &call.service))
        .collect();
    asked.for_each(|webhook| {
        places.retain(|place| *place != (&webhook.namespace, &webhook.service))
    });
    let find = |(namespace, service): (&String, &String)| {
        webhook(
            manifests,
            &calls,
            namespace.clone(),
            service.clone(),
            &Options::default(),
            &mut Notes::default(),
        )
        .ok()
    };
    places.into_iter().filter_map(find).collect()
}

fn webhook(
    manifests: &Manifests<'_>,
    calls: &[Call],
    namespace: String,
    service: String,
    options: &Options,
    notes: &mut Notes,
) -> Result<Webhook, Error> {
    let calls: Vec<&Call> = calls
        .iter()
        .filter(|call| call.namespace == namespace && call.service == service)
        .collect();
    let Some((service_index, object)) = manifests
        .of_kind("Service", &namespace)
        .find(|(_, it)| it.name() == service && it["apiVersion"] == "v1")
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
            notes.doubt(format!(
                "Service {service} also selects {kind} {name}, which serves no webhook: narrow the selector, or its \
                 Pods hold back adoption and keep old CAs trusted"
            ));
        }
    }
    let mut workloads = Vec::new();
    for (index, template, spec) in backing {
        let ports = options
            .port
            .map_or_else(|| called_ports(object, &calls, spec), |port| [port].into());
        let port = only(ports, "the webhook's TLS port", "port")?;
        workloads.push(Workload {
            index,
            template,
            container: pick_container(spec, port, options)?,
            port,
        });
    }
    if workloads.is_empty() {
        return Err(Error::Local(format!(
            "Service {service} selects no workload in the input: pass all of its manifests, or pick others with --service"
        )));
    }
    let mut targets: Vec<(TargetId, usize)> = calls
        .iter()
        .map(|call| (call.id.clone(), call.index))
        .collect();
    targets.dedup();
    Ok(Webhook {
        service,
        namespace,
        service_index,
        targets,
        shared_with: Vec::new(),
        is_insecure: calls.iter().any(|call| call.is_insecure),
        has_bundle: calls.iter().any(|call| call.has_bundle),
        called: calls
            .iter()
            .map(|call| (service_index, call.port))
            .collect(),
        workloads,
    })
}

impl Webhook {
    pub fn services(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.service).chain(&self.shared_with)
    }

    pub fn has_pods_of(&self, other: &Self) -> bool {
        self.workloads
            .iter()
            .map(|it| it.index)
            .eq(other.workloads.iter().map(|it| it.index))
    }

    pub fn share_with(&mut self, mut other: Self) {
        self.shared_with.extend(other.services().cloned());
        other
            .targets
            .retain(|target| !self.targets.contains(target));
        self.targets.extend(other.targets);
        self.called.extend(other.called);
    }

    /// Points the Services at another port of the Pods.
    pub fn send_calls_to(&self, manifests: &mut Manifests<'_>, target: u16) {
        let is_called = |index: usize, port: &Value| {
            self.called.is_empty()
                || self
                    .called
                    .iter()
                    .any(|(it, called)| *it == index && port["port"] == *called)
        };
        for index in self
            .called
            .iter()
            .map(|(index, _)| *index)
            .chain([self.service_index])
        {
            for port in manifests[index]
                .each_mut("/spec/ports")
                .filter(|port| is_called(index, port))
            {
                *port.at("targetPort") = target.into();
            }
        }
    }
}

/// The workloads that a Service selects, each with the pointer to its template and its Pod spec.
///
/// Pods that run to an end, such as Jobs and Helm's tests, often carry the same labels and serve nothing.
fn behind<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &str,
    service: &Value,
) -> Vec<(usize, &'static str, &'a Value)> {
    let selected = |(index, workload): (usize, &Value)| {
        if workload.kind().ends_with("Job") {
            return None;
        }
        let template = pod::template_pointer(workload)?;
        let spec = &manifests[index]
            .pointer(template)
            .filter(|pod| selects(service, pod))?["spec"];
        matches!(spec["restartPolicy"].text(), "" | "Always").then_some((index, template, spec))
    };
    manifests.within(namespace).filter_map(selected).collect()
}

impl Workload {
    pub fn pod<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        manifests[self.index]
            .pointer(self.template)
            .unwrap_or(&Value::Null)
    }

    pub fn spec_mut<'a>(&self, manifests: &'a mut Manifests<'_>) -> Option<&'a mut Value> {
        manifests[self.index].pointer_mut(&format!("{}/spec", self.template))
    }

    pub fn container<'a>(&self, manifests: &'a Manifests<'_>) -> &'a Value {
        let containers = self.pod(manifests)["spec"]["containers"].items();
        containers
            .iter()
            .find(|it| it["name"].text() == self.container)
            .unwrap_or(&Value::Null)
    }
}

/// The one item, or a refusal that names the flag which settles it.
pub fn only<T: ToString>(
    candidates: impl IntoIterator<Item = T>,
    what: &str,
    flag: &str,
) -> Result<T, Error> {
    let mut candidates: Vec<T> = candidates.into_iter().collect();
    let names = crate::text::sanitize(
        &candidates
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    );
    match (candidates.pop(), candidates.is_empty()) {
        (Some(one), true) => Ok(one),
        (None, _) => Err(Error::Settings(format!(
            "cannot find {what}: name it with --{flag}"
        ))),
        _ => Err(Error::Settings(format!(
            "cannot tell {what} ({names}): pick one with --{flag}"
        ))),
    }
}

fn called_ports(service: &Value, calls: &[&Call], spec: &Value) -> BTreeSet<u16> {
    let mut called: Vec<&Value> = calls
        .iter()
        .filter_map(|call| pod::service_port(service, call.port))
        .collect();
    if called.is_empty() {
        called.extend(service["spec"]["ports"].items());
    }
    called
        .into_iter()
        .filter_map(|port| pod::target_port(port, spec).ok())
        .collect()
}

fn pick_container(spec: &Value, port: u16, options: &Options) -> Result<String, Error> {
    let all = spec["containers"].items();
    let names = |keep: &dyn Fn(&Value) -> bool| {
        all.iter()
            .filter(|it| keep(it))
            .map(|it| it["name"].text())
            .collect::<Vec<_>>()
    };
    if let Some(name) = &options.container {
        let fix = crate::text::sanitize(&format!("use one of: {}", names(&|_| true).join(", ")));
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
    let candidates = rounds
        .into_iter()
        .find(|names| !names.is_empty())
        .unwrap_or_default();
    only(candidates, "the webhook's container", "container").map(Into::into)
}
