//! Makes the edits that switch a known program's rotator off.

use serde_json::{Value, json};

use super::{
    Notes, Program,
    issuers::remove_workload,
    manifests::Manifests,
    notes::When,
    plan::Conversion,
    programs::{self, Edit, Helper},
    yaml,
};
use crate::model::json::{Json, pod, tls_files};

pub fn switch_off(
    manifests: &mut Manifests<'_>,
    conversion: &Conversion,
    program: &Program,
    notes: &mut Notes,
) {
    let webhook = &conversion.source.webhook;
    let image =
        programs::repository(webhook.workloads[0].container(manifests)["image"].text()).to_owned();
    let mut users = Vec::new();
    for (index, template, container) in manifests.containers(&webhook.namespace) {
        let serves = webhook
            .workloads
            .iter()
            .any(|it| it.index == index && container["name"] == it.container);
        let mounts = tls_files::mounts(&manifests.template(index)["spec"], container);
        let mount = mounts
            .into_iter()
            .find(|mount| mount.secret == conversion.secret);
        if serves || mount.is_some() && programs::repository(container["image"].text()) == image {
            users.push((index, template, container["name"].clone(), mount));
        }
    }
    for (index, template, name, mount) in users {
        for edit in program.edits {
            if let Edit::Disable(section) = edit {
                disable(manifests, index, &webhook.namespace, section, notes);
            } else if let Some(spec) = manifests[index].pointer_mut(&format!("{template}/spec")) {
                edit_pod(spec, &name, mount.as_ref(), edit, notes);
            }
        }
    }
    if let Some(helper) = &program.helper {
        stop_helper(manifests, &webhook.namespace, helper, notes);
    }
}

/// Replaces any earlier value, in either form.
pub fn set_flag(container: &mut Value, flag: &str, notes: &mut Notes) {
    let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
    if pod::flags(container).text(name.trim_start_matches('-')) == Some(value) {
        return;
    }
    if pod::words(container)
        .next()
        .is_some_and(|first| first.ends_with("sh"))
    {
        notes.refuse(format!(
            "container {} starts through a shell: add {flag} there",
            container["name"].text()
        ));
        return;
    }
    if matches!(value, "true" | "false") {
        // The word after a switch is not its value.
        let is_it = |word: &Value| {
            word.text()
                .split('=')
                .next()
                .map(|it| it.trim_start_matches('-'))
                == Some(&name[2..])
        };
        for words in ["command", "args"] {
            container
                .get_mut(words)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|words| words.retain(|word| !is_it(word)));
        }
    } else {
        drop_flags(container, |other| other == &name[2..]);
    }
    container.at("args").list().push(flag.into());
}

/// `is_unwanted` gets each flag's name. A value in the next word goes too.
pub fn drop_flags(container: &mut Value, is_unwanted: impl Fn(&str) -> bool) {
    for key in ["command", "args"] {
        let Some(words) = container.get_mut(key).and_then(Value::as_array_mut) else {
            continue;
        };
        let mut value_follows = false;
        words.retain(|word| {
            let Some(flag) = word.text().strip_prefix('-') else {
                return !std::mem::take(&mut value_follows);
            };
            let goes = is_unwanted(
                flag.trim_start_matches('-')
                    .split('=')
                    .next()
                    .unwrap_or_default(),
            );
            value_follows = goes && !flag.contains('=');
            !goes
        });
    }
}

/// The `enable` of that section in a configuration file that the workload mounts.
pub fn is_disabled(
    manifests: &Manifests<'_>,
    workload: usize,
    namespace: &str,
    section: &str,
) -> bool {
    configurations(manifests, workload, namespace)
        .iter()
        .any(|(.., content)| content[section]["enable"] == false)
}

