//! Decides what the request for a write holds: its data, labels, owner and precondition.

#[cfg(feature = "cli")]
use jiff::Timestamp;
use serde_json::{Value, json};

use super::rotation::action::Write;
#[cfg(feature = "cli")]
use crate::model::{
    secret::{ROTATE, Rotation},
    snapshot::CaRequest,
};
use crate::{
    api_error::{ApiError, ApiErrorKind},
    model::{
        kind::{Kind, ObjectRef},
        labels::{LabelRights, MANAGED_BY},
        meta::{self, ResourceVersion},
        secret::{GENERATION, Marks, REVISION, Secret, SecretUpdate},
        snapshot::{Copies, ManagedObject, object_ref},
        target_object,
        view::View,
        workload::RESTARTED_FOR,
    },
    settings::{CertificateSpec, KeyNames, WebhookSpec},
};

/// The request that makes a planned write. It has no `Debug`, because it may hold private keys.
pub enum WriteRequest {
    Patch {
        object: ObjectRef,
        patch: Value,
    },
    /// Creates this Secret in the webhook's namespace.
    CreateSecret(Value),
}

/// The request for `write`. It succeeds only if the object is still at the version `replaces`, or
/// is still absent if that is `None`.
pub fn request_for(
    spec: &WebhookSpec,
    view: &View,
    write: &Write,
    replaces: Option<&ResourceVersion>,
) -> Result<WriteRequest, ApiError> {
    let no_copies = Copies::default();
    let serving = view.snapshot.serving.get();
    let copies = serving.map_or(&no_copies, |secret| &secret.copies);
    let mut update = match write {
        Write::Bundles { target, entries } => {
            let Some(version) = replaces else {
                return Err(ApiError::new(ApiErrorKind::NotFound, "the target is gone"));
            };
            return Ok(WriteRequest::Patch {
                object: object_ref(&ManagedObject::Target(target.clone()), spec),
                patch: target_object::patch(target.kind, version, entries),
            });
        }
        Write::CaList {
            list,
            answers_request,
        } => SecretUpdate::store(list, *answers_request),
        Write::Leaf { pair, cas } => SecretUpdate::leaf(pair, cas, &spec.keys, copies),
        Write::Copy { pair, cas } => SecretUpdate::copy(pair, cas, &spec.keys, copies),
        Write::Publish(cas) => SecretUpdate::published(cas, &spec.keys, copies),
        Write::Adopt(leaf) => SecretUpdate::adopted(leaf),
    };
    #[cfg(feature = "cli")]
    add_extra_files(spec, view, write, &mut update)?;
    let secret = match write {
        Write::CaList { .. } => ManagedObject::CaSecret,
        _ => ManagedObject::ServingSecret,
    };
    let labels = match spec.owner.certificate() {
        None => labels_for_service(spec, view, &secret),
        Some(_) if secret == ManagedObject::CaSecret => json!({MANAGED_BY: "certkeel"}),
        Some(certificate) => mark_for_certificate(certificate, view, write, &mut update),
    };
    let owner = owner_of(&secret, spec, view);
    let object = object_ref(&secret, spec);
    let metadata = meta::ours(&object.name, labels, replaces, owner.as_ref());

    if replaces.is_some() {
        let patch = secret_json(metadata, update);
        return Ok(WriteRequest::Patch { object, patch });
    }
    // In a patch a null removes its key, but in a new object it would become an empty value.
    update.annotations.retain(|_, value| !value.is_null());
    update.data.retain(|_, value| !value.is_null());
    let mut new_secret = secret_json(metadata, update);
    new_secret["type"] = secret_type(&secret, spec).into();
    Ok(WriteRequest::CreateSecret(new_secret))
}

/// The patch that asks the leader for a rotation, if the Secret is still at `version`.
#[cfg(feature = "cli")]
pub fn rotation_patch(rotation: Rotation, version: &ResourceVersion, now: Timestamp) -> Value {
    let request = match rotation {
        Rotation::Leaf => "leaf",
        Rotation::Ca(CaRequest::Staged) => "ca",
        Rotation::Ca(CaRequest::Forced) => "ca-force",
    };
    // The time makes each request change the Secret, even while an equal request is pending.
    let annotations = json!({ROTATE: format!("{request} {now}")});
    json!({"metadata": {"resourceVersion": version, "annotations": annotations}})
}

/// The patch that starts a workload's rollout, unless its Pod template has `mark` already.
pub fn restart_patch(mark: &str) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_FOR: mark}}}}})
}

/// A Certificate's extra files change in the same write as what they are made from.
#[cfg(feature = "cli")]
fn add_extra_files(
    spec: &WebhookSpec,
    view: &View,
    write: &Write,
    update: &mut SecretUpdate,
) -> Result<(), ApiError> {
    let Some(certificate) = spec.owner.certificate() else {
        return Ok(());
    };
    let (pair, cas) = match (write, view.snapshot.pair()) {
        (Write::Leaf { pair, cas } | Write::Copy { pair, cas }, _) => (pair, cas),
        (Write::Publish(cas), Some(pair)) => (pair, cas),
        _ => return Ok(()),
    };
    let secret = view.secret(&ManagedObject::ServingSecret);
    let added = update.set_extra_files(&certificate.extra_files, secret, pair, cas);
    added.map_err(|error| ApiError::new(ApiErrorKind::Refused, error))
}

