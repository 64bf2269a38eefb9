//! Finds the keys of a serving Secret that hold the certificate in a form that certkeel does not
//! renew. A webhook that loads one of them would serve it until it expires.

use super::parsed::{Secret, SecretValue};
use crate::{
    model::snapshot::Copies,
    pki::{Author, Cert},
    settings::KeyNames,
};

/// Files in these binary formats are known only by their names.
const BINARY_SUFFIXES: [&str; 4] = [".p12", ".pfx", ".jks", ".der"];

impl Secret {
    /// Those keys, given the Secret's `leaf` and the keys that certkeel does write.
    pub(super) fn stale_keys(&self, leaf: &Cert, names: &KeyNames, copies: &Copies) -> Vec<String> {
        let copied = copies.certs.iter().chain(&copies.keys).chain(&copies.cas);
        let written: Vec<&String> = copied.chain([&names.cert, &names.key, &names.ca]).collect();
        let mut stale = Vec::new();
        for (key, value) in &self.values {
            let is_binary = BINARY_SUFFIXES.iter().any(|suffix| key.ends_with(suffix));
            if !written.contains(&key)
                && !self.is_blank(key)
                && (is_binary || holds_version_of(leaf, value))
            {
                stale.push(key.clone());
            }
        }
        stale
    }
}

/// Whether `value` holds `leaf` or an earlier certificate for the same server, as PEM.
fn holds_version_of(leaf: &Cert, value: &SecretValue) -> bool {
    let Ok(chain) = &value.chain else {
        return false;
    };
    let other = chain.leaf();
    let is_for_same_server = other == leaf || !other.names.is_disjoint(&leaf.names);
    // Release `da3bfa1` leaves its own earlier leaves under the key names of a former revision.
    let is_left_over = value.keys.is_err() && other.author() == Author::Certkeel;
    is_for_same_server && !is_left_over
}
