//! The RBAC rules that the controller needs. Tests compare `config/chart/files` with them.

use super::{
    kind::Kind,
    lease,
    rbac::{CREATE, READ_AND_PATCH, RbacRule, WATCH, WATCH_AND_PATCH},
};
use crate::settings::TargetKind;

/// What the controller needs in its own namespace and in the whole cluster. `config/chart/files`
/// grants it.
pub fn for_controller() -> Vec<RbacRule> {
    let lease_name = lease::CONTROLLER.to_owned();
    let mut rules = vec![
        RbacRule::required(Kind::LEASE, READ_AND_PATCH).only([&lease_name]),
        RbacRule::required(Kind::LEASE, CREATE),
    ];
    rules.extend(TargetKind::ALL.map(|kind| RbacRule::required(kind.into(), READ_AND_PATCH)));
    rules
}

/// What the controller needs in each namespace that it serves.
pub fn for_served_namespace() -> Vec<RbacRule> {
    let mut rules = vec![
        RbacRule::required(Kind::SERVICE, WATCH_AND_PATCH),
        RbacRule::required(Kind::SECRET, &["get", "list", "watch", "patch", "create"]),
        RbacRule::required(Kind::POD, WATCH_AND_PATCH),
        RbacRule::optional(Kind::LEASE, WATCH),
        RbacRule::optional(Kind::EVENT, CREATE),
    ];
    rules.extend(Kind::WORKLOADS.map(|kind| RbacRule::optional(kind, WATCH_AND_PATCH)));
    rules
}

/// What a read-only controller needs in its own namespace and in the whole cluster.
pub fn for_read_only_controller() -> Vec<RbacRule> {
    let lease_name = lease::READ_ONLY_CONTROLLER.to_owned();
    let mut rules = vec![
        RbacRule::required(Kind::LEASE, READ_AND_PATCH).only([&lease_name]),
        RbacRule::required(Kind::LEASE, CREATE),
    ];
    rules.extend(TargetKind::ALL.map(|kind| RbacRule::required(kind.into(), WATCH)));
    rules
}

/// What a read-only controller needs in each namespace that it monitors.
pub fn for_monitored_namespace() -> Vec<RbacRule> {
    vec![
        RbacRule::required(Kind::SERVICE, WATCH),
        RbacRule::required(Kind::POD, WATCH),
        RbacRule::optional(Kind::EVENT, CREATE),
    ]
}

/// What `--certificates` adds in the whole cluster.
pub fn for_certificates() -> Vec<RbacRule> {
    let cert_manager_lease = lease::CERT_MANAGER.to_owned();
    vec![
        RbacRule::required(Kind::CLUSTER_ISSUER, WATCH),
        patch_status(Kind::CLUSTER_ISSUER, "clusterissuers/status"),
        RbacRule::required(TargetKind::Crd.into(), CREATE),
        // Without this rule the controller touches no Certificate, but still serves labelled
        // Services.
        RbacRule::optional(Kind::LEASE.cluster_wide(), WATCH).only([&cert_manager_lease]),
    ]
}

/// What `--certificates` adds in each namespace that the controller serves.
pub fn for_served_certificates() -> Vec<RbacRule> {
    vec![
        RbacRule::required(Kind::CERTIFICATE, WATCH),
        RbacRule::required(Kind::ISSUER, WATCH),
        patch_status(Kind::CERTIFICATE, "certificates/status"),
        patch_status(Kind::ISSUER, "issuers/status"),
    ]
}

/// The rule to patch the status of `kind`. RBAC names that subresource as a resource of its own.
fn patch_status(kind: Kind, subresource: &'static str) -> RbacRule {
    let status = Kind {
        plural: subresource,
        ..kind
    };
    RbacRule::required(status, &["patch"])
}
