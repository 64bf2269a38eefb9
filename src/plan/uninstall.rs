//! Decides what `certkeel uninstall` deletes, and which marks it removes from what stays.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use serde_json::{Map, Value, json};

use super::rotation::action::Write;
use crate::{
    model::{
        kind::{Kind, ObjectRef},
        labels::MANAGED_BY,
        lease::Lease,
        meta::{Meta, base64},
        pod::PodInfo,
        snapshot::{Ca, CaList, CaSecret, ManagedObject, Origin, Unwritable},
        view::View,
    },
    pki::{Key, Pair},
    settings::{WebhookSpec, flags},
};

/// The kinds that `inject` and the chart add, in the order of deletion. The admission policy
/// narrows what the roles grant, so it must outlast them.
const ACCESS_KINDS: [Kind; 6] = [
    Kind::of::<RoleBinding>(),
    Kind::of::<ClusterRoleBinding>().cluster_wide(),
    Kind::of::<Role>(),
    Kind::of::<ClusterRole>().cluster_wide(),
    Kind::of::<ValidatingAdmissionPolicyBinding>().cluster_wide(),
    Kind::of::<ValidatingAdmissionPolicy>().cluster_wide(),
];

/// Stores `ca` as the next CA. The leader then rotates to it in stages, as if it had created it.
pub fn offer_ca(ca_secret: &CaSecret, ca: &Pair) -> Write {
    let next = Ca::with_key(ca);
    Write::CaList {
        list: CaList {
            next: Some(next),
            ..ca_secret.list.clone()
        },
        answers_request: true,
    }
}

/// The patch that puts the CA's key in the serving Secret, where cert-controller keeps it.
pub fn ca_key_patch(key: &Key) -> Value {
    json!({"data": {"ca.key": base64(key.to_pem().as_bytes())}})
}

/// Whether the Pod may carry annotations about this webhook.
///
/// A Pod that has ended counts too. It keeps its annotations until it is deleted, which for an
/// evicted Pod can be never.
pub fn needs_unmarking(pod: &PodInfo, spec: &WebhookSpec) -> bool {
    pod.mounts(&spec.secret)
        || pod
            .reports
            .iter()
            .any(|report| report.secret == spec.secret)
}

/// Whether the serving Secret is this webhook's alone. If it is not, the Secrets, their Lease and
/// the Pods that mount them are left as they are.
///
/// The Secret's name may come from the Service's annotations or selector, which its editor chooses.
pub fn is_only_user_of_secret(view: &View, spec: &WebhookSpec) -> bool {
    if !view.consent_problems.is_empty() && !view.snapshot.serving.is_read() {
        return false;
    }
    let Some(secret) = view.secret(&ManagedObject::ServingSecret) else {
        return true;
    };
    let is_ours = |user: &str| spec.services().any(|service| service == user);
    match secret.made_for() {
        Some(service) => is_ours(service),
        None if !spec.runner.is_controller() => true,
        None => !secret.is_certified() && secret.listed_services().all(is_ours),
    }
}

/// The serving Secret stays unless certkeel created it and no Pod mounts it. It also stays if
/// another issuer has written it since, but not if it only `holds_copy` of that issuer's pair.
pub fn deletes_serving_secret(
    view: &View,
    spec: &WebhookSpec,
    pods: &[PodInfo],
    holds_copy: bool,
) -> bool {
    let is_mounted = pods
        .iter()
        .any(|pod| pod.mounts(&spec.secret) && !pod.ended);
    is_serving_secret_ours(view, holds_copy)
        && !is_mounted
        && !has_anothers_data(view, spec, &ManagedObject::ServingSecret)
}

/// The controller may have created the Secret under a name that its real owner has used since.
fn has_anothers_data(view: &View, spec: &WebhookSpec, secret: &ManagedObject) -> bool {
    let key = view
        .secret(secret)
        .and_then(|secret| secret.key_of_another_writer());
    spec.runner.is_controller() && key.is_some()
}

/// The objects to delete after the serving Secret, in order. Some of them may not exist.
///
/// `lease` is the Lease with the serving Secret's name.
pub fn other_deletions(view: &View, spec: &WebhookSpec, lease: Option<&Lease>) -> Vec<ObjectRef> {
    let namespace = &spec.namespace;
    let mut objects = Vec::new();
    if let Some(ca_secret) = view.snapshot.ca_secret.get()
        && ca_secret.meta.unwritable != Some(Unwritable::Unrelated)
        && !has_anothers_data(view, spec, &ManagedObject::CaSecret)
    {
        objects.push(Kind::SECRET.named(namespace, &spec.ca_secret_name()));
    }
    let access_name = format!("certkeel.{namespace}.{}", spec.owner.name());
    for kind in ACCESS_KINDS {
        objects.push(kind.named(namespace, &access_name));
    }
    // A Lease without this Service's flags is someone else's. Ours goes last, because a second attempt reads the
    // flags from it.
    let leases_service = lease
        .and_then(Lease::flags)
        .and_then(|flags| flags.text(flags::SERVICE.name).map(String::from));
    if leases_service.is_some_and(|name| spec.services().any(|service| *service == name)) {
        objects.push(Kind::LEASE.named(namespace, &spec.secret));
    }
    objects
}

