//! certkeel's two labels, and when it may set them on an object that someone else has created.
//!
//! certkeel never takes over a label that has another field manager.

use serde_json::{Map, Value};

use super::meta::Meta;

/// The standard label for the tool that manages an object. certkeel sets it to `certkeel`.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The label with the name of the Service for which certkeel keeps an object.
pub const SERVICE: &str = "certkeel.io/service";

/// Which of its labels certkeel may set on an object. The default, for a new object, allows both.
#[derive(Clone, Debug, Default)]
pub struct LabelRights {
    skips_managed_by: bool,
    skips_service: bool,
    /// Release `da3bfa1` took `managed-by` from whoever created the object. This is the value that
    /// restores the label, where `Null` removes it. `None` if there is nothing to restore.
    pub give_back: Option<Value>,
}

impl LabelRights {
    /// Reads the rights from metadata that still has its `managedFields`.
    pub fn of(object: &Meta) -> Self {
        let is_from_helm = object.annotation("meta.helm.sh/release-name").is_some();
        let is_applied = is_from_helm || object.is_applied_by_another();
        let managed_by = object.labels.get(MANAGED_BY).map(String::as_str);
        let was_taken = managed_by == Some("certkeel")
            && is_applied
            && !object.has_other_manager_of(MANAGED_BY);
        let original = if is_from_helm {
            Value::from("Helm")
        } else {
            Value::Null
        };
        Self {
            skips_managed_by: managed_by.is_some() || is_applied,
            skips_service: object.has_other_manager_of(SERVICE),
            give_back: was_taken.then_some(original),
        }
    }

    /// The labels for a write on behalf of `service`, as a JSON object.
    pub fn labels_to_set(&self, service: &str) -> Value {
        let mut labels = Map::new();
        if !self.skips_managed_by {
            labels.insert(MANAGED_BY.into(), "certkeel".into());
        }
        if !self.skips_service {
            labels.insert(SERVICE.into(), service.into());
        }
        labels.into()
    }
}
