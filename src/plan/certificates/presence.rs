//! Whether cert-manager itself is here. certkeel then writes nothing for its objects.

use crate::{
    api_error::ApiError,
    clock::{NextWake, seconds},
    model::{lease::Lease, target_object::Targets},
    settings::TargetKind,
};

/// Seconds by which a renewal may be late, or its clock wrong.
const GRACE: i64 = 5;

/// The Lease alone would not do, since cert-manager releases it at each restart.
pub fn why_stand_back(
    targets: &Targets,
    leases: &[&Lease],
    fault: Option<ApiError>,
    next_wake: &mut NextWake,
) -> Option<String> {
    let configurations = targets
        .iter()
        .filter(|(id, _)| matches!(id.kind, TargetKind::Validating | TargetKind::Mutating));
    for (id, watched) in configurations {
        let has_its_hook = watched
            .object
            .target
            .entries
            .iter()
            .any(|entry| entry.name == "webhook.cert-manager.io");
        if has_its_hook || id.name.ends_with("cert-manager-webhook") {
            return Some(format!("cert-manager is installed: {id} exists"));
        }
    }
    for lease in leases.iter().filter(|lease| lease.holder().is_some()) {
        if lease
            .renewed()
            .is_none_or(|renewed| !next_wake.has_reached(renewed + seconds(lease.term()) + GRACE))
        {
            return Some(format!(
                "cert-manager runs: Lease {}/{} is held",
                lease.metadata.namespace, lease.metadata.name
            ));
        }
    }
    fault.map(|fault| format!("it cannot be told whether cert-manager is installed: {fault}"))
}
