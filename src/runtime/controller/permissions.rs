//! The controller's check of its own permissions at startup.

use std::sync::Arc;

use super::{options::ControllerOptions, shared::Controller};
use crate::{
    Error,
    cluster::{api::Api, catalog::Catalog, permissions},
    model::{
        controller_rbac,
        rbac::{self, RbacRule},
    },
};

/// Fails if a permission is missing that the controller needs for the whole cluster.
pub async fn check(
    controller: &Controller,
    options: &ControllerOptions,
    catalog: &Catalog,
) -> Result<(), Error> {
    let (mut own_rules, mut namespace_rules) = if options.is_read_only {
        (
            controller_rbac::for_read_only_controller(),
            controller_rbac::for_monitored_namespace(),
        )
    } else {
        (
            controller_rbac::for_controller(),
            controller_rbac::for_served_namespace(),
        )
    };
    if options.serves_certificates() {
        own_rules.extend(controller_rbac::for_certificates());
        namespace_rules.extend(controller_rbac::for_served_certificates());
    }
    if options.namespaces.is_empty() {
        for mut rule in namespace_rules.clone() {
            rule.kind = rule.kind.cluster_wide();
            own_rules.push(rule);
        }
    }
    let api = &controller.api;
    let api_server_answers = || catalog.targets_by_service().is_some();
    permissions::check_at_start(api, &controller.namespace, own_rules, api_server_answers).await?;

    // A namespace may not exist yet, and that must not stop the others. So these only warn.
    for namespace in &options.namespaces {
        let rules = namespace_rules.clone();
        tokio::spawn(warn_of_missing(api.clone(), namespace.clone(), rules));
    }
    Ok(())
}

async fn warn_of_missing(api: Arc<Api>, namespace: String, rules: Vec<RbacRule>) {
    let missing = permissions::missing_for_us(&api, &namespace, rules).await;
    let explanation = rbac::explain(&missing.unwrap_or_default(), &namespace);
    for line in explanation.lines() {
        tracing::warn!("in namespace {namespace}, the controller {line}");
    }
}
