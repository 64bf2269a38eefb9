//! Adds the sidecar to a webhook's workloads, or updates the one that an earlier run has added.

use serde_json::{Value, json};

use super::{health_port, mesh, resources, volumes};
use crate::{
    error::Error,
    inject::{
        container_flags::{drop_flags, set_sidecar_flags},
        conversion::{CertAccess, ConversionPlan},
        manifests::Manifests,
        notes::Notes,
        options::Options,
        webhook::BackingWorkload,
    },
    model::json::{Json, pod, selects},
    settings::flags,
};

/// For how long a stopping Pod goes on serving, while it is taken out of the Service's endpoints.
const STOP_DELAY_SECONDS: u64 = 3;
/// The sidecar's user, unless the Pod names one other than root.
const NONROOT_USER: u64 = 65532;

/// Gives each of the webhook's workloads a sidecar with the planned flags.
pub fn add_or_update(
    manifests: &mut Manifests<'_>,
    plan: &ConversionPlan,
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    for workload in &plan.setup.webhook.workloads {
        if find_mut(&mut manifests[workload.index], plan.service()).is_some() {
            check_pod_flags_are_unchanged(plan, options)?;
        } else {
            insert(manifests, workload, plan, options, notes)?;
        }
        if let Some(sidecar) = find_mut(&mut manifests[workload.index], plan.service()) {
            update(sidecar, plan, options)?;
        }
        // The `sleep` handler needs Kubernetes 1.30, as the policy does.
        if !options.no_policy
            && let Some(pod_spec) = workload.pod_spec_mut(manifests)
        {
            add_stop_delay(pod_spec, &workload.container_name);
        }
    }
    Ok(())
}

/// Returns the workload's sidecar for this Service.
pub fn find_mut<'a>(workload: &'a mut Value, service: &str) -> Option<&'a mut Value> {
    let pointer = format!("{}/spec/initContainers", pod::template_pointer(workload)?);
    workload
        .each_mut(&pointer)
        .find(|container| pod::certkeel_flags(container, service).is_some())
}

/// Some flags decide on the Pod's ports and volumes, which only `insert` sets up.
fn check_pod_flags_are_unchanged(plan: &ConversionPlan, options: &Options) -> Result<(), Error> {
    let sidecar_flags = plan.setup.sidecar_flags.as_ref();
    for flag in flags::of_the_pod() {
        let current = sidecar_flags.and_then(|sidecar_flags| sidecar_flags.text(flag));
        if options.run.contains(flag) && options.run.text(flag) != current {
            return Err(Error::Settings(format!(
                "--{flag} cannot change a sidecar that is there: run inject on the original manifests"
            )));
        }
    }
    Ok(())
}

/// Sets what a later run may change: the image, the resources and the flags of the plan.
fn update(sidecar: &mut Value, plan: &ConversionPlan, options: &Options) -> Result<(), Error> {
    sidecar["image"] = options.image.as_str().into();
    let mut wanted = plan.flags.clone();
    wanted.retain(|flag, _| flags::of_the_pod().all(|pod_flag| pod_flag != flag));
    if !wanted.contains(flags::ADOPT.name) {
        drop_flags(sidecar, |flag| flag == flags::ADOPT.name);
    }
    set_sidecar_flags(sidecar, plan.service(), &wanted);
    resources::set_given(sidecar, options)
}

/// Adds a sidecar with its ports and volumes, and leaves the rest to `update`.
fn insert(
    manifests: &mut Manifests<'_>,
    workload: &BackingWorkload,
    plan: &ConversionPlan,
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    let namespace = &plan.spec.namespace;
    let template = workload.template(manifests);
    let namespace_object = manifests.get_or_null("Namespace", namespace, namespace);
    let position = mesh::sidecar_position(template, namespace_object, &plan.spec.secret, notes);
    let needs_token = opts_out_of_token(manifests, namespace, template);
    let other_service = find_other_service(manifests, plan, template);
    let resources = resources::defaults(manifests, namespace, &template["spec"]);
    let health_port = health_port::choose(manifests, workload, plan, options)?;
    let front_port = front_port(plan, options)?;

    if let Some(port) = front_port {
        plan.setup.webhook.set_target_port(manifests, port);
    }
    let Some(pod_spec) = workload.pod_spec_mut(manifests) else {
        return Ok(());
    };
    let name = volumes::unused_name("certkeel", pod::containers(pod_spec));
    let mut args = first_args(plan, health_port, options);
    let mut ports = vec![json!({"name": name, "containerPort": health_port})];
    match front_port {
        Some(port) => ports.push(json!({"containerPort": port})),
        None => args.push(format!("--verify-port={}", workload.port)),
    }
    let mut mounts = Vec::new();
    if let Some(mount) = volumes::mount_certificate(pod_spec, &workload.container_name, plan, notes)
    {
        mounts.push(mount);
        args.push(format!("--cert-dir={}", volumes::SIDECAR_DIRECTORY));
    }
    if needs_token {
        mounts.push(volumes::add_token_volume(pod_spec));
    }

    let mut sidecar = base_container(&name, health_port, pod_spec);
    sidecar["args"] = json!(args);
    sidecar["ports"] = json!(ports);
    sidecar["resources"] = resources;
    sidecar["volumeMounts"] = json!(mounts);
    // An unready sidecar would take the Pod out of the other Service too.
    if let Some(service) = other_service {
        sidecar.take_out("", "readinessProbe");
        notes.found(format!(
            "the Pods also back Service {service}, so the sidecar has no readiness probe"
        ));
    }
    pod_spec
        .at("initContainers")
        .list()
        .insert(position, sidecar);
    Ok(())
}

