//! The sidecar container, and the volumes that it needs.

use serde_json::{Value, json};

use super::{
    Notes,
    locate::{Webhook, Workload},
    manifests::Manifests,
    storage::Storage,
};
use crate::{
    Error,
    objects::{
        Json,
        pod::{self, account_of},
        selects, tls_files,
    },
    settings::{FlagValue, Flags, KeyNames, WebhookSpec, flags},
};

const NAME: &str = "certkeel";
const DIRECTORY: &str = "/var/run/certkeel";

/// The flags of the sidecar that an earlier run added.
pub fn present(spec: &Value, service: &str) -> Result<Option<Flags>, Error> {
    let Some(container) = pod::containers(spec).find(|container| container["name"] == NAME) else { return Ok(None) };
    let taken = || {
        Error::Local(format!(
            "the Pods have a container named {NAME} that is not the sidecar of Service {service}: rename it"
        ))
    };
    pod::certkeel_flags(container, service).map(Some).ok_or_else(taken)
}

/// The spec that the sidecar will run with.
pub fn settings(manifests: &Manifests<'_>, webhook: &Webhook, storage: &Storage) -> Result<WebhookSpec, Error> {
    let mut given = present(&webhook.workloads[0].pod(manifests)["spec"], &webhook.service)?.unwrap_or_default();
    given.retain(|_, text| pod::is_literal(text));
    for (flag, value) in wanted_flags(webhook, storage, &given) {
        given.append(flag, &value);
    }
    flags::NAMESPACE.write(&mut given, Some(&webhook.namespace));
    let spec = WebhookSpec::from_flags(&given)?;
    spec.check()?;
    Ok(spec)
}

