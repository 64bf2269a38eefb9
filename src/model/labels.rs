//! Our two labels on an object that someone else may have made. A label that has another manager is never taken.

use serde_json::{Map, Value};

use super::meta::Meta;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const SERVICE: &str = "certkeel.io/service";

/// What an existing object lets us do with its labels.
#[derive(Clone, Debug, Default)]
pub struct LabelRights {
    leaves_managed_by: bool,
    leaves_service: bool,
    /// The first release took `managed-by` from the object's maker. This value gives it back, and `Null` removes it.
    pub give_back: Option<Value>,
}

impl LabelRights {
    pub fn of(object: &Meta) -> Self {
        let is_helms = object.annotation("meta.helm.sh/release-name").is_some();
        let is_applied = is_helms || object.is_applied_by_another();
        let mut rights = Self {
            leaves_service: object.has_other_manager_of(SERVICE),
            ..Self::default()
        };
        match object.labels.get(MANAGED_BY).map(String::as_str) {
            Some("certkeel") if is_applied && !object.has_other_manager_of(MANAGED_BY) => {
                rights.leaves_managed_by = true;
                rights.give_back = Some(if is_helms { "Helm".into() } else { Value::Null });
            }
            Some(_) => rights.leaves_managed_by = true,
            None => rights.leaves_managed_by = is_applied,
        }
        rights
    }

    pub fn labels_to_set(&self, service: &str) -> Value {
        let mut labels = Map::new();
        if !self.leaves_managed_by {
            labels.insert(MANAGED_BY.into(), "certkeel".into());
        }
        if !self.leaves_service {
            labels.insert(SERVICE.into(), service.into());
        }
        labels.into()
    }
}
