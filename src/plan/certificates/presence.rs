//! Detects cert-manager itself. While it is installed, certkeel writes nothing for its objects.
//!
//! Only an administrator may switch certkeel off for everyone. Any user can create a Lease in their
//! own namespace, so such a Lease stops only that namespace.

use super::resolve::{Resolution, Resolutions};
use crate::{
    api_error::ApiError,
    clock::NextWake,
    model::{
        certificate::refusal::Refusal,
        lease::Lease,
        target_object::{TargetObject, Targets},
    },
    settings::{TargetId, TargetKind},
};

/// cert-manager's default namespace for its Lease.
const KUBE_SYSTEM: &str = "kube-system";

/// Why certkeel must leave all Certificates alone, or `None` if it may serve them.
///
/// `leases` are cert-manager's leader Leases. They alone would not do, because cert-manager
/// releases its Lease at each restart, so its webhook counts too. `watch_error` is that of either
/// watch.
pub fn why_stand_back(
    targets: &Targets,
    leases: &[&Lease],
    resource_namespace: &str,
    watch_error: Option<ApiError>,
    next_wake: &mut NextWake,
) -> Option<String> {
    for (id, target) in targets {
        if has_cert_managers_webhook(id, &target.object) {
            return Some(format!("cert-manager is installed: {id} exists"));
        }
    }
    for lease in leases {
        let is_administrators =
            [KUBE_SYSTEM, resource_namespace].contains(&lease.metadata.namespace.as_str());
        if is_administrators && is_held(lease, next_wake) {
            return Some(held_lease_reason(lease));
        }
    }
    watch_error.map(|error| format!("it cannot be told whether cert-manager is installed: {error}"))
}

/// Refuses the accepted Certificates of each namespace in which one of `leases` is held.
pub fn stand_back_in_namespaces(
    resolutions: &mut Resolutions,
    leases: &[&Lease],
    next_wake: &mut NextWake,
) {
    for lease in leases {
        if !is_held(lease, next_wake) {
            continue;
        }
        let message = format!(
            "{}. If cert-manager does not run in this namespace, delete that Lease",
            held_lease_reason(lease)
        );
        for (name, resolution) in resolutions.iter_mut() {
            if name.namespace == lease.metadata.namespace
                && matches!(resolution, Resolution::Accepted(_))
            {
                *resolution = Resolution::Refused(Refusal::new(Refusal::STANDING_BACK, &message));
            }
        }
    }
}

/// Whether it has a holder that renews it.
pub fn is_held(lease: &Lease, next_wake: &mut NextWake) -> bool {
    lease.holder().is_some() && lease.is_renewed(next_wake)
}

/// The reason for standing back from this Lease, as a clause for use inside a message.
pub fn held_lease_reason(lease: &Lease) -> String {
    let metadata = &lease.metadata;
    format!(
        "cert-manager runs: Lease {}/{} is held",
        metadata.namespace, metadata.name
    )
}

fn has_cert_managers_webhook(id: &TargetId, object: &TargetObject) -> bool {
    let is_configuration = matches!(id.kind, TargetKind::Validating | TargetKind::Mutating);
    let mut entries = object.target.entries.iter();
    is_configuration && entries.any(|entry| entry.name == "webhook.cert-manager.io")
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        clock::{Now, rfc3339},
        model::target_object::WatchedTarget,
    };

    const NOW: Now = Now {
        wall: 1_800_000_000,
        mono: Duration::ZERO,
    };

    #[test]
    fn only_a_renewed_lease_in_an_administrators_namespace_stops_everyone() {
        for (namespace, age, stops) in [
            ("kube-system", Some(5), true),
            ("resources", Some(5), true),
            ("kube-system", Some(60), false),
            ("kube-system", None, false),
            ("tenant", Some(5), false),
        ] {
            let spec =
                json!({"holderIdentity": "a", "renewTime": age.map(|age| rfc3339(NOW.wall - age))});
            let lease = json!({"metadata": {"namespace": namespace}, "spec": spec});
            let lease: Lease = serde_json::from_value(lease).unwrap();
            let why = why_stand_back(
                &Targets::new(),
                &[&lease],
                "resources",
                None,
                &mut NextWake::new(NOW),
            );
            assert_eq!(why.is_some(), stops, "{namespace}, {age:?}");
        }
    }

    #[test]
    fn a_webhook_counts_by_its_own_name_and_not_by_that_of_its_configuration() {
        let stops = |webhooks: Value| {
            let object = serde_json::from_value(json!({"webhooks": webhooks})).unwrap();
            let target = WatchedTarget {
                object: Arc::new(object),
                watch_error: None,
            };
            let targets = Targets::from([(
                TargetKind::Validating.named("acme-cert-manager-webhook"),
                target,
            )]);
            why_stand_back(&targets, &[], "resources", None, &mut NextWake::new(NOW)).is_some()
        };
        let client = json!({"service": {"namespace": "a", "name": "b"}});
        assert!(!stops(json!([])));
        assert!(!stops(
            json!([{"name": "acme.example.com", "clientConfig": client}])
        ));
        assert!(stops(
            json!([{"name": "webhook.cert-manager.io", "clientConfig": client}])
        ));
    }
}
