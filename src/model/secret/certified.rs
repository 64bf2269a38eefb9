//! Reads the Secret of a cert-manager Certificate, and compares it with the Certificate's spec.

#[cfg(feature = "cli")]
use super::annotations::ALLOWS_INJECTION;
use super::{
    annotations::{CERTIFICATE_NAME, GENERATION, ISSUER_KIND, ISSUER_NAME, REVISION},
    parsed::Secret,
};
use crate::{
    clock::Unix,
    model::{
        cert_manager::CertManagerObject,
        snapshot::{Origin, ServingSecret, Unwritable},
    },
    pki::{Author, Cert, Strictness},
    settings::{CertificateSpec, KeyNames},
};

impl Secret {
    /// Interprets it as the serving Secret of a Certificate.
    ///
    /// A change of `issuerRef` is a reason to renew only if the new Issuer `is_self_signed`. A move
    /// to an Issuer with a CA is not a renewal: the planner sees a new CA and rotates to it.
    pub fn certified(
        &self,
        certificate: &CertificateSpec,
        resource: &CertManagerObject,
        is_self_signed: bool,
    ) -> ServingSecret {
        let mut secret = self.as_serving_secret(&KeyNames::default());
        let has_new_issuer = is_self_signed && self.is_from_other_issuer(certificate, None);
        let unmet_field = self.unmet_field(certificate);
        secret.unmet_field = unmet_field.or(has_new_issuer.then_some("issuerRef"));
        secret.was_rewritten_by_cert_manager = secret.was_ours
            && secret.origin == Origin::Foreign
            && self
                .cert_manager_wrote_at()
                .is_some_and(|at| at > certificate.cert_manager_seen_at);
        // The controller refuses such a Certificate, but its tasks may see the Secret first.
        if let Some(service) = self.kept_for_service() {
            let message = format!(
                "certkeel keeps Secret {} for Service {service}",
                self.metadata.name
            );
            secret.meta.unwritable = Some(Unwritable::Protected(message));
        }
        secret.renewal_requested |= self.owes_a_leaf_to(resource);
        #[cfg(feature = "cli")]
        {
            secret.lacks_extra_files = !self.has_extra_files(&certificate.extra_files);
            let renewed = certificate.extra_files.keys();
            secret
                .stale_keys
                .retain(|key| !renewed.contains(&key.as_str()));
        }
        if let Some(pair) = &secret.pair
            && secret.origin == Origin::Issued
        {
            // A new root is issued some time before it is put in this Secret, so its own dates are
            // only the fallback.
            let written_at = self.written_at("tls.crt");
            secret.written_at = written_at.unwrap_or(certificate.schedule.issued_at(pair.cert()));
        }
        secret
    }

    /// When `tls.crt` was written, if cert-manager's field manager wrote it.
    fn cert_manager_wrote_at(&self) -> Option<Unix> {
        let writer = self.values.get("tls.crt")?.other_writer.as_ref()?;
        if !writer.starts_with("cert-manager") {
            return None;
        }
        self.written_at("tls.crt")
    }

    /// The name of the Certificate that it belongs to, by its annotation.
    pub fn certificate_name(&self) -> Option<&str> {
        self.metadata.annotation(CERTIFICATE_NAME)
    }

    /// Whether certkeel keeps it for a Certificate.
    #[cfg(feature = "cli")]
    pub fn is_certified(&self) -> bool {
        self.certificate_name().is_some() && self.has_our_leaf()
    }

    /// Whether certkeel has issued or adopted the pair under `tls.crt` and `tls.key`.
    #[cfg(feature = "cli")]
    pub fn has_our_leaf(&self) -> bool {
        self.tls_pair()
            .is_ok_and(|pair| self.records_as_ours(pair.cert()))
    }

    /// Whether targets may name it in `inject-ca-from-secret`.
    #[cfg(feature = "cli")]
    pub fn allows_injection(&self) -> bool {
        self.metadata.annotation(ALLOWS_INJECTION) == Some("true")
    }

    /// The Certificate's `status.revision` for its leaf, or 0 if none is recorded.
    pub fn revision(&self) -> u64 {
        self.metadata
            .annotation(REVISION)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    }

    /// Whether the Certificate asks for a leaf that has not been written yet.
    pub fn owes_a_leaf_to(&self, certificate: &CertManagerObject) -> bool {
        certificate.asks_for_renewal() && self.revision() <= certificate.revision()
    }

    /// The first field of the spec that its leaf does not follow.
    ///
    /// Only the names and the key are compared for a foreign leaf, and for an adopted one until the
    /// spec changes.
    pub fn unmet_field(&self, certificate: &CertificateSpec) -> Option<&'static str> {
        let pair = self.tls_pair().ok()?;
        let generation = certificate.generation.to_string();
        let is_unchanged_since_adoption = self.metadata.annotation(GENERATION) == Some(&generation);
        let strictness = if is_unchanged_since_adoption || !self.records_as_ours(pair.cert()) {
            Strictness::NamesAndKey
        } else {
            Strictness::Everything
        };
        certificate.profile.first_unmet_field(&pair, strictness)
    }

    /// Whether `issuerRef` has changed since its leaf was issued, to an Issuer that would sign the
    /// leaf differently. `ca` is that Issuer's CA, or `None` for a `selfSigned` Issuer.
    pub fn is_from_other_issuer(&self, certificate: &CertificateSpec, ca: Option<&Cert>) -> bool {
        let Ok(pair) = self.tls_pair() else {
            return false;
        };
        let Some(issuer_name) = self.metadata.annotation(ISSUER_NAME) else {
            return false;
        };
        let issuer_kind = match self.metadata.annotation(ISSUER_KIND) {
            None | Some("") => "Issuer",
            Some(kind) => kind,
        };
        let leaf = pair.cert();
        let has_same_signer = match ca {
            Some(ca) => leaf.is_signed_by(ca),
            None => leaf.is_signed_by(leaf) || leaf.author() == Author::Certkeel,
        };
        let has_same_issuer_ref =
            issuer_name == certificate.issuer.name && issuer_kind == certificate.issuer.kind();
        !has_same_signer && !has_same_issuer_ref
    }
}
