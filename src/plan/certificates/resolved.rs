//! A Certificate whose spec has been parsed and whose issuer has been found.

use std::{sync::Arc, time::Duration};

use super::scope::CertificateScope;
use crate::{
    model::{certificate::refusal::Refusal, family::Family, name::NamespacedName, secret::Secret},
    pki::Shape,
    settings::{CertificateSpec, Owner, Signer, WebhookSpec},
};

/// A Certificate with a valid spec and a valid issuer.
pub struct ResolvedCertificate {
    pub spec: Arc<CertificateSpec>,
    /// The Secret that it is issued into.
    pub secret: NamespacedName,
    /// The Secrets of the CAs above it, nearest first. There are none under a `selfSigned` issuer.
    pub ancestors: Vec<NamespacedName>,
    /// What it needs to know of the other Certificates under the same root.
    pub family: Arc<Family>,
}

impl ResolvedCertificate {
    /// The Certificate's own name.
    pub fn name(&self) -> NamespacedName {
        NamespacedName::new(&self.secret.namespace, &self.spec.name)
    }

    /// The names, usages and lifetime that it asks for.
    pub fn shape(&self) -> &Shape {
        &self.spec.profile.shape
    }

    /// The spec from which the controller issues and rotates it.
    pub fn webhook_spec(&self, scope: &CertificateScope) -> WebhookSpec {
        let signer = match self.issuer_secret() {
            Some(ca) => Signer::UserCa(ca.name.clone()),
            None if self.shape().is_ca => Signer::Itself,
            None => Signer::OwnCa { adopt: true },
        };
        let cert_lifetime = Duration::from_secs(self.shape().lifetime.unsigned_abs());
        // A CA of certkeel's own is replaced with a third of its lifetime left. With three times
        // the leaf's lifetime, it never expires before a leaf is due.
        let ca_lifetime = scope.defaults.ca_lifetime.max(3 * cert_lifetime);
        WebhookSpec {
            owner: Owner::Certificate(self.spec.clone()),
            signer,
            namespace: self.secret.namespace.clone(),
            secret: self.secret.name.clone(),
            cert_lifetime,
            ca_lifetime,
            ..scope.defaults.clone()
        }
    }

    /// The Secret of the CA that signs it, or `None` under a `selfSigned` issuer.
    pub fn issuer_secret(&self) -> Option<&NamespacedName> {
        self.ancestors.first()
    }

    /// The Secret at the top of its chain, which is its own under a `selfSigned` issuer.
    pub fn root_secret(&self) -> &NamespacedName {
        self.ancestors.last().unwrap_or(&self.secret)
    }

    /// Whether `secret` is its own Secret, or that of a CA above it.
    pub fn is_under(&self, secret: &NamespacedName) -> bool {
        self.secret == *secret || self.ancestors.contains(secret)
    }

    /// Whether it would have to sign itself, by way of its issuers.
    pub fn is_in_a_circle(&self) -> bool {
        self.ancestors.contains(&self.secret)
    }

    /// Checks that certkeel may issue it into `secret`, given what that holds already.
    pub fn check_existing_secret(&self, secret: &Secret) -> Result<(), Refusal> {
        let NamespacedName { namespace, name } = &self.secret;
        if let Some(service) = secret.kept_for_service() {
            let message = format!(
                "certkeel keeps Secret {name} for Service {service}: pick another secretName, or \
                 stop that and run: kubectl label secret {name} -n {namespace} certkeel.io/service-"
            );
            return Err(Refusal::new("IncorrectCertificate", message));
        }
        let profile = &self.spec.profile;
        if profile.keeps_key
            && let Ok(key) = secret.key("tls.key")
            && !profile.fits(&key)
        {
            let message = format!(
                "the key in Secret {name} is not {}, and spec.privateKey.rotationPolicy is Never: \
                 make that Always",
                profile.algorithm
            );
            return Err(Refusal::new("CannotRegenerateKey", message));
        }
        Ok(())
    }
}
