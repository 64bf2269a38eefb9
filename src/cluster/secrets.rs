//! The stored form of both Secrets.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::{Zeroize, Zeroizing};

use super::{
    FORMAT_KEY,
    meta::{Meta, Object, base64, unbase64},
};
use crate::{
    Settings,
    pki::{self, Cert, Key, Pair, certs_from_pem, certs_to_pem},
    plan::{Ca, CaList, CaRequest, CaSecret, Origin, ServingSecret, Stored},
    settings::KeyNames,
};

/// A pending request: `leaf` on the serving Secret, `ca` or `ca-force` on the CA Secret, and then the time.
pub const ROTATE: &str = "certkeel.io/rotate";
/// The fingerprint of the leaf that is ours.
const LEAF: &str = "certkeel.io/leaf";
const ADOPTED: &str = "certkeel.io/adopted";
const FORCED: &str = "certkeel.io/forced";

/// It has no `Debug`, and wipes its data when dropped.
#[derive(Deserialize)]
pub struct RawSecret {
    pub metadata: Meta,
    #[serde(default)]
    pub immutable: bool,
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
}

/// Our keys and annotations in one write. `Null` removes one.
pub(super) struct Contents {
    pub data: Value,
    pub annotations: Value,
}

impl RawSecret {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.data.keys().map(String::as_str)
    }

    pub fn serving(&self, names: &KeyNames) -> ServingSecret {
        let (certs, key) = (self.value(&names.cert), self.value(&names.key));
        let pair = Pair::from_pem(&certs, &key);
        let flaw = pair.as_ref().err().filter(|_| !certs.is_empty() || !key.is_empty()).map(ToString::to_string);
        let leaf = pair.as_ref().ok().map(Pair::cert);
        let ours = leaf.filter(|leaf| self.metadata.annotation(LEAF) == Some(&leaf.fingerprint.to_string()));
        let origin = match (ours, self.metadata.annotation(ADOPTED)) {
            (None, _) => Origin::Stranger,
            (_, Some(_)) => Origin::Adopted,
            _ => Origin::Issued,
        };
        let issued = leaf.map_or(0, |leaf| leaf.issued(origin == Origin::Issued));
        let changed = self.metadata.last_write_of(&names.cert).filter(|_| origin != Origin::Issued);
        ServingSecret {
            stored: self.stored(),
            pair: pair.ok(),
            flaw,
            cas: self.certs(&names.ca),
            origin,
            renewal_requested: self.metadata.annotation(ROTATE).is_some(),
            written: changed.unwrap_or(issued),
        }
    }

    pub fn store(&self) -> CaSecret {
        let cas = |slot: &str| {
            let keys = Key::all_from_pem(&self.value(&format!("{slot}.key")));
            let with_key = move |cert: Cert| Ca { key: keys.iter().find(|key| key.matches(&cert)).cloned(), cert };
            self.certs(&format!("{slot}.crt")).into_iter().map(with_key)
        };
        let forced = self.metadata.annotation(FORCED).is_some();
        let list =
            CaList { next: cas("next").next(), current: cas("current").next(), old: cas("old").collect(), forced };
        let mut stored = self.stored();
        let filled = self.data.values().flatten().any(|value| !value.is_empty());
        if filled && list.all().next().is_none() && self.metadata.annotation(FORMAT_KEY).is_none() {
            let name = &self.metadata.name;
            stored.frozen =
                Some(format!("Secret {name} belongs to something else: delete it, or pick another --secret"));
        }
        let request = self.metadata.annotation(ROTATE);
        let request =
            request.map(|kind| if kind.starts_with("ca-force") { CaRequest::Forced } else { CaRequest::Staged });
        CaSecret { stored, list, request }
    }

    pub fn user_ca(&self, settings: &Settings) -> Result<Pair, String> {
        let ca = Pair::from_pem(&self.value("tls.crt"), &self.value("tls.key"));
        ca.and_then(|ca| pki::check_issuer(&ca, &settings.leaf_spec()).map(|()| ca)).map_err(|error| error.to_string())
    }

    fn stored(&self) -> Stored {
        let (name, newer) = (&self.metadata.name, self.metadata.unknown_format("Secret"));
        let immutable = || format!("Secret {name} is immutable: delete it, and certkeel makes one that can be updated");
        Stored {
            version: self.metadata.resource_version.clone(),
            unknown_format: newer.is_some(),
            frozen: newer.or_else(|| self.immutable.then(immutable)),
            owners: self.metadata.owner_references.clone(),
        }
    }

    fn value(&self, key: &str) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(self.data.get(key).and_then(Option::as_deref).map(unbase64).unwrap_or_default())
    }

    fn certs(&self, key: &str) -> Vec<Cert> {
        let text = self.value(key);
        let mut certs = Vec::new();
        for cert in certs_from_pem(&text).unwrap_or_else(|_| pki::bundle_from_pem(&text)) {
            if !certs.contains(&cert) {
                certs.push(cert);
            }
        }
        certs
    }
}

impl Contents {
    pub fn store(list: &CaList, answers: bool) -> Self {
        let mut data = json!({});
        for (slot, cas) in [("next", list.next.as_slice()), ("current", list.current.as_slice()), ("old", &list.old)] {
            let certs: Vec<Cert> = cas.iter().map(|ca| ca.cert.clone()).collect();
            let mut keys = Zeroizing::new(String::new());
            cas.iter().filter_map(|ca| ca.key.as_ref()).for_each(|key| keys.push_str(&key.to_pem()));
            data[format!("{slot}.crt")] = value(&certs_to_pem(&certs));
            data[format!("{slot}.key")] = value(&keys);
        }
        let mut annotations = json!({FORCED: list.forced.then_some("true")});
        if answers {
            annotations[ROTATE] = Value::Null;
        }
        Self { data, annotations }
    }

    pub fn leaf(pair: &Pair, cas: &[Cert], names: &KeyNames) -> Self {
        let mut data = Self::published(cas, names).data;
        data[&names.cert] = value(&certs_to_pem(pair.chain().certs()));
        data[&names.key] = value(&pair.key().to_pem());
        Self { data, annotations: json!({LEAF: pair.cert().fingerprint.to_string(), ADOPTED: null, ROTATE: null}) }
    }

    pub fn published(cas: &[Cert], names: &KeyNames) -> Self {
        Self { data: json!({&names.ca: value(&certs_to_pem(cas))}), annotations: json!({}) }
    }

    pub fn adopted(leaf: &Cert) -> Self {
        Self { data: json!({}), annotations: json!({LEAF: leaf.fingerprint.to_string(), ADOPTED: "true"}) }
    }
}

fn value(text: &str) -> Value {
    if text.is_empty() { Value::Null } else { base64(text.as_bytes()).into() }
}

impl Drop for RawSecret {
    fn drop(&mut self) {
        self.data.values_mut().for_each(Zeroize::zeroize);
    }
}

impl Object for RawSecret {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}
