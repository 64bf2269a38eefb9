//! A serving Secret that is itself in the manifests.

use serde_json::Value;

use crate::{
    inject::{
        manifests::{Manifests, is_placeholder},
        notes::Notes,
        references,
    },
    model::json::{Json, tls_files},
    settings::KeyNames,
};

const CA_KEY: &str = "ca.crt";

/// Whether the Secret is in the manifests and holds more than placeholders.
pub fn is_filled(manifests: &Manifests<'_>, namespace: &str, name: &str) -> bool {
    let secret = manifests.get_or_null("Secret", namespace, name);
    data(secret).any(|(_, value)| !is_placeholder(value))
}

/// Returns the Secret's key names, if they follow a known layout.
pub fn key_names(manifests: &Manifests<'_>, namespace: &str, name: &str) -> Option<KeyNames> {
    let secret = manifests.get_or_null("Secret", namespace, name);
    let keys: Vec<&str> = data(secret).map(|(key, _)| key.as_str()).collect();
    tls_files::layout_of(&keys)
}

/// Returns the other Secrets that are in use and have the same CA.
pub fn peer_secrets(manifests: &Manifests<'_>, namespace: &str, name: &str) -> Vec<String> {
    let secret = manifests.get_or_null("Secret", namespace, name);
    let Some((_, ca)) = data(secret).find(|(key, _)| *key == CA_KEY) else {
        return Vec::new();
    };
    let has_same_ca = |other: &str| {
        let other_secret = manifests.get_or_null("Secret", namespace, other);
        data(other_secret).any(|(key, value)| key == CA_KEY && value == ca)
    };
    manifests
        .of_kind("Secret", namespace)
        .map(|(_, other)| other.name())
        .filter(|other| *other != name && has_same_ca(other))
        .filter(|other| references::is_used(manifests, namespace, other))
        .map(String::from)
        .collect()
}

/// Removes the Secret from the manifests, since every apply would reset its data.
///
/// An empty, mutable Secret that certkeel adopts does no harm, and stays.
pub fn remove_secret(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    name: &str,
    is_adopted: bool,
    notes: &mut Notes,
) {
    let Some(index) = manifests.find("Secret", namespace, name) else {
        return;
    };
    let secret = &manifests[index];
    let is_empty = data(secret).next().is_none();
    if is_adopted && is_empty && secret["immutable"] != true {
        return;
    }
    manifests.remove(index);
    if is_adopted {
        notes.remark(format!(
            "Secret {name} is no longer in the manifests: do not prune it, since certkeel adopts it"
        ));
    }
}

/// Iterates over the keys and values of both `data` and `stringData`.
fn data(secret: &Value) -> impl Iterator<Item = (&String, &Value)> {
    [&secret["data"], &secret["stringData"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten()
}
