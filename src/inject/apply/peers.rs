//! Checks whether the webhook also uses its certificate for mTLS with others under the old CA.
//!
//! Those peers would not trust a leaf from certkeel's CA.

use serde_json::Value;

use crate::{
    inject::{
        conversion::ConversionPlan,
        issuers::{cert_manager, shipped},
        manifests::{Manifests, is_job},
        notes::Notes,
        references,
        setup::{CurrentIssuer, CurrentSetup},
    },
    model::json::{Json, tls_files},
};

const HOW_TO_FIX: &str = "`certkeel controller --certificates` keeps them under one CA. If they never meet, pass --program plain";

/// Parts of a port's name which show that it is for monitoring, and not for peers.
const MONITORING_HINTS: [&str; 4] = ["metrics", "health", "probe", "prof"];

/// Refuses the webhook if it seems to have such peers, and warns if it merely could. Call it before
/// the old issuer is removed.
pub fn check(
    manifests: &Manifests<'_>,
    plan: &ConversionPlan,
    all_plans: &[ConversionPlan],
    notes: &mut Notes,
) {
    let setup = &plan.setup;
    if setup.keeps_issuer || setup.program.is_some() {
        return;
    }
    let namespace = &plan.spec.namespace;
    let mut peers = secrets_under_old_ca(manifests, namespace, setup);
    peers.retain(|secret| stays_in_use(manifests, namespace, secret, all_plans));
    let Some(peer) = peers.first() else {
        return;
    };

    let workload = setup.webhook.first_workload();
    let has_separate_peer_certificate = workload
        .secret_mounts(manifests)
        .iter()
        .any(|mount| peers.contains(&mount.secret) && Some(&mount.secret) != setup.secret.as_ref());
    if has_separate_peer_certificate {
        return;
    }

    let service = &manifests[setup.webhook.service_index];
    if serves_more_than_the_webhook(service) || reads_ca_file(workload.container(manifests), setup)
    {
        notes.refuse(format!(
            "it seems to use its certificate for mTLS with the users of Secret {peer}, who would stop trusting it. {HOW_TO_FIX}"
        ));
    } else {
        let service = &setup.webhook.service;
        notes.warn(format!(
            "the users of Secret {peer} will no longer share a CA with Service {service}. {HOW_TO_FIX}"
        ));
    }
}

/// Returns the Secrets with which others use the webhook's old CA.
fn secrets_under_old_ca(
    manifests: &Manifests<'_>,
    namespace: &str,
    setup: &CurrentSetup,
) -> Vec<String> {
    let Some(old_secret) = &setup.secret else {
        return Vec::new();
    };
    let mut secrets = match setup.issuer {
        CurrentIssuer::CertManager(index) => {
            cert_manager::peer_secrets(manifests, namespace, &manifests[index])
        }
        CurrentIssuer::Shipped => shipped::peer_secrets(manifests, namespace, old_secret),
        _ => Vec::new(),
    };
    if setup.shares_secret_with_other_pods {
        secrets.push(old_secret.clone());
    }
    secrets
}

/// Whether the Secret keeps a user once all planned webhooks have left it.
fn stays_in_use(
    manifests: &Manifests<'_>,
    namespace: &str,
    secret: &str,
    plans: &[ConversionPlan],
) -> bool {
    let is_being_left = plans
        .iter()
        .any(|plan| plan.setup.secret.as_deref() == Some(secret));
    if !is_being_left {
        return true;
    }
    let is_converted = |index: usize| {
        plans
            .iter()
            .any(|plan| plan.setup.webhook.has_workload(index))
    };
    references::users_of(manifests, namespace, secret)
        .any(|(index, user)| !is_job(user) && !is_converted(index))
}

fn serves_more_than_the_webhook(service: &Value) -> bool {
    let is_for_monitoring = |port: &Value| {
        let name = port["name"].text();
        MONITORING_HINTS.iter().any(|hint| name.contains(hint))
    };
    let ports = service["spec"]["ports"].items();
    ports.iter().filter(|port| !is_for_monitoring(port)).count() > 1
}

/// Whether a flag names a CA file in the Secret's mount, as it would for verifying peers.
fn reads_ca_file(container: &Value, setup: &CurrentSetup) -> bool {
    let Some(mount) = &setup.mount else {
        return false;
    };
    tls_files::named_paths(container).iter().any(|(_, path)| {
        let file_name = path.rsplit('/').next().unwrap_or_default();
        file_name.starts_with("ca") && mount.holds(path)
    })
}
