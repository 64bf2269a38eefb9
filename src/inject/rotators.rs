//! Programs that rotate their own certificate, and how to make them stop.

use serde_json::Value;

use super::{Notes, access, locate::Webhook, manifests::Manifests, storage::Storage};
use crate::objects::{Json, pod, tls_files};

enum Switch {
    Flag(&'static str),
    /// What the user has to do.
    ByHand(&'static str),
}

/// The end of an image's name, its switch, and whether its certificate is also a client's.
const ROTATORS: [(&str, Switch, bool); 7] = [
    ("gatekeeper", Switch::Flag("--disable-cert-rotation"), true),
    ("metallb/controller", Switch::Flag("--disable-cert-rotation"), false),
    ("eck-operator", Switch::Flag("--manage-webhook-certs=false"), false),
    ("kedacore/keda", Switch::ByHand("it needs that certificate itself, so pick a new Secret with --secret"), false),
    ("kueue", Switch::ByHand("set internalCertManagement.enable to false in its configuration"), false),
    ("kyverno", Switch::ByHand("make it use the Secret and stop writing its webhook configurations' caBundle"), false),
    ("cmd/webhook", Switch::ByHand("Knative's certificates controller must be left out of its build"), false),
];

/// Stops the rotators that share our Secret. Returns whether one of them needs a client certificate.
pub fn switch_off(manifests: &mut Manifests<'_>, webhook: &Webhook, storage: &Storage, notes: &mut Notes) -> bool {
    let (mut client_auth, mut recognised) = (false, false);
    let workloads: Vec<_> = manifests
        .within(&webhook.namespace)
        .filter_map(|(index, it)| Some((index, pod::template_pointer(it)?)))
        .collect();
    for (index, template) in workloads {
        let spec = manifests[index].pointer(&format!("{template}/spec")).cloned().unwrap_or_default();
        for container in manifests[index].each_mut(&format!("{template}/spec/containers")) {
            let serves = webhook.workloads.iter().any(|it| it.index == index && container["name"] == it.container);
            let mounts =
                tls_files::mounts(&spec, container).iter().any(|mount| Some(&mount.secret) == storage.before.as_ref());
            let known = ROTATORS.iter().find(|(name, ..)| is_image(container["image"].text(), name));
            let Some((_, switch, client)) = known else { continue };
            if !serves && !mounts {
                continue;
            }
            client_auth |= client;
            recognised = true;
            match switch {
                Switch::Flag(flag) => set_flag(container, flag),
                Switch::ByHand(how) => notes
                    .warnings
                    .push(format!("container {} rotates its own certificate: {how}", container["name"].text())),
            }
        }
    }
    if !recognised && access::application_may_write_targets(manifests, webhook) {
        notes.warnings.push("the application may write its own caBundle: if it has a rotator, turn that off".into());
    }
    client_auth
}

fn is_image(image: &str, name: &str) -> bool {
    let untagged = image.split('@').next().unwrap_or_default();
    let repository =
        untagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(untagged, |(repository, _)| repository);
    format!("/{repository}").ends_with(&format!("/{name}")) && (name != "cmd/webhook" || image.contains("knative"))
}

fn set_flag(container: &mut Value, flag: &str) {
    let (name, value) = flag.trim_start_matches('-').split_once('=').unwrap_or((flag.trim_start_matches('-'), "true"));
    if pod::flags(container).text(name) == Some(value) {
        return;
    }
    for key in ["command", "args"] {
        if let Some(words) = container.get_mut(key).and_then(Value::as_array_mut) {
            words.retain(|word| word.text().trim_start_matches('-').split('=').next() != Some(name));
        }
    }
    container.at("args").list().push(flag.into());
}
