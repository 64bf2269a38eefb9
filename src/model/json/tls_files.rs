//! Where a container gets its certificate from.

use serde_json::Value;

use super::{Json, pod};
use crate::settings::KeyNames;

/// The keys that other tools use: certificate, key, CA.
const LAYOUTS: [[&str; 3]; 4] = [
    ["tls.crt", "tls.key", "ca.crt"],
    ["cert", "key", "ca"],
    ["server-cert.pem", "server-key.pem", "ca-cert.pem"],
    ["cert.pem", "key.pem", "ca.pem"],
];

/// A Secret in a container's file system.
#[derive(Clone, Debug)]
pub struct Mount {
    pub secret: String,
    pub volume: String,
    pub path: String,
    /// Mounted by `subPath`, which the kubelet never updates.
    pub frozen: bool,
    pub optional: bool,
    /// The volume's `items`, which may give keys other file names.
    pub items: Vec<Value>,
}

pub fn mounts(spec: &Value, container: &Value) -> Vec<Mount> {
    let mut found = Vec::new();
    for mount in container["volumeMounts"].items() {
        let Some(volume) = spec["volumes"]
            .items()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
        else {
            continue;
        };
        let projected = volume["projected"]["sources"]
            .items()
            .iter()
            .map(|source| (&source["secret"], "name"));
        for (source, key) in projected
            .chain([(&volume["secret"], "secretName")])
            .filter(|(it, key)| it[key].is_string())
        {
            found.push(Mount {
                secret: source[key].text().into(),
                volume: volume["name"].text().into(),
                path: mount["mountPath"].text().trim_end_matches('/').into(),
                frozen: !mount["subPath"].text().is_empty()
                    || !mount["subPathExpr"].text().is_empty(),
                optional: source["optional"] == true,
                items: source["items"].items().to_vec(),
            });
        }
    }
    found
}

/// The mounts that look most like a serving certificate, one for each Secret.
pub fn likely_mounts(spec: &Value, container: &Value) -> Vec<Mount> {
    let paths = named_paths(container);
    let score = |mount: &Mount| {
        let pointing = paths
            .iter()
            .filter(|(_, path)| mount.holds(path))
            .map(|(name, _)| name.as_str());
        let words = pointing
            .chain([&*mount.secret, &mount.volume, &mount.path])
            .collect::<Vec<_>>()
            .join(" ")
            .to_lowercase();
        let has = |hints: &[&str]| hints.iter().any(|hint| words.contains(hint));
        let for_webhook = has(&["webhook", "admission"]) && !has(&["metrics", "client"]);
        has(&["cert", "tls", "ssl", "pki"]).then_some(for_webhook)
    };
    let mut mounts = mounts(spec, container);
    let best = mounts.iter().filter_map(score).max();
    mounts.retain(|mount| best.is_some() && score(mount) == best);
    mounts.sort_by(|a, b| a.secret.cmp(&b.secret));
    mounts.dedup_by(|a, b| a.secret == b.secret);
    mounts
}

/// The absolute paths in a container's flags and variables, each with its name in lower case.
pub fn named_paths(container: &Value) -> Vec<(String, String)> {
    let variables = container["env"]
        .items()
        .iter()
        .map(|it| (it["name"].text(), it["value"].text()));
    let flags = pod::flags(container);
    let all = flags
        .iter()
        .chain(variables)
        .filter(|(_, value)| value.starts_with('/'));
    all.map(|(name, path)| (name.to_lowercase(), path.trim_end_matches('/').to_owned()))
        .collect()
}

/// The keys of the Secret that a container's flags, or else its volume's `items`, name.
pub fn keys_named(container: &Value, directory: &str, items: &[Value]) -> Option<KeyNames> {
    let key_of = |file: &str| {
        items
            .iter()
            .find(|item| item["path"] == file)
            .map_or(file, |item| item["key"].text())
            .to_owned()
    };
    let paths = named_paths(container).into_iter();
    let named = paths.filter_map(|(name, path)| {
        Some((
            name,
            key_of(path.strip_prefix(directory)?.strip_prefix('/')?),
        ))
    });
    let files: Vec<(String, String)> = named
        .chain(
            items
                .iter()
                .map(|it| (it["path"].text().into(), it["key"].text().into())),
        )
        .collect();
    let is_ca = |text: &str| {
        text.split(['-', '_', '.'])
            .any(|word| matches!(word, "ca" | "cacert"))
    };
    let find = |wanted: &dyn Fn(&str) -> bool| {
        files
            .iter()
            .find(|(name, _)| wanted(name))
            .map(|(_, key)| key.clone())
    };
    let key = find(&|name| name.contains("key") && !is_ca(name))?;
    let cert = find(&|name| {
        (name.contains("cert") || name.contains("crt")) && !name.contains("key") && !is_ca(name)
    })?;
    let ca = find(&is_ca)
        .or_else(|| Some(layout_of(&[&cert, &key])?.ca))
        .unwrap_or_else(|| KeyNames::default().ca);
    Some(KeyNames { cert, key, ca })
}

/// The known layout that a Secret with these keys has.
pub fn layout_of(keys: &[&str]) -> Option<KeyNames> {
    let [cert, key, ca] = LAYOUTS
        .into_iter()
        .find(|[cert, key, _]| keys.contains(cert) && keys.contains(key))?
        .map(String::from);
    Some(KeyNames { cert, key, ca })
}

impl Mount {
    pub fn holds(&self, path: &str) -> bool {
        path.strip_prefix(&self.path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
