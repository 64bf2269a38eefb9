//! Reads a container's command line, and certkeel's settings in it.

use serde_json::Value;

use super::value::Json;
use crate::settings::{
    Flags,
    flags::{SERVICE, SHARED_WITH},
};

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

/// Whether a container looks like `certkeel run`.
fn is_certkeel_sidecar(container: &Value) -> bool {
    let program = words(container).next().unwrap_or_default();
    let names = [container["name"].text(), container["image"].text(), program];
    let mentions_certkeel = names.iter().any(|name| name.contains("certkeel"));
    mentions_certkeel && words(container).any(|word| word == "run")
}
