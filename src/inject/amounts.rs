//! Kubernetes quantities, as `--requests` and `--limits` give them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::error::Error;

const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// The suffixes of a quantity, each with its factor.
const SUFFIXES: [(&str, f64); 10] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("", 1.0),
];

/// A quantity for each of some resources, spelled as the user wrote it.
#[derive(Clone, Default)]
pub struct Amounts {
    pub(super) by_resource: BTreeMap<String, String>,
}

impl Amounts {
    /// Parses items such as `cpu=50m`. An error names `flag`.
    pub fn parse(flag: &str, items: &[String]) -> Result<Self, Error> {
        let mut by_resource = BTreeMap::new();
        for item in items {
            let (resource, quantity) = item.split_once('=').unwrap_or_default();
            if !RESOURCES.contains(&resource) || parse_quantity(&quantity.into()).is_none() {
                let fix = "use a resource and an amount, as in cpu=50m,memory=32Mi";
                return Err(Error::flag(flag, item, fix));
            }
            by_resource.insert(resource.to_owned(), quantity.to_owned());
        }
        Ok(Self { by_resource })
    }
}

/// Reads a quantity from a JSON number or string. The result is only exact enough for comparing.
pub fn parse_quantity(value: &Value) -> Option<f64> {
    let amount = match value.as_str() {
        Some(text) => SUFFIXES.into_iter().find_map(|(suffix, factor)| {
            let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
            Some(number * factor)
        })?,
        None => value.as_f64()?,
    };
    (amount.is_finite() && amount >= 0.0).then_some(amount)
}
