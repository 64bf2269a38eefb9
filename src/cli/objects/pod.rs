//! Containers, their flags and their ports.

use serde_json::Value;

use super::Json;
use crate::settings::Flags;

/// The JSON pointer to the Pod template of any workload, or to a bare Pod.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    let pointers = ["/spec/template", "/spec/jobTemplate/spec/template", ""];
    pointers.into_iter().find(|pointer| object.pointer(pointer).is_some_and(|it| it["spec"]["containers"].is_array()))
}

pub fn template(object: &Value) -> Option<&Value> {
    object.pointer(template_pointer(object)?)
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// The words of `command` and `args`.
pub fn words(container: &Value) -> impl Iterator<Item = &str> {
    container["command"].items().iter().chain(container["args"].items()).map(Json::text)
}

/// `--name=value`, `--name value` and `--name`, with one dash or two. Repeats are joined by commas.
pub fn flags(container: &Value) -> Flags {
    let (mut flags, mut words) = (Flags::new(), words(container).peekable());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
        let apart = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
        let (name, value) = flag.split_once('=').unwrap_or_else(apart);
        flags.entry(name.into()).and_modify(|list| *list += &format!(",{value}")).or_insert_with(|| value.into());
    }
    flags
}

/// certkeel's settings in a container, if it runs certkeel for this Service: as the sidecar, or from variables.
pub fn certkeel_flags(container: &Value, service: &str) -> Option<Flags> {
    let variables = container["env"].items().iter().filter_map(|variable| {
        let flag = variable["name"].text().strip_prefix("CERTKEEL_")?.replace('_', "-").to_ascii_lowercase();
        Some((flag, variable["value"].as_str().filter(|value| !value.is_empty())?.to_owned()))
    });
    let mut found: Flags = variables.collect();
    let named = [container["name"].text(), container["image"].text()].into_iter().chain(words(container).take(1));
    if words(container).any(|word| word == "run") && named.into_iter().any(|text| text.contains("certkeel")) {
        found.extend(flags(container));
    }
    (found.get("service")? == service).then_some(found)
}

/// The Pod's port behind a port of the Service. `Err` has the name that no container declares.
pub fn target_port(service_port: &Value, spec: &Value) -> Result<u16, String> {
    let target = if service_port["targetPort"].is_null() { &service_port["port"] } else { &service_port["targetPort"] };
    let mut declared = containers(spec).flat_map(|container| container["ports"].items());
    let number = target.as_u64().or_else(|| declared.find(|port| port["name"] == *target)?["containerPort"].as_u64());
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| target.text().to_owned())
}

pub fn declares(container: &Value, port: u16) -> bool {
    container["ports"].items().iter().any(|declared| declared["containerPort"] == port)
}

/// The port of a Service that an entry calls. The default is 443.
pub fn service_port(service: &Value, port: Option<u16>) -> Option<&Value> {
    service["spec"]["ports"].items().iter().find(|it| it["port"] == port.unwrap_or(443) && it["protocol"] != "UDP")
}
