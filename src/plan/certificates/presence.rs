//! Detects cert-manager itself. While it is installed, certkeel writes nothing for its objects.

use crate::{
    api_error::ApiError,
    clock::{NextWake, seconds},
    model::{
        lease::Lease,
        target_object::{TargetObject, Targets},
    },
    settings::{TargetId, TargetKind},
};

/// The seconds by which the renewal of a Lease may be late, or its holder's clock wrong.
const GRACE_SECONDS: i64 = 5;

/// Why certkeel must leave the Certificates alone, or `None` if it may serve them.
///
/// `leases` are cert-manager's leader Leases. They alone would not do, because cert-manager
/// releases its Lease at each restart, so its webhook configuration counts too. `watch_error` is
/// that of either watch.
pub fn why_stand_back(
    targets: &Targets,
    leases: &[&Lease],
    watch_error: Option<ApiError>,
    next_wake: &mut NextWake,
) -> Option<String> {
    for (id, target) in targets {
        if is_cert_managers_webhook(id, &target.object) {
            return Some(format!("cert-manager is installed: {id} exists"));
        }
    }
    for lease in leases {
        if is_held(lease, next_wake) {
            return Some(format!(
                "cert-manager runs: Lease {}/{} is held",
                lease.metadata.namespace, lease.metadata.name
            ));
        }
    }
    watch_error.map(|error| format!("it cannot be told whether cert-manager is installed: {error}"))
}

fn is_cert_managers_webhook(id: &TargetId, object: &TargetObject) -> bool {
    if !matches!(id.kind, TargetKind::Validating | TargetKind::Mutating) {
        return false;
    }
    let mut entries = object.target.entries.iter();
    entries.any(|entry| entry.name == "webhook.cert-manager.io")
        || id.name.ends_with("cert-manager-webhook")
}

/// A Lease that has a holder and no renewal time counts as held.
pub fn is_held(lease: &Lease, next_wake: &mut NextWake) -> bool {
    if lease.holder().is_none() {
        return false;
    }
    let Some(renewed) = lease.renewed() else {
        return true;
    };
    let expiry = renewed + seconds(lease.duration()) + GRACE_SECONDS;
    !next_wake.has_reached(expiry)
}
