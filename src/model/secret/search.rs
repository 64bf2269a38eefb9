//! Finds a pair in a Secret that another tool writes, under whatever keys that tool uses.

use super::parsed::Secret;
use crate::{pki::Chain, settings::KeyNames};

impl Secret {
    /// The keys of a pair whose chain is accepted. No private key is parsed unless one is.
    pub fn key_names_of_pair(&self, accepts: impl Fn(&Chain) -> bool) -> Option<KeyNames> {
        // A self-signed leaf is often under `ca.crt` too, so the usual keys come first.
        let usual_keys = KeyNames::LAYOUTS.iter().map(|[cert, ..]| *cert);
        for cert in usual_keys.chain(self.keys()) {
            if !self.chain(cert).is_some_and(&accepts) {
                continue;
            }
            if let Some(key) = self.keys().find(|key| self.pair(cert, key).is_ok()) {
                let layout = KeyNames::LAYOUTS
                    .into_iter()
                    .find(|layout| layout[0] == cert);
                let [.., ca] = layout.unwrap_or(KeyNames::LAYOUTS[0]);
                return Some(KeyNames {
                    cert: cert.into(),
                    key: key.into(),
                    ca: ca.into(),
                });
            }
        }
        None
    }

    /// The chain under one of the keys that tools usually give a server's certificate.
    pub fn usual_chain(&self) -> Option<&Chain> {
        KeyNames::LAYOUTS
            .iter()
            .find_map(|[cert, ..]| self.chain(cert))
    }

    fn chain(&self, key: &str) -> Option<&Chain> {
        self.values.get(key)?.chain.as_ref().ok()
    }
}
