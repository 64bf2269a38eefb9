//! The cluster's objects that the planning for Certificates starts from.

use std::{collections::BTreeMap, sync::Arc};

use super::{issuer, reference, scope::CertificateScope};
use crate::{
    api_error::ApiError,
    clock::Unix,
    model::{
        cert_manager::CertManagerObject,
        certificate::spec,
        known::Known,
        name::NamespacedName,
        secret::{Passwords, Secret},
        target_object::Targets,
    },
};

/// The objects as the controller's watches last saw them.
#[derive(Default)]
pub struct CertificateObjects {
    pub certificates: BTreeMap<NamespacedName, Arc<CertManagerObject>>,
    /// Issuers and ClusterIssuers. The namespace of a ClusterIssuer is empty.
    pub issuers: BTreeMap<NamespacedName, Arc<CertManagerObject>>,
    /// The targets that have an entry.
    pub targets: Targets,
    /// The Secrets that [`secrets_to_read`](Self::secrets_to_read) names.
    pub secrets: BTreeMap<NamespacedName, WatchedSecret>,
    /// The Secrets that [`passwords_to_read`](Self::passwords_to_read) names. A caller that writes
    /// no keystore may leave them out.
    pub passwords: BTreeMap<NamespacedName, Known<Passwords>>,
    /// The name of the Secret that the controller keeps for each labelled Service.
    pub labelled_services: BTreeMap<NamespacedName, String>,
    /// When cert-manager was last known to be installed, or 0.
    pub cert_manager_seen_at: Unix,
}

/// A Secret, and the state of the watch that it comes from.
pub struct WatchedSecret {
    pub secret: Known<Secret>,
    /// Set while the watch fails.
    pub watch_error: Option<ApiError>,
}

impl CertificateObjects {
    /// The Secrets in served namespaces that a Certificate, an issuer or a target names. A name
    /// may occur more than once.
    pub fn secrets_to_read(&self, scope: &CertificateScope) -> Vec<NamespacedName> {
        let of_certificates = self
            .certificates
            .values()
            .filter_map(|certificate| spec::secret_of(certificate));
        let of_issuers = self
            .issuers
            .values()
            .filter_map(|resource| issuer::ca_secret(resource, scope).ok().flatten());
        of_certificates
            .chain(of_issuers)
            .chain(reference::secrets_named_by(&self.targets))
            .filter(|secret| scope.serves(&secret.namespace))
            .collect()
    }

    /// The Secrets that hold the passwords of keystores. A name may occur more than once.
    pub fn passwords_to_read(&self) -> Vec<NamespacedName> {
        let certificates = self.certificates.values();
        certificates
            .filter_map(|certificate| spec::password_secret_of(certificate))
            .collect()
    }

    /// The Secret of that name. One that is not watched counts as unread.
    pub fn secret(&self, name: &NamespacedName) -> Known<Secret> {
        self.secrets
            .get(name)
            .map_or(Known::Unread, |watched| watched.secret.clone())
    }
}

impl WatchedSecret {
    /// The watch's error, if the API server refuses the watch. Other errors may pass by themselves.
    pub fn refused_read(&self) -> Option<&ApiError> {
        self.watch_error.as_ref().filter(|error| error.is_refusal())
    }
}