/// The patch that removes our labels and annotations, and the owner reference with `owner_uid`.
pub fn unmark_patch(metadata: &Meta, owner_uid: Option<&str>) -> Value {
    let mut patch = json!({"metadata": {
        "labels": nulls_for_our_keys(&metadata.labels),
        "annotations": nulls_for_our_keys(&metadata.annotations),
    }});
    if let Some(uid) = owner_uid {
        let mut owners = metadata.owner_references.to_vec();
        owners.retain(|owner| owner.uid != uid);
        patch["metadata"]["ownerReferences"] = json!(owners);
    }
    patch
}

fn is_serving_secret_ours(view: &View, holds_copy: bool) -> bool {
    let Some(secret) = view.snapshot.serving.get() else {
        return false;
    };
    let Some(service) = &view.owner_reference else {
        return false;
    };
    let is_owned = secret
        .meta
        .owners
        .iter()
        .any(|owner| owner.uid == service.uid);
    is_owned && (secret.origin == Origin::Issued || holds_copy)
}

/// In a merge patch, a null removes its key.
fn nulls_for_our_keys(marks: &BTreeMap<String, String>) -> Map<String, Value> {
    let mut nulls = Map::new();
    for (key, value) in marks {
        if key.starts_with("certkeel.io/") || (key == MANAGED_BY && value == "certkeel") {
            nulls.insert(key.clone(), Value::Null);
        }
    }
    nulls
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::model::{lease::SETTINGS, snapshot::ServingSecret};

    fn parse<T: DeserializeOwned>(json: Value) -> T {
        serde_json::from_str(&json.to_string()).unwrap()
    }

    fn owner(name: &str) -> OwnerReference {
        parse(json!({"apiVersion": "v1", "kind": "Service", "name": name, "uid": name}))
    }

    fn view_with_secret(origin: Origin, owned_by: &str) -> View {
        let mut secret = ServingSecret {
            origin,
            ..ServingSecret::default()
        };
        secret.meta.owners = [owner(owned_by)].into();
        let mut view = View::default();
        view.snapshot.serving = Some(secret).into();
        view.owner_reference = Some(owner("webhook"));
        view
    }

    #[test]
    fn the_serving_secret_goes_only_if_certkeel_created_it_and_no_pod_mounts_it() {
        let spec = WebhookSpec::new("ns", "webhook");
        let ours = view_with_secret(Origin::Issued, "webhook");
        assert!(deletes_serving_secret(&ours, &spec, &[], false));

        let adopted = view_with_secret(Origin::Adopted, "webhook");
        assert!(!deletes_serving_secret(&adopted, &spec, &[], false));
        assert!(deletes_serving_secret(&adopted, &spec, &[], true));
        let owned_by_another = view_with_secret(Origin::Issued, "other");
        assert!(!deletes_serving_secret(&owned_by_another, &spec, &[], true));

        let pod: PodInfo = parse(json!({
            "metadata": {"name": "pod"},
            "spec": {"volumes": [{"name": "tls", "secret": {"secretName": spec.secret}}]},
            "status": {"phase": "Running"},
        }));
        assert!(needs_unmarking(&pod, &spec));
        assert!(!deletes_serving_secret(&ours, &spec, &[pod], false));
    }

    #[test]
    fn our_lease_goes_last_and_one_without_our_flags_stays() {
        let spec = WebhookSpec::new("ns", "webhook");
        let kinds = |annotations: Value| -> Vec<Kind> {
            let lease: Lease = parse(json!({"metadata": {"annotations": annotations}}));
            let objects = other_deletions(&View::default(), &spec, Some(&lease));
            objects.iter().map(|object| object.kind).collect()
        };
        assert_eq!(kinds(json!({})), ACCESS_KINDS);
        let flags_of = |service: &str| json!({SETTINGS: json!({"service": service}).to_string()});
        assert_eq!(kinds(flags_of("other")), ACCESS_KINDS);
        assert_eq!(kinds(flags_of("webhook")).last(), Some(&Kind::LEASE));
    }

    #[test]
    fn unmarking_leaves_the_marks_and_owners_of_others() {
        let metadata: Meta = parse(json!({
            "labels": {MANAGED_BY: "Helm", "certkeel.io/service": "webhook"},
            "annotations": {"note": "stays", "certkeel.io/format": "1"},
            "ownerReferences": [owner("webhook"), owner("other")],
        }));
        let expected = json!({"metadata": {
            "labels": {"certkeel.io/service": null},
            "annotations": {"certkeel.io/format": null},
            "ownerReferences": [owner("other")],
        }});
        assert_eq!(unmark_patch(&metadata, Some("webhook")), expected);
    }
}
