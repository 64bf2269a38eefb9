//! Reads which Secrets a Pod's volume refers to.

use serde_json::Value;

use super::value::Json;

/// A Secret that a volume refers to.
pub struct SecretVolumeSource<'a> {
    pub name: &'a str,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub optional: bool,
    /// The `items`, which choose keys and give them file names.
    pub items: &'a [Value],
}

/// The Secrets in a `projected` or a `secret` volume.
pub fn secret_sources(volume: &Value) -> Vec<SecretVolumeSource<'_>> {
    let mut secrets = Vec::new();
    for source in volume["projected"]["sources"].items() {
        secrets.extend(secret_source(&source["secret"], "name"));
    }
    secrets.extend(secret_source(&volume["secret"], "secretName"));
    secrets
}

fn secret_source<'a>(source: &'a Value, name_field: &str) -> Option<SecretVolumeSource<'a>> {
    Some(SecretVolumeSource {
        name: source[name_field].as_str()?,
        optional: source["optional"] == true,
        items: source["items"].items(),
    })
}
