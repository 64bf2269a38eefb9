//! Computes the status of each Certificate and issuer, and the writes that put it there.

use serde_json::{Value, json};

use super::{
    conditions::{DesiredCondition, foreign_conditions},
    issuer,
    issuer_ca::usable_ca,
    objects::CertificateObjects,
    resolve::Resolution,
    resolved::ResolvedCertificate,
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
    text::sanitize,
};

/// The reason for a duration that certkeel can read and cert-manager could not.
const INVALID_DURATION: &str = "InvalidDuration";

/// Plans the writes to statuses for one pass over the objects.
pub struct StatusPlanner<'a> {
    pub objects: &'a CertificateObjects,
    pub scope: &'a CertificateScope,
    /// Collects the next time at which a status would change by itself, as when a leaf expires.
    pub next_wake: &'a mut NextWake,
    pub now: Unix,
}

impl StatusPlanner<'_> {
    /// The write that brings the status of an Issuer or a ClusterIssuer up to date, if one is due.
    pub fn issuer(&mut self, resource: &CertManagerObject) -> Option<PendingWrite> {
        let ready = match issuer::ca_secret(resource, self.scope) {
            Ok(None) => DesiredCondition::ready("IsReady", "it needs nothing to sign"),
            Ok(Some(_)) if self.may_be_another_controllers(resource) => return None,
            Ok(Some(secret)) => {
                match usable_ca(self.objects, &secret, &Shape::for_clients(), self.next_wake)? {
                    Ok(_) => DesiredCondition::ready("KeyPairVerified", "its CA can sign"),
                    Err(refusal) => DesiredCondition::not_ready(&refusal),
                }
            }
            Err(refusal) => DesiredCondition::not_ready(&refusal),
        };
        let kind = if issuer::is_cluster_issuer(resource) {
            Kind::CLUSTER_ISSUER
        } else {
            Kind::ISSUER
        };
        let status = json!({"conditions": [ready.to_json(resource, self.now)]});
        write_if_changed(kind, resource, status)
    }

    /// The writes that are due for a Certificate: its status, an Event, or its Secret's metadata.
    /// `report` comes from the tasks that issue and deliver the Certificate.
    pub fn certificate(
        &mut self,
        resource: &CertManagerObject,
        resolution: &Resolution,
        report: &Report,
    ) -> Vec<PendingWrite> {
        let known = spec::secret_of(resource).map(|name| self.objects.secret(&name));
        let secret = known.as_ref().and_then(|known| known.get());
        let is_secret_unread = known.as_ref().is_some_and(|known| !known.is_read());
        match resolution {
            Resolution::Foreign | Resolution::Pending => Vec::new(),
            // Whether such a Certificate keeps its status depends on its Secret.
            Resolution::Refused(refusal)
                if refusal.leaves_it_to_cert_manager() && is_secret_unread =>
            {
                Vec::new()
            }
            Resolution::Refused(refusal) => self.refused(resource, refusal, secret),
            Resolution::Accepted(certificate) => {
                self.accepted(resource, certificate, secret, report)
            }
        }
    }

    /// With `--namespaces`, other controllers may serve the other namespaces. A ClusterIssuer that
    /// none of this controller's Certificates uses may be theirs to report on.
    fn may_be_another_controllers(&self, resource: &CertManagerObject) -> bool {
        if self.scope.namespaces.is_empty() || !issuer::is_cluster_issuer(resource) {
            return false;
        }
        let is_used = self.objects.certificates.values().any(|certificate| {
            let reference = &certificate.spec["issuerRef"];
            reference["kind"] == "ClusterIssuer" && reference["name"] == resource.metadata.name
        });
        !is_used
    }

    /// Sets `Ready=False`, with one exception. A Certificate that is left to cert-manager and
    /// has a leaf still works, and charts wait for `Ready`. So it gets a Warning Event, and stays ready
    /// until its leaf expires.
    fn refused(
        &mut self,
        resource: &CertManagerObject,
        refusal: &Refusal,
        secret: Option<&Secret>,
    ) -> Vec<PendingWrite> {
        let still_works = refusal.leaves_it_to_cert_manager() && self.holds_unexpired_leaf(secret);
        let mut writes = Vec::new();
        if !(still_works && resource.is_ready()) {
            let not_ready = DesiredCondition::not_ready(refusal);
            let mut conditions = vec![not_ready.to_json(resource, self.now)];
            conditions.extend(foreign_conditions(resource));
            // A chart creates these objects together, in any order.
            if refusal.waits_for_an_object() && !self.holds_unexpired_leaf(secret) {
                self.add_issuing(&mut conditions, resource);
            }
            let status = json!({"conditions": conditions});
            writes.extend(write_if_changed(Kind::CERTIFICATE, resource, status));
        }
        if still_works {
            let message = format!("its Secret is not renewed, since {}", refusal.message);
            let event =
                PendingWrite::warning(Kind::CERTIFICATE, resource, refusal.reason, &message);
            writes.push(event);
        }
        writes
    }

    /// Adds certkeel's own `Issuing` condition, unless someone else's is there.
    fn add_issuing(&self, conditions: &mut Vec<Value>, resource: &CertManagerObject) {
        conditions
            .retain(|condition| condition["type"] != "Issuing" || condition["status"] == "True");
        if !conditions
            .iter()
            .any(|condition| condition["type"] == "Issuing")
        {
            conditions.push(DesiredCondition::issuing().to_json(resource, self.now));
        }
    }

    fn holds_unexpired_leaf(&mut self, secret: Option<&Secret>) -> bool {
        let pair = secret.and_then(|secret| secret.tls_pair().ok());
        pair.is_some_and(|pair| !self.next_wake.has_reached(pair.cert().not_after))
    }

    fn accepted(
        &mut self,
        resource: &CertManagerObject,
        certificate: &ResolvedCertificate,
        secret: Option<&Secret>,
        report: &Report,
    ) -> Vec<PendingWrite> {
        let mut ca = None;
        let mut issuer_refusal = None;
        if let Some(name) = certificate.issuer_secret() {
            match usable_ca(self.objects, name, certificate.shape(), self.next_wake) {
                Some(Ok(pair)) => ca = Some(pair),
                Some(Err(refusal)) => issuer_refusal = Some(refusal),
                // The status stays as it is until the CA's Secret has been read.
                None => return Vec::new(),
            }
        }
        let degraded = self.degraded(certificate, ca.as_ref(), report);
        let readiness = match issuer_refusal {
            Some(refusal) => {
                let message = format!("its Issuer cannot sign: {}", refusal.message);
                Err(Refusal::new("IssuerNotReady", message))
            }
            None => self.check_secret(certificate, secret, ca.as_ref()),
        };

        let mut writes = Vec::new();
        if !certificate.spec.warnings.is_empty() {
            let message = certificate.spec.warnings.join(". ");
            writes.push(PendingWrite::warning(
                Kind::CERTIFICATE,
                resource,
                INVALID_DURATION,
                &message,
            ));
        }
        if readiness.is_ok()
            && let Some(secret) = secret
        {
            writes.extend(secret.marking(&certificate.spec));
        }

        // With a valid leaf, a CA that cannot sign is a fault and not a step of an install.
        let has_failing_issuer = certificate.issuer_secret().is_some() && ca.is_none();
        let is_on_its_way =
            readiness.is_err() && !(has_failing_issuer && self.holds_unexpired_leaf(secret));
        let ready = ready_condition(readiness, report);
        let mut conditions = vec![ready.to_json(resource, self.now)];
        conditions.extend(foreign_conditions(resource));
        // `cmctl renew` sets `Issuing`, and the issuer removes it once the new leaf is written.
        if secret.is_some_and(|secret| !secret.owes_a_leaf_to(resource)) {
            conditions.retain(|condition| condition["type"] != "Issuing");
        }
        if is_on_its_way {
            self.add_issuing(&mut conditions, resource);
        }
        conditions.extend(degraded.map(|condition| condition.to_json(resource, self.now)));

        let status = certificate_status(resource, certificate, secret, &conditions);
        writes.extend(write_if_changed(Kind::CERTIFICATE, resource, status));
        writes
    }

    /// Checks that the Secret holds what the Certificate asks for. The reasons are cert-manager's.
    fn check_secret(
        &mut self,
        certificate: &ResolvedCertificate,
        secret: Option<&Secret>,
        ca: Option<&Pair>,
    ) -> Result<(), Refusal> {
        let not_ready = |reason, why: &str| {
            let message = format!("Secret {} {why}", certificate.secret.name);
            Refusal::new(reason, message)
        };
        let Some(secret) = secret else {
            return Err(not_ready("DoesNotExist", "has not been issued yet"));
        };
        let pair = secret.tls_pair().map_err(|error| {
            not_ready(
                "MissingData",
                &format!("holds no usable pair yet ({error})"),
            )
        })?;
        if secret.is_from_other_issuer(&certificate.spec, ca.map(Pair::cert)) {
            let why = "has not been issued by this Issuer yet";
            return Err(not_ready("IncorrectIssuer", why));
        }
        if let Some(field) = secret.unmet_field(&certificate.spec) {
            let why = format!("does not match the spec's {field} yet");
            return Err(not_ready("SecretMismatch", &why));
        }
        if !secret.has_extra_files(&certificate.spec.extra_files) {
            return Err(not_ready(
                "SecretMismatch",
                "does not hold the further files yet",
            ));
        }
        let end = pair.cert().not_after;
        if self.next_wake.has_reached(end) {
            let why = format!("expired at {}", rfc3339(end));
            return Err(not_ready("Expired", &why));
        }
        Ok(())
    }

    /// `Ready` is about the Secret alone, as with cert-manager. `Degraded` has whatever else is
    /// wrong: first calls that would fail, then any reported problem, an expiring CA, and a
    /// duration that only certkeel can read.
    fn degraded(
        &mut self,
        certificate: &ResolvedCertificate,
        ca: Option<&Pair>,
        report: &Report,
    ) -> Option<DesiredCondition> {
        let failing_calls = [
            NotReadyReason::Bundle.name(),
            NotReadyReason::Serving.name(),
        ];
        if let Some(ready) = report.ready()
            && failing_calls.contains(&ready.reason.as_str())
        {
            return Some(DesiredCondition::degraded(&ready.reason, &ready.message));
        }
        if let Some(problem) = report.problems.first() {
            let reason = problem.cause.name();
            return Some(DesiredCondition::degraded(reason, &problem.message));
        }
        let expiring = ca.and_then(|ca| self.expiring_ca(certificate, ca));
        let warning = certificate.spec.warnings.first();
        expiring
            .or(warning
                .map(|warning| DesiredCondition::degraded(INVALID_DURATION, &sanitize(warning))))
    }

    /// Warns of a CA that is near its end, unless certkeel issues that CA and so renews it.
    fn expiring_ca(
        &mut self,
        certificate: &ResolvedCertificate,
        ca: &Pair,
    ) -> Option<DesiredCondition> {
        let secret_name = certificate.issuer_secret()?;
        let secret = self.objects.secret(secret_name);
        if secret.get().is_some_and(Secret::is_certified) {
            return None;
        }
        let warns_from = ca.cert().last_sixth_starts_at(Author::Other);
        if !self.next_wake.has_reached(warns_from) {
            return None;
        }
        let message = format!(
            "the CA in Secret {} ends at {}: replace it",
            secret_name.name,
            rfc3339(ca.cert().not_after)
        );
        let reason = Cause::ForeignCertificateExpiring.name();
        Some(DesiredCondition::degraded(reason, &message))
    }
}

