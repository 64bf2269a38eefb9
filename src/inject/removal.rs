//! Removes an object from the manifests, together with what only that object has used.

use serde_json::Value;

use super::{
    manifests::{Manifests, namespace_or},
    notes::{DeleteWhen, Notes},
    permissions::{find_role, is_account, is_binding},
};
use crate::model::json::{Json, matches, pod};

/// Removes an object and returns it. Also notes the command that deletes it from a cluster.
pub fn remove_object(
    manifests: &mut Manifests<'_>,
    index: usize,
    namespace: &str,
    when: DeleteWhen,
    notes: &mut Notes,
) -> Value {
    let object = manifests.remove(index);
    let kind = object.kind();
    let resource = match object["apiVersion"].text().split_once('/') {
        Some((group, _)) => format!("{}.{group}", kind.to_lowercase()),
        None => kind.to_lowercase(),
    };
    let is_cluster_wide = kind.starts_with("Cluster") || kind.starts_with("ValidatingAdmission");
    let namespace = if is_cluster_wide {
        None
    } else {
        Some(namespace_or(&object, namespace))
    };
    notes.advise_delete(when, &resource, object.name(), namespace);
    object
}

/// Removes a workload, and the NetworkPolicies, service account and RBAC that no other one uses.
pub fn remove_workload(
    manifests: &mut Manifests<'_>,
    index: usize,
    namespace: &str,
    when: DeleteWhen,
    notes: &mut Notes,
) {
    let removed_template = manifests.template(index).clone();
    remove_object(manifests, index, namespace, when, notes);
    let other_templates: Vec<Value> = manifests
        .in_namespace(namespace)
        .filter_map(|(_, object)| pod::template(object))
        .cloned()
        .collect();

    let is_unused = |policy: &Value| {
        let selects = |template: &Value| {
            matches(
                &policy["spec"]["podSelector"],
                &template["metadata"]["labels"],
            )
        };
        selects(&removed_template) && !other_templates.iter().any(selects)
    };
    let unused_policies: Vec<usize> = manifests
        .of_kind("NetworkPolicy", namespace)
        .filter(|(_, policy)| is_unused(policy))
        .map(|(index, _)| index)
        .collect();
    for index in unused_policies {
        remove_object(manifests, index, namespace, DeleteWhen::AfterRollout, notes);
    }

    let account = pod::account_of(&removed_template);
    let is_shared = other_templates
        .iter()
        .any(|template| pod::account_of(template) == account);
    if account != "default"
        && !is_shared
        && let Some(index) = manifests.find("ServiceAccount", namespace, account)
    {
        remove_object(manifests, index, namespace, DeleteWhen::AfterRollout, notes);
        unbind_account(manifests, account, namespace, notes);
    }
}

/// Takes the account out of every binding, and removes the bindings that have no subject left.
fn unbind_account(
    manifests: &mut Manifests<'_>,
    account: &str,
    namespace: &str,
    notes: &mut Notes,
) {
    let is_this_account = |subject: &Value| is_account(subject, account, namespace);
    let bindings: Vec<usize> = manifests
        .all()
        .filter(|(_, object)| is_binding(object))
        .filter(|(_, binding)| binding["subjects"].items().iter().any(is_this_account))
        .map(|(index, _)| index)
        .collect();
    for index in bindings {
        let subjects = manifests[index].at("subjects").list();
        subjects.retain(|subject| !is_this_account(subject));
        if subjects.is_empty() {
            remove_binding(manifests, index, namespace, notes);
        }
    }
}

/// Removes a binding, and its role unless another binding refers to that.
fn remove_binding(manifests: &mut Manifests<'_>, index: usize, namespace: &str, notes: &mut Notes) {
    let binding = remove_object(manifests, index, namespace, DeleteWhen::AfterRollout, notes);
    let role_ref = &binding["roleRef"];
    let is_still_bound = manifests.all().any(|(_, other)| {
        is_binding(other)
            && other["roleRef"]["kind"] == role_ref["kind"].text()
            && other["roleRef"]["name"] == role_ref["name"].text()
    });
    if !is_still_bound && let Some(role) = find_role(manifests, &binding, namespace) {
        remove_object(manifests, role, namespace, DeleteWhen::AfterRollout, notes);
    }
}
