//! The controller's flags, as far as they concern Certificates.

use crate::settings::WebhookSpec;

/// Which Certificates the controller serves, and with which defaults.
pub struct CertificateScope {
    /// `--namespaces`. Empty means all of them.
    pub namespaces: Vec<String>,
    /// `--cluster-resource-namespace`, which holds the CAs of ClusterIssuers.
    pub resource_namespace: String,
    /// The settings that a Certificate's spec has no field for.
    pub defaults: WebhookSpec,
}

impl CertificateScope {
    /// The scope of a controller with no `--namespaces` and the usual defaults.
    pub fn whole_cluster(resource_namespace: &str) -> Self {
        Self {
            namespaces: Vec::new(),
            resource_namespace: resource_namespace.to_owned(),
            defaults: WebhookSpec::new("", ""),
        }
    }

    /// Whether the controller may read and write in `namespace`.
    pub fn serves(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace)
    }
}
