//! The metadata of any object, and the format annotation that certkeel puts in it.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    clock::{Unix, parse_rfc3339},
    text::sanitize,
};

/// The annotation that says in which format certkeel wrote an object.
pub const FORMAT_KEY: &str = "certkeel.io/format";
/// The version of everything that certkeel stores. `docs/architecture.md` describes it.
pub const FORMAT: &str = "1";

/// The name under which certkeel's writes appear in `managedFields`.
const OUR_FIELD_MANAGER: &str = "certkeel";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object's `metadata.resourceVersion`.
pub type ResourceVersion = Arc<str>;

/// The fields of `ObjectMeta` that certkeel reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: ResourceVersion,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Arc<[OwnerReference]>,
    /// Empty after [`Meta::slimmed`], so ask about field managers before that.
    managed_fields: Vec<ManagedFieldsEntryJson>,
}

/// An object of any kind, of which only the metadata is parsed.
#[cfg(feature = "cli")]
#[derive(Deserialize)]
pub struct OnlyMeta {
    pub metadata: Meta,
}

/// An object of any kind, of which only the name and the version are parsed.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: Identity,
}

/// Which object a response is about, and at which version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub name: String,
    pub namespace: String,
    pub resource_version: ResourceVersion,
}

impl Meta {
    /// Drops the bulky parts: `managedFields`, and kubectl's copy of the last applied object. In a
    /// Secret, that copy may also hold a private key.
    pub fn slimmed(mut self) -> Self {
        self.managed_fields = Vec::new();
        self.annotations.remove(LAST_APPLIED);
        self
    }

    /// Drops the owners and `managedFields`, and all annotations and labels but the wanted ones.
    pub fn keep_only(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.managed_fields = Vec::new();
        self.owner_references = Arc::default();
        self.annotations.retain(|key, _| is_wanted(key));
        self.labels.retain(|key, _| is_wanted(key));
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// If a later release wrote the object, a message that says why this one must leave it alone.
    pub fn unknown_format(&self, kind: &str) -> Option<String> {
        let format = self.annotation(FORMAT_KEY)?;
        if format == FORMAT {
            return None;
        }
        let name = &self.name;
        let format = sanitize(format);
        Some(format!(
            "{kind} {name} has format {format}, and this certkeel knows only {FORMAT}: \
             upgrade certkeel"
        ))
    }

    /// The last field manager other than certkeel that wrote `field`, or else that wrote anything
    /// outside a subresource.
    pub fn other_manager(&self, field: &str) -> Option<String> {
        let others = self
            .managed_fields
            .iter()
            .filter(|entry| !entry.is_ours() && entry.subresource.is_none());
        let likeliest = others.max_by_key(|entry| (entry.owns(field), &entry.time))?;
        Some(sanitize(&likeliest.manager))
    }

    /// A field manager other than certkeel that owns `field`.
    pub fn other_manager_of(&self, field: &str) -> Option<&str> {
        let mut entries = self.managed_fields.iter();
        let owner = entries.find(|entry| !entry.is_ours() && entry.owns(field))?;
        Some(&owner.manager)
    }

    /// Whether a field manager other than certkeel owns `field`.
    pub fn has_other_manager_of(&self, field: &str) -> bool {
        self.other_manager_of(field).is_some()
    }

    /// Whether any field manager owns `field`.
    #[cfg(feature = "cli")]
    pub fn has_manager_of(&self, field: &str) -> bool {
        self.managed_fields.iter().any(|entry| entry.owns(field))
    }

    /// Whether someone uses server-side apply on the object. Their next apply would conflict with
    /// certkeel over any field that both set.
    pub fn is_applied_by_another(&self) -> bool {
        self.managed_fields
            .iter()
            .any(|entry| entry.operation == "Apply")
    }

    /// Whether Helm, Argo CD or Flux has marked the object as its own.
    pub fn belongs_to_a_release(&self) -> bool {
        const MARKS: [&str; 4] = [
            "meta.helm.sh/release-name",
            "argocd.argoproj.io/tracking-id",
            "argocd.argoproj.io/instance",
            "kustomize.toolkit.fluxcd.io/name",
        ];
        let has_mark =
            |key: &str| self.annotations.contains_key(key) || self.labels.contains_key(key);
        let managed_by = self.labels.get("app.kubernetes.io/managed-by");
        MARKS.into_iter().any(has_mark) || managed_by.is_some_and(|tool| tool == "Helm")
    }

    /// The time of the last write by a manager of `field`. That write may have been to another of
    /// the manager's fields.
    pub fn last_write_of(&self, field: &str) -> Option<Unix> {
        let owners = self.managed_fields.iter().filter(|entry| entry.owns(field));
        owners
            .filter_map(|entry| parse_rfc3339(entry.time.as_ref()?))
            .max()
    }
}

/// The metadata for a write to one of certkeel's own objects.
///
/// With a `version`, it is for a patch that is conditional on that version. Without one, it is for
/// the object's creation, and only then are `name` and `owner` set.
pub fn ours(
    name: &str,
    labels: Value,
    version: Option<&ResourceVersion>,
    owner: Option<&Value>,
) -> Value {
    let mut metadata = json!({
        "labels": labels,
        "annotations": {FORMAT_KEY: FORMAT},
    });
    match version {
        Some(version) => metadata["resourceVersion"] = json!(version),
        None => {
            metadata["name"] = name.into();
            metadata["ownerReferences"] = owner.into_iter().cloned().collect();
        }
    }
    metadata
}

/// Encodes bytes as Kubernetes does in JSON.
pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Decodes base64. Invalid text gives no bytes.
pub fn unbase64(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap_or_default()
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFieldsEntryJson {
    manager: String,
    operation: String,
    time: Option<String>,
    subresource: Option<String>,
    fields_v1: Option<Box<RawValue>>,
}

impl ManagedFieldsEntryJson {
    fn is_ours(&self) -> bool {
        self.manager == OUR_FIELD_MANAGER
    }

    /// Whether the manager owns a field of this name, at any depth.
    fn owns(&self, field: &str) -> bool {
        self.fields_v1
            .as_ref()
            .is_some_and(|fields| fields.get().contains(&format!("\"f:{field}\"")))
    }
}
