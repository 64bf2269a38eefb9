//! Containers, their flags and their ports.

use serde_json::Value;

use super::Json;
use crate::settings::{
    Flags,
    flags::{SERVICE, SHARED_WITH},
};

/// The JSON pointer to the Pod template of any workload, or to a bare Pod.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    let pointers = ["/spec/template", "/spec/jobTemplate/spec/template", ""];
    pointers.into_iter().find(|pointer| {
        object
            .pointer(pointer)
            .is_some_and(|it| it["spec"]["containers"].is_array())
    })
}

pub fn template(object: &Value) -> Option<&Value> {
    object.pointer(template_pointer(object)?)
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"]
        .items()
        .iter()
        .chain(spec["containers"].items())
}

/// The words of `command` and `args`.
pub fn words(container: &Value) -> impl Iterator<Item = &str> {
    container["command"]
        .items()
        .iter()
        .chain(container["args"].items())
        .map(Json::text)
}

/// `--name=value`, `--name value` and `--name`, with one dash or two. Repeats are joined by commas.
pub fn flags(container: &Value) -> Flags {
    let mut flags = Flags::default();
    let mut words = words(container).peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word
            .strip_prefix('-')
            .map(|flag| flag.trim_start_matches('-'))
        else {
            continue;
        };
        let apart = || {
            (
                flag,
                words
                    .next_if(|next| !next.starts_with('-'))
                    .unwrap_or("true"),
            )
        };
        let (name, value) = flag.split_once('=').unwrap_or_else(apart);
        flags.append(name, value);
    }
    flags
}

/// certkeel's settings in a container, if it runs certkeel for this Service.
pub fn certkeel_flags(container: &Value, service: &str) -> Option<Flags> {
    let found = any_certkeel_flags(container)?;
    let is_for_it = [SERVICE.name, SHARED_WITH.name]
        .iter()
        .filter_map(|flag| found.text(flag))
        .flat_map(|list| list.split(','))
        .any(|name| name == service);
    is_for_it.then_some(found)
}

/// certkeel's settings in a container, if it runs certkeel: as the sidecar, or from variables.
pub fn any_certkeel_flags(container: &Value) -> Option<Flags> {
    let mut found = Flags::default();
    for variable in container["env"]
        .items()
        .iter()
        .filter(|variable| !variable["value"].text().is_empty())
    {
        if let Some(name) = variable["name"].text().strip_prefix("CERTKEEL_") {
            found.insert(
                &name.replace('_', "-").to_ascii_lowercase(),
                variable["value"].text(),
            );
        }
    }
    let named = [container["name"].text(), container["image"].text()]
        .into_iter()
        .chain(words(container).take(1));
    if words(container).any(|word| word == "run")
        && named.into_iter().any(|text| text.contains("certkeel"))
    {
        found.overlay(flags(container));
    }
    found.contains(SERVICE.name).then_some(found)
}

/// The Pod's port behind a port of the Service. `Err` has the name that no container declares.
pub fn target_port(service_port: &Value, spec: &Value) -> Result<u16, String> {
    let target = if service_port["targetPort"].is_null() {
        &service_port["port"]
    } else {
        &service_port["targetPort"]
    };
    let mut declared = containers(spec).flat_map(|container| container["ports"].items());
    let number = target
        .as_u64()
        .or_else(|| declared.find(|port| port["name"] == *target)?["containerPort"].as_u64());
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| target.text().to_owned())
}

pub fn declares(container: &Value, port: u16) -> bool {
    container["ports"]
        .items()
        .iter()
        .any(|declared| declared["containerPort"] == port)
}

/// The port of a Service that an entry calls.
pub fn service_port(service: &Value, port: u16) -> Option<&Value> {
    service["spec"]["ports"]
        .items()
        .iter()
        .find(|it| it["port"] == port && it["protocol"] != "UDP")
}

/// Whether a flag's text is its value, with no `$(VARIABLE)` that only the kubelet can fill in.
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

/// Ports also hide in probes, flags and variables, so any number in a Pod's spec may be one.
pub fn numbers_in(spec: &Value) -> std::collections::BTreeSet<u16> {
    spec.to_string()
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|it| it.parse().ok())
        .collect()
}
