//! The volumes of the webhook and its sidecar.

use serde_json::{Value, json};

use super::{Notes, files::Files, plan::Conversion, switch};
use crate::{
    model::json::{Json, tls_files},
    settings::{Delivery, flags},
};

pub const DIRECTORY: &str = "/var/run/certkeel";

/// Gives the webhook's container the files, without making it wait for a Secret. Returns the sidecar's mount.
pub fn deliver(
    spec: &mut Value,
    container: &str,
    conversion: &Conversion,
    notes: &mut Notes,
) -> Option<Value> {
    let secret = &conversion.secret;
    for volume in spec.each_mut("/volumes") {
        if volume["secret"]["secretName"] == *secret {
            volume["secret"]["optional"] = true.into();
        }
        for part in volume
            .each_mut("/projected/sources")
            .filter(|part| part["secret"]["name"] == *secret)
        {
            part["secret"]["optional"] = true.into();
        }
    }
    let found = spec["containers"]
        .items()
        .iter()
        .find(|it| it["name"] == container)?;
    let mount = tls_files::mounts(spec, found)
        .into_iter()
        .find(|mount| mount.secret == *secret);
    let is_direct = flags::DELIVERY
        .read(&conversion.flags)
        .is_ok_and(|delivery| delivery == Some(Delivery::Direct));
    let directory = match (&conversion.files, &mount) {
        (Files::Front | Files::FromApi, _) => return None,
        (Files::Add(directory) | Files::AddAndTell(directory), _) => Some(directory.clone()),
        (Files::Mounted, Some(mount)) if !is_direct && suits_the_sidecar(spec, mount) => {
            return Some(mounted(&mount.volume, DIRECTORY));
        }
        (Files::Mounted, Some(mount)) if is_direct => {
            if mount.frozen || !mount.items.is_empty() {
                notes.refuse(
                    "--delivery direct needs a mount of the whole Secret, without items or subPath"
                        .into(),
                );
            }
            Some(mount.path.clone())
        }
        (Files::Mounted, _) => None,
    };
    let name = match is_direct {
        true => add_volume(spec, "certkeel-tls", "emptyDir", json!({})),
        false => add_volume(
            spec,
            "certkeel-tls",
            "secret",
            json!({"secretName": secret, "optional": true}),
        ),
    };
    if let (Some(directory), Some(container)) = (
        directory,
        spec.each_mut("/containers")
            .find(|it| it["name"] == container),
    ) {
        let mounts = container.at("volumeMounts").list();
        mounts.retain(|mount| mount["mountPath"].text().trim_end_matches('/') != directory);
        mounts.push(mounted(&name, &directory));
        if matches!(conversion.files, Files::AddAndTell(_)) {
            let keys = &conversion.spec.keys;
            switch::set_flag(
                container,
                &format!("--tls-cert-file={directory}/{}", keys.cert),
                notes,
            );
            switch::set_flag(
                container,
                &format!("--tls-private-key-file={directory}/{}", keys.key),
                notes,
            );
        }
    }
    Some(json!({"name": name, "mountPath": DIRECTORY, "readOnly": !is_direct}))
}

/// What the kubelet mounts by default, for a Pod that has opted out of that.
pub fn token(spec: &mut Value) -> Value {
    let sources = json!({"sources": [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]});
    mounted(
        &add_volume(spec, "certkeel-token", "projected", sources),
        "/var/run/secrets/kubernetes.io/serviceaccount",
    )
}

/// The sidecar needs the files under their keys' names, and readable by its own user.
fn suits_the_sidecar(spec: &Value, mount: &tls_files::Mount) -> bool {
    let volume = spec["volumes"]
        .items()
        .iter()
        .find(|volume| volume["name"] == mount.volume)
        .map(|volume| &volume["secret"]);
    mount.items.is_empty()
        && volume.is_some_and(|it| {
            it.is_object()
                && it["defaultMode"]
                    .as_u64()
                    .is_none_or(|mode| mode & 0o4 != 0)
        })
}

fn mounted(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": true})
}

fn add_volume(spec: &mut Value, stem: &str, kind: &str, source: Value) -> String {
    let volumes = spec.at("volumes").list();
    let name = free_name(stem, volumes.iter());
    volumes.push(json!({"name": name, kind: source}));
    name
}

/// `stem`, with a number if one of `taken` has that name.
pub fn free_name<'a>(stem: &str, taken: impl Iterator<Item = &'a Value>) -> String {
    let taken: Vec<&str> = taken.map(|it| it["name"].text()).collect();
    let mut names =
        std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    names
        .find(|name| !taken.contains(&name.as_str()))
        .unwrap_or_default()
}
