//! Guesses from a manifest which Secret, and which of its keys, a container reads its pair from.

use serde_json::Value;

use super::{pod, value::Json, volume::secret_sources};
use crate::settings::KeyNames;

/// A Secret in a container's file system.
#[derive(Clone, Debug)]
pub struct Mount {
    pub secret: String,
    pub volume: String,
    /// The `mountPath`, with no trailing slash.
    pub path: String,
    /// It is mounted by `subPath`, so the kubelet never updates it.
    pub frozen: bool,
    pub optional: bool,
    /// The volume's `items`, which may give keys other file names.
    pub items: Vec<Value>,
}

impl Mount {
    /// Whether `path` is the mount path or lies below it.
    pub fn holds(&self, path: &str) -> bool {
        path.strip_prefix(&self.path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// Every Secret that a container of the Pod spec `spec` mounts.
pub fn mounts(spec: &Value, container: &Value) -> Vec<Mount> {
    let volumes = spec["volumes"].items();
    let mut mounts = Vec::new();
    for mount in container["volumeMounts"].items() {
        let Some(volume) = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"])
        else {
            continue;
        };
        let has_sub_path =
            !mount["subPath"].text().is_empty() || !mount["subPathExpr"].text().is_empty();
        for source in secret_sources(volume) {
            mounts.push(Mount {
                secret: source.name.into(),
                volume: volume["name"].text().into(),
                path: mount["mountPath"].text().trim_end_matches('/').into(),
                frozen: has_sub_path,
                optional: source.optional,
                items: source.items.to_vec(),
            });
        }
    }
    mounts
}

/// The mounts that look most like the webhook's serving certificate, one for each Secret.
pub fn likely_mounts(spec: &Value, container: &Value) -> Vec<Mount> {
    let paths = named_paths(container);
    let mut mounts = mounts(spec, container);
    let ranks = mounts.iter().filter_map(|mount| rank(mount, &paths));
    let Some(best) = ranks.max() else {
        return Vec::new();
    };
    mounts.retain(|mount| rank(mount, &paths) == Some(best));
    mounts.sort_by(|a, b| a.secret.cmp(&b.secret));
    mounts.dedup_by(|a, b| a.secret == b.secret);
    mounts
}

/// The flags and variables of a container whose values are absolute paths. Each is given as its
/// name in lower case, and the path with no trailing slash.
pub fn named_paths(container: &Value) -> Vec<(String, String)> {
    let flags = pod::flags(container);
    let variables = container["env"]
        .items()
        .iter()
        .map(|variable| (variable["name"].text(), variable["value"].text()));
    let mut paths = Vec::new();
    for (name, value) in flags.iter().chain(variables) {
        if value.starts_with('/') {
            paths.push((name.to_lowercase(), value.trim_end_matches('/').to_owned()));
        }
    }
    paths
}

/// The keys of the Secret at `directory` that a container's flags and variables name, or else that
/// the volume's `items` name.
pub fn keys_named(container: &Value, directory: &str, items: &[Value]) -> Option<KeyNames> {
    let hints = key_hints(container, directory, items);
    let find_key = |has_role: fn(&str) -> bool| {
        let hint = hints.iter().find(|hint| has_role(&hint.name))?;
        Some(hint.secret_key.clone())
    };
    let key = find_key(suggests_private_key)?;
    let cert = find_key(suggests_certificate)?;
    // A program may read its certificate as a CA too, which is no name for the CA's own key.
    let ca = match find_key(suggests_ca) {
        Some(ca) if ca != cert => ca,
        _ => layout_of(&[&cert, &key]).unwrap_or_default().ca,
    };
    Some(KeyNames { cert, key, ca })
}

/// The known layout that a Secret with these keys has. The key for the CA may be missing.
pub fn layout_of(keys: &[&str]) -> Option<KeyNames> {
    let layout = KeyNames::LAYOUTS
        .into_iter()
        .find(|[cert, key, _]| keys.contains(cert) && keys.contains(key))?;
    let [cert, key, ca] = layout.map(String::from);
    Some(KeyNames { cert, key, ca })
}

/// How much a mount looks like the webhook's serving certificate, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MountRank {
    AnyCertificate,
    WebhookCertificate,
}

/// Ranks a mount by its own names, and by those of the flags and variables that point into it.
/// `None` if no name suggests a certificate.
fn rank(mount: &Mount, named_paths: &[(String, String)]) -> Option<MountRank> {
    let mut names = vec![mount.secret.as_str(), &mount.volume, &mount.path];
    for (name, path) in named_paths {
        if mount.holds(path) {
            names.push(name);
        }
    }
    let text = names.join(" ").to_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if !mentions(&["cert", "tls", "ssl", "pki"]) {
        None
    } else if mentions(&["webhook", "admission"]) && !mentions(&["metrics", "client"]) {
        Some(MountRank::WebhookCertificate)
    } else {
        Some(MountRank::AnyCertificate)
    }
}

/// A key of a Secret, with the name of a flag, a variable or a file that may tell what it holds.
struct KeyHint {
    name: String,
    secret_key: String,
}

/// The hints from flags and variables that point into `directory`, and then those from `items`.
fn key_hints(container: &Value, directory: &str, items: &[Value]) -> Vec<KeyHint> {
    let prefix = format!("{directory}/");
    let mut hints = Vec::new();
    for (name, path) in named_paths(container) {
        let Some(file) = path.strip_prefix(&prefix) else {
            continue;
        };
        let item = items.iter().find(|item| item["path"] == file);
        let secret_key = item.map_or(file, |item| item["key"].text()).to_owned();
        hints.push(KeyHint { name, secret_key });
    }
    for item in items {
        hints.push(KeyHint {
            name: item["path"].text().into(),
            secret_key: item["key"].text().into(),
        });
    }
    hints
}

fn suggests_ca(name: &str) -> bool {
    name.split(['-', '_', '.'])
        .any(|word| matches!(word, "ca" | "cacert"))
}

fn suggests_private_key(name: &str) -> bool {
    name.contains("key") && !suggests_ca(name)
}

fn suggests_certificate(name: &str) -> bool {
    (name.contains("cert") || name.contains("crt")) && !name.contains("key") && !suggests_ca(name)
}
