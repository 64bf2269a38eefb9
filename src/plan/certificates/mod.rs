//! cert-manager's objects in, webhook specs and statuses out. No I/O. `docs/certificates.md` says what is understood.

pub mod crds;
pub mod injection;
pub mod issuer;
pub mod presence;
pub mod resolve;
pub mod status;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use injection::secrets_named_by;

use crate::{
    api_error::ApiError,
    model::{
        cert_manager::CertManagerObject, certificate::spec, name::NamespacedName, secret::Secret,
        snapshot::Known, target_object::Targets,
    },
    settings::WebhookSpec,
};

/// What the controller's flags say.
pub struct CertificateScope {
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Where the CAs of ClusterIssuers are.
    pub resource_namespace: String,
    /// The controller's defaults.
    pub defaults: WebhookSpec,
}

/// What the cluster holds.
#[derive(Default)]
pub struct CertificateObjects {
    pub certificates: BTreeMap<NamespacedName, Arc<CertManagerObject>>,
    pub issuers: BTreeMap<NamespacedName, Arc<CertManagerObject>>,
    /// Those that ask for a CA.
    pub targets: Targets,
    /// Those that [`secrets_to_read`](Self::secrets_to_read) names, each with the fault of its watch.
    pub secrets: BTreeMap<NamespacedName, (Known<Secret>, Option<ApiError>)>,
}

impl CertificateScope {
    pub fn serves(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace)
    }
}

impl CertificateObjects {
    pub fn secrets_to_read(&self, scope: &CertificateScope) -> Vec<NamespacedName> {
        let of_certificates = self
            .certificates
            .values()
            .filter_map(|certificate| spec::secret_of(certificate));
        let of_issuers = self
            .issuers
            .values()
            .filter_map(|it| issuer::ca_secret(it, scope).ok().flatten());
        let all = of_certificates
            .chain(of_issuers)
            .chain(secrets_named_by(&self.targets));
        all.filter(|(namespace, _)| scope.serves(namespace))
            .collect()
    }

    pub fn secret(&self, place: &NamespacedName) -> Known<Secret> {
        self.secrets
            .get(place)
            .map_or(Known::Unread, |(secret, _)| secret.clone())
    }
}
