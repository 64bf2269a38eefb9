//! Reads a Secret that holds the password of a keystore.

use std::collections::BTreeMap;

use serde::Deserialize;
use zeroize::Zeroizing;

use crate::{
    model::{meta::unbase64, watched::Watched},
    pki::Password,
};

/// A longer value is taken for something else than a password.
pub const LONGEST_PASSWORD: usize = 1024;

/// Those values of a Secret that could be passwords, by key.
#[derive(Deserialize)]
#[serde(from = "SecretDataJson")]
pub struct Passwords(pub BTreeMap<String, Password>);

#[derive(Deserialize)]
struct SecretDataJson {
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
}

impl From<SecretDataJson> for Passwords {
    fn from(secret: SecretDataJson) -> Self {
        let mut passwords = BTreeMap::new();
        for (key, encoded) in secret.data {
            let encoded = Zeroizing::new(encoded.unwrap_or_default());
            let bytes = Zeroizing::new(unbase64(&encoded));
            if bytes.len() <= LONGEST_PASSWORD
                && let Some(password) = Password::new(&bytes)
            {
                passwords.insert(key, password);
            }
        }
        Self(passwords)
    }
}

impl Watched for Passwords {}
