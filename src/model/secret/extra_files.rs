//! The files that a Certificate asks for beside its pair: how they are written, and whether they
//! are up to date.
//!
//! A keystore is salted, so it cannot be compared with a new one. Instead an annotation has, for
//! each file, a digest of its content and of all that it was made from.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{annotations::FILES, parsed::Secret, update::SecretUpdate};
use crate::{
    model::meta::base64,
    pki::{Cert, Fingerprint, Pair, Pkcs12Profile, PkiError, certs_to_pem},
    settings::ExtraFiles,
};

const DER_KEY: &str = "key.der";
const COMBINED_PEM: &str = "tls-combined.pem";
const KEYSTORE: &str = "keystore.p12";
const TRUSTSTORE: &str = "truststore.p12";

/// The digest of each file, by its key.
type FileDigests = BTreeMap<String, Fingerprint>;

impl ExtraFiles {
    /// The keys of the files.
    pub fn keys(&self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        if self.der_key {
            keys.push(DER_KEY);
        }
        if self.combined_pem {
            keys.push(COMBINED_PEM);
        }
        if self.pkcs12.is_some() {
            keys.extend([KEYSTORE, TRUSTSTORE]);
        }
        keys
    }

    fn content(
        &self,
        key: &str,
        pair: &Pair,
        cas: &[Cert],
    ) -> Result<Zeroizing<Vec<u8>>, PkiError> {
        let pkcs12 = self.pkcs12.as_ref();
        let store = pkcs12.and_then(|pkcs12| Some((pkcs12.profile, pkcs12.password.as_ref()?)));
        let bytes = match (key, store) {
            (DER_KEY, _) => pair.key().secret_der().to_vec(),
            (COMBINED_PEM, _) => format!(
                "{}\n{}",
                *pair.key().to_pem(),
                certs_to_pem(pair.chain().certs())
            )
            .into(),
            (KEYSTORE, Some((profile, password))) => profile.keystore(pair, cas, password)?,
            (_, Some((profile, password))) => profile.truststore(cas, password)?,
            (_, None) => {
                return Err(PkiError::CannotIssue(
                    "the password has not been read".into(),
                ));
            }
        };
        Ok(Zeroizing::new(bytes))
    }

    /// It includes the private key, so that it gives nobody a way to guess the password.
    fn digest(&self, content: Fingerprint, pair: &Pair, cas: &[Cert]) -> Fingerprint {
        let mut text = pair.key().to_pem();
        for cert in pair.chain().certs().iter().chain(cas) {
            text.push_str(&cert.fingerprint.to_string());
        }
        text.push_str(&content.to_string());
        if let Some(pkcs12) = &self.pkcs12 {
            text.push_str(match pkcs12.profile {
                Pkcs12Profile::LegacyDes => "LegacyDes",
                Pkcs12Profile::Modern2023 => "Modern2023",
            });
            text.extend(pkcs12.password.iter().map(|password| password.expose()));
        }
        Fingerprint::of(text.as_bytes())
    }
}

impl Secret {
    /// Whether it holds the wanted files for its pair and its `ca.crt`, and no others of certkeel's.
    pub fn has_extra_files(&self, wanted: &ExtraFiles) -> bool {
        let Ok(pair) = self.tls_pair() else {
            return true;
        };
        let mut digests = FileDigests::new();
        for key in wanted.keys() {
            let Some(value) = self.values.get(key) else {
                return false;
            };
            digests.insert(
                key.to_owned(),
                wanted.digest(value.digest, &pair, self.ca_crt()),
            );
        }
        digests == self.file_digests()
    }

    /// The annotation with the digests of its further files.
    pub fn extra_files_record(&self) -> Option<String> {
        self.metadata.annotation(FILES).map(String::from)
    }

    fn file_digests(&self) -> FileDigests {
        let text = self.metadata.annotation(FILES).unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }
}

impl SecretUpdate {
    /// Adds the wanted files, and removes those that certkeel wrote into `secret` for an earlier
    /// spec. `pair` and `cas` are what the Secret holds after this write.
    pub fn set_extra_files(
        &mut self,
        wanted: &ExtraFiles,
        secret: Option<&Secret>,
        pair: &Pair,
        cas: &[Cert],
    ) -> Result<(), PkiError> {
        let earlier = secret.map(Secret::file_digests).unwrap_or_default();
        for key in [DER_KEY, COMBINED_PEM, KEYSTORE, TRUSTSTORE] {
            if earlier.contains_key(key) {
                self.data.insert(key.into(), Value::Null);
            }
        }
        let mut digests = FileDigests::new();
        for key in wanted.keys() {
            let content = wanted.content(key, pair, cas)?;
            self.data.insert(key.into(), base64(&content).into());
            digests.insert(
                key.into(),
                wanted.digest(Fingerprint::of(&content), pair, cas),
            );
        }
        let annotation = (!digests.is_empty()).then(|| json!(digests).to_string());
        self.annotations.insert(FILES.into(), annotation.into());
        Ok(())
    }
}
