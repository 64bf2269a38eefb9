//! cert-manager's Certificate, Issuer and ClusterIssuer, as a watch delivers them.

use std::collections::BTreeMap;

use serde::Deserialize;
#[cfg(feature = "cli")]
use serde_json::json;
use serde_json::{Map, Value, value::RawValue};

#[cfg(feature = "cli")]
use super::{
    certificate::refusal::Refusal,
    problem::{Cause, Problem},
};
use super::{kind::Kind, limits, meta::Meta, watched::Watched};

/// cert-manager's API group.
pub const GROUP: &str = "cert-manager.io";

/// The reason of the `Issuing` condition that certkeel sets. It is stored, so it never changes.
pub const OWN_ISSUING_REASON: &str = "CertkeelIssuing";

/// The limits on a spec, and on a status.
const MAX_PART_BYTES: usize = 128 << 10;
const MAX_PART_VALUES: usize = 2000;
/// The fields of a status that certkeel writes.
const STATUS_FIELDS: [&str; 5] = [
    "conditions",
    "notBefore",
    "notAfter",
    "renewalTime",
    "revision",
];

/// A Certificate, an Issuer or a ClusterIssuer.
///
/// The spec and the status stay JSON, so that a wrong value in one object cannot fail the watch of
/// them all. `model::certificate` parses a Certificate's spec.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "CertManagerJson")]
pub struct CertManagerObject {
    pub metadata: Meta,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub spec: Value,
    pub status: Value,
    /// The limit that its spec is past, if any. `spec` then has only `secretName` and `issuerRef`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub past_limit: Option<String>,
}

impl Kind {
    pub const CERTIFICATE: Self = Self::of_cert_manager("Certificate", "certificates");
    #[cfg(feature = "cli")]
    pub const ISSUER: Self = Self::of_cert_manager("Issuer", "issuers");
    #[cfg(feature = "cli")]
    pub const CLUSTER_ISSUER: Self =
        Self::of_cert_manager("ClusterIssuer", "clusterissuers").cluster_wide();

    /// A namespaced kind of cert-manager's API group.
    pub const fn of_cert_manager(name: &'static str, plural: &'static str) -> Self {
        Self {
            name,
            group: GROUP,
            api_version: "cert-manager.io/v1",
            plural,
            namespaced: true,
        }
    }
}

impl CertManagerObject {
    /// `status.conditions`.
    pub fn conditions(&self) -> &[Value] {
        self.status["conditions"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    /// `status.revision`, which counts the issuances. It is 0 before the first.
    pub fn revision(&self) -> u64 {
        self.status["revision"].as_u64().unwrap_or(0)
    }

    /// Whether the status says `Ready=True`.
    #[cfg(feature = "cli")]
    pub fn is_ready(&self) -> bool {
        self.true_conditions("Ready").next().is_some()
    }

    /// Why the last issuance has failed, or else why the Certificate is not `Ready`.
    #[cfg(feature = "cli")]
    pub fn failure(&self) -> Option<&str> {
        let false_condition = |type_: &str| {
            let mut conditions = self.conditions().iter();
            conditions
                .find(|condition| condition["type"] == type_ && condition["status"] == "False")
        };
        let failed = false_condition("Issuing").or_else(|| false_condition("Ready"))?;
        Some(failed["message"].as_str().unwrap_or_default())
    }

    /// Whether someone other than certkeel has set `Issuing=True`, which is how `cmctl renew` asks
    /// for a new leaf.
    pub fn asks_for_renewal(&self) -> bool {
        let mut conditions = self.true_conditions("Issuing");
        conditions.any(|condition| condition["reason"] != OWN_ISSUING_REASON)
    }

    /// Refuses a spec that is past a limit.
    #[cfg(feature = "cli")]
    pub fn check_limits(&self) -> Result<(), Refusal> {
        match &self.past_limit {
            Some(why) => Err(Refusal::past_limit(&format!("the spec {why}"))),
            None => Ok(()),
        }
    }

    /// Its `Degraded` condition, if it has one.
    #[cfg(feature = "cli")]
    pub fn degraded(&self) -> Option<Problem> {
        let condition = self.true_conditions("Degraded").next()?;
        let cause = Cause::from(condition["reason"].as_str()?.to_owned());
        Some(Problem::new(
            cause,
            &self.metadata.name,
            condition["message"].as_str()?,
        ))
    }

    /// An ObjectReference to this object, as an Event holds it.
    #[cfg(feature = "cli")]
    pub fn as_reference(&self, kind: Kind) -> Value {
        json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": self.metadata.namespace,
            "name": self.metadata.name,
            "uid": self.metadata.uid,
        })
    }

    fn true_conditions(&self, type_: &str) -> impl Iterator<Item = &Value> {
        let conditions = self.conditions().iter();
        conditions
            .filter(move |condition| condition["type"] == type_ && condition["status"] == "True")
    }
}

impl Watched for CertManagerObject {
    /// One that is past a limit is still read, so that it can be told so in its status.
    fn read(json: &str) -> Result<Self, String> {
        limits::parse_any_size(json)
    }
}

#[derive(Deserialize)]
struct CertManagerJson {
    metadata: Meta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl From<CertManagerJson> for CertManagerObject {
    fn from(mut object: CertManagerJson) -> Self {
        object.metadata.keep_only(|_| false);
        let spec_text = object.spec.as_deref().map_or("null", RawValue::get);
        let (spec, past_limit) = match parse_part(spec_text) {
            Ok(spec) => (spec, None),
            Err(why) => (
                parse_fields(spec_text, &["secretName", "issuerRef"]),
                Some(why),
            ),
        };
        let status_text = object.status.as_deref().map_or("null", RawValue::get);
        let status =
            parse_part(status_text).unwrap_or_else(|_| parse_fields(status_text, &STATUS_FIELDS));
        Self {
            metadata: object.metadata,
            spec,
            status,
            past_limit,
        }
    }
}

/// Parses a spec or a status, or one field of it.
fn parse_part(json: &str) -> Result<Value, String> {
    limits::check_count(json.len(), MAX_PART_BYTES, "bytes")?;
    limits::parse_within(json, MAX_PART_VALUES)
}

/// Parses only these fields of an object, and leaves out those that are past a limit themselves.
fn parse_fields(json: &str, names: &[&str]) -> Value {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
    let mut parsed = Map::new();
    for name in names {
        if let Some(text) = fields.get(*name)
            && let Ok(value) = parse_part(text.get())
        {
            parsed.insert((*name).to_owned(), value);
        }
    }
    Value::Object(parsed)
}