fn edit_pod(
    spec: &mut Value,
    name: &Value,
    mount: Option<&tls_files::Mount>,
    edit: &Edit,
    notes: &mut Notes,
) {
    let before = spec.clone();
    let Some(container) = spec
        .each_mut("/containers")
        .find(|container| container["name"] == *name)
    else {
        return;
    };
    match (edit, mount) {
        (Edit::Flag(flag), _) => set_flag(container, flag, notes),
        (Edit::DropFlags(start), _) => drop_flags(container, |flag| {
            flag.starts_with(start.trim_start_matches('-'))
        }),
        (Edit::MountAlso(path), Some(mount))
            if !tls_files::mounts(&before, container)
                .iter()
                .any(|it| it.path == *path) =>
        {
            let mounts = container.at("volumeMounts").list();
            mounts.retain(|other| other["mountPath"].text().trim_end_matches('/') != *path);
            mounts.push(json!({"name": mount.volume, "mountPath": path, "readOnly": true}));
        }
        (
            Edit::Directory {
                variable,
                cert,
                key,
            },
            Some(mount),
        ) if container["env"]
            .items()
            .iter()
            .all(|it| it["name"] != *variable) =>
        {
            container
                .at("env")
                .list()
                .push(json!({"name": variable, "value": mount.path}));
            for volume in spec
                .each_mut("/volumes")
                .filter(|volume| volume["name"] == mount.volume)
            {
                *volume.at("secret").at("items") =
                    json!([{"key": "tls.crt", "path": cert}, {"key": "tls.key", "path": key}]);
            }
        }
        _ => {}
    }
}

fn disable(
    manifests: &mut Manifests<'_>,
    workload: usize,
    namespace: &str,
    section: &str,
    notes: &mut Notes,
) {
    let found = configurations(manifests, workload, namespace);
    if found.is_empty() {
        notes.refuse(format!(
            "its configuration is not in the input: add that ConfigMap, so that {section} can be switched off"
        ));
    }
    for (index, key, mut content) in found
        .into_iter()
        .filter(|(.., content)| content[section]["enable"] != false)
    {
        *content.at(section) = json!({"enable": false});
        manifests[index]["data"][key] = yaml::write(&content).into();
    }
}

/// The files of kind `Configuration` that the workload mounts, each with its ConfigMap and its key.
fn configurations(
    manifests: &Manifests<'_>,
    workload: usize,
    namespace: &str,
) -> Vec<(usize, String, Value)> {
    let mut found = Vec::new();
    for volume in manifests.template(workload)["spec"]["volumes"].items() {
        let Some(index) =
            manifests.find("ConfigMap", namespace, volume["configMap"]["name"].text())
        else {
            continue;
        };
        for (key, text) in manifests[index]["data"].as_object().into_iter().flatten() {
            let content = yaml::parse(text.text())
                .ok()
                .filter(|content| content.kind() == "Configuration");
            found.extend(content.map(|content| (index, key.clone(), content)));
        }
    }
    found
}

fn stop_helper(manifests: &mut Manifests<'_>, namespace: &str, helper: &Helper, notes: &mut Notes) {
    let (Helper::Remove(word) | Helper::Narrow { on: word, .. }) = helper;
    let found = manifests
        .containers(namespace)
        .find(|(.., container)| pod::words(container).any(|it| it == *word));
    let Some((index, template, container)) = found else {
        return;
    };
    let (name, release) = (
        container["name"].clone(),
        programs::release_of(container["image"].text()),
    );
    match helper {
        Helper::Remove(_) => remove_workload(manifests, index, namespace, When::First, notes),
        Helper::Narrow { flag, since, .. } if release.is_some_and(|release| release < *since) => {
            let [major, minor] = since;
            notes.refuse(format!(
                "{} would go on writing the bundle: upgrade it to {major}.{minor}, which has {flag}",
                name.text()
            ));
        }
        Helper::Narrow { flag, .. } => {
            let pointer = format!("{template}/spec/containers");
            for container in manifests[index]
                .each_mut(&pointer)
                .filter(|container| container["name"] == name)
            {
                set_flag(container, flag, notes);
            }
        }
    }
}
