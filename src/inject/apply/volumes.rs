//! Adds the volumes and mounts that the webhook's container and the sidecar need.

use serde_json::{Value, json};

use crate::{
    inject::{
        container_flags::set_flag,
        conversion::{CertAccess, ConversionPlan},
        notes::Notes,
        programs::ReadsFrom,
    },
    model::json::{
        Json,
        tls_files::{self, Mount},
    },
    settings::{Delivery, flags},
};

/// Where the sidecar mounts the certificate.
pub const SIDECAR_DIRECTORY: &str = "/var/run/certkeel";
const TOKEN_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The bit of a file mode that lets any user read the file.
const READABLE_BY_OTHERS: u64 = 0o4;

/// Gives the webhook's container the certificate's files. Returns the sidecar's mount of the same
/// files, or `None` if the container reads no files.
pub fn mount_certificate(
    pod_spec: &mut Value,
    container_name: &str,
    plan: &ConversionPlan,
    notes: &mut Notes,
) -> Option<Value> {
    make_secret_optional(pod_spec, &plan.secret);
    let is_webhook = |container: &Value| container["name"] == container_name;
    let container = pod_spec["containers"]
        .items()
        .iter()
        .find(|container| is_webhook(container))?;
    let mounts = tls_files::mounts(pod_spec, container);
    let secret_mount = mounts.into_iter().find(|mount| mount.secret == plan.secret);
    let is_direct = matches!(
        flags::DELIVERY.read(&plan.flags),
        Ok(Some(Delivery::Direct))
    );

    // The directory at which the webhook's container gets the new volume, if it needs that.
    let directory: Option<&str> = match (&plan.cert_access, &secret_mount) {
        (CertAccess::Front | CertAccess::FromApi, _) => return None,
        (CertAccess::AddMount(directory) | CertAccess::AddMountAndFlags(directory), _) => {
            Some(directory)
        }
        (CertAccess::Mounted, Some(mount)) if is_direct => {
            if mount.frozen || !mount.items.is_empty() {
                notes.refuse(
                    "--delivery direct needs a mount of the whole Secret, without items or subPath"
                        .into(),
                );
            }
            Some(&mount.path)
        }
        (CertAccess::Mounted, Some(mount)) if suits_sidecar(pod_spec, mount) => {
            return Some(read_only_mount(&mount.volume, SIDECAR_DIRECTORY));
        }
        (CertAccess::Mounted, _) => None,
    };

    let volume_name = if is_direct {
        add_volume(pod_spec, "certkeel-tls", "emptyDir", json!({}))
    } else {
        let source = json!({"secretName": plan.secret, "optional": true});
        add_volume(pod_spec, "certkeel-tls", "secret", source)
    };
    let mut containers = pod_spec.each_mut("/containers");
    if let Some(directory) = directory
        && let Some(container) = containers.find(|container| is_webhook(container))
    {
        replace_mount(container, &volume_name, directory);
        if matches!(plan.cert_access, CertAccess::AddMountAndFlags(_)) {
            point_at_files(container, directory, plan, notes);
        }
    }
    // With direct delivery, the sidecar writes the files itself.
    Some(json!({"name": volume_name, "mountPath": SIDECAR_DIRECTORY, "readOnly": !is_direct}))
}

/// Adds the volume that a Pod gets unless it has opted out of its service account's token.
/// Returns the sidecar's mount of it.
pub fn add_token_volume(pod_spec: &mut Value) -> Value {
    let ca_file = json!({"key": "ca.crt", "path": "ca.crt"});
    let namespace_file =
        json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let projection = json!({"sources": [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [ca_file]}},
        {"downwardAPI": {"items": [namespace_file]}},
    ]});
    let volume_name = add_volume(pod_spec, "certkeel-token", "projected", projection);
    read_only_mount(&volume_name, TOKEN_DIRECTORY)
}

/// Mounts a volume read-only, instead of whatever the container has at that path.
pub fn replace_mount(container: &mut Value, volume_name: &str, path: &str) {
    let mounts = container.at("volumeMounts").list();
    mounts.retain(|mount| mount["mountPath"].text().trim_end_matches('/') != path);
    mounts.push(read_only_mount(volume_name, path));
}

/// Returns `preferred`, with a number appended if one of `siblings` has that name.
pub fn unused_name<'a>(preferred: &str, siblings: impl Iterator<Item = &'a Value>) -> String {
    let taken: Vec<&str> = siblings.map(|sibling| sibling["name"].text()).collect();
    let mut name = preferred.to_owned();
    let mut number = 1;
    while taken.contains(&name.as_str()) {
        number += 1;
        name = format!("{preferred}-{number}");
    }
    name
}

/// The sidecar creates the Secret, so the Pod must be able to start without it.
fn make_secret_optional(pod_spec: &mut Value, secret: &str) {
    for volume in pod_spec.each_mut("/volumes") {
        if volume["secret"]["secretName"] == secret {
            volume["secret"]["optional"] = true.into();
        }
        for source in volume.each_mut("/projected/sources") {
            if source["secret"]["name"] == secret {
                source["secret"]["optional"] = true.into();
            }
        }
    }
}

/// The sidecar needs the files under the names of their keys, and readable by its own user.
fn suits_sidecar(pod_spec: &Value, mount: &Mount) -> bool {
    let volumes = pod_spec["volumes"].items();
    let Some(volume) = volumes.iter().find(|volume| volume["name"] == mount.volume) else {
        return false;
    };
    let mode = volume["secret"]["defaultMode"].as_u64();
    let is_readable = mode.is_none_or(|mode| mode & READABLE_BY_OTHERS != 0);
    volume["secret"].is_object() && mount.items.is_empty() && is_readable
}

/// Tells a known program where its files are.
fn point_at_files(
    container: &mut Value,
    directory: &str,
    plan: &ConversionPlan,
    notes: &mut Notes,
) {
    let cert_path = format!("{directory}/{}", plan.spec.keys.cert);
    let key_path = format!("{directory}/{}", plan.spec.keys.key);
    let reads = plan.setup.program.map(|program| program.reads);
    if let Some(ReadsFrom::Variables { cert, key }) = reads {
        let variables = container.at("env").list();
        variables.retain(|variable| variable["name"] != cert && variable["name"] != key);
        variables.push(json!({"name": cert, "value": cert_path}));
        variables.push(json!({"name": key, "value": key_path}));
    } else {
        set_flag(container, &format!("--tls-cert-file={cert_path}"), notes);
        set_flag(
            container,
            &format!("--tls-private-key-file={key_path}"),
            notes,
        );
    }
}

fn read_only_mount(volume_name: &str, path: &str) -> Value {
    json!({"name": volume_name, "mountPath": path, "readOnly": true})
}

/// Adds a volume and returns its name.
fn add_volume(
    pod_spec: &mut Value,
    preferred_name: &str,
    volume_type: &str,
    source: Value,
) -> String {
    let volumes = pod_spec.at("volumes").list();
    let name = unused_name(preferred_name, volumes.iter());
    volumes.push(json!({"name": name, volume_type: source}));
    name
}
