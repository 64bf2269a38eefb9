//! Finds mistakes in manifests that parse, and that `inject` would otherwise misread in silence.

use serde_json::Value;

use crate::{
    model::json::{Json, pod},
    verdict::hooks,
};

/// The non-breaking space. Text that is copied from a web page has it where YAML needs a space.
const NBSP: char = '\u{a0}';

/// Checks a document and the `objects` in it. The error is the reason, without a position.
pub fn check_document(document: &Value, objects: &[&Value]) -> Result<(), String> {
    let is_object = document["kind"].is_string() && document["apiVersion"].is_string();
    if !is_object && !document.is_null() {
        return Err("it is no Kubernetes object, which needs apiVersion and kind".into());
    }
    for object in objects {
        if hooks::target_kind(object).is_some() {
            check_target(object)?;
        }
    }
    objects.iter().copied().try_for_each(check_ports)
}

/// Whether a line has a non-breaking space in its indentation, or after a key or a list's dash.
pub fn has_misplaced_nbsp(line: &str) -> bool {
    line.trim_start_matches([' ', '-']).starts_with(NBSP)
        || line.contains(":\u{a0}")
        || line.contains(": \u{a0}")
}

/// Whether a non-breaking space has ended up in a key or at the start of a value.
///
/// Such YAML often parses, with the wrong keys. Inside a longer text the space does no harm.
pub fn is_garbled_by_nbsp(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let first_word = text.split([' ', '\n']).next().unwrap_or_default();
            !text.contains('\n') && has_misplaced_nbsp(first_word)
        }
        Value::Array(items) => items.iter().any(is_garbled_by_nbsp),
        Value::Object(members) => members
            .iter()
            .any(|(key, member)| key.contains(NBSP) || is_garbled_by_nbsp(member)),
        _ => false,
    }
}

/// A target whose entries cannot be read would be passed over, and never get a bundle.
fn check_target(target: &Value) -> Result<(), String> {
    // A quoted port also fails to parse, but its own message is clearer.
    check_ports(target)?;
    match hooks::parse_entries(target) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!(
            "{} {} has a malformed entry: {error}",
            target.kind(),
            target.name()
        )),
    }
}

/// The API server refuses a port number in quotes, and `inject` would not find the webhook's port.
fn check_ports(object: &Value) -> Result<(), String> {
    let quoted_port = port_fields(object)
        .into_iter()
        .find_map(|port| port.as_str()?.parse::<u16>().ok());
    match quoted_port {
        Some(port) => Err(format!(
            "{} {} has port {port} in quotes, and needs a number",
            object.kind(),
            object.name()
        )),
        None => Ok(()),
    }
}

/// Returns the port fields of a target, a Service or a workload.
fn port_fields(object: &Value) -> Vec<&Value> {
    let spec = &object["spec"];
    let mut ports = Vec::new();
    if hooks::target_kind(object).is_some() {
        for webhook in object["webhooks"].items() {
            ports.push(&webhook["clientConfig"]["service"]["port"]);
        }
        ports.push(&spec["conversion"]["webhook"]["clientConfig"]["service"]["port"]);
        ports.push(&spec["service"]["port"]);
    } else if object.kind() == "Service" {
        for port in spec["ports"].items() {
            ports.extend([&port["port"], &port["targetPort"]]);
        }
    } else if let Some(template) = pod::template(object) {
        for container in pod::containers(&template["spec"]) {
            let declared = container["ports"].items().iter();
            ports.extend(declared.map(|port| &port["containerPort"]));
        }
    }
    ports
}
