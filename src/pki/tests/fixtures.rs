//! A CA and a leaf for unit tests anywhere in the crate.

use std::time::Duration;

use crate::pki::{KeyEncoding, KeyType, Name, Pair, Profile};

/// The time at which these certificates are issued.
pub const NOW: i64 = 1_800_000_000;
/// A day, in seconds.
pub const DAY: i64 = 86_400;

const LEAF_LIFETIME: Duration = Duration::from_secs(90 * DAY as u64);

/// A new CA, issued at [`NOW`] for 300 days.
pub fn ca() -> Pair {
    let lifetime = Duration::from_secs(300 * DAY as u64);
    Profile::for_ca(KeyType::EcdsaP256, lifetime)
        .issue(None, None, NOW)
        .unwrap()
}

/// The profile of a leaf for `hook.ns.svc` that lasts 90 days.
pub fn leaf_profile() -> Profile {
    let names = [Name::from_host("hook.ns.svc")].into();
    let client_auth = false;
    Profile::for_webhook(
        "hook",
        &names,
        client_auth,
        KeyType::default(),
        KeyEncoding::default(),
        LEAF_LIFETIME,
    )
}

/// A new leaf of [`leaf_profile`], which `ca` issues at [`NOW`].
pub fn leaf(ca: &Pair) -> Pair {
    leaf_profile().issue(None, Some(ca), NOW).unwrap()
}
