//! Parses any Secret into the certificates and private keys that its values hold.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use zeroize::Zeroizing;

use super::annotations::LEAF;
#[cfg(feature = "cli")]
use crate::pki::Name;
use crate::{
    clock::Unix,
    model::{
        labels::LabelRights,
        limits,
        meta::{Meta, unbase64},
        snapshot::{SecretMeta, Unwritable},
        watched::Watched,
    },
    pki::{
        Cert, Chain, Fingerprint, Key, MAX_NAMES, Pair, PkiError, bundle_from_pem, certs_from_pem,
        count_blocks,
    },
};

const MAX_JSON_VALUES: usize = 4000;
const MAX_DATA_KEYS: usize = 500;
const MAX_CERTIFICATES: usize = 1000;
/// Parsing a private key takes milliseconds.
const MAX_PRIVATE_KEYS: usize = 32;
/// A leaf also has the names of its Services.
const MAX_NAMES_IN_CERTIFICATE: usize = 2 * MAX_NAMES;

type ParsedKeys = Result<Vec<Key>, PkiError>;

/// Any Secret, with each value parsed once.
///
/// It has no `Debug`, so that the data cannot end up in a log.
#[derive(Deserialize)]
#[serde(from = "SecretJson")]
pub struct Secret {
    pub metadata: Meta,
    pub immutable: bool,
    pub label_rights: LabelRights,
    /// The values are boxed because each node of a `BTreeMap` reserves room for eleven of them.
    pub(super) values: BTreeMap<String, Box<SecretValue>>,
}

/// What the value under one key of a Secret holds.
pub(super) struct SecretValue {
    /// It is empty or only whitespace.
    pub is_blank: bool,
    /// Its certificates, if every PEM block can be read.
    pub chain: Result<Chain, PkiError>,
    /// The certificates that can be read, without repeats.
    pub certs: Vec<Cert>,
    /// Its private keys. An `Ok` is never empty. They are parsed on first use, and so only in a
    /// Secret that certkeel may use.
    pub keys: LazyLock<ParsedKeys, Box<dyn FnOnce() -> ParsedKeys + Send>>,
    /// The field manager that wrote it, unless that is certkeel or is unknown.
    pub other_writer: Option<Box<str>>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub digest: Fingerprint,
    /// When it was last written, as far as `managedFields` tell.
    written_at: Option<Unix>,
}

impl Secret {
    /// The keys of its `data`.
    #[cfg(feature = "cli")]
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Whether any value is not blank.
    pub fn holds_data(&self) -> bool {
        self.values.values().any(|value| !value.is_blank)
    }

    /// The pair under `tls.crt` and `tls.key`.
    pub fn tls_pair(&self) -> Result<Pair, PkiError> {
        self.pair("tls.crt", "tls.key")
    }

    /// Whether any of its certificates is valid for `host`.
    #[cfg(feature = "cli")]
    pub fn has_certificate_for(&self, host: &Name) -> bool {
        let mut certs = self.values.values().flat_map(|value| &value.certs);
        certs.any(|cert| cert.covers(host))
    }

    /// The certificates under `ca.crt`.
    pub fn ca_crt(&self) -> &[Cert] {
        self.certs("ca.crt")
    }

    /// When its data last changed, as far as `managedFields` tell.
    #[cfg(feature = "cli")]
    pub fn last_write(&self) -> Option<Unix> {
        let times = self.values.values().filter_map(|value| value.written_at);
        times.max()
    }

    /// The part of its metadata that goes into a snapshot.
    pub fn secret_meta(&self) -> SecretMeta {
        let unwritable = match self.metadata.unknown_format("Secret") {
            Some(message) => Some(Unwritable::LaterFormat(message)),
            None if self.immutable => Some(Unwritable::Immutable),
            None => None,
        };
        SecretMeta {
            version: self.metadata.resource_version.clone(),
            unwritable,
            owners: self.metadata.owner_references.clone(),
        }
    }

    pub(super) fn has_annotation(&self, key: &str) -> bool {
        self.metadata.annotation(key).is_some()
    }

    /// Whether the [`LEAF`] annotation says that certkeel has issued or adopted `leaf`.
    pub(super) fn records_as_ours(&self, leaf: &Cert) -> bool {
        self.metadata.annotation(LEAF) == Some(&leaf.fingerprint.to_string())
    }

