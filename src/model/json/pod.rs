//! Reads a Pod template: its containers, their flags and ports, and its Secret volumes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::value::Json;
use crate::settings::{
    Flags,
    flags::{SERVICE, SHARED_WITH},
};

/// A Secret that a volume refers to.
pub struct SecretVolumeSource<'a> {
    pub name: &'a str,
    pub optional: bool,
    /// The `items`, which choose keys and give them file names.
    pub items: &'a [Value],
}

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

/// The words of a container's `command` and `args`.
pub fn words(container: &Value) -> impl Iterator<Item = &str> {
    let command = container["command"].items();
    let args = container["args"].items();
    command.iter().chain(args).map(Json::text)
}

/// The flags on any container's command line.
///
/// It accepts `--name=value`, `--name value` and `--name`, with one dash or two. A flag with no
/// value is `true`. The values of a repeated flag are joined by commas.
pub fn flags(container: &Value) -> Flags {
    let mut flags = Flags::default();
    let mut words = words(container).peekable();
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            continue;
        }
        let flag = word.trim_start_matches('-');
        if let Some((name, value)) = flag.split_once('=') {
            flags.append(name, value);
        } else {
            let value = words.next_if(|next| !next.starts_with('-'));
            flags.append(flag, value.unwrap_or("true"));
        }
    }
    flags
}

/// certkeel's settings in a container, if it runs certkeel for this Service.
pub fn certkeel_flags(container: &Value, service: &str) -> Option<Flags> {
    let settings = any_certkeel_flags(container)?;
    let is_for_service = services_named(&settings).any(|name| name == service);
    is_for_service.then_some(settings)
}

/// certkeel's settings in a container, if it runs certkeel for any Service. They come from the
/// `CERTKEEL_` variables, and in a sidecar also from the command line, which takes precedence.
pub fn any_certkeel_flags(container: &Value) -> Option<Flags> {
    let mut settings = Flags::default();
    for variable in container["env"].items() {
        let value = variable["value"].text();
        if let Some(name) = variable["name"].text().strip_prefix("CERTKEEL_")
            && !value.is_empty()
        {
            let flag = name.replace('_', "-").to_ascii_lowercase();
            settings.insert(&flag, value);
        }
    }
    if is_certkeel_sidecar(container) {
        settings.overlay(flags(container));
    }
    settings.contains(SERVICE.name).then_some(settings)
}

/// The Services that certkeel's settings name: that of `--service`, and those that share its leaf.
pub fn services_named(settings: &Flags) -> impl Iterator<Item = &str> {
    [SERVICE.name, SHARED_WITH.name]
        .into_iter()
        .filter_map(|flag| settings.text(flag))
        .flat_map(|list| list.split(','))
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

/// The Secrets in a `projected` or a `secret` volume.
pub fn secret_sources(volume: &Value) -> Vec<SecretVolumeSource<'_>> {
    let mut secrets = Vec::new();
    for source in volume["projected"]["sources"].items() {
        secrets.extend(secret_source(&source["secret"], "name"));
    }
    secrets.extend(secret_source(&volume["secret"], "secretName"));
    secrets
}

fn secret_source<'a>(source: &'a Value, name_field: &str) -> Option<SecretVolumeSource<'a>> {
    Some(SecretVolumeSource {
        name: source[name_field].as_str()?,
        optional: source["optional"] == true,
        items: source["items"].items(),
    })
}

/// Whether a container looks like `certkeel run`.
fn is_certkeel_sidecar(container: &Value) -> bool {
    let program = words(container).next().unwrap_or_default();
    let names = [container["name"].text(), container["image"].text(), program];
    let mentions_certkeel = names.iter().any(|name| name.contains("certkeel"));
    mentions_certkeel && words(container).any(|word| word == "run")
}

fn named_port(spec: &Value, name: &Value) -> Option<u64> {
    let mut declared = containers(spec).flat_map(|container| container["ports"].items());
    let port = declared.find(|port| port["name"] == *name)?;
    port["containerPort"].as_u64()
}