pub fn add(
    manifests: &mut Manifests<'_>,
    workload: &Workload,
    webhook: &Webhook,
    storage: &Storage,
    image: &str,
    notes: &mut Notes,
) {
    let (template, object) = (workload.pod(manifests).clone(), &manifests[workload.index]);
    notes.found.push(format!(
        "{} {}, container {}, port {}",
        object.kind(),
        object.name(),
        workload.container,
        workload.port
    ));
    let other = manifests
        .of_kind("Service", &webhook.namespace)
        .find(|(index, it)| *index != webhook.service_index && selects(it, &template));
    let other = other.map(|(_, service)| service.name().to_owned());
    let account =
        manifests.find("ServiceAccount", &webhook.namespace, account_of(&template)).map(|index| &manifests[index]);
    let automount = [Some(&template["spec"]), account]
        .into_iter()
        .flatten()
        .find_map(|it| it["automountServiceAccountToken"].as_bool());
    let Some(spec) = manifests[workload.index].pointer_mut(&format!("{}/spec", workload.template)) else { return };

    let as_args = |flags: Vec<(&str, String)>| -> Vec<Value> {
        flags
            .into_iter()
            .map(|(flag, value)| if value == "true" { format!("--{flag}") } else { format!("--{flag}={value}") }.into())
            .collect()
    };
    if let Some(sidecar) = spec.each_mut("/initContainers").find(|container| container["name"] == NAME) {
        let present = pod::certkeel_flags(sidecar, &webhook.service).unwrap_or_default();
        sidecar["image"] = image.into();
        return sidecar.at("args").list().extend(as_args(wanted_flags(webhook, storage, &present)));
    }
    let health = free_port(spec, workload.port);
    let mut wanted = wanted_flags(webhook, storage, &Flags::default());
    wanted.extend([
        (flags::CERT_DIR.name, DIRECTORY.into()),
        (flags::VERIFY_PORT.name, workload.port.to_string()),
        (flags::HEALTH_ADDR.name, format!(":{health}")),
    ]);
    let mut mounts =
        vec![json!({"name": mount_secret(spec, workload, storage, notes), "mountPath": DIRECTORY, "readOnly": true})];
    if automount == Some(false) {
        let name = add_volume(spec, "certkeel-token", "projected", token_sources());
        mounts.push(
            json!({"name": name, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true}),
        );
    }
    let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe = |path: &str| json!({"path": path, "port": health});
    let mut sidecar = json!({
        "name": NAME,
        "image": image,
        "restartPolicy": "Always",
        "args": ([vec!["run".into()], as_args(wanted)].concat()),
        "env": [field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace")],
        "ports": [{"name": NAME, "containerPort": health}],
        "startupProbe": {"httpGet": probe("/startupz"), "periodSeconds": 1, "failureThreshold": 1_000_000},
        "livenessProbe": {"httpGet": probe("/livez"), "periodSeconds": 20, "timeoutSeconds": 5},
        "readinessProbe": {"httpGet": probe("/readyz"), "periodSeconds": 5, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "5m", "memory": "12Mi"}, "limits": {"memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": spec["securityContext"]["runAsUser"].as_u64().filter(|user| *user != 0).unwrap_or(65532),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": mounts,
    });
    if let Some(other) = other {
        sidecar.take_out("", "readinessProbe");
        notes.found.push(format!("the Pods also back Service {other}, so the sidecar has no readiness probe"));
    }
    spec.at("initContainers").list().insert(0, sidecar);
}

/// The flags that follow from the manifests and are not among those `present`.
fn wanted_flags(webhook: &Webhook, storage: &Storage, present: &Flags) -> Vec<(&'static str, String)> {
    let mut wanted = vec![(flags::SERVICE.name, webhook.service.clone()), (flags::SECRET.name, storage.secret.clone())];
    wanted.extend(webhook.targets.iter().map(|(id, _)| (id.kind.flag().name, id.name.clone())));
    wanted.extend(storage.dns_names.iter().map(|name| (flags::DNS_NAME.name, name.clone())));
    let (keys, usual) = (storage.keys.clone(), KeyNames::default());
    let names = [
        (flags::CERT_NAME.name, keys.cert, usual.cert),
        (flags::KEY_NAME.name, keys.key, usual.key),
        (flags::CA_NAME.name, keys.ca, usual.ca),
    ];
    wanted.extend(names.into_iter().filter(|(_, name, usual)| name != usual).map(|(flag, name, _)| (flag, name)));
    let switches = [(flags::CLIENT_AUTH.name, storage.client_auth), (flags::ADOPT.name, storage.adopt)];
    wanted.extend(
        switches.into_iter().filter(|(flag, on)| *on && !present.contains(flag)).map(|(flag, _)| (flag, "true".into())),
    );
    if storage.may_restart && !present.contains(flags::RESTART_AFTER.name) {
        wanted.push((flags::RESTART_AFTER.name, flags::USUAL_RESTART_AFTER.default_value().to_text()));
    }
    wanted.retain(|(flag, value)| !present.text(flag).is_some_and(|list| list.split(',').any(|item| item == value)));
    wanted
}

/// Gives the webhook's container the Secret, without making it wait for one. Returns the volume for the sidecar.
fn mount_secret(spec: &mut Value, workload: &Workload, storage: &Storage, notes: &mut Notes) -> String {
    let source = json!({"secretName": storage.secret, "optional": true});
    for volume in spec.each_mut("/volumes") {
        if volume["secret"]["secretName"] == storage.secret {
            volume["secret"]["optional"] = true.into();
        }
        for part in volume.each_mut("/projected/sources").filter(|part| part["secret"]["name"] == storage.secret) {
            part["secret"]["optional"] = true.into();
        }
    }
    let is_webhook = |container: &Value| container["name"].text() == workload.container;
    let container = spec["containers"].items().iter().find(|it| is_webhook(it)).cloned().unwrap_or_default();
    let mut mounts = tls_files::mounts(spec, &container);
    mounts.retain(|mount| mount.secret == storage.secret);
    if mounts.iter().any(|mount| mount.frozen) {
        let name = &workload.container;
        notes.warnings.push(format!(
            "container {name} mounts the certificate by subPath and will never get a new one: mount the directory"
        ));
    }
    let Some(mount) = mounts.first() else {
        let name = add_volume(spec, "certkeel-tls", "secret", source);
        for container in spec.each_mut("/containers").filter(|it| is_webhook(it)) {
            let mounts = container.at("volumeMounts").list();
            mounts.retain(|mount| mount["mountPath"].text().trim_end_matches('/') != storage.directory);
            mounts.push(json!({"name": name, "mountPath": storage.directory, "readOnly": true}));
        }
        return name;
    };
    // The sidecar needs the files under their keys' names, and readable by its own user.
    let volume =
        spec["volumes"].items().iter().find(|volume| volume["name"] == mount.volume).map(|volume| &volume["secret"]);
    let readable =
        volume.is_some_and(|it| it.is_object() && it["defaultMode"].as_u64().is_none_or(|mode| mode & 0o4 != 0));
    if readable && mount.items.is_empty() {
        mount.volume.clone()
    } else {
        add_volume(spec, "certkeel-tls", "secret", source)
    }
}

fn add_volume(spec: &mut Value, name: &str, kind: &str, source: Value) -> String {
    let (volumes, mut name) = (spec.at("volumes").list(), name.to_owned());
    while volumes.iter().any(|volume| volume["name"] == name) {
        name += "-2";
    }
    volumes.push(json!({"name": name, kind: source}));
    name
}

/// What the kubelet mounts by default, for a Pod that has opted out of that.
fn token_sources() -> Value {
    json!({"sources": [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]})
}

fn free_port(spec: &Value, serving: u16) -> u16 {
    let taken = pod::numbers_in(spec);
    let usual = flags::HEALTH_ADDR.default_value().port();
    (usual..=u16::MAX).find(|port| !taken.contains(port) && *port != serving).unwrap_or(usual)
}
