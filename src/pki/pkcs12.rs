//! Writes PKCS#12 keystores and truststores, for Java programs.

use std::fmt;

use p12_keystore::{
    Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, PrivateKey,
    PrivateKeyChain,
};
use zeroize::Zeroizing;

use super::{cert::Cert, error::PkiError, pair::Pair};

/// As many as cert-manager uses. The same Secret holds the key in the clear, so more would protect
/// nothing.
const ITERATIONS: u32 = 2048;
/// Java gives this alias to the key in cert-manager's keystores, which names none.
const KEY_ALIAS: &str = "1";

/// How a store is encrypted. The names are cert-manager's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pkcs12Profile {
    /// 3DES and SHA-1, which every Java reads.
    LegacyDes,
    /// AES-256 and SHA-256, which Java reads from 8u301 and 11.0.12 on.
    Modern2023,
}

/// A store's password. It is wiped when it is dropped, and `Debug` shows none of it.
#[derive(Clone, PartialEq, Eq)]
pub struct Password(Zeroizing<String>);

impl Password {
    /// Returns `None` unless `bytes` are text that PKCS#12 can encode.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let can_be_encoded = text.chars().all(|character| character.len_utf16() == 1);
        can_be_encoded.then(|| Self(Zeroizing::new(text.to_owned())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Password(hidden)")
    }
}

impl Pkcs12Profile {
    /// A store with the key of `pair`, and its chain up to the one of `cas` that it leads to.
    pub fn keystore(
        self,
        pair: &Pair,
        cas: &[Cert],
        password: &Password,
    ) -> Result<Vec<u8>, PkiError> {
        let key =
            PrivateKey::from_der(pair.key().to_pkcs8()?.secret_der()).map_err(cannot_write)?;
        let mut chain = Vec::new();
        for cert in pair.chain().completed_from(cas).certs() {
            chain.push(Certificate::from_der(cert.der()).map_err(cannot_write)?);
        }
        let entry = PrivateKeyChain::new(pair.cert().fingerprint.short(), key, chain);
        let mut store = KeyStore::new();
        store.add_entry(KEY_ALIAS, KeyStoreEntry::PrivateKeyChain(entry));
        self.write(&store, password)
    }

    /// A store in which each of `cas` is trusted.
    pub fn truststore(self, cas: &[Cert], password: &Password) -> Result<Vec<u8>, PkiError> {
        let mut store = KeyStore::new();
        for ca in cas {
            let entry = Certificate::from_der(ca.der()).map_err(cannot_write)?;
            // The versions of one root have one subject, so that would not do as an alias.
            store.add_entry(&format!("ca-{ca}"), KeyStoreEntry::Certificate(entry));
        }
        self.write(&store, password)
    }

    fn write(self, store: &KeyStore, password: &Password) -> Result<Vec<u8>, PkiError> {
        let (encryption, mac) = match self {
            Self::LegacyDes => (
                EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc,
                MacAlgorithm::HmacSha1,
            ),
            Self::Modern2023 => (
                EncryptionAlgorithm::PbeWithHmacSha256AndAes256,
                MacAlgorithm::HmacSha256,
            ),
        };
        let writer = store.writer(password.expose());
        let writer = writer
            .encryption_algorithm(encryption)
            .encryption_iterations(ITERATIONS);
        let writer = writer.mac_algorithm(mac).mac_iterations(ITERATIONS);
        writer.write().map_err(cannot_write)
    }
}

fn cannot_write(cause: impl fmt::Display) -> PkiError {
    PkiError::CannotIssue(format!("PKCS#12: {cause}"))
}
