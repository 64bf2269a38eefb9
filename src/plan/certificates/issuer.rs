//! Reads the spec of an Issuer or a ClusterIssuer.

use super::scope::CertificateScope;
use crate::{
    model::{
        cert_manager::CertManagerObject,
        certificate::{fields::Fields, refusal::Refusal},
        name::NamespacedName,
    },
    settings::is_subdomain,
};

/// The Secret that holds the issuer's CA, or `None` if the issuer is `selfSigned`.
pub fn ca_secret(
    issuer: &CertManagerObject,
    scope: &CertificateScope,
) -> Result<Option<NamespacedName>, Refusal> {
    issuer.check_limits()?;
    let mut spec = Fields::of(&issuer.spec);
    let self_signed = spec.nested("selfSigned")?;
    let mut ca = spec.nested("ca")?;
    let name: String = ca.take("secretName")?;
    spec.finish()?;
    self_signed.finish()?;
    ca.finish()?;

    if self_signed.is_present() == ca.is_present() {
        let message = "the spec needs either selfSigned: {} or ca";
        return Err(Refusal::invalid(message));
    }
    if self_signed.is_present() {
        return Ok(None);
    }
    if !is_subdomain(&name, 253) {
        let fix = "it must be the name of a Secret, without a namespace";
        return Err(ca.invalid("secretName", fix));
    }
    let namespace = if is_cluster_issuer(issuer) {
        &scope.resource_namespace
    } else {
        &issuer.metadata.namespace
    };
    Ok(Some(NamespacedName::new(namespace, name)))
}

/// Tells a ClusterIssuer from an Issuer, which are parsed into the same type.
pub fn is_cluster_issuer(issuer: &CertManagerObject) -> bool {
    issuer.metadata.namespace.is_empty()
}
