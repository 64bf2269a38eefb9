//! Takes an object out of the manifests, with what only it has used.

use serde_json::Value;

use crate::{
    inject::{
        Notes,
        manifests::Manifests,
        notes::When,
        rights::{is_account, is_binding},
    },
    model::json::{Json, matches, pod, pod::account_of},
};

/// Also notes the command that deletes it from a cluster.
pub fn remove(
    manifests: &mut Manifests<'_>,
    index: usize,
    namespace: &str,
    when: When,
    notes: &mut Notes,
) -> Value {
    let object = manifests.remove(index);
    let group = object["apiVersion"]
        .text()
        .split_once('/')
        .map(|(group, _)| format!(".{group}"))
        .unwrap_or_default();
    let is_cluster_wide =
        object.kind().starts_with("Cluster") || object.kind().starts_with("ValidatingAdmission");
    let home = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or(namespace);
    let resource = object.kind().to_lowercase() + &group;
    notes.leftover(
        when,
        &resource,
        object.name(),
        (!is_cluster_wide).then_some(home),
    );
    object
}

/// With its network policies, its service account and that one's roles.
pub fn remove_workload(
    manifests: &mut Manifests<'_>,
    index: usize,
    namespace: &str,
    when: When,
    notes: &mut Notes,
) {
    let gone = manifests.template(index).clone();
    remove(manifests, index, namespace, when, notes);
    let remaining: Vec<Value> = manifests
        .within(namespace)
        .filter_map(|(_, it)| pod::template(it))
        .cloned()
        .collect();
    let selects = |policy: &Value, pod: &Value| {
        matches(&policy["spec"]["podSelector"], &pod["metadata"]["labels"])
    };
    let is_orphan = |policy: &Value| {
        selects(policy, &gone) && !remaining.iter().any(|pod| selects(policy, pod))
    };
    let policies = manifests
        .of_kind("NetworkPolicy", namespace)
        .filter(|(_, policy)| is_orphan(policy));
    for index in policies.map(|(index, _)| index).collect::<Vec<_>>() {
        remove(manifests, index, namespace, When::AfterRollout, notes);
    }
    let account = account_of(&gone);
    if account != "default"
        && remaining.iter().all(|pod| account_of(pod) != account)
        && let Some(index) = manifests.find("ServiceAccount", namespace, account)
    {
        remove(manifests, index, namespace, When::AfterRollout, notes);
        unbind(manifests, account, namespace, notes);
    }
}

fn unbind(manifests: &mut Manifests<'_>, account: &str, namespace: &str, notes: &mut Notes) {
    let is_it = |subject: &Value| is_account(subject, account, namespace);
    let bindings = manifests
        .all()
        .filter(|(_, it)| is_binding(it) && it["subjects"].items().iter().any(is_it));
    for index in bindings.map(|(index, _)| index).collect::<Vec<_>>() {
        let subjects = manifests[index].at("subjects").list();
        subjects.retain(|subject| !is_it(subject));
        if !subjects.is_empty() {
            continue;
        }
        let binding = remove(manifests, index, namespace, When::AfterRollout, notes);
        let (kind, name) = (
            binding["roleRef"]["kind"].text(),
            binding["roleRef"]["name"].text(),
        );
        let is_shared = manifests.all().any(|(_, it)| {
            is_binding(it) && it["roleRef"]["kind"] == kind && it["roleRef"]["name"] == name
        });
        let home = binding["metadata"]["namespace"]
            .as_str()
            .unwrap_or(namespace);
        if !is_shared && let Some(role) = manifests.find(kind, home, name) {
            remove(manifests, role, namespace, When::AfterRollout, notes);
        }
    }
}
