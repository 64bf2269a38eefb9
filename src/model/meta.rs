//! The metadata that every object has, and the marks that certkeel puts in it.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    clock::{Unix, parse_rfc3339},
    text::sanitize,
};

pub const FORMAT_KEY: &str = "certkeel.io/format";
/// The version of everything that certkeel stores. `docs/architecture.md` describes it.
pub const FORMAT: &str = "1";

/// A `resourceVersion`.
pub type ResourceVersion = Arc<str>;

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
    managed_fields: Vec<Manager>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    manager: String,
    operation: String,
    time: Option<String>,
    subresource: Option<String>,
    fields_v1: Option<Box<RawValue>>,
}

/// An object of any kind, for its metadata.
#[derive(Deserialize)]
pub struct OnlyMeta {
    pub metadata: Meta,
}

/// Which object an answer is about, and at which version.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub name: String,
    pub namespace: String,
    pub resource_version: ResourceVersion,
}

impl Meta {
    /// Without the bulk. kubectl's copy of the last applied object may also hold a key.
    pub fn slimmed(mut self) -> Self {
        self.managed_fields = Vec::new();
        self.annotations
            .remove("kubectl.kubernetes.io/last-applied-configuration");
        self
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Why this release must leave the object alone, if a later one wrote it.
    pub fn unknown_format(&self, kind: &str) -> Option<String> {
        let format = self
            .annotation(FORMAT_KEY)
            .filter(|format| *format != FORMAT)?;
        let name = &self.name;
        let format = sanitize(format);
        Some(format!(
            "{kind} {name} has format {format}, and this certkeel knows only {FORMAT}: upgrade certkeel"
        ))
    }

    /// The last manager other than certkeel that wrote `field`, or else that wrote anything.
    pub fn other_manager(&self, field: &str) -> Option<String> {
        let others = self
            .managed_fields
            .iter()
            .filter(|entry| entry.manager != "certkeel" && entry.subresource.is_none());
        others
            .max_by_key(|entry| (entry.owns(field), &entry.time))
            .map(|entry| sanitize(&entry.manager))
    }

    pub fn has_other_manager_of(&self, field: &str) -> bool {
        self.managed_fields
            .iter()
            .any(|entry| entry.manager != "certkeel" && entry.owns(field))
    }

    pub fn has_manager_of(&self, field: &str) -> bool {
        self.managed_fields.iter().any(|entry| entry.owns(field))
    }

    /// Someone applies it on the server side, and would conflict with us over any field that they set.
    pub fn is_applied_by_another(&self) -> bool {
        self.managed_fields
            .iter()
            .any(|entry| entry.operation == "Apply")
    }

    pub fn last_write_of(&self, field: &str) -> Option<Unix> {
        let owners = self.managed_fields.iter().filter(|entry| entry.owns(field));
        owners
            .filter_map(|entry| parse_rfc3339(entry.time.as_ref()?))
            .max()
    }
}

impl Manager {
    fn owns(&self, field: &str) -> bool {
        self.fields_v1
            .as_ref()
            .is_some_and(|fields| fields.get().contains(&format!("\"f:{field}\"")))
    }
}

/// The metadata of a write to one of our objects: conditional on `version`, or else for its creation.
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

pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// What is not base64 counts as empty.
pub fn unbase64(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap_or_default()
}
