//! Edits the flags in a container's `command` and `args`.

use serde_json::Value;

use super::notes::Notes;
use crate::{
    model::json::{Json, pod},
    settings::{Flags, flags},
};

const WORD_FIELDS: [&str; 2] = ["command", "args"];

/// Sets one of the application's flags, given as `--name` or `--name=value`, in place of any
/// earlier value.
pub fn set_flag(container: &mut Value, flag: &str, notes: &mut Notes) {
    let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
    let name = name.trim_start_matches('-');
    if pod::flags(container).text(name) == Some(value) {
        return;
    }
    let starts_with_shell = pod::words(container)
        .next()
        .is_some_and(|first| first.ends_with("sh"));
    if starts_with_shell {
        let container_name = container["name"].text();
        notes.refuse(format!(
            "container {container_name} starts through a shell: add {flag} there"
        ));
        return;
    }
    if matches!(value, "true" | "false") {
        drop_boolean_flag(container, name);
    } else {
        drop_flags(container, |other| other == name);
    }
    container.at("args").list().push(flag.into());
}

/// Sets flags of certkeel's sidecar. It touches only those that differ, so that a second run of
/// `inject` changes nothing.
pub fn set_sidecar_flags(sidecar: &mut Value, service: &str, wanted: &Flags) {
    let current = pod::certkeel_flags(sidecar, service).unwrap_or_default();
    for (flag, text) in wanted.iter() {
        if current.text(flag) == Some(text) {
            continue;
        }
        drop_flags(sidecar, |other| other == flag);
        for item in text.split(',') {
            let arg = if item == "true" && flags::is_switch(flag) {
                format!("--{flag}")
            } else {
                format!("--{flag}={item}")
            };
            sidecar.at("args").list().push(arg.into());
        }
    }
}

/// Removes each flag whose name `is_unwanted`, and its value if that is the next word.
pub fn drop_flags(container: &mut Value, is_unwanted: impl Fn(&str) -> bool) {
    for field in WORD_FIELDS {
        let Some(words) = container.get_mut(field).and_then(Value::as_array_mut) else {
            continue;
        };
        let mut expects_value = false;
        words.retain(|word| {
            let word = word.text();
            let is_flag = word.starts_with('-');
            let is_dropped = if is_flag {
                is_unwanted(flag_name(word))
            } else {
                expects_value
            };
            expects_value = is_flag && is_dropped && !word.contains('=');
            !is_dropped
        });
    }
}

/// Removes a boolean flag. The word after such a flag is not its value, and stays.
fn drop_boolean_flag(container: &mut Value, name: &str) {
    for field in WORD_FIELDS {
        if let Some(words) = container.get_mut(field).and_then(Value::as_array_mut) {
            words.retain(|word| flag_name(word.text()) != name);
        }
    }
}

/// Returns a word without its leading dashes and its `=value`.
fn flag_name(word: &str) -> &str {
    let without_dashes = word.trim_start_matches('-');
    without_dashes.split('=').next().unwrap_or_default()
}
