//! How far a request of `certkeel rotate` for Certificates has come.
//!
//! Each function returns what is still awaited, or `None` if its part is complete.

use std::sync::Arc;

use super::{
    claims,
    objects::CertificateObjects,
    request::{AwaitedChange, RotationGoal},
    resolve::{Resolution, Resolutions, accepted},
    resolved::ResolvedCertificate,
};
use crate::{
    model::{certificate::spec, pod::PodInfo, secret::Secret},
    pki::Cert,
};

impl RotationGoal {
    /// The Certificates that the request concerns.
    pub fn members<'a>(
        &'a self,
        resolutions: &'a Resolutions,
    ) -> impl Iterator<Item = &'a ResolvedCertificate> {
        accepted(resolutions).filter(|certificate| certificate.is_under(&self.secret))
    }

    /// The first Certificate whose Secret is not yet as it should be.
    pub fn awaited_in_secrets(
        &self,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
    ) -> Option<String> {
        let top = objects.secret(&self.secret);
        let Some(top) = top.get().and_then(|secret| secret.tls_pair().ok()) else {
            return Some(format!("Waiting for Secret {} to hold a pair", self.secret));
        };
        let mut highest_first: Vec<&ResolvedCertificate> = self.members(resolutions).collect();
        highest_first.sort_by_key(|member| member.ancestors.len());
        for member in highest_first {
            let secret = objects.secret(&member.secret);
            let awaited = match secret.get() {
                Some(secret) => self.awaited_in(secret, top.cert()),
                None => Some("be issued".into()),
            };
            let Some(what) = awaited else {
                continue;
            };
            let name = member.name();
            let mut stage = format!("Waiting for Certificate {name} to {what}");
            if let Some(problem) = objects
                .certificates
                .get(&name)
                .and_then(|object| object.degraded())
            {
                stage += &format!(". It is degraded: {}", problem.message);
            }
            return Some(stage);
        }
        self.awaited_in_refused(objects, resolutions)
    }

    /// The first refused Certificate that is the subject of the request, or that trusts a CA which
    /// is forced out. It has no task that would do its part.
    fn awaited_in_refused(
        &self,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
    ) -> Option<String> {
        let forced_out: &[Cert] = match &self.change {
            AwaitedChange::ForcedOut(old_cas) => old_cas,
            _ => &[],
        };
        let is_issued = accepted(resolutions).any(|certificate| certificate.secret == self.secret);
        for (name, resource) in &objects.certificates {
            let (Some(Resolution::Refused(refusal)), Some(secret_name)) =
                (resolutions.get(name), spec::secret_of(resource))
            else {
                continue;
            };
            let secret = objects.secret(&secret_name);
            let trusted = secret.get().map_or(&[][..], Secret::ca_crt);
            let is_subject = secret_name == self.secret && !is_issued;
            if is_subject || trusted.iter().any(|ca| forced_out.contains(ca)) {
                let why = &refusal.message;
                return Some(format!(
                    "Waiting for you to correct Certificate {name}: {why}"
                ));
            }
        }
        None
    }

    /// After `--force`, the first target that still trusts an old CA.
    ///
    /// Targets under this root must drop all of the old CAs. Other targets must drop only
    /// `replaced`, because the old CAs may include a former issuer's root that they still need.
    pub fn awaited_in_targets(
        &self,
        objects: &CertificateObjects,
        resolutions: &Resolutions,
        replaced: Option<&Cert>,
    ) -> Option<String> {
        let AwaitedChange::ForcedOut(old_cas) = &self.change else {
            return None;
        };
        for claims in claims::find(objects, resolutions) {
            let source = claims.source.as_ref();
            let mut certificates = claims
                .candidates
                .iter()
                .copied()
                .chain(source.and_then(|source| source.certificate));
            let is_related = source.is_some_and(|source| source.secret == self.secret)
                || certificates.any(|certificate| certificate.is_under(&self.secret));
            if is_related && let Some(ca) = claims.entry.cas.iter().find(|ca| old_cas.contains(ca))
            {
                let aside = if source.is_none() {
                    ", which only you can do, since its bundle is set by hand"
                } else {
                    ""
                };
                return Some(format!(
                    "Waiting for CA {ca} to leave {}{aside}",
                    claims.target
                ));
            }
        }
        let replaced = replaced?;
        let mut targets = objects.targets.iter();
        let (id, _) =
            targets.find(|(_, target)| target.object.target.cas().any(|ca| ca == replaced))?;
        Some(format!(
            "Waiting for CA {replaced} to leave {id}, which no Certificate under it writes"
        ))
    }

    /// `top` is the certificate that the Secret of the request holds now.
    fn awaited_in(&self, secret: &Secret, top: &Cert) -> Option<String> {
        let Ok(pair) = secret.tls_pair() else {
            return Some("be issued".into());
        };
        let is_under = |cas: &[Cert]| {
            cas.iter()
                .any(|ca| pair.chain().is_anchored_by(ca) || pair.key().matches(ca))
        };
        match &self.change {
            AwaitedChange::Leaf(before) if top == before => Some("be issued again".into()),
            AwaitedChange::Leaf(_) if !pair.chain().is_anchored_by(top) => {
                Some("follow the new CA".into())
            }
            AwaitedChange::Leaf(_) => None,
            AwaitedChange::Ca(old_cas) | AwaitedChange::ForcedOut(old_cas) if is_under(old_cas) => {
                Some("switch to the new CA".into())
            }
            AwaitedChange::Ca(_) => None,
            AwaitedChange::ForcedOut(old_cas) => {
                let trusted = secret.ca_crt().iter().find(|ca| old_cas.contains(ca))?;
                Some(format!("drop CA {trusted} from its ca.crt"))
            }
        }
    }
}

/// The first of `pods` that the controller reports to serve another leaf than `secret` holds.
pub fn awaited_in_pods(secret: &Secret, pods: &[Arc<PodInfo>]) -> Option<String> {
    let pair = secret.tls_pair().ok()?;
    for pod in pods.iter().filter(|pod| pod.takes_calls()) {
        let reports = pod.reports.iter();
        let ours = reports.filter(|report| {
            report.details.for_certificate && report.secret == secret.metadata.name
        });
        let mut served = ours.filter_map(|report| report.serves.as_ref());
        if served.any(|chain| chain.leaf() != pair.cert()) {
            return Some(format!(
                "Delivering: waiting for Pod {} to serve the new leaf",
                pod.name
            ));
        }
    }
    None
}
