//! Builds the JSON of the conditions in the status of a Certificate or an issuer.

use serde_json::{Value, json};

use crate::{
    clock::{Unix, rfc3339},
    model::{
        cert_manager::{CertManagerObject, OWN_ISSUING_REASON},
        certificate::refusal::Refusal,
    },
};

/// A condition that certkeel sets, without the fields that depend on the object and on the time.
pub struct DesiredCondition {
    type_: &'static str,
    status: &'static str,
    reason: String,
    message: String,
}

impl DesiredCondition {
    /// `Ready=True`.
    pub fn ready(reason: &str, message: &str) -> Self {
        Self::new("Ready", "True", reason, message)
    }

    /// `Ready=False`.
    pub fn not_ready(refusal: &Refusal) -> Self {
        Self::new("Ready", "False", refusal.reason, &refusal.message)
    }

    /// `Degraded=True`. An object that is not degraded has no such condition.
    pub fn degraded(reason: &str, message: &str) -> Self {
        Self::new("Degraded", "True", reason, message)
    }

    /// `Issuing=True`. Argo CD takes `Ready=False` without it for a failure.
    pub fn issuing() -> Self {
        Self::new(
            "Issuing",
            "True",
            OWN_ISSUING_REASON,
            "a certificate is on its way",
        )
    }

    /// The condition for `resource`. It keeps its transition time while its status stays the same.
    pub fn to_json(&self, resource: &CertManagerObject, now: Unix) -> Value {
        let previous = resource.conditions().iter().find(|condition| {
            condition["type"] == self.type_ && condition["status"] == self.status
        });
        let since = previous.and_then(|condition| condition["lastTransitionTime"].as_str());
        json!({
            "type": self.type_,
            "status": self.status,
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": resource.metadata.generation,
            "lastTransitionTime": since.map_or_else(|| rfc3339(now), String::from),
        })
    }

    fn new(type_: &'static str, status: &'static str, reason: &str, message: &str) -> Self {
        Self {
            type_,
            status,
            reason: reason.to_owned(),
            message: message.to_owned(),
        }
    }
}

/// The conditions that someone else has set, which a write of the status must carry over.
pub fn foreign_conditions(resource: &CertManagerObject) -> Vec<Value> {
    let mut conditions = resource.conditions().to_vec();
    conditions.retain(|condition| condition["type"] != "Ready" && condition["type"] != "Degraded");
    conditions.retain(|condition| condition["reason"] != OWN_ISSUING_REASON);
    conditions
}
