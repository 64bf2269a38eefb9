//! Copies the CAs of a Secret that certkeel does not issue into to the bundles that ask for them.
//!
//! Nothing shows what the Pods serve, so a CA leaves only when it has expired, or was forced out
//! and has reached the deadline.

use std::sync::Arc;

use super::{claims::EntryClaims, objects::CertificateObjects};
use crate::{
    clock::NextWake,
    model::{entry::Entry, pending_write::PendingWrite, secret::Secret, target::Target},
    pki::Cert,
    plan::rotation::bundle::{with_trust, without_trust},
    settings::TargetId,
};

/// The write that copies the CAs of the target's source into these of its entries.
pub fn copy_from_source(
    claims: &EntryClaims<'_>,
    entries: Vec<Arc<Entry>>,
    objects: &CertificateObjects,
    next_wake: &mut NextWake,
) -> Option<PendingWrite> {
    let watched = objects.targets.get(claims.target)?;
    if watched.watch_error.is_some() {
        return None;
    }
    let source = objects.secret(&claims.source.as_ref()?.secret);
    let secret = source.get()?;
    let target = watched.object.with_only(entries).target;
    add_missing_cas(claims.target, &target, secret, next_wake)
        .or_else(|| remove_forced_out_cas(claims.target, &target, secret, next_wake))
}

fn add_missing_cas(
    id: &TargetId,
    target: &Target,
    secret: &Secret,
    next_wake: &mut NextWake,
) -> Option<PendingWrite> {
    let now = next_wake.now().wall;
    let forced_out = secret.forced_out();
    let mut cas = secret.ca_crt().to_vec();
    cas.retain(|ca| ca.not_after > now && !forced_out.contains(ca));
    let mut bundles = with_trust(target, &cas);
    for (_, bundle) in &mut bundles {
        bundle.retain(|ca| ca.not_after > now);
    }
    if bundles.is_empty() || !target.may_change(&cas, next_wake) {
        return None;
    }
    Some(PendingWrite::bundles(id, &target.version, &bundles))
}

fn remove_forced_out_cas(
    id: &TargetId,
    target: &Target,
    secret: &Secret,
    next_wake: &mut NextWake,
) -> Option<PendingWrite> {
    let forced_out = secret.forced_out();
    let is_past_deadline = next_wake.has_reached(forced_out.deadline());
    let overdue = target
        .cas()
        .filter(|ca| forced_out.is_overdue(ca, is_past_deadline));
    let cas: Vec<Cert> = overdue.cloned().collect();
    let bundles = without_trust(target, &cas);
    if bundles.is_empty() || !target.may_change(&cas, next_wake) {
        return None;
    }
    Some(PendingWrite::bundles(id, &target.version, &bundles))
}
