//! Who has issued the certificate so far, and how each is taken out. Whatever something else still uses stays.

pub mod cert_manager;
pub mod certgen;
pub mod openshift;
#[path = "../removal.rs"]
mod removal;
#[path = "../plan/rotator.rs"]
pub mod rotator;
pub mod shipped;

use std::collections::BTreeSet;

pub use removal::{remove, remove_workload};

use super::{
    Notes, locate::Webhook, manifests::Manifests, notes::When, plan::Conversion, references,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Issuer {
    /// The manifests have been converted before.
    Certkeel,
    /// By the Certificate at this index.
    CertManager(usize),
    /// By a Certificate or a Secret that is not in the input, as this annotation names it.
    CertManagerOutside {
        annotation: &'static str,
        reference: String,
    },
    Certgen,
    OpenShift,
    /// The manifests hold the pair and the bundles, as Helm's `genCA` makes them.
    Shipped,
    /// Nothing in the manifests, unless it is a program's own rotator.
    Unknown,
}

impl Issuer {
    pub fn of(manifests: &Manifests<'_>, webhook: &Webhook, secret: Option<&str>) -> Self {
        let (namespace, secret) = (&webhook.namespace, secret.unwrap_or_default());
        if let Some(index) = cert_manager::certificate_of(manifests, namespace, secret) {
            Self::CertManager(index)
        } else if !certgen::jobs(manifests, namespace, secret).is_empty() {
            Self::Certgen
        } else if openshift::secret_of(manifests, webhook) == Some(secret) {
            Self::OpenShift
        } else if let Some((annotation, reference)) = cert_manager::asked_for(manifests, webhook) {
            Self::CertManagerOutside {
                annotation,
                reference,
            }
        } else if webhook.has_bundle && shipped::is_filled(manifests, namespace, secret) {
            Self::Shipped
        } else {
            Self::Unknown
        }
    }

    /// It goes on writing its Secret for as long as the cluster has its objects.
    pub fn lives_on(&self) -> bool {
        matches!(
            self,
            Self::CertManager(_) | Self::CertManagerOutside { .. } | Self::OpenShift
        )
    }
}

/// The Secrets that something in the manifests fills for this Service.
pub fn issued_for(manifests: &Manifests<'_>, webhook: &Webhook) -> BTreeSet<String> {
    let mut secrets = cert_manager::secrets_for(manifests, webhook);
    secrets.extend(certgen::secrets_for(manifests, webhook));
    secrets.extend(openshift::secret_of(manifests, webhook).map(String::from));
    secrets
}

/// It runs once every webhook has its new Secret, so that it can tell what is still in use.
pub fn take_out(manifests: &mut Manifests<'_>, conversion: &Conversion, notes: &mut Notes) {
    let webhook = &conversion.source.webhook;
    let (Some(before), namespace) = (&conversion.source.secret, webhook.namespace.as_str()) else {
        return;
    };
    certgen::remove_patch_jobs(manifests, webhook, before, notes);
    let is_ours = *before == conversion.secret;
    if !is_ours
        && references::users_of(manifests, namespace, before).any(|(_, it)| !certgen::is_job(it))
    {
        notes.remark(format!(
            "Secret {before} has other users, so its issuer stays"
        ));
        return;
    }
    let when = if is_ours {
        When::First
    } else {
        When::AfterRollout
    };
    match &conversion.source.issuer {
        Issuer::CertManager(_) => {
            cert_manager::remove_chain(manifests, namespace, before, when, notes)
        }
        Issuer::CertManagerOutside {
            annotation,
            reference,
        } => cert_manager::name_outsider(annotation, reference, when, notes),
        Issuer::Certgen => certgen::remove_jobs(manifests, namespace, before, notes),
        Issuer::OpenShift => openshift::unannotate(manifests, webhook),
        Issuer::Certkeel | Issuer::Shipped | Issuer::Unknown => {}
    }
    shipped::remove(manifests, namespace, before, is_ours, notes);
    if !is_ours {
        notes.leftover(When::AfterRollout, "secret", before, Some(namespace));
    }
}
