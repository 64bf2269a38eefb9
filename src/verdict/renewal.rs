//! The sixth question: will anything renew this certificate in time? It gives only warnings.

use std::sync::Arc;

use super::{
    calls::{ServedChain, Verdict},
    codes::Code,
    finding::{Finding, add_new},
    renewers::Renewers,
};
use crate::{
    clock::{Unix, parse_rfc3339, rfc3339},
    model::{cert_manager::CertManagerObject, known::Known, meta::Meta, secret::Secret},
    pki::Cert,
    settings::TargetId,
};

/// A certificate with a sixth of its lifetime left, and at most this many seconds, gets a warning.
const ENDS_SOON: i64 = 30 * 86_400;
/// The seconds that an issuer gets to carry out a renewal that has become due.
const RENEWAL_TIME: i64 = 60;

const FIX_IF_CERT_MANAGER_RUNS: &str = "nothing, if cert-manager is meant to keep it: this warning \
    ends with its first renewal, or when you turn certkeel's --certificates off. Otherwise \
    uninstall cert-manager";

/// The values of the column MANAGER that say more than a tool's name.
pub const NOBODY: &str = "nobody";
pub const UNKNOWN: &str = "unknown";
pub const CERTKEEL: &str = "certkeel";
const CERT_MANAGER: &str = "cert-manager";

/// What shows who renews a Secret.
#[derive(Default)]
pub struct RenewalEvidence {
    /// The serving Secret, whether or not certkeel may use it.
    pub secret: Known<Secret>,
    /// The Certificate whose `secretName` is that Secret.
    pub certificate: Known<CertManagerObject>,
    /// Why certkeel's controller would not serve that Certificate.
    pub refusal: Option<String>,
    pub injection_sources: Vec<NamedCertificate>,
    pub renewers: Arc<Renewers>,
}

/// The Certificate that a target names in `inject-ca-from`.
pub struct NamedCertificate {
    pub target: TargetId,
    pub annotation: String,
    pub certificate: Known<CertManagerObject>,
}

/// Who renews a Secret, and why nobody may.
pub struct Renewer {
    pub name: &'static str,
    pub finding: Option<Finding>,
}

impl RenewalEvidence {
    /// Who renews a Secret that is neither a replica's nor a labelled Service's to renew.
    pub fn renewer(&self, secret_name: &str) -> Renewer {
        let secret = self.secret.get();
        let named_certificate = secret.and_then(Secret::certificate_name);
        match (&self.certificate, named_certificate) {
            (Known::Present(certificate), _) => self.renewer_of(certificate),
            (Known::Absent, Some(name)) => {
                let message = format!(
                    "Secret {secret_name} was issued for Certificate {name}, which no longer exists \
                     or has another secretName, so nothing renews it"
                );
                Renewer::nobody(Code::NoCertificateObject, message)
            }
            (Known::Unread, Some(name)) => {
                let message = format!(
                    "Certificate {name} cannot be read, so it is unknown whether it is renewed"
                );
                Renewer {
                    name: self.by_marks(),
                    finding: Some(Finding::new(Code::Unreadable, message)),
                }
            }
            (_, None) => Renewer::named(self.by_marks()),
        }
    }

