//! Recognises the tool that has issued the certificate so far, and removes it from the manifests.
//!
//! Each tool has a file. Whatever something else still uses stays in the manifests.

pub mod cert_manager;
pub mod certgen;
pub mod certificate_flags;
mod openshift;
pub mod shipped;

use std::collections::BTreeSet;

use super::{
    conversion::ConversionPlan,
    manifests::Manifests,
    notes::{DeleteWhen, Notes},
    references,
    setup::CurrentIssuer,
    webhook::WebhookService,
};

/// Finds out what fills the Secret.
pub fn identify(
    manifests: &Manifests<'_>,
    webhook: &WebhookService,
    secret: Option<&str>,
) -> CurrentIssuer {
    let namespace = &webhook.namespace;
    let secret = secret.unwrap_or_default();
    if let Some(index) = cert_manager::find_certificate(manifests, namespace, secret) {
        CurrentIssuer::CertManager(index)
    } else if certgen::handles_secret(manifests, namespace, secret) {
        CurrentIssuer::Certgen
    } else if openshift::requested_secret(manifests, webhook) == Some(secret) {
        CurrentIssuer::OpenShift
    } else if let Some(injection) = cert_manager::ca_injection(manifests, webhook) {
        CurrentIssuer::CertManagerOutside(injection)
    } else if webhook.has_bundle && shipped::is_filled(manifests, namespace, secret) {
        CurrentIssuer::Shipped
    } else {
        CurrentIssuer::Unknown
    }
}

/// Returns the Secrets that something in the manifests fills for this Service.
pub fn issued_secrets(manifests: &Manifests<'_>, webhook: &WebhookService) -> BTreeSet<String> {
    let mut secrets = cert_manager::issued_secrets(manifests, webhook);
    secrets.extend(certgen::issued_secrets(manifests, webhook));
    secrets.extend(openshift::requested_secret(manifests, webhook).map(String::from));
    secrets
}

/// Removes the old issuer, unless its Secret has other users.
///
/// Call it once every webhook has its new Secret, so that it can tell what is still in use.
pub fn remove(manifests: &mut Manifests<'_>, plan: &ConversionPlan, notes: &mut Notes) {
    let Some(old_secret) = &plan.setup.secret else {
        return;
    };
    let webhook = &plan.setup.webhook;
    let namespace = webhook.namespace.as_str();
    certgen::remove_patch_jobs(manifests, webhook, old_secret, notes);

    let is_adopted = *old_secret == plan.secret;
    if !is_adopted && has_other_users(manifests, namespace, old_secret) {
        notes.remark(format!(
            "Secret {old_secret} has other users, so its issuer stays"
        ));
        return;
    }
    // The old issuer would overwrite a Secret that certkeel has adopted.
    let when = if is_adopted {
        DeleteWhen::BeforeApply
    } else {
        DeleteWhen::AfterRollout
    };
    match &plan.setup.issuer {
        CurrentIssuer::CertManager(_) => {
            cert_manager::remove_chain(manifests, namespace, old_secret, when, notes)
        }
        CurrentIssuer::CertManagerOutside(injection) => {
            cert_manager::advise_removal(injection, when, notes)
        }
        CurrentIssuer::Certgen => certgen::remove_jobs(manifests, namespace, old_secret, notes),
        CurrentIssuer::OpenShift => openshift::remove_request(manifests, webhook),
        CurrentIssuer::Certkeel | CurrentIssuer::Shipped | CurrentIssuer::Unknown => {}
    }
    shipped::remove_secret(manifests, namespace, old_secret, is_adopted, notes);
    if !is_adopted {
        notes.advise_delete(
            DeleteWhen::AfterRollout,
            "secret",
            old_secret,
            Some(namespace),
        );
    }
}

/// certgen's Jobs name the Secret too, but as its writers.
fn has_other_users(manifests: &Manifests<'_>, namespace: &str, secret: &str) -> bool {
    references::users_of(manifests, namespace, secret)
        .any(|(_, user)| !certgen::is_certgen_job(user))
}
