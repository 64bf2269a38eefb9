//! The stored form of both Secrets.

mod certified;
mod serving;

use std::collections::BTreeMap;

pub use certified::{ALLOWS_INJECTION, GENERATION, Marks, REVISION};
use serde::Deserialize;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::{
    labels::LabelRights,
    meta::{FORMAT_KEY, Meta, base64, unbase64},
    snapshot::{
        Ca, CaList, CaRequest, CaSecret, Copies, Linger, ManagedObject, SecretMeta, Unwritable,
    },
    watched::Watched,
};
use crate::{
    clock::{Unix, parse_rfc3339, rfc3339},
    pki,
    pki::{Cert, Chain, Key, Pair, PkiError, certs_from_pem, certs_to_pem},
    settings::{KeyNames, WebhookSpec},
};

/// A pending request: `leaf` on the serving Secret, `ca` or `ca-force` on the CA Secret, and then the time.
pub const ROTATE: &str = "certkeel.io/rotate";
/// The fingerprint of the leaf that is ours.
const LEAF: &str = "certkeel.io/leaf";
const ADOPTED: &str = "certkeel.io/adopted";
const FORCED: &str = "certkeel.io/forced";
/// `pending`, or the time until which a scheduled rotation keeps the old CAs.
const LINGER: &str = "certkeel.io/linger";
/// The fingerprints of the CAs that went by force, with commas between.
const REVOKED: &str = "certkeel.io/revoked";

/// Any Secret, with each value parsed once. It has no `Debug`, and keeps no text of its data.
#[derive(Deserialize)]
#[serde(from = "RawSecret")]
pub struct Secret {
    pub metadata: Meta,
    pub immutable: bool,
    pub label_rights: LabelRights,
    /// Boxed, since a map reserves room for eleven.
    values: BTreeMap<String, Box<Parsed>>,
}

#[derive(Deserialize)]
struct RawSecret {
    metadata: Meta,
    #[serde(default)]
    immutable: bool,
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
}

/// What one value holds.
struct Parsed {
    is_blank: bool,
    /// Its certificates, if every block can be read.
    chain: Result<Chain, PkiError>,
    /// Those that can be read, without repeats.
    certs: Vec<Cert>,
    /// Never empty.
    keys: Result<Vec<Key>, PkiError>,
    written: Option<Unix>,
}

/// Our keys and annotations in one write. `Null` removes one.
#[derive(Default)]
pub struct SecretUpdate {
    pub data: Map<String, Value>,
    pub annotations: Map<String, Value>,
}

/// What `certkeel rotate` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rotation {
    Leaf,
    Ca(CaRequest),
}

impl Rotation {
    pub fn object(self) -> ManagedObject {
        if self == Self::Leaf {
            ManagedObject::ServingSecret
        } else {
            ManagedObject::CaSecret
        }
    }
}

impl Watched for Secret {}

impl From<RawSecret> for Secret {
    fn from(raw: RawSecret) -> Self {
        let mut values = BTreeMap::new();
        for (key, encoded) in raw.data {
            let text = Zeroizing::new(unbase64(&Zeroizing::new(encoded.unwrap_or_default())));
            let written = raw.metadata.last_write_of(&key);
            values.insert(key, Box::new(Parsed::new(&text, written)));
        }
        Self {
            label_rights: LabelRights::of(&raw.metadata),
            metadata: raw.metadata.slimmed(),
            immutable: raw.immutable,
            values,
        }
    }
}

impl Parsed {
    fn new(text: &[u8], written: Option<Unix>) -> Self {
        let whole = certs_from_pem(text);
        let mut certs = Vec::new();
        for cert in whole.clone().unwrap_or_else(|_| pki::bundle_from_pem(text)) {
            if !certs.contains(&cert) {
                certs.push(cert);
            }
        }
        let keys = Key::all_from_pem(text);
        let keys = if keys.is_empty() {
            Key::from_pem(text).map(|key| vec![key])
        } else {
            Ok(keys)
        };
        Self {
            is_blank: text.trim_ascii().is_empty(),
            chain: whole.and_then(Chain::new),
            certs,
            keys,
            written,
        }
    }
}

impl Secret {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn holds_data(&self) -> bool {
        self.values.values().any(|value| !value.is_blank)
    }

    pub fn as_ca_secret(&self) -> CaSecret {
        let revoked = self.metadata.annotation(REVOKED).unwrap_or_default();
        let list = CaList {
            next: self.cas("next").into_iter().next(),
            current: self.cas("current").into_iter().next(),
            old: self.cas("old"),
            forced: self.metadata.annotation(FORCED).is_some(),
            linger: match self.metadata.annotation(LINGER) {
                Some(text) => parse_rfc3339(text).map_or(Linger::AfterReports, Linger::Until),
                None => Linger::No,
            },
            revoked: revoked
                .split(',')
                .filter_map(|hex| hex.to_owned().try_into().ok())
                .collect(),
        };
        let mut stored = self.stored();
        let is_filled = self.values.values().any(|value| !value.is_blank);
        if is_filled
            && list.all().next().is_none()
            && self.metadata.annotation(FORMAT_KEY).is_none()
        {
            stored.unwritable = Some(Unwritable::Unrelated);
        }
        let request = match self.metadata.annotation(ROTATE) {
            Some(text) if text.starts_with("ca-force") => Some(CaRequest::Forced),
            Some(_) => Some(CaRequest::Staged),
            None => None,
        };
        CaSecret {
            meta: stored,
            list,
            request,
        }
    }