fn secret_json(metadata: Value, update: SecretUpdate) -> Value {
    let mut secret = json!({"metadata": metadata});
    for (key, value) in update.annotations {
        secret["metadata"]["annotations"][key] = value;
    }
    secret["data"] = Value::Object(update.data);
    secret
}

/// The API server accepts the type `kubernetes.io/tls` only with `tls.crt` and `tls.key`.
fn secret_type(secret: &ManagedObject, spec: &WebhookSpec) -> &'static str {
    let standard = KeyNames::default();
    let has_standard_keys = spec.keys.cert == standard.cert && spec.keys.key == standard.key;
    if *secret == ManagedObject::ServingSecret && has_standard_keys {
        "kubernetes.io/tls"
    } else {
        "Opaque"
    }
}

/// The owner reference that the Secret gets if this write creates it.
fn owner_of(secret: &ManagedObject, spec: &WebhookSpec, view: &View) -> Option<Value> {
    let Some(certificate) = spec.owner.certificate() else {
        return view.owner_reference.as_ref().map(|service| json!(service));
    };
    // Deleting a Certificate deletes its CA Secret, and leaves its serving Secret.
    if *secret == ManagedObject::ServingSecret {
        return None;
    }
    Some(json!({
        "apiVersion": Kind::CERTIFICATE.api_version,
        "kind": "Certificate",
        "name": certificate.name,
        "uid": certificate.uid,
    }))
}

fn labels_for_service(spec: &WebhookSpec, view: &View, secret: &ManagedObject) -> Value {
    let mut service = spec.owner.name();
    // When a Service only has consent to use another Service's Secret, the label keeps naming the
    // Service that the Secret was created for.
    if spec.runner.is_controller()
        && let Some(serving) = view.secret(&ManagedObject::ServingSecret)
        && serving.lists(service)
        && let Some(original) = serving.made_for()
    {
        service = original;
    }
    match view.secret(secret) {
        Some(existing) => existing.label_rights.labels_to_set(service),
        None => LabelRights::default().labels_to_set(service),
    }
}

/// If `write` brings a Certificate's leaf, adds the annotations that describe the leaf to `update`.
/// Returns the labels to set.
fn mark_for_certificate(
    certificate: &CertificateSpec,
    view: &View,
    write: &Write,
    update: &mut SecretUpdate,
) -> Value {
    let secret = view.secret(&ManagedObject::ServingSecret);
    let annotations = &mut update.annotations;
    let leaf = match write {
        Write::Leaf { pair, .. } => {
            let in_secret = secret.map_or(0, Secret::revision);
            let in_status = view
                .certificate
                .as_ref()
                .map_or(0, |object| object.revision());
            let revision = in_secret.max(in_status).saturating_add(1);
            annotations.insert(REVISION.into(), revision.to_string().into());
            annotations.insert(GENERATION.into(), Value::Null);
            pair.cert()
        }
        Write::Adopt(leaf) => {
            annotations.insert(GENERATION.into(), certificate.generation.to_string().into());
            // The Secret must keep its issuer's name until it is known whether `issuerRef` has
            // changed.
            if secret.and_then(Secret::certificate_name) == Some(&certificate.name) {
                return json!({});
            }
            leaf
        }
        _ => return json!({}),
    };
    let marks = Marks::missing_from(secret, certificate, leaf);
    annotations.extend(marks.annotations);
    marks.labels.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{pki, settings::TargetKind};

    fn request(write: &Write, replaces: Option<&str>) -> Result<WriteRequest, ApiError> {
        let spec = WebhookSpec::new("ns", "webhook");
        let version = replaces.map(ResourceVersion::from);
        request_for(&spec, &View::default(), write, version.as_ref())
    }

    fn new_leaf() -> Write {
        Write::Leaf {
            pair: pki::tests::ca(),
            cas: Vec::new(),
        }
    }

    #[test]
    fn a_new_secret_has_a_type_and_labels_and_no_nulls() {
        let Ok(WriteRequest::CreateSecret(secret)) = request(&new_leaf(), None) else {
            panic!("the Secret is not created");
        };
        assert_eq!(secret["type"], "kubernetes.io/tls");
        assert_eq!(secret["metadata"]["labels"][MANAGED_BY], "certkeel");
        assert_eq!(secret["metadata"]["annotations"].get(ROTATE), None);
        assert_eq!(secret["data"].get("ca.crt"), None);
    }

    #[test]
    fn a_patch_is_conditional_and_removes_keys_with_nulls() {
        let Ok(WriteRequest::Patch { patch, .. }) = request(&new_leaf(), Some("7")) else {
            panic!("the Secret is not patched");
        };
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        assert_eq!(
            patch["metadata"]["annotations"].get(ROTATE),
            Some(&Value::Null)
        );
        assert_eq!(patch.get("type"), None);
    }

    #[test]
    fn a_target_is_never_created() {
        let write = Write::Bundles {
            target: TargetKind::Validating.named("target"),
            entries: Vec::new(),
        };
        let error = request(&write, None).err().unwrap();
        assert_eq!(error.kind, ApiErrorKind::NotFound);
    }
}
