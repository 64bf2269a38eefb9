//! The status of each Certificate and Issuer, and the writes that put it there.

use serde_json::{Value, json};

use super::{
    issuer,
    objects::CertificateObjects,
    resolve::{Resolution, ResolvedCertificate},
    scope::CertificateScope,
};
use crate::{
    clock::{NextWake, Unix, rfc3339},
    model::{
        cert_manager::CertManagerObject,
        certificate::{refusal::Refusal, spec},
        kind::Kind,
        pending_write::PendingWrite,
        problem::Cause,
        report::{NotReadyReason, Report},
        secret::Secret,
    },
    pki::{Author, Pair, Shape},
};

/// One look at the cluster.
pub struct StatusPlanner<'a> {
    pub objects: &'a CertificateObjects,
    pub scope: &'a CertificateScope,
    pub next_wake: &'a mut NextWake,
    pub now: Unix,
}

impl StatusPlanner<'_> {
    pub fn issuer(&mut self, resource: &CertManagerObject) -> Option<PendingWrite> {
        let ready = match issuer::ca_secret(resource, self.scope) {
            Ok(None) => Ok(("IsReady", "it needs nothing to sign")),
            // There is no word on a CA that is another controller's business.
            Ok(Some(_))
                if !self.scope.namespaces.is_empty() && self.is_unused_cluster_issuer(resource) =>
            {
                return None;
            }
            Ok(Some(place)) => {
                issuer::usable_ca(self.objects, &place, &Shape::for_clients(), self.next_wake)?
                    .map(|_| ("KeyPairVerified", "its CA can sign"))
            }
            Err(refusal) => Err(refusal),
        };
        let kind = if resource.metadata.namespace.is_empty() {
            Kind::CLUSTER_ISSUER
        } else {
            Kind::ISSUER
        };
        changed(
            kind,
            resource,
            json!({"conditions": [self.ready(resource, ready)]}),
        )
    }

    /// `report` is that of the tasks that keep it.
    pub fn certificate(
        &mut self,
        resource: &CertManagerObject,
        outcome: &Resolution,
        report: &Report,
    ) -> Vec<PendingWrite> {
        let secret = spec::secret_of(resource).map(|place| self.objects.secret(&place));
        let found = secret.as_ref().and_then(|secret| secret.get());
        let is_unread = secret.as_ref().is_some_and(|secret| !secret.is_read());
        match outcome {
            Resolution::Foreign | Resolution::Pending => Vec::new(),
            // Whether it keeps its status depends on its Secret.
            Resolution::Refused(refusal) if refusal.reason == Refusal::UNSUPPORTED && is_unread => {
                Vec::new()
            }
            Resolution::Refused(refusal) => self.refused(resource, refusal, found),
            Resolution::Accepted(order) => self.kept(resource, order, found, report),
        }
    }

    fn is_unused_cluster_issuer(&self, issuer: &CertManagerObject) -> bool {
        let mut references = self
            .objects
            .certificates
            .values()
            .map(|certificate| &certificate.spec["issuerRef"]);
        issuer.metadata.namespace.is_empty()
            && !references
                .any(|it| it["kind"] == "ClusterIssuer" && it["name"] == issuer.metadata.name)
    }

    fn refused(
        &mut self,
        resource: &CertManagerObject,
        refusal: &Refusal,
        secret: Option<&Secret>,
    ) -> Vec<PendingWrite> {
        // What cert-manager issued still works, and charts wait for Ready. But a status must not outlive its leaf.
        let leaf_end = secret
            .and_then(|secret| secret.tls_pair().ok())
            .map(|pair| pair.cert().not_after);
        let has_status = resource
            .conditions()
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True");
        if refusal.reason == Refusal::UNSUPPORTED
            && leaf_end.is_some_and(|end| !self.next_wake.has_reached(end))
        {
            let message = format!("its Secret is not renewed, since {}", refusal.message);
            let warning =
                PendingWrite::warning(Kind::CERTIFICATE, resource, refusal.reason, &message);
            if has_status {
                return vec![warning];
            }
            return self
                .only_ready(resource, refusal)
                .into_iter()
                .chain([warning])
                .collect();
        }
        self.only_ready(resource, refusal).into_iter().collect()
    }

    fn only_ready(&self, resource: &CertManagerObject, refusal: &Refusal) -> Option<PendingWrite> {
        let mut conditions = vec![self.ready(resource, Err(refusal.clone()))];
        conditions.extend(others(resource).cloned());
        changed(
            Kind::CERTIFICATE,
            resource,
            json!({"conditions": conditions}),
        )
    }

    fn kept(
        &mut self,
        resource: &CertManagerObject,
        order: &ResolvedCertificate,
        secret: Option<&Secret>,
        report: &Report,
    ) -> Vec<PendingWrite> {
        let ca = match order
            .above
            .first()
            .map(|place| issuer::usable_ca(self.objects, place, order.shape(), self.next_wake))
        {
            Some(None) => return Vec::new(),
            found => found.flatten().transpose(),
        };
        let trouble = self.trouble(order, ca.as_ref().ok().and_then(Option::as_ref), report);
        let mut ready = match ca {
            Ok(ca) => self.verdict(order, secret, ca.as_ref()),
            Err(why) => Err(Refusal::new(
                "IssuerNotReady",
                format!("its Issuer cannot sign: {}", why.message),
            )),
        };
        let marking = secret
            .filter(|_| ready.is_ok())
            .and_then(|secret| secret.marking(&order.certificate));
        if let (Err(refusal), Some(problem)) = (&mut ready, report.problems.first()) {
            refusal.message += &format!(". {}", problem.message);
        }

        let mut conditions = vec![self.ready(
            resource,
            ready.map(|()| ("Ready", "its Secret holds a valid certificate")),
        )];
        let is_answered = secret.is_some_and(|secret| !secret.owes_a_leaf_to(resource));
        conditions.extend(
            others(resource)
                .filter(|it| !is_answered || it["type"] != "Issuing")
                .cloned(),
        );
        conditions.extend(trouble.map(|(reason, message)| {
            self.condition(resource, "Degraded", "True", &reason, &message)
        }));
        let leaf = secret
            .and_then(|secret| secret.tls_pair().ok())
            .map(|pair| pair.cert().clone());
        let least = u64::from(leaf.is_some());
        let revision = resource
            .revision()
            .max(secret.map_or(0, Secret::revision))
            .max(least);
        let status = json!({
            "conditions": conditions,
            "notBefore": leaf.as_ref().map(|leaf| rfc3339(leaf.not_before)),
            "notAfter": leaf.as_ref().map(|leaf| rfc3339(leaf.not_after)),
            "renewalTime": leaf.as_ref().map(|leaf| rfc3339(order.certificate.schedule.due(leaf))),
            "revision": (revision > 0).then_some(revision),
        });
        marking
            .into_iter()
            .chain(changed(Kind::CERTIFICATE, resource, status))
            .collect()
    }

    /// The reasons are cert-manager's.
    fn verdict(
        &mut self,
        order: &ResolvedCertificate,
        secret: Option<&Secret>,
        ca: Option<&Pair>,
    ) -> Result<(), Refusal> {
        let not_ready = |reason, why: &str| {
            Err(Refusal::new(
                reason,
                format!("Secret {} {why}", order.secret.name),
            ))
        };
        let Some(secret) = secret else {
            return not_ready("DoesNotExist", "is yet to be made");
        };
        let pair = match secret.tls_pair() {
            Ok(pair) => pair,
            Err(flaw) => {
                return not_ready("MissingData", &format!("holds no usable pair yet ({flaw})"));
            }
        };
        if secret.is_from_other_issuer(&order.certificate, ca.map(Pair::cert)) {
            return not_ready("IncorrectIssuer", "is yet to move to this Issuer");
        }
        if let Some(field) = secret.unmet_field(&order.certificate) {
            return not_ready("SecretMismatch", &format!("is yet to follow {field}"));
        }
        if self.next_wake.has_reached(pair.cert().not_after) {
            return not_ready(
                "Expired",
                &format!("expired at {}", rfc3339(pair.cert().not_after)),
            );
        }
        Ok(())
    }

    /// `Ready` is about the Secret alone, as with cert-manager. This is what else goes wrong.
    fn trouble(
        &mut self,
        order: &ResolvedCertificate,
        ca: Option<&Pair>,
        report: &Report,
    ) -> Option<(String, String)> {
        let failing = [
            NotReadyReason::Bundle.name(),
            NotReadyReason::Serving.name(),
        ];
        if let Some(ready) = report
            .ready()
            .filter(|ready| failing.contains(&ready.reason.as_str()))
        {
            return Some((ready.reason.clone(), ready.message.clone()));
        }
        if let Some(problem) = report.problems.first() {
            return Some((problem.cause.name().into(), problem.message.clone()));
        }
        let (ca, place) = (ca?.cert(), order.above.first()?);
        let is_ours = self
            .objects
            .secret(place)
            .get()
            .is_some_and(Secret::is_certified);
        (!is_ours
            && self
                .next_wake
                .has_reached(ca.last_sixth_starts_at(Author::Other)))
        .then(|| {
            let message = format!(
                "the CA in Secret {} ends at {}: replace it",
                place.name,
                rfc3339(ca.not_after)
            );
            (Cause::ForeignCertificateExpiring.name().into(), message)
        })
    }

    fn ready(&self, resource: &CertManagerObject, verdict: Result<(&str, &str), Refusal>) -> Value {
        match verdict {
            Ok((reason, message)) => self.condition(resource, "Ready", "True", reason, message),
            Err(refusal) => {
                self.condition(resource, "Ready", "False", refusal.reason, &refusal.message)
            }
        }
    }

    fn condition(
        &self,
        resource: &CertManagerObject,
        type_: &str,
        status: &str,
        reason: &str,
        message: &str,
    ) -> Value {
        let same = resource
            .conditions()
            .iter()
            .find(|before| before["type"] == type_ && before["status"] == status);
        let since = same.and_then(|before| before["lastTransitionTime"].as_str());
        json!({
            "type": type_,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": resource.metadata.generation,
            "lastTransitionTime": since.map_or_else(|| rfc3339(self.now), String::from),
        })
    }
}

/// The conditions that someone else has set.
fn others(resource: &CertManagerObject) -> impl Iterator<Item = &Value> {
    resource
        .conditions()
        .iter()
        .filter(|condition| condition["type"] != "Ready" && condition["type"] != "Degraded")
}

fn changed(kind: Kind, resource: &CertManagerObject, status: Value) -> Option<PendingWrite> {
    let differs = status
        .as_object()?
        .iter()
        .any(|(key, value)| resource.status[key] != *value);
    differs.then(|| PendingWrite::status(kind, resource, status))
}