    /// A warning for each target whose bundle nothing will update.
    pub fn injection_findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for source in &self.injection_sources {
            let (code, why) = match source.certificate {
                Known::Present(_) => continue,
                Known::Unread => (Code::Unreadable, "that Certificate cannot be read"),
                Known::Absent => (
                    Code::NoInjectionSource,
                    "there is no such Certificate, so nothing will add a new CA to its caBundle",
                ),
            };
            let message = format!(
                "{} has cert-manager.io/inject-ca-from={}, and {why}",
                source.target, source.annotation
            );
            let mut finding = Finding::new(code, message);
            if let (Known::Absent, Some(own)) = (&source.certificate, self.certificate.get()) {
                let Meta {
                    namespace, name, ..
                } = &own.metadata;
                finding = finding.with_fix(format!("set the annotation to {namespace}/{name}"));
            }
            findings.push(finding);
        }
        findings
    }

    /// Whether the Secret's Certificate has set a time for the renewal, and that is still to come.
    pub fn is_renewal_scheduled(&self, now: Unix) -> bool {
        let certificate = self.certificate.get();
        let time = certificate.and_then(|certificate| certificate.status["renewalTime"].as_str());
        time.and_then(parse_rfc3339)
            .is_some_and(|due| now < due + RENEWAL_TIME)
    }

    fn renewer_of(&self, certificate: &CertManagerObject) -> Renewer {
        let renewers = &self.renewers;
        let name = &certificate.metadata.name;
        if renewers.controllers.is_none() {
            let message = format!(
                "Leases cannot be listed, so it is unknown whether anything renews Certificate {name}"
            );
            return Renewer {
                name: self.by_marks(),
                finding: Some(Finding::new(Code::Unreadable, message)),
            };
        }
        let is_certified = self.secret.get().is_some_and(Secret::is_certified);
        let controller =
            renewers.controller_for_certificates(&certificate.metadata.namespace, is_certified);
        let is_running = controller.is_some_and(|controller| controller.running);
        let mut standing_back = None;
        if is_running
            && let Some(reason) = renewers.why_stand_back_in(&certificate.metadata.namespace)
        {
            standing_back = Some(format!(
                "certkeel's controller stands back from Certificate {name}, since {reason}"
            ));
        }

        if renewers.is_cert_manager_running_for(&certificate.metadata.namespace) {
            let mut renewer = Renewer::named(CERT_MANAGER);
            if let Some(failure) = certificate.failure() {
                let message = format!(
                    "cert-manager runs, but Certificate {name} is not up to date: {failure}"
                );
                renewer.finding = Some(Finding::new(Code::NotIssued, message));
            } else if is_certified {
                // Whoever has seen certkeel issue it would not expect cert-manager to take it back.
                renewer.finding = standing_back.map(|message| {
                    Finding::new(Code::StandingBack, message).with_fix(FIX_IF_CERT_MANAGER_RUNS)
                });
            }
            return renewer;
        }
        if let Some(message) = standing_back {
            let message =
                format!("{message}. But cert-manager holds no Lease, so nothing seems to renew it");
            return Renewer::nobody(Code::StandingBack, message);
        }
        if !is_running {
            let message = format!(
                "neither cert-manager nor certkeel's controller is running for Certificate {name}, so nothing renews it"
            );
            return Renewer::nobody(Code::NoController, message);
        }
        match &self.refusal {
            Some(reason) => {
                let message = format!("certkeel does not renew Certificate {name}: {reason}");
                Renewer::nobody(Code::CertificateRefused, message)
            }
            None => Renewer::named(CERTKEEL),
        }
    }

    /// A guess from the marks that each tool leaves on its Secret.
    fn by_marks(&self) -> &'static str {
        let Some(secret) = self.secret.get() else {
            return UNKNOWN;
        };
        let has_keys = |wanted: &[&str]| {
            wanted
                .iter()
                .all(|key| secret.keys().any(|own| own == *key))
        };
        let has_annotation = |key: &str| secret.metadata.annotation(key).is_some();
        let managed_by = secret.metadata.labels.get("app.kubernetes.io/managed-by");
        if secret.is_certified() {
            CERTKEEL
        } else if secret.certificate_name().is_some() {
            CERT_MANAGER
        } else if has_annotation("service.beta.openshift.io/originating-service-name")
            || has_annotation("service.alpha.openshift.io/originating-service-name")
        {
            "OpenShift"
        } else if has_keys(&["ca.key", "ca.crt", "tls.crt"]) {
            "cert-controller"
        } else if has_keys(&["cert", "key", "ca"]) {
            "certgen"
        } else if has_annotation("meta.helm.sh/release-name")
            || managed_by.is_some_and(|label| label == "Helm")
        {
            "Helm"
        } else {
            UNKNOWN
        }
    }
}

impl Renewer {
    pub fn named(name: &'static str) -> Self {
        Self {
            name,
            finding: None,
        }
    }

    fn nobody(code: Code, message: String) -> Self {
        Self {
            name: NOBODY,
            finding: Some(Finding::new(code, message)),
        }
    }
}

/// Warnings about what the endpoints serve and the entries trust. `renewed_leaf` is a leaf whose
/// renewal is known to be in hand.
pub fn expiry_findings(verdict: &Verdict, renewed_leaf: Option<&Cert>, now: Unix) -> Vec<Finding> {
    let mut findings = Vec::new();
    for served in &verdict.served {
        add_new(&mut findings, expiry_of_chain(served, renewed_leaf, now));
    }
    for judged in &verdict.entries {
        let target = &judged.entry.target;
        let entry = &judged.entry.entry;
        if entry.insecure {
            let message = format!("{target} does not verify the certificate");
            findings.push(Finding::new(Code::NotVerifying, message));
        }
        // With no chain to go by, the calls end with the bundle's last CA at the latest.
        let last_ca = entry.cas.iter().max_by_key(|ca| ca.not_after);
        if let Some(ca) = last_ca
            && verdict.served.is_empty()
            && ends_soon(ca, now)
        {
            let message = format!("the CA in {target} ends at {}", rfc3339(ca.not_after));
            add_new(&mut findings, [Finding::new(Code::ExpiresSoon, message)]);
        }
    }
    findings
}

fn expiry_of_chain(
    served: &ServedChain,
    renewed_leaf: Option<&Cert>,
    now: Unix,
) -> Option<Finding> {
    let leaf = served.chain.leaf();
    let first = &served.first_to_expire;
    let end = rfc3339(first.not_after);
    if first == leaf {
        let is_at_risk = ends_soon(leaf, now) && renewed_leaf != Some(leaf);
        let message = format!(
            "Pod {} serves leaf {leaf}, which ends at {end}",
            served.call.pod
        );
        return is_at_risk.then(|| Finding::new(Code::ExpiresSoon, message));
    }
    let is_before_renewal = first.not_after < leaf.renewal_due_at(leaf.author());
    let message = format!(
        "CA {first} ({}) ends at {end}, and the leaf {leaf} under it only at {}",
        first.subject,
        rfc3339(leaf.not_after)
    );
    (is_before_renewal || ends_soon(first, now))
        .then(|| Finding::new(Code::IssuerExpiresFirst, message))
}

/// A certificate that has expired already fails a step, and needs no warning.
fn ends_soon(cert: &Cert, now: Unix) -> bool {
    let warns_from = cert
        .last_sixth_starts_at(cert.author())
        .max(cert.not_after - ENDS_SOON);
    (warns_from..cert.not_after).contains(&now)
}