/// If the Certificate is not ready, the report's first problem is added to say what holds it up.
fn ready_condition(readiness: Result<(), Refusal>, report: &Report) -> DesiredCondition {
    let Err(mut refusal) = readiness else {
        return DesiredCondition::ready("Ready", "its Secret holds a valid certificate");
    };
    if let Some(problem) = report.problems.first() {
        refusal.message = format!("{}. {}", refusal.message, problem.message);
    }
    DesiredCondition::not_ready(&refusal)
}

fn certificate_status(
    resource: &CertManagerObject,
    certificate: &ResolvedCertificate,
    secret: Option<&Secret>,
    conditions: &[Value],
) -> Value {
    let pair = secret.and_then(|secret| secret.tls_pair().ok());
    let leaf = pair.as_ref().map(Pair::cert);
    // The revision never goes down, and a leaf that has none recorded counts as the first.
    let mut revision = resource.revision().max(secret.map_or(0, Secret::revision));
    if leaf.is_some() {
        revision = revision.max(1);
    }
    json!({
        "conditions": conditions,
        "notBefore": leaf.map(|leaf| rfc3339(leaf.not_before)),
        "notAfter": leaf.map(|leaf| rfc3339(leaf.not_after)),
        "renewalTime": leaf.map(|leaf| rfc3339(certificate.spec.schedule.due(leaf))),
        "revision": (revision > 0).then_some(revision),
    })
}

/// Compares only the fields of `status`, because the write leaves the others as they are.
fn write_if_changed(
    kind: Kind,
    resource: &CertManagerObject,
    status: Value,
) -> Option<PendingWrite> {
    let mut fields = status.as_object()?.iter();
    let differs = fields.any(|(key, value)| resource.status[key] != *value);
    differs.then(|| PendingWrite::status(kind, resource, status))
}
