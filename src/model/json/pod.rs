//! Reads a Pod template: its containers, their flags and ports, and its service account.

use std::collections::BTreeSet;

use serde_json::Value;

pub use super::container::{any_certkeel_flags, flags, words};
use super::{container::services_named, value::Json};
use crate::settings::Flags;

/// The JSON pointer to the Pod template of any workload. For a bare Pod it is the empty pointer.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    let pointers = ["/spec/template", "/spec/jobTemplate/spec/template", ""];
    pointers.into_iter().find(|pointer| {
        object
            .pointer(pointer)
            .is_some_and(|template| template["spec"]["containers"].is_array())
    })
}

/// The Pod template of any workload, or a bare Pod itself.
pub fn template(object: &Value) -> Option<&Value> {
    object.pointer(template_pointer(object)?)
}

/// The init containers of a Pod spec, and then its containers.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    let init_containers = spec["initContainers"].items();
    init_containers.iter().chain(spec["containers"].items())
}

/// certkeel's settings in a container, if it runs certkeel for this Service.
pub fn certkeel_flags(container: &Value, service: &str) -> Option<Flags> {
    let settings = any_certkeel_flags(container)?;
    let is_for_service = services_named(&settings).any(|name| name == service);
    is_for_service.then_some(settings)
}

/// The Pod's port behind a port of the Service. `Err` has the name that no container declares.
pub fn target_port(service_port: &Value, spec: &Value) -> Result<u16, String> {
    let target = if service_port["targetPort"].is_null() {
        &service_port["port"]
    } else {
        &service_port["targetPort"]
    };
    let number = target.as_u64().or_else(|| named_port(spec, target));
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| target.text().to_owned())
}

/// Whether a container lists `port` in its `ports`.
pub fn declares(container: &Value, port: u16) -> bool {
    container["ports"]
        .items()
        .iter()
        .any(|declared| declared["containerPort"] == port)
}

/// The item of a Service's `ports` that an entry reaches when it calls `port`.
pub fn service_port(service: &Value, port: u16) -> Option<&Value> {
    service["spec"]["ports"]
        .items()
        .iter()
        .find(|declared| declared["port"] == port && declared["protocol"] != "UDP")
}

/// Whether a flag's text is its value, with no `$(VARIABLE)` that only the kubelet can expand.
pub fn is_literal(text: &str) -> bool {
    !text.contains("$(")
}

/// The service account of a Pod template.
pub fn account_of(template: &Value) -> &str {
    let names = [
        template["spec"]["serviceAccountName"].text(),
        template["spec"]["serviceAccount"].text(),
    ];
    names
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or("default")
}

/// Every number in a Pod spec that could be a port. A port that no container declares may still be
/// named in a probe, a flag or a variable.
pub fn numbers_in(spec: &Value) -> BTreeSet<u16> {
    spec.to_string()
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}

fn named_port(spec: &Value, name: &Value) -> Option<u64> {
    let mut declared = containers(spec).flat_map(|container| container["ports"].items());
    let port = declared.find(|port| port["name"] == *name)?;
    port["containerPort"].as_u64()
}
