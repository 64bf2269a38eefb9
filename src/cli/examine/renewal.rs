//! Reads what shows who renews a webhook's certificate: its Certificate, and who runs to serve it.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api_error::ApiError,
    cli::discover::{DiscoveredWebhook, Discovery},
    clock::NextWake,
    cluster::{api::Api, lookup},
    model::{
        cert_manager::CertManagerObject,
        certificate::spec,
        kind::Kind,
        known::Known,
        lease::{self, Lease},
        name::NamespacedName,
        secret::Secret,
        target_object::InjectionSource,
        watched_objects::AssignedCertificate,
    },
    plan::certificates::{
        objects::{CertificateObjects, WatchedSecret},
        presence, reference,
        resolve::{Resolution, resolve},
    },
    settings::{WebhookSpec, flags},
    verdict::{
        evidence::Evidence,
        renewal::{NamedCertificate, RenewalEvidence},
        renewers::{ControllerState, Renewers},
    },
};

pub struct FoundCertificate {
    pub evidence: RenewalEvidence,
    /// If a controller serves the Certificate, the spec that it does so with, narrowed to the
    /// webhook's Service.
    pub served: Option<(WebhookSpec, AssignedCertificate)>,
}

/// Looks for certkeel's controllers and for cert-manager, in the whole cluster.
pub async fn find_renewers(discovery: &Discovery) -> Renewers {
    let api = &discovery.api;
    let (Ok(own_leases), Ok(their_leases)) = tokio::join!(
        lookup::leases_named(api, lease::CONTROLLER),
        lookup::leases_named(api, lease::CERT_MANAGER),
    ) else {
        return Renewers::default();
    };
    let targets = discovery.targets();
    let now = api.now();
    let next_wake = &mut NextWake::new(now);
    let their_leases: Vec<&Lease> = their_leases.iter().collect();
    let mut why_stand_back_with = |resource_namespace: &str| {
        presence::why_stand_back(&targets, &their_leases, resource_namespace, None, next_wake)
    };
    let mut controllers = Vec::new();
    for lease in &own_leases {
        let flags = lease.flags().unwrap_or_default();
        let resource_namespace = flags::CLUSTER_RESOURCE_NAMESPACE
            .read(&flags)
            .unwrap_or_default();
        let why_stand_back = why_stand_back_with(&resource_namespace);
        controllers.push(ControllerState::from_lease(
            lease,
            why_stand_back.as_deref(),
            now.wall,
        ));
    }
    // Anyone can create a Lease with the controller's name, so none may speak for all namespaces.
    let why_stand_back = why_stand_back_with(&flags::CLUSTER_RESOURCE_NAMESPACE.default_value());
    let mut cert_manager_leases = BTreeMap::new();
    for lease in their_leases {
        if presence::is_held(lease, next_wake) {
            cert_manager_leases.insert(
                lease.metadata.namespace.clone(),
                presence::held_lease_reason(lease),
            );
        }
    }
    Renewers {
        controllers: Some(controllers),
        why_stand_back,
        cert_manager_leases,
    }
}

/// Looks for the Certificate that is issued into the webhook's Secret.
pub async fn find_certificate(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    secret: Known<Secret>,
    renewers: &Arc<Renewers>,
) -> FoundCertificate {
    let names_certificate = secret.get().and_then(Secret::certificate_name).is_some();
    let mut found = FoundCertificate {
        evidence: RenewalEvidence {
            secret,
            renewers: renewers.clone(),
            ..RenewalEvidence::default()
        },
        served: None,
    };
    if webhook.uses_certkeel() && !names_certificate {
        return found;
    }
    let api = &discovery.api;
    let namespace = &webhook.spec.namespace;
    let Ok(certificates) = lookup::cert_manager_objects(api, Kind::CERTIFICATE, namespace).await
    else {
        return found;
    };

    let secret_name = NamespacedName::new(namespace, &webhook.spec.secret);
    let named = found
        .evidence
        .secret
        .get()
        .and_then(Secret::certificate_name);
    // If several Certificates ask for one Secret, the Secret says which of them has it.
    let certificate = certificates
        .iter()
        .filter(|certificate| spec::secret_of(certificate).as_ref() == Some(&secret_name))
        .max_by_key(|certificate| Some(certificate.metadata.name.as_str()) == named)
        .cloned();
    let Some(certificate) = certificate else {
        found.evidence.certificate = Known::Absent;
        return found;
    };
    found.evidence.certificate = Known::Present(certificate.clone());

    let is_certified = found
        .evidence
        .secret
        .get()
        .is_some_and(Secret::is_certified);
    if let Some(controller) = renewers.controller_for_certificates(namespace, is_certified)
        && controller.running
        && renewers.why_stand_back_in(namespace).is_none()
        && let Ok(objects) =
            read_objects(api, certificates, &secret_name, &found.evidence.secret).await
    {
        resolve_as(controller, &objects, certificate, webhook, &mut found);
    }
    found
}

