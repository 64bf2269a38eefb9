//! Finds and renames the references to a Secret.
//!
//! A reference is the Secret's name in a field, flag or variable whose own name contains "secret".

use serde_json::Value;

use super::manifests::Manifests;
use crate::model::{cert_manager::GROUP, json::Json};

/// Whether `value` refers to the Secret anywhere.
pub fn names_secret(value: &Value, secret: &str) -> bool {
    // Renaming a copy keeps finding and renaming in agreement. No Secret can be called NUL.
    let mut copy = value.clone();
    rename(&mut copy, secret, "\0");
    copy != *value
}

/// Whether a line of one of the ConfigMap's files seems to refer to the Secret. The files can have
/// any format, so nothing is renamed in them.
pub fn files_name_secret(config_map: &Value, secret: &str) -> bool {
    let is_separator =
        |character: char| character.is_whitespace() || "\"':=,{}".contains(character);
    let files = config_map["data"].as_object().into_iter().flatten();
    let mut lines = files.flat_map(|(_, text)| text.text().lines());
    lines.any(|line| mentions_secret(line) && line.split(is_separator).any(|word| word == secret))
}

/// Iterates over the objects whose spec refers to the Secret, except Certificates and CRDs.
pub fn users_of<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = (usize, &'a Value)> {
    manifests
        .in_namespace(namespace)
        .filter(|(_, object)| !matches!(object.kind(), "Certificate" | "CustomResourceDefinition"))
        .filter(move |(_, object)| names_secret(&object["spec"], secret))
}

/// Whether `users_of` finds anything.
pub fn is_used(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> bool {
    users_of(manifests, namespace, secret).next().is_some()
}

/// Renames the Secret in the specs and roles of a namespace, except in CRDs and cert-manager's
/// own objects.
pub fn rename_everywhere(manifests: &mut Manifests<'_>, namespace: &str, old: &str, new: &str) {
    let indexes: Vec<usize> = manifests
        .in_namespace(namespace)
        .filter(|(_, object)| !is_cert_manager_object(object))
        .filter(|(_, object)| object.kind() != "CustomResourceDefinition")
        .map(|(index, _)| index)
        .collect();
    for index in indexes {
        if let Some(spec) = manifests[index].get_mut("spec") {
            rename(spec, old, new);
        }
        for rule in manifests[index].each_mut("/rules") {
            rename_in_rbac_rule(rule, old, new);
        }
    }
}

/// Renames every reference to the Secret within `value`.
pub fn rename(value: &mut Value, old: &str, new: &str) {
    rename_in_field(value, "", old, new);
}

/// Whether the object is in cert-manager's API group.
pub fn is_cert_manager_object(object: &Value) -> bool {
    let group_and_version = object["apiVersion"].text().split_once('/');
    group_and_version.is_some_and(|(group, _)| group == GROUP)
}

fn rename_in_rbac_rule(rule: &mut Value, old: &str, new: &str) {
    if rule["resources"].items() != ["secrets"] {
        return;
    }
    for name in rule.each_mut("/resourceNames") {
        if *name == old {
            *name = new.into();
        }
    }
}

/// `field` is the name of the field, flag or variable that has this value.
fn rename_in_field(value: &mut Value, field: &str, old: &str, new: &str) {
    match value {
        Value::Array(items) => {
            // In `--secret name`, the flag is the item before its value.
            let mut previous_flag = None;
            for item in items {
                rename_in_field(item, previous_flag.as_deref().unwrap_or(field), old, new);
                let word = item.text();
                let is_bare_flag = word.starts_with('-') && !word.contains('=');
                previous_flag = is_bare_flag.then(|| word.to_owned());
            }
        }
        Value::Object(members) => {
            let name = members.get("name").map_or("", Json::text).to_owned();
            for (key, member) in members {
                let member_field = match key.as_str() {
                    // As in `secretRef: {name: tls}`.
                    "name" => field,
                    // As in `{name: SECRET_NAME, value: tls}`.
                    "value" => &name,
                    key => key,
                };
                rename_in_field(member, member_field, old, new);
            }
        }
        Value::String(text) if text == old && mentions_secret(field) => *text = new.into(),
        Value::String(text) => {
            // As in `--secret=name`.
            if let Some(flag) = text.strip_suffix(old)
                && flag.starts_with('-')
                && flag.ends_with('=')
                && mentions_secret(flag)
            {
                *text = format!("{flag}{new}");
            }
        }
        _ => {}
    }
}

fn mentions_secret(name: &str) -> bool {
    name.to_ascii_lowercase().contains("secret")
}
