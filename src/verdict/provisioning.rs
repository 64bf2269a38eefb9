//! Checks the serving Secret, and whether the bundles trust it.
//!
//! This says what the Pods would serve once they load the Secret. It never passes a step of a call.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    codes::Code,
    evidence::{CalledEntry, Evidence},
    finding::{Finding, add_new},
};
use crate::{
    clock::{NextWake, Unix, rfc3339},
    model::{entry::Destination, kind::Kind, known::Known, report::NotReadyReason, view::View},
    pki::{Name, Pair, PkiError, Rejection, verify},
    settings::{Runner, TargetKind, WebhookSpec},
};

/// The inputs of these checks.
pub struct Provisioning<'a> {
    pub view: &'a View,
    pub spec: &'a WebhookSpec,
    pub evidence: &'a Evidence,
    /// certkeel fills the bundles of the view's targets, so each of their entries must trust the
    /// Secret.
    pub fills_bundles: bool,
    pub now: Unix,
}

impl Provisioning<'_> {
    /// The findings on the Secret or, if it holds a good pair, those on the bundles.
    pub fn findings(&self, next_wake: &mut NextWake) -> Vec<Finding> {
        let mut findings = Vec::new();
        match self.usable_pair(next_wake) {
            Ok(pair) => add_new(&mut findings, self.untrusting_entries(pair)),
            Err(finding) => findings.push(finding),
        }
        findings.extend(self.missing_targets());
        findings
    }

    fn usable_pair(&self, next_wake: &mut NextWake) -> Result<&Pair, Finding> {
        let spec = self.spec;
        let finding = |code, why: &str| Finding::new(code, format!("Secret {} {why}", spec.secret));
        let secret = match &self.view.snapshot.serving {
            Known::Present(secret) => secret,
            Known::Absent => return Err(finding(Code::NoCertificate, "does not exist")),
            Known::Unread => return Err(self.why_unread()),
        };
        let Some(pair) = &secret.pair else {
            return Err(match &secret.parse_error {
                Some(error @ PkiError::Mismatch) => {
                    finding(Code::KeyMismatch, &format!("holds no usable pair: {error}"))
                }
                Some(error) => finding(
                    Code::NoCertificate,
                    &format!("holds no usable pair: {error}"),
                ),
                None => finding(Code::NoCertificate, "holds no usable pair: it is empty"),
            });
        };
        if secret.lacks_our_keys {
            let why = format!(
                "holds the pair under other keys than {} and {}",
                spec.keys.cert, spec.keys.key
            );
            return Err(finding(Code::NoCertificate, &why));
        }

        let leaf = pair.cert();
        if next_wake.has_reached(leaf.not_after) {
            let why = format!(
                "holds a certificate that expired at {}",
                rfc3339(leaf.not_after)
            );
            return Err(finding(Code::CertificateExpired, &why));
        }
        if !next_wake.has_reached(leaf.not_before) {
            let why = format!(
                "holds a certificate that is not valid before {}",
                rfc3339(leaf.not_before)
            );
            return Err(finding(Code::CertificateExpired, &why));
        }
        if let Some(name) = self.needed_names().iter().find(|name| !leaf.covers(name)) {
            let why = format!("holds a certificate that lacks the name {name}");
            return Err(finding(Code::WrongNames, &why));
        }
        Ok(pair)
    }

    /// Another tool's leaf need not have the Service's name if only urls call it. Each entry's own
    /// host is checked with its bundle.
    fn needed_names(&self) -> BTreeSet<Name> {
        let entries = &self.evidence.entries;
        let has_only_urls =
            !entries.is_empty() && entries.iter().all(|entry| entry.service().is_none());
        if has_only_urls && !self.fills_bundles {
            return BTreeSet::new();
        }
        self.spec.needed_names()
    }

    fn why_unread(&self) -> Finding {
        let name = &self.spec.secret;
        let unread = Code::Unread(NotReadyReason::Certificate);
        if let Some(error) = self.view.watch_error(Kind::SECRET, name) {
            return Finding::new(unread, format!("Secret {name} cannot be read: {error}"));
        }
        match self.view.consent_problems.first() {
            Some(problem) => {
                let message = format!("certkeel waits for consent. {}", problem.message);
                Finding::new(Code::WaitingForOwner, message)
            }
            None => Finding::new(unread, format!("Secret {name} has not been read yet")),
        }
    }

    fn missing_targets(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (id, slot) in &self.view.snapshot.targets {
            // A Job may run before the chart's other objects exist, and the controller's targets
            // come and go.
            let is_optional = id.kind == TargetKind::Crd || self.spec.runner != Runner::Replica;
            let (code, why) = match &slot.known {
                Known::Unread => (Code::Unread(NotReadyReason::Bundle), "cannot be read"),
                Known::Absent if !is_optional => (Code::MissingTarget, "does not exist"),
                Known::Present(target) if target.entries.is_empty() && !is_optional => (
                    Code::MissingTarget,
                    "has no entry that points at the webhook",
                ),
                _ => continue,
            };
            findings.push(Finding::new(code, format!("{id} {why}")));
        }
        findings
    }

    fn untrusting_entries(&self, pair: &Pair) -> Vec<Finding> {
        let mut trusting = Vec::new();
        let mut refusing = Vec::new();
        for called in &self.evidence.entries {
            let entry = &called.entry;
            if entry.insecure || (entry.uses_system_roots() && !self.is_filled_by_certkeel(called))
            {
                continue;
            }
            match verify(
                pair.chain(),
                Some(&entry.destination.host()),
                &entry.cas,
                self.now,
            )
            .rejection()
            {
                None => trusting.push(called),
                // An entry may name a CA and call one of its leaves.
                Some(Rejection::LacksName(_)) if self.is_ca() => {}
                Some(rejection) => refusing.push((called, rejection)),
            }
        }

        let mut findings = Vec::new();
        for (called, rejection) in refusing {
            // If the Secret is for another port, only a handshake shows what this one serves.
            let is_for_other_port = !trusting.is_empty()
                && trusting
                    .iter()
                    .all(|other| self.listener(other) != self.listener(called));
            // An entry is read-only if its bundle is set by hand, or gets another Certificate's CA.
            let gets_our_ca = self.is_filled_by_certkeel(called) && !called.entry.is_read_only;
            if is_for_other_port && !gets_our_ca {
                continue;
            }
            let id = &called.target;
            let is_unnamed = self.fills_bundles && !self.is_filled_by_certkeel(called);
            let aside = if is_unnamed {
                ", which is not a named target,"
            } else {
                ""
            };
            let message = format!(
                "{id}{aside} does not trust the certificate in Secret {}: {rejection}",
                self.spec.secret
            );
            findings.push(Finding::new(Code::NotTrusted, message));
        }
        findings
    }

    fn is_filled_by_certkeel(&self, called: &CalledEntry) -> bool {
        self.fills_bundles && self.view.snapshot.targets.contains_key(&called.target)
    }

    fn is_ca(&self) -> bool {
        let certificate = self.spec.owner.certificate();
        certificate.is_some_and(|certificate| certificate.profile.shape.is_ca)
    }

    /// The host name and the `targetPort` that an entry reaches. Entries that agree on both get the
    /// same certificate.
    fn listener(&self, called: &CalledEntry) -> (Name, Option<&Value>) {
        let destination = &called.entry.destination;
        let mut target_port = None;
        if let Destination::Service { port, .. } = destination
            && let Some(name) = called.service()
            && let Some(found) = self.evidence.services.get(&name)
            && let Some(port) = found.service.get().and_then(|service| service.port(*port))
        {
            target_port = Some(&port.target_port);
        }
        (destination.host(), target_port)
    }
}
