//! What would stop, change or be deleted if cert-manager were uninstalled.
//!
//! An error is something that would stop. A warning is something that would change.

use super::{codes::Code, finding::Finding};
use crate::{
    clock::NextWake,
    model::{meta::Meta, name::NamespacedName, problem::Cause},
    plan::certificates::{
        api_server_ca, issuer,
        issuer_ca::usable_ca,
        objects::CertificateObjects,
        resolve::{Resolution, resolve},
        resolved::ResolvedCertificate,
        scope::CertificateScope,
    },
};

/// With one of these, cert-manager makes a Certificate for an Ingress or a Gateway.
const SHIM_ANNOTATIONS: [&str; 3] = [
    "cert-manager.io/issuer",
    "cert-manager.io/cluster-issuer",
    "kubernetes.io/tls-acme",
];
/// With this one, an add-on of cert-manager renews the certificate inside an OpenShift Route.
const ROUTE_ANNOTATION: &str = "cert-manager.io/issuer-name";
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// The findings on Certificates, issuers and targets.
pub fn unserved(
    objects: &CertificateObjects,
    scope: &CertificateScope,
    next_wake: &mut NextWake,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, resolution) in resolve(objects, scope) {
        let why = match resolution {
            Resolution::Foreign => {
                "its issuer is of another API group, and needs cert-manager's CertificateRequests"
                    .into()
            }
            Resolution::Pending => {
                findings.push(unread_secret(&name));
                continue;
            }
            Resolution::Refused(refusal) if refusal.reason == "PermissionsLost" => {
                findings.push(unread_secret(&name));
                continue;
            }
            Resolution::Refused(refusal) => refusal.message,
            Resolution::Accepted(certificate) => {
                findings.extend(accepted_findings(&certificate, objects, next_wake));
                continue;
            }
        };
        findings.push(not_served(&name, &why));
    }
    for (name, resource) in &objects.issuers {
        if let Err(refusal) = issuer::ca_secret(resource, scope) {
            let subject = if issuer::is_cluster_issuer(resource) {
                format!("ClusterIssuer {}", name.name)
            } else {
                format!("Issuer {name}")
            };
            let message = format!("{subject} would not be served, since {}", refusal.message);
            findings.push(Finding::new(Code::IssuerNotServed, message));
        }
    }
    for (id, target) in &objects.targets {
        findings.extend(
            api_server_ca::warning(id, &target.object)
                .map(|warning| Finding::new(Code::ApiServerCaNotInjected, warning)),
        );
    }
    findings
}

/// The finding on an Ingress, a Gateway or a Route that asks cert-manager for certificates.
pub fn annotated_object(kind: &str, metadata: &Meta) -> Option<Finding> {
    let name = NamespacedName::new(&metadata.namespace, &metadata.name);
    if kind == "Route" {
        metadata.annotation(ROUTE_ANNOTATION)?;
        let message = format!(
            "Route {name} gets its certificate through a CertificateRequest, which certkeel does not serve"
        );
        return Some(Finding::new(Code::NeedsCertManager, message));
    }
    let is_set = |key: &&str| {
        metadata
            .annotation(key)
            .is_some_and(|value| value != "false")
    };
    let annotation = SHIM_ANNOTATIONS.into_iter().find(is_set)?;
    let message = format!(
        "{kind} {name} has the annotation {annotation}, and no Certificate would be made or changed for it any more"
    );
    Some(Finding::new(Code::NoCertificateShim, message))
}

/// The finding on a CertificateRequest that no Certificate owns. istio-csr and the CSI drivers
/// make those, and would get no answer.
pub fn certificate_request(metadata: &Meta) -> Option<Finding> {
    if metadata
        .owner_references
        .iter()
        .any(|owner| owner.kind == "Certificate")
    {
        return None;
    }
    let message = format!(
        "a program in namespace {} makes CertificateRequests of its own, which certkeel does not serve",
        metadata.namespace
    );
    Some(Finding::new(Code::NeedsCertManager, message))
}

/// The finding on a CSIDriver of cert-manager's.
pub fn csi_driver(metadata: &Meta) -> Option<Finding> {
    let name = &metadata.name;
    let message = format!(
        "the volumes of CSIDriver {name} get their certificates through CertificateRequests, which certkeel does not serve"
    );
    name.ends_with("csi.cert-manager.io")
        .then(|| Finding::new(Code::NeedsCertManager, message))
}

