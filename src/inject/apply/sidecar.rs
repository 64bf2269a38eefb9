//! The sidecar container.

use serde_json::{Value, json};

use super::{
    Notes, Options,
    files::Files,
    locate::Workload,
    manifests::Manifests,
    mesh,
    plan::Conversion,
    resources, switch,
    volumes::{self, free_name},
};
use crate::{
    Error,
    model::json::{Json, pod, pod::account_of, selects},
    pki::Fingerprint,
    settings::{Flags, flags},
};

/// Seconds that a stopping Pod goes on serving while the Service forgets it.
const STOP_DELAY: u64 = 3;
/// Above the ports that Kubernetes' own parts take, and below the node ports.
const HOST_PORTS: std::ops::Range<u16> = 11_000..20_000;

/// The flags of the sidecar that an earlier run added.
pub fn present(spec: &Value, service: &str) -> Result<Option<Flags>, Error> {
    if spec["containers"]
        .items()
        .iter()
        .any(|container| pod::certkeel_flags(container, service).is_some())
    {
        return Err(Error::Local(format!(
            "the Pods of Service {service} run certkeel as a library, and need no sidecar"
        )));
    }
    Ok(spec["initContainers"]
        .items()
        .iter()
        .find_map(|container| pod::certkeel_flags(container, service)))
}

pub fn secret_of(present: &Flags) -> String {
    let usual = || {
        format!(
            "{}-tls",
            present.text(flags::SERVICE.name).unwrap_or_default()
        )
    };
    present
        .text(flags::SECRET.name)
        .map_or_else(usual, String::from)
}

/// The sidecar of that Service in a workload.
pub fn find_mut<'a>(workload: &'a mut Value, service: &str) -> Option<&'a mut Value> {
    let pointer = format!("{}/spec/initContainers", pod::template_pointer(workload)?);
    workload
        .each_mut(&pointer)
        .find(|container| pod::certkeel_flags(container, service).is_some())
}

pub fn add(
    manifests: &mut Manifests<'_>,
    conversion: &Conversion,
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    for workload in &conversion.source.webhook.workloads {
        let service = conversion.spec.owner.name();
        if find_mut(&mut manifests[workload.index], service).is_none() {
            insert(manifests, workload, conversion, options, notes)?;
        } else if let Some(flag) = flags::of_the_pod().find(|flag| {
            options.run.contains(flag)
                && options.run.text(flag)
                    != conversion
                        .source
                        .present
                        .as_ref()
                        .and_then(|it| it.text(flag))
        }) {
            return Err(Error::Settings(format!(
                "--{flag} cannot change a sidecar that is there: run inject on the original manifests"
            )));
        }
        if let Some(sidecar) = find_mut(&mut manifests[workload.index], service) {
            sidecar["image"] = options.image.as_str().into();
            let mut wanted = conversion.flags.clone();
            wanted.retain(|flag, _| flags::of_the_pod().all(|own| own != flag));
            if !wanted.contains(flags::ADOPT.name) {
                switch::drop_flags(sidecar, |flag| flag == flags::ADOPT.name);
            }
            set_flags(sidecar, service, &wanted);
            resources::set_given(sidecar, options)?;
        }
        // The handler came with Kubernetes 1.30, as the policy did.
        if let Some(spec) = workload.spec_mut(manifests).filter(|_| !options.no_policy) {
            delay_stop(spec, &workload.container);
        }
    }
    Ok(())
}

/// Only what differs, so that a second run changes nothing.
pub fn set_flags(sidecar: &mut Value, service: &str, wanted: &Flags) {
    let present = pod::certkeel_flags(sidecar, service).unwrap_or_default();
    for (flag, text) in wanted
        .iter()
        .filter(|(flag, text)| present.text(flag) != Some(text))
    {
        switch::drop_flags(sidecar, |other| other == flag);
        let as_arg = |item: &str| {
            json!(if item == "true" && flags::is_switch(flag) {
                format!("--{flag}")
            } else {
                format!("--{flag}={item}")
            })
        };
        sidecar
            .at("args")
            .list()
            .extend(text.split(',').map(as_arg));
    }
}