    /// Whether the value under `key` is missing or blank.
    pub(super) fn is_blank(&self, key: &str) -> bool {
        self.values.get(key).is_none_or(|value| value.is_blank)
    }

    /// The chain under `cert_name`, with the first private key under `key_name`.
    pub fn pair(&self, cert_name: &str, key_name: &str) -> Result<Pair, PkiError> {
        let cert_value = self.values.get(cert_name).ok_or(PkiError::NoCertificate)?;
        let chain = cert_value.chain.clone()?;
        Pair::new(chain, self.key(key_name)?)
    }

    /// The first private key under `name`.
    pub fn key(&self, name: &str) -> Result<Key, PkiError> {
        let value = self.values.get(name).ok_or(PkiError::NoKey)?;
        let keys = value.keys.clone()?;
        keys.into_iter().next().ok_or(PkiError::NoKey)
    }

    /// The certificates under `key` that can be read.
    pub(super) fn certs(&self, key: &str) -> &[Cert] {
        self.values.get(key).map_or(&[], |value| &value.certs)
    }

    pub(super) fn written_at(&self, key: &str) -> Option<Unix> {
        self.values.get(key)?.written_at
    }
}

impl Watched for Secret {
    fn read(json: &str) -> Result<Self, String> {
        let json: SecretJson = limits::parse_within(json, MAX_JSON_VALUES)?;
        json.check_limits()?;
        let secret = Self::from(json);
        for cert in secret.values.values().flat_map(|value| &value.certs) {
            limits::check_count(
                cert.names.len(),
                MAX_NAMES_IN_CERTIFICATE,
                "names in one certificate",
            )?;
        }
        Ok(secret)
    }
}

#[derive(Deserialize)]
struct SecretJson {
    metadata: Meta,
    #[serde(default)]
    immutable: bool,
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
}

impl SecretJson {
    fn check_limits(&self) -> Result<(), String> {
        limits::check_count(self.data.len(), MAX_DATA_KEYS, "keys in its data")?;
        let mut private_keys = 0;
        let mut certificates = 0;
        for encoded in self.data.values().flatten() {
            let counts = count_blocks(&Zeroizing::new(unbase64(encoded)));
            private_keys += counts.keys;
            certificates += counts.others;
        }
        limits::check_count(private_keys, MAX_PRIVATE_KEYS, "private keys")?;
        limits::check_count(certificates, MAX_CERTIFICATES, "certificates")
    }
}

impl From<SecretJson> for Secret {
    fn from(secret: SecretJson) -> Self {
        let mut values = BTreeMap::new();
        for (key, encoded) in secret.data {
            let encoded = Zeroizing::new(encoded.unwrap_or_default());
            let text = Zeroizing::new(unbase64(&encoded));
            let value = SecretValue::parse(&key, &text, &secret.metadata);
            values.insert(key, Box::new(value));
        }
        // This needs the `managedFields`, which `slimmed` drops.
        let label_rights = LabelRights::of(&secret.metadata);
        Self {
            metadata: secret.metadata.slimmed(),
            immutable: secret.immutable,
            label_rights,
            values,
        }
    }
}

impl SecretValue {
    fn parse(key: &str, text: &[u8], metadata: &Meta) -> Self {
        let all_certs = certs_from_pem(text);
        let readable = all_certs.clone().unwrap_or_else(|_| bundle_from_pem(text));
        let mut certs = Vec::new();
        for cert in readable {
            if !certs.contains(&cert) {
                certs.push(cert);
            }
        }
        let key_text = (count_blocks(text).keys > 0).then(|| Zeroizing::new(text.to_vec()));
        let parse_later = move || key_text.map_or(Err(PkiError::NoKey), |text| parse_keys(&text));
        Self {
            is_blank: text.trim_ascii().is_empty(),
            chain: all_certs.and_then(Chain::new),
            certs,
            keys: LazyLock::new(Box::new(parse_later)),
            other_writer: metadata.other_manager_of(key).map(Into::into),
            digest: Fingerprint::of(text),
            written_at: metadata.last_write_of(key),
        }
    }
}

fn parse_keys(text: &[u8]) -> ParsedKeys {
    let keys = Key::all_from_pem(text);
    if keys.is_empty() {
        // Unlike `all_from_pem`, this says why there is no key.
        return Key::from_pem(text).map(|key| vec![key]);
    }
    Ok(keys)
}