/// Whether the kubelet mounts no service account token. The Pod's setting overrides the account's.
fn opts_out_of_token(manifests: &Manifests<'_>, namespace: &str, template: &Value) -> bool {
    let account = manifests.get_or_null("ServiceAccount", namespace, pod::account_of(template));
    let pod_setting = template["spec"]["automountServiceAccountToken"].as_bool();
    let account_setting = account["automountServiceAccountToken"].as_bool();
    pod_setting.or(account_setting) == Some(false)
}

/// Returns the name of a Service that selects the Pods and is not the webhook's.
fn find_other_service(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    template: &Value,
) -> Option<String> {
    manifests
        .of_kind("Service", &plan.spec.namespace)
        .map(|(_, service)| service)
        .filter(|service| plan.spec.services().all(|name| name != service.name()))
        .find(|service| selects(service, template))
        .map(|service| service.name().to_owned())
}

/// Returns the port on which the sidecar terminates TLS, if it does.
fn front_port(plan: &ConversionPlan, options: &Options) -> Result<Option<u16>, Error> {
    match flags::LISTEN.read(&options.run)? {
        Some(address) if plan.cert_access == CertAccess::Front => Ok(Some(address.port())),
        _ => Ok(None),
    }
}

fn first_args(plan: &ConversionPlan, health_port: u16, options: &Options) -> Vec<String> {
    let mut args = vec![
        "run".to_owned(),
        format!("--service={}", plan.service()),
        format!("--health-addr=:{health_port}"),
    ];
    for flag in [
        flags::DELIVERY.name,
        flags::LISTEN.name,
        flags::FORWARD.name,
    ] {
        if let Some(text) = options.run.text(flag) {
            args.push(format!("--{flag}={text}"));
        }
    }
    args
}

/// The empty `image` and `args` are filled in later, and fix the order of the printed fields.
fn base_container(name: &str, health_port: u16, pod_spec: &Value) -> Value {
    let user = match pod_spec["securityContext"]["runAsUser"].as_u64() {
        None | Some(0) => NONROOT_USER,
        Some(pod_user) => pod_user,
    };
    let http_get = |path: &str| json!({"path": path, "port": health_port});
    json!({
        "name": name,
        "image": "",
        "restartPolicy": "Always",
        "args": [],
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
        ],
        // The threshold acts as a timeout, and a restart would not bring the certificate sooner.
        "startupProbe": {
            "httpGet": http_get("/startupz"),
            "periodSeconds": 1,
            "failureThreshold": 1_000_000,
        },
        "livenessProbe": {"httpGet": http_get("/livez"), "periodSeconds": 20, "timeoutSeconds": 5},
        "readinessProbe": {"httpGet": http_get("/readyz"), "periodSeconds": 5, "timeoutSeconds": 5},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "runAsUser": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// Gives the container a `preStop` delay, unless it has a `preStop` handler already.
fn add_stop_delay(pod_spec: &mut Value, container_name: &str) {
    let needs_delay = |container: &Value| {
        container["name"] == container_name && container["lifecycle"]["preStop"].is_null()
    };
    let Some(container) = pod_spec
        .each_mut("/containers")
        .find(|container| needs_delay(container))
    else {
        return;
    };
    *container.at("lifecycle").at("preStop") = json!({"sleep": {"seconds": STOP_DELAY_SECONDS}});
    // The delay counts against the grace period, and must be shorter than it.
    if let Some(grace_period) = pod_spec["terminationGracePeriodSeconds"].as_u64() {
        let extended = grace_period.max(1).saturating_add(STOP_DELAY_SECONDS);
        pod_spec["terminationGracePeriodSeconds"] = extended.into();
    }
}
