//! A Secret that is in the manifests.

use serde_json::Value;

use crate::{
    inject::{Notes, manifests::Manifests, references},
    model::json::{Json, tls_files},
    settings::KeyNames,
};

pub fn is_filled(manifests: &Manifests<'_>, namespace: &str, name: &str) -> bool {
    // `Cg==` is a line break.
    values(manifests, namespace, name)
        .any(|(_, value)| !["", "Cg=="].contains(&value.text().trim()))
}

pub fn key_names(manifests: &Manifests<'_>, namespace: &str, name: &str) -> Option<KeyNames> {
    tls_files::layout_of(
        &values(manifests, namespace, name)
            .map(|(key, _)| key.as_str())
            .collect::<Vec<_>>(),
    )
}

/// The other Secrets that are in use and have the same CA.
pub fn peers_of(manifests: &Manifests<'_>, namespace: &str, name: &str) -> Vec<String> {
    let Some((_, ca)) = values(manifests, namespace, name).find(|(key, _)| *key == "ca.crt") else {
        return Vec::new();
    };
    let is_peer = |other: &&str| {
        *other != name
            && values(manifests, namespace, other)
                .any(|(key, value)| key == "ca.crt" && value == ca)
            && references::users_of(manifests, namespace, other)
                .next()
                .is_some()
    };
    manifests
        .of_kind("Secret", namespace)
        .map(|(_, other)| other.name())
        .filter(is_peer)
        .map(String::from)
        .collect()
}

/// One with keys would be reset by every apply. An empty one does no harm while certkeel fills it.
pub fn remove(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    name: &str,
    is_ours: bool,
    notes: &mut Notes,
) {
    let Some(index) = manifests.find("Secret", namespace, name) else {
        return;
    };
    let is_empty = values(manifests, namespace, name).next().is_none()
        && manifests[index]["immutable"] != true;
    if is_ours && is_empty {
        return;
    }
    manifests.remove(index);
    if is_ours {
        notes.remark(format!(
            "Secret {name} is no longer in the manifests: do not prune it, since certkeel adopts it"
        ));
    }
}

fn values<'a>(
    manifests: &'a Manifests<'_>,
    namespace: &str,
    name: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    let secret = manifests
        .find("Secret", namespace, name)
        .map_or(&Value::Null, |index| &manifests[index]);
    [&secret["data"], &secret["stringData"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten()
}
