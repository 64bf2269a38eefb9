//! Switches off a known program's own rotator, with the edits that `programs.rs` lists for it.

use serde_json::{Value, json};

use crate::{
    inject::{
        config_file::ConfigFile,
        container_flags::{drop_flags, set_flag},
        conversion::ConversionPlan,
        manifests::Manifests,
        notes::{DeleteWhen, Notes},
        programs::{ExternalRotator, Program, ProgramEdit, image_repository, image_version},
        removal::remove_workload,
        yaml,
    },
    model::json::{
        Json, pod,
        tls_files::{self, Mount},
    },
};

use super::volumes::replace_mount;

/// Makes the program's edits in each of its containers, and stops a rotator that runs elsewhere.
pub fn switch_off_rotator(
    manifests: &mut Manifests<'_>,
    plan: &ConversionPlan,
    program: &Program,
    notes: &mut Notes,
) {
    let namespace = &plan.setup.webhook.namespace;
    for container in program_containers(manifests, plan) {
        let spec_pointer = format!("{}/spec", container.template_pointer);
        for edit in program.edits {
            let index = container.workload_index;
            if let ProgramEdit::DisableSection(section) = edit {
                disable_section(manifests, index, namespace, section, notes);
            } else if let Some(pod_spec) = manifests[index].pointer_mut(&spec_pointer) {
                edit_pod(pod_spec, &container, edit, notes);
            }
        }
    }
    if let Some(rotator) = &program.external_rotator {
        stop_external_rotator(manifests, namespace, rotator, notes);
    }
}

/// A container that runs the program.
struct ProgramContainer {
    workload_index: usize,
    template_pointer: &'static str,
    name: Value,
    /// Where it mounts certkeel's Secret.
    mount: Option<Mount>,
}

/// Returns the webhook's containers, and others that have the same image and mount the Secret.
fn program_containers(manifests: &Manifests<'_>, plan: &ConversionPlan) -> Vec<ProgramContainer> {
    let webhook = &plan.setup.webhook;
    let webhook_container = webhook.first_workload().container(manifests);
    let repository = image_repository(webhook_container["image"].text());

    let mut containers = Vec::new();
    for candidate in manifests.containers(&webhook.namespace) {
        let name = &candidate.container["name"];
        let serves_webhook = webhook.workloads.iter().any(|workload| {
            workload.index == candidate.workload_index && *name == workload.container_name
        });
        let has_same_image = image_repository(candidate.container["image"].text()) == repository;
        let mounts = tls_files::mounts(candidate.pod_spec, candidate.container);
        let mount = mounts.into_iter().find(|mount| mount.secret == plan.secret);
        if serves_webhook || (has_same_image && mount.is_some()) {
            containers.push(ProgramContainer {
                workload_index: candidate.workload_index,
                template_pointer: candidate.template_pointer,
                name: name.clone(),
                mount,
            });
        }
    }
    containers
}

fn edit_pod(
    pod_spec: &mut Value,
    target: &ProgramContainer,
    edit: &ProgramEdit,
    notes: &mut Notes,
) {
    let unedited_spec = pod_spec.clone();
    let mut containers = pod_spec.each_mut("/containers");
    let Some(container) = containers.find(|container| container["name"] == target.name) else {
        return;
    };
    match (edit, &target.mount) {
        (ProgramEdit::SetFlag(flag), _) => set_flag(container, flag, notes),
        (ProgramEdit::DropFlags(prefix), _) => {
            let prefix = prefix.trim_start_matches('-');
            drop_flags(container, |flag| flag.starts_with(prefix));
        }
        (ProgramEdit::DropVariables(prefix), _) => {
            if let Some(variables) = container.get_mut("env").and_then(Value::as_array_mut) {
                variables.retain(|variable| !variable["name"].text().starts_with(prefix));
            }
        }
        (ProgramEdit::MountAlso(path), Some(mount)) => {
            let secret_mounts = tls_files::mounts(&unedited_spec, container);
            if secret_mounts.iter().all(|other| other.path != *path) {
                replace_mount(container, &mount.volume, path);
            }
        }
        (
            ProgramEdit::SetDirectoryVariable {
                variable,
                cert,
                key,
            },
            Some(mount),
        ) => {
            let env = container.at("env").list();
            if env.iter().all(|other| other["name"] != *variable) {
                env.push(json!({"name": variable, "value": mount.path}));
                set_file_names(pod_spec, &mount.volume, cert, key);
            }
        }
        _ => {}
    }
}

/// Makes a Secret volume show the pair under these file names.
fn set_file_names(pod_spec: &mut Value, volume_name: &str, cert: &str, key: &str) {
    for volume in pod_spec.each_mut("/volumes") {
        if volume["name"] == volume_name {
            *volume.at("secret").at("items") =
                json!([{"key": "tls.crt", "path": cert}, {"key": "tls.key", "path": key}]);
        }
    }
}

fn disable_section(
    manifests: &mut Manifests<'_>,
    workload_index: usize,
    namespace: &str,
    section: &str,
    notes: &mut Notes,
) {
    let files = ConfigFile::mounted_by(manifests, workload_index, namespace);
    if files.is_empty() {
        notes.refuse(format!(
            "its configuration is not in the input: add that ConfigMap, so that {section} can be switched off"
        ));
    }
    for mut file in files {
        if !file.disables(section) {
            *file.content.at(section).at("enable") = false.into();
            manifests[file.config_map_index]["data"][file.key] = yaml::write(&file.content).into();
        }
    }
}

fn stop_external_rotator(
    manifests: &mut Manifests<'_>,
    namespace: &str,
    rotator: &ExternalRotator,
    notes: &mut Notes,
) {
    let (ExternalRotator::Remove { marker } | ExternalRotator::Narrow { marker, .. }) = rotator;
    let mut candidates = manifests.containers(namespace).into_iter();
    let has_marker = |container: &Value| pod::words(container).any(|word| word == *marker);
    let Some(found) = candidates.find(|candidate| has_marker(candidate.container)) else {
        return;
    };
    let index = found.workload_index;
    let ExternalRotator::Narrow { flag, since, .. } = rotator else {
        remove_workload(manifests, index, namespace, DeleteWhen::BeforeApply, notes);
        return;
    };

    let name = found.container["name"].clone();
    let version = image_version(found.container["image"].text());
    if version.is_some_and(|version| version < *since) {
        let [major, minor] = since;
        notes.refuse(format!(
            "{} would go on writing the bundle: upgrade it to {major}.{minor}, which has {flag}",
            name.text()
        ));
        return;
    }
    let containers_pointer = format!("{}/spec/containers", found.template_pointer);
    for container in manifests[index].each_mut(&containers_pointer) {
        if container["name"] == name {
            set_flag(container, flag, notes);
        }
    }
}
