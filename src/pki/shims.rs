//! Shorthands that build a [`Profile`] and issue it in one call.

use std::{collections::BTreeSet, time::Duration};

use super::{KeyEncoding, KeyType, Name, Pair, PkiError, Profile};
use crate::clock::Unix;

/// The arguments of [`Profile::for_webhook`].
#[derive(Clone, Debug)]
pub struct LeafSpec {
    pub common_name: String,
    pub names: BTreeSet<Name>,
    pub client_auth: bool,
    pub key_type: KeyType,
    pub key_encoding: KeyEncoding,
    pub lifetime: Duration,
}

/// Issues [`Profile::for_ca`].
pub fn new_ca(key_type: KeyType, lifetime: Duration, now: Unix) -> Result<Pair, PkiError> {
    Profile::for_ca(key_type, lifetime).issue(None, None, now)
}

/// Issues [`Profile::for_webhook`].
pub fn new_leaf(spec: &LeafSpec, ca: &Pair, now: Unix) -> Result<Pair, PkiError> {
    let profile = Profile::for_webhook(
        &spec.common_name,
        &spec.names,
        spec.client_auth,
        spec.key_type,
        spec.key_encoding,
        spec.lifetime,
    );
    profile.issue(None, Some(ca), now)
}