/// Reads the Certificate that each of the webhook's targets names in `inject-ca-from`.
pub async fn injection_sources(
    discovery: &Discovery,
    evidence: &Evidence,
) -> Vec<NamedCertificate> {
    let mut sources = Vec::new();
    for (target, object) in discovery.listed_targets() {
        let Some(InjectionSource::Certificate(text)) = &object.source else {
            continue;
        };
        if !evidence.entries.iter().any(|entry| entry.target == target) {
            continue;
        }
        let mut certificate = Known::Absent;
        if let Some(name) = reference::parse(text) {
            let read = lookup::certificate(&discovery.api, &name).await;
            certificate = read.map_or(Known::Unread, Known::from);
        }
        sources.push(NamedCertificate {
            target,
            annotation: text.clone(),
            certificate,
        });
    }
    sources
}

/// The objects of one namespace from which the controller resolves its Certificates. Of the
/// Secrets, only the webhook's own is filled in.
async fn read_objects(
    api: &Api,
    certificates: Vec<Arc<CertManagerObject>>,
    secret_name: &NamespacedName,
    secret: &Known<Secret>,
) -> Result<CertificateObjects, ApiError> {
    let name_of = |object: &CertManagerObject| {
        NamespacedName::new(&object.metadata.namespace, &object.metadata.name)
    };
    let mut objects = CertificateObjects::default();
    for certificate in certificates {
        objects
            .certificates
            .insert(name_of(&certificate), certificate);
    }
    for kind in [Kind::ISSUER, Kind::CLUSTER_ISSUER] {
        for issuer in lookup::cert_manager_objects(api, kind, &secret_name.namespace).await? {
            objects.issuers.insert(name_of(&issuer), issuer);
        }
    }
    let watched = WatchedSecret {
        secret: secret.clone(),
        watch_error: None,
    };
    objects.secrets.insert(secret_name.clone(), watched);
    Ok(objects)
}

/// Decides about the Certificate as `controller` does, and records the result in `found`.
fn resolve_as(
    controller: &ControllerState,
    objects: &CertificateObjects,
    certificate: Arc<CertManagerObject>,
    webhook: &DiscoveredWebhook,
    found: &mut FoundCertificate,
) {
    let scope = controller.certificate_scope();
    let name = NamespacedName::new(&certificate.metadata.namespace, &certificate.metadata.name);
    match resolve(objects, &scope).remove(&name) {
        Some(Resolution::Refused(refusal)) => {
            found.evidence.refusal = Some(format!("{}: {}", refusal.reason, refusal.message));
        }
        Some(Resolution::Foreign) => {
            found.evidence.refusal = Some("its issuer is not of the group cert-manager.io".into());
        }
        Some(Resolution::Accepted(accepted)) if !webhook.uses_certkeel() => {
            let mut spec = accepted.webhook_spec(&scope);
            spec.shared_with = webhook.spec.services().cloned().collect();
            spec.targets = webhook.spec.targets.clone();
            let assigned = AssignedCertificate {
                resource: certificate,
                family: accepted.family.clone(),
            };
            found.served = Some((spec, assigned));
        }
        _ => {}
    }
}