    pub fn user_ca(&self, spec: &WebhookSpec) -> Result<Pair, PkiError> {
        let ca = self.pair("tls.crt", "tls.key")?;
        pki::check_issuer(&ca, &spec.needed_names())?;
        Ok(ca)
    }

    fn stored(&self) -> SecretMeta {
        let frozen = match self.metadata.unknown_format("Secret") {
            Some(why) => Some(Unwritable::LaterFormat(why)),
            None if self.immutable => Some(Unwritable::Immutable),
            None => None,
        };
        SecretMeta {
            version: self.metadata.resource_version.clone(),
            unwritable: frozen,
            owners: self.metadata.owner_references.clone(),
        }
    }

    fn is_blank(&self, key: &str) -> bool {
        self.values.get(key).is_none_or(|value| value.is_blank)
    }

    fn pair(&self, cert: &str, key: &str) -> Result<Pair, PkiError> {
        let chain = self
            .values
            .get(cert)
            .ok_or(PkiError::NoCertificate)?
            .chain
            .clone()?;
        let keys = self.values.get(key).ok_or(PkiError::NoKey)?.keys.clone()?;
        Pair::new(chain, keys.into_iter().next().ok_or(PkiError::NoKey)?)
    }

    fn certs(&self, key: &str) -> &[Cert] {
        self.values.get(key).map_or(&[], |value| &value.certs)
    }

    /// The CAs in one role, each with its key if that is there.
    fn cas(&self, role: &str) -> Vec<Ca> {
        let keys = self
            .values
            .get(&format!("{role}.key"))
            .and_then(|value| value.keys.as_deref().ok());
        let with_key = |cert: &Cert| Ca {
            key: keys
                .into_iter()
                .flatten()
                .find(|key| key.matches(cert))
                .cloned(),
            cert: cert.clone(),
        };
        self.certs(&format!("{role}.crt"))
            .iter()
            .map(with_key)
            .collect()
    }
}

impl SecretUpdate {
    pub fn store(list: &CaList, answers_request: bool) -> Self {
        let mut contents = Self::default();
        for (role, cas) in [
            ("next", list.next.as_slice()),
            ("current", list.current.as_slice()),
            ("old", &list.old),
        ] {
            let certs: Vec<Cert> = cas.iter().map(|ca| ca.cert.clone()).collect();
            let mut keys = Zeroizing::new(String::new());
            cas.iter()
                .filter_map(|ca| ca.key.as_ref())
                .for_each(|key| keys.push_str(&key.to_pem()));
            contents.set(&format!("{role}.crt"), &certs_to_pem(&certs));
            contents.set(&format!("{role}.key"), &keys);
        }
        contents.annotate(FORCED, list.forced.then_some("true"));
        let linger = match list.linger {
            Linger::No => None,
            Linger::AfterReports => Some("pending".into()),
            Linger::Until(end) => Some(rfc3339(end)),
        };
        contents.annotate(LINGER, linger.as_deref());
        let revoked: Vec<String> = list.revoked.iter().map(ToString::to_string).collect();
        contents.annotate(
            REVOKED,
            Some(revoked.join(","))
                .filter(|text| !text.is_empty())
                .as_deref(),
        );
        if answers_request {
            contents.annotate(ROTATE, None);
        }
        contents
    }

    pub fn copy(pair: &Pair, cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut contents = Self::published(cas, names, copies);
        for name in copies.certs.iter().chain([&names.cert]) {
            contents.set(name, &certs_to_pem(pair.chain().certs()));
        }
        for name in copies.keys.iter().chain([&names.key]) {
            contents.set(name, &pair.key().to_pem());
        }
        contents
    }

    pub fn leaf(pair: &Pair, cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut contents = Self::copy(pair, cas, names, copies);
        contents.annotate(LEAF, Some(&pair.cert().fingerprint.to_string()));
        contents.annotate(ADOPTED, None);
        contents.annotate(ROTATE, None);
        contents
    }

    pub fn published(cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut contents = Self::default();
        for name in copies.cas.iter().chain([&names.ca]) {
            contents.set(name, &certs_to_pem(cas));
        }
        contents
    }

    pub fn adopted(leaf: &Cert) -> Self {
        let mut contents = Self::default();
        contents.annotate(LEAF, Some(&leaf.fingerprint.to_string()));
        contents.annotate(ADOPTED, Some("true"));
        contents
    }

    fn set(&mut self, key: &str, text: &str) {
        self.data.insert(
            key.into(),
            if text.is_empty() {
                Value::Null
            } else {
                base64(text.as_bytes()).into()
            },
        );
    }

    fn annotate(&mut self, key: &str, text: Option<&str>) {
        self.annotations.insert(key.into(), text.into());
    }
}
