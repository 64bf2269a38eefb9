//! The contents of certkeel's writes to the serving Secret and the CA Secret.

use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::{
    annotations::{ADOPTED, ENDS, FORCED, LEAF, LINGER, REVOKED, ROTATE},
    ends,
};
#[cfg(feature = "cli")]
use crate::model::snapshot::{CaRequest, ManagedObject};
use crate::{
    clock::rfc3339,
    model::{
        meta::base64,
        snapshot::{Ca, CaList, Copies, Linger},
    },
    pki::{Cert, Pair, certs_to_pem},
    settings::KeyNames,
};

/// The data and annotations of one write, as parts of a merge patch. A null removes a key.
#[derive(Default)]
pub struct SecretUpdate {
    /// The values are in base64.
    pub data: Map<String, Value>,
    pub annotations: Map<String, Value>,
}

/// What `certkeel rotate` asks for, by writing the [`ROTATE`] annotation.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rotation {
    Leaf,
    Ca(CaRequest),
}

impl SecretUpdate {
    /// Stores `list` in the CA Secret. With `answers_request`, it also clears a pending request.
    pub fn store(list: &CaList, answers_request: bool) -> Self {
        let mut update = Self::default();
        update.set_role("next", list.next.as_slice());
        update.set_role("current", list.current.as_slice());
        update.set_role("old", &list.old);
        update.annotate(FORCED, list.forced.then_some("true"));

        let linger = match list.linger {
            Linger::No => None,
            Linger::AfterReports => Some("pending".into()),
            Linger::Until(end) => Some(rfc3339(end)),
        };
        update.annotate(LINGER, linger.as_deref());
        update.annotate(ENDS, ends::encode(list).as_deref());

        let fingerprints: Vec<String> = list.revoked.iter().map(ToString::to_string).collect();
        let revoked = (!fingerprints.is_empty()).then(|| fingerprints.join(","));
        update.annotate(REVOKED, revoked.as_deref());

        if answers_request {
            update.annotate(ROTATE, None);
        }
        update
    }

    /// Puts a new leaf in the serving Secret, records it as issued by certkeel, and clears a
    /// pending request.
    pub fn leaf(pair: &Pair, cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut update = Self::copy(pair, cas, names, copies);
        update.annotate(LEAF, Some(&pair.cert().fingerprint.to_string()));
        update.annotate(ADOPTED, None);
        update.annotate(ROTATE, None);
        update
    }

    /// Puts a pair and a CA list under the key names of every revision, and changes no annotation.
    pub fn copy(pair: &Pair, cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut update = Self::published(cas, names, copies);
        for name in copies.certs.iter().chain([&names.cert]) {
            update.set(name, &certs_to_pem(pair.chain().certs()));
        }
        for name in copies.keys.iter().chain([&names.key]) {
            update.set(name, &pair.key().to_pem());
        }
        update
    }

    /// Replaces only the CA list in the serving Secret, under the key names of every revision.
    pub fn published(cas: &[Cert], names: &KeyNames, copies: &Copies) -> Self {
        let mut update = Self::default();
        for name in copies.cas.iter().chain([&names.ca]) {
            update.set(name, &certs_to_pem(cas));
        }
        update
    }

    /// Records the foreign leaf in the serving Secret as adopted, and changes no data.
    pub fn adopted(leaf: &Cert) -> Self {
        let mut update = Self::default();
        update.annotate(LEAF, Some(&leaf.fingerprint.to_string()));
        update.annotate(ADOPTED, Some("true"));
        update
    }

    /// Sets `ROLE.crt` and `ROLE.key` in the CA Secret.
    fn set_role(&mut self, role: &str, cas: &[Ca]) {
        let mut certs = Vec::new();
        let mut keys_pem = Zeroizing::new(String::new());
        for ca in cas {
            certs.push(ca.cert.clone());
            if let Some(key) = &ca.key {
                keys_pem.push_str(&key.to_pem());
            }
        }
        self.set(&format!("{role}.crt"), &certs_to_pem(&certs));
        self.set(&format!("{role}.key"), &keys_pem);
    }

    /// Sets a key of the data, or removes it if `text` is empty.
    fn set(&mut self, key: &str, text: &str) {
        let value = if text.is_empty() {
            Value::Null
        } else {
            base64(text.as_bytes()).into()
        };
        self.data.insert(key.into(), value);
    }

    /// Sets an annotation, or removes it if `text` is `None`.
    fn annotate(&mut self, key: &str, text: Option<&str>) {
        self.annotations.insert(key.into(), text.into());
    }
}

#[cfg(feature = "cli")]
impl Rotation {
    /// The Secret that carries the request.
    pub fn object(self) -> ManagedObject {
        match self {
            Self::Leaf => ManagedObject::ServingSecret,
            Self::Ca(_) => ManagedObject::CaSecret,
        }
    }
}