fn insert(
    manifests: &mut Manifests<'_>,
    workload: &Workload,
    conversion: &Conversion,
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let (template, own) = (workload.pod(manifests).clone(), &conversion.spec);
    let object = |kind: &str, name: &str| {
        manifests
            .find(kind, &own.namespace, name)
            .map_or(&Value::Null, |index| &manifests[index])
    };
    let position = mesh::position(
        &template,
        object("Namespace", &own.namespace),
        &own.secret,
        notes,
    );
    let automount = [
        &template["spec"],
        object("ServiceAccount", account_of(&template)),
    ]
    .map(|it| it["automountServiceAccountToken"].as_bool());
    let is_other = |service: &Value| {
        own.services().all(|name| name != service.name()) && selects(service, &template)
    };
    let other_service = manifests
        .of_kind("Service", &own.namespace)
        .find(|(_, it)| is_other(it))
        .map(|(_, it)| it.name().to_owned());
    let amounts = resources::usual_for(manifests, &own.namespace, &template["spec"]);
    let health = health_port(manifests, workload, conversion, options)?;

    let mut args = vec![
        "run".to_owned(),
        format!("--service={}", own.owner.name()),
        format!("--health-addr=:{health}"),
    ];
    args.extend(
        [
            flags::DELIVERY.name,
            flags::LISTEN.name,
            flags::FORWARD.name,
        ]
        .iter()
        .filter_map(|flag| Some(format!("--{flag}={}", options.run.text(flag)?))),
    );
    let mut ports = Vec::new();
    match flags::LISTEN
        .read(&options.run)?
        .filter(|_| conversion.files == Files::Front)
    {
        Some(address) => {
            ports.push(json!({"containerPort": address.port()}));
            conversion
                .source
                .webhook
                .send_calls_to(manifests, address.port());
        }
        None => args.push(format!("--verify-port={}", workload.port)),
    }
    let Some(spec) = workload.spec_mut(manifests) else {
        return Ok(());
    };
    let mut mounts = Vec::from_iter(volumes::deliver(
        spec,
        &workload.container,
        conversion,
        notes,
    ));
    if !mounts.is_empty() {
        args.push(format!("--cert-dir={}", volumes::DIRECTORY));
    }
    if automount.into_iter().flatten().next() == Some(false) {
        mounts.push(volumes::token(spec));
    }
    let name = free_name("certkeel", pod::containers(spec));
    ports.insert(0, json!({"name": name, "containerPort": health}));
    let mut sidecar = container(&name, health, spec["securityContext"]["runAsUser"].as_u64());
    for (key, value) in [
        ("args", json!(args)),
        ("ports", json!(ports)),
        ("resources", amounts),
        ("volumeMounts", json!(mounts)),
    ] {
        sidecar[key] = value;
    }
    if let Some(other) = other_service {
        sidecar.take_out("", "readinessProbe");
        notes.found(format!(
            "the Pods also back Service {other}, so the sidecar has no readiness probe"
        ));
    }
    spec.at("initContainers").list().insert(position, sidecar);
    Ok(())
}

fn container(name: &str, health: u16, pod_user: Option<u64>) -> Value {
    let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let probe = |path: &str| json!({"path": path, "port": health});
    json!({
        "name": name,
        "image": "",
        "restartPolicy": "Always",
        "args": [],
        "env": [field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace")],
        "startupProbe": {"httpGet": probe("/startupz"), "periodSeconds": 1, "failureThreshold": 1_000_000},
        "livenessProbe": {"httpGet": probe("/livez"), "periodSeconds": 20, "timeoutSeconds": 5},
        "readinessProbe": {"httpGet": probe("/readyz"), "periodSeconds": 5, "timeoutSeconds": 5},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": pod_user.filter(|user| *user != 0).unwrap_or(65532),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// On the host's network, webhooks that are converted apart must not meet on one port. So it follows from the name.
fn health_port(
    manifests: &Manifests<'_>,
    workload: &Workload,
    conversion: &Conversion,
    options: &Options,
) -> Result<u16, Error> {
    let usual = flags::HEALTH_ADDR.read(&options.run)?;
    if options.run.contains(flags::HEALTH_ADDR.name) {
        if !usual.ip().is_unspecified() || usual.port() == 0 || usual.port() == workload.port {
            return Err(Error::flag(
                flags::HEALTH_ADDR.name,
                &usual.to_string(),
                "the kubelet must reach it: use a free port, as in :9797",
            ));
        }
        return Ok(usual.port());
    }
    let spec = &workload.pod(manifests)["spec"];
    let (mut first, mut taken) = (usual.port(), pod::numbers_in(spec));
    if spec["hostNetwork"] == true {
        let digest = Fingerprint::of(conversion.spec.host().as_bytes()).short();
        first = HOST_PORTS.start
            + u16::from_str_radix(&digest[..4], 16).unwrap_or(0)
                % (HOST_PORTS.end - HOST_PORTS.start);
        let on_host = manifests
            .all()
            .filter_map(|(_, it)| pod::template(it))
            .filter(|it| it["spec"]["hostNetwork"] == true);
        taken.extend(on_host.flat_map(|template| pod::numbers_in(&template["spec"])));
    }
    Ok((first..=u16::MAX)
        .find(|port| !taken.contains(port) && *port != workload.port)
        .unwrap_or(first))
}

fn delay_stop(spec: &mut Value, name: &str) {
    let mut containers = spec.each_mut("/containers");
    let Some(container) =
        containers.find(|it| it["name"] == name && it["lifecycle"]["preStop"].is_null())
    else {
        return;
    };
    *container.at("lifecycle").at("preStop") = json!({"sleep": {"seconds": STOP_DELAY}});
    // The delay counts against this period, and must be shorter.
    if let Some(grace) = spec["terminationGracePeriodSeconds"].as_u64() {
        spec["terminationGracePeriodSeconds"] = (grace.max(1).saturating_add(STOP_DELAY)).into();
    }
}