/// The finding on a CertificateSigningRequest for this signer.
pub fn signing_request(signer: &str) -> Option<Finding> {
    let (domain, _) = signer.split_once('/')?;
    let message = format!(
        "CertificateSigningRequests ask for the signer {signer}, which certkeel does not serve"
    );
    domain
        .ends_with("issuers.cert-manager.io")
        .then(|| Finding::new(Code::NeedsCertManager, message))
}

/// Whether uninstalling cert-manager would delete this CRD, and with it all of its objects.
pub fn crd_at_risk(crd: &Meta) -> Option<Finding> {
    let name = &crd.name;
    let Some(release) = crd.annotation("meta.helm.sh/release-name") else {
        if crd
            .labels
            .get("app.kubernetes.io/managed-by")
            .is_some_and(|tool| tool == "certkeel")
        {
            return None;
        }
        let message = format!(
            "CRD {name} belongs to no Helm release. It would be deleted with the manifests that hold it"
        );
        return Some(Finding::new(Code::CrdMayBeDeleted, message));
    };
    if crd.annotation(RESOURCE_POLICY) != Some("keep") {
        let message = format!(
            "uninstalling the Helm release {release} would delete CRD {name}, and all of its objects"
        );
        return Some(Finding::new(Code::CrdWouldBeDeleted, message));
    }
    // An uninstall reads the policy from the release's own manifest, and not from the cluster.
    let manager = crd
        .other_manager(RESOURCE_POLICY)
        .filter(|manager| !manager.contains("helm"))?;
    let message = format!(
        "{manager} has set {RESOURCE_POLICY}=keep on CRD {name}, which helps only once the Helm release {release} has been upgraded without its CRDs"
    );
    Some(Finding::new(Code::CrdMayBeDeleted, message))
}

fn accepted_findings(
    certificate: &ResolvedCertificate,
    objects: &CertificateObjects,
    next_wake: &mut NextWake,
) -> Vec<Finding> {
    let name = certificate.name();
    let mut findings = Vec::new();
    if let Some(ca) = certificate.issuer_secret() {
        match usable_ca(objects, ca, certificate.shape(), next_wake) {
            Some(Ok(_)) => {}
            Some(Err(refusal)) if objects.secret(ca).is_read() => {
                findings.push(not_served(&name, &refusal.message))
            }
            _ => findings.push(unread_secret(&name)),
        }
    }
    if let Some(secret) = objects.secret(&certificate.secret).get() {
        if let Some(why) = secret.secret_meta().unwritable {
            findings.push(not_served(&name, &why.explain(&certificate.secret.name)));
        }
        let stale_keys = secret
            .certified(&certificate.spec, &objects.certificates[&name], false)
            .stale_keys;
        for key in stale_keys {
            let message = format!(
                "the key {key} of Secret {} would not be renewed",
                certificate.secret
            );
            findings.push(Finding::new(Code::Degraded(Cause::StaleSecretKey), message));
        }
    }
    for warning in &certificate.spec.warnings {
        findings.push(Finding::new(
            Code::InvalidDuration,
            format!("in Certificate {name}, {warning}"),
        ));
    }
    findings
}

fn not_served(certificate: &NamespacedName, why: &str) -> Finding {
    Finding::new(
        Code::CertificateNotServed,
        format!("Certificate {certificate} would not be renewed: {why}"),
    )
}

fn unread_secret(certificate: &NamespacedName) -> Finding {
    let message = format!("a Secret that Certificate {certificate} needs cannot be read");
    Finding::new(Code::RenewalUnchecked, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn code_for_crd(annotations: Value, policy_manager: &str) -> Option<Code> {
        let fields =
            json!([{"manager": policy_manager, "fieldsV1": {"f:helm.sh/resource-policy": {}}}]);
        let metadata = json!({"name": "certificates.cert-manager.io", "annotations": annotations, "managedFields": fields});
        crd_at_risk(&serde_json::from_str(&metadata.to_string()).unwrap())
            .map(|finding| finding.code)
    }

    #[test]
    fn a_crd_is_safe_only_if_helm_itself_has_marked_it_to_be_kept() {
        let released = json!({"meta.helm.sh/release-name": "a"});
        let kept = json!({"meta.helm.sh/release-name": "a", "helm.sh/resource-policy": "keep"});
        assert_eq!(
            code_for_crd(released, "helm"),
            Some(Code::CrdWouldBeDeleted)
        );
        assert_eq!(code_for_crd(kept.clone(), "helm"), None);
        assert_eq!(
            code_for_crd(kept, "kubectl-annotate"),
            Some(Code::CrdMayBeDeleted)
        );
        assert_eq!(
            code_for_crd(json!({}), "kubectl"),
            Some(Code::CrdMayBeDeleted)
        );
    }
}
