//! The findings, each with its cause and its fix. No I/O.

use std::sync::Arc;

use serde_json::Value;

use super::hooks;
use crate::{
    clock::{Unix, rfc3339},
    model::{
        entry::{Destination, Entry},
        json::{Json, pod, tls_files},
        rbac::RbacRule,
        secret::Secret,
    },
    pki::{Name, Pair, PkiError, verify},
    settings::{Delivery, Flags, TargetId, WebhookSpec, flags},
};

pub struct Evidence<'a> {
    pub spec: &'a WebhookSpec,
    pub uses_certkeel: bool,
    /// certkeel's flags in the Pod template.
    pub flags: Flags,
    pub service: Option<Value>,
    pub slices: Option<Vec<Value>>,
    pub namespace_labels: Value,
    pub templates: Vec<Value>,
    /// `None` if it could not be read.
    pub secret: Option<Option<Secret>>,
    /// Every object with an entry that points at the webhook.
    pub targets: Vec<(TargetId, Value)>,
    pub now: Unix,
}

pub struct Finding {
    pub error: bool,
    pub code: String,
    pub cause: String,
    pub fix: String,
}

pub fn all(evidence: &Evidence<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    evidence.service(&mut found);
    evidence.mounts(&mut found);
    evidence.certificate(&mut found);
    evidence.targets(&mut found);
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|finding| seen.insert(finding.cause.clone()));
    found
}

pub fn missing_permission(account: &str, rule: &RbacRule, fix: String) -> Finding {
    let cause = format!(
        "service account {account} cannot {} {}",
        rule.verbs.join(", "),
        rule.kind.plural
    );
    Finding::new("MissingPermission", cause, fix).warning_if(!rule.is_required)
}

/// A broken hook that is called for the controller's Lease or Pods keeps the controller from mending it.
pub fn blocks_controller(
    id: &TargetId,
    target: &Value,
    spec: &WebhookSpec,
    home: &str,
    home_labels: &Value,
) -> Vec<Finding> {
    let finding = |block: hooks::SelfBlock| {
        let cause = format!(
            "in {id}, hook {} fails closed on the controller's {}",
            block.hook,
            block.objects.join(" and ")
        );
        Finding::new("BlocksController", cause, hooks::exempt_namespace(home))
            .warning_if(block.conditional)
    };
    hooks::controller_blocks(target, spec, home, home_labels)
        .into_iter()
        .map(finding)
        .collect()
}

impl Finding {
    pub fn new(code: &str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            error: true,
            code: code.into(),
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn warning(self) -> Self {
        Self {
            error: false,
            ..self
        }
    }

    pub fn warning_if(self, is_mild: bool) -> Self {
        if is_mild { self.warning() } else { self }
    }
}

impl Evidence<'_> {
    fn entries(&self) -> impl Iterator<Item = (&TargetId, Arc<Entry>)> {
        let all = self.targets.iter().flat_map(|(id, object)| {
            hooks::entries(object)
                .into_iter()
                .map(move |entry| (id, entry))
        });
        all.filter(|(_, entry)| entry.destination.is(self.spec))
    }

    fn service(&self, found: &mut Vec<Finding>) {
        let name = self.spec.owner.name();
        let by_url_alone = self.entries().next().is_some()
            && self
                .entries()
                .all(|(_, entry)| matches!(entry.destination, Destination::Url { .. }));
        if by_url_alone {
            return;
        }
        let Some(service) = &self.service else {
            let cause = format!(
                "Service {name} does not exist in namespace {}",
                self.spec.namespace
            );
            return found.push(Finding::new(
                "NoService",
                cause,
                "create it, or check --service and -n",
            ));
        };
        let mut endpoints = self
            .slices
            .iter()
            .flatten()
            .flat_map(|slice| slice["endpoints"].items());
        let external = service["spec"]["type"] == "ExternalName";
        if self.slices.is_some()
            && !external
            && !endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false)
        {
            let fix = if self.templates.is_empty() {
                "make its selector match the webhook's Pods"
            } else {
                "see why its Pods are not ready: kubectl describe pods"
            };
            found.push(Finding::new(
                "NoReadyEndpoint",
                format!("Service {name} has no ready endpoint"),
                fix,
            ));
        }
        for (id, entry) in self.entries() {
            let Destination::Service { port: called, .. } = entry.destination else {
                continue;
            };
            match pod::service_port(service, called) {
                Some(port) => found.extend(
                    self.templates
                        .iter()
                        .filter_map(|it| self.wrong_target_port(port, &it["spec"])),
                ),
                None => {
                    let cause =
                        format!("{id} calls port {called}, which Service {name} does not have");
                    found.push(Finding::new(
                        "WrongPort",
                        cause,
                        "set the entry's service.port to a port of the Service",
                    ));
                }
            }
        }
    }

    fn wrong_target_port(&self, service_port: &Value, spec: &Value) -> Option<Finding> {
        let wrong = |why: String| {
            let cause = format!(
                "Service {} sends port {} to {why}",
                self.spec.owner.name(),
                service_port["port"]
            );
            Finding::new(
                "WrongPort",
                cause,
                "set its targetPort to the port on which the webhook serves TLS",
            )
        };
        let port = match pod::target_port(service_port, spec) {
            Ok(port) => port,
            Err(name) => return Some(wrong(format!("'{name}', which no container names"))),
        };
        let known = self
            .flags
            .text(flags::VERIFY_PORT.name)
            .or(self.flags.text(flags::LISTEN.name));
        if let Some(serving) = known.and_then(|text| text.rsplit(':').next()?.parse::<u16>().ok()) {
            return (serving != port)
                .then(|| wrong(format!("{port}, but TLS is served on {serving}")));
        }
        // Declaring ports is optional, so only a Pod that declares others and never mentions this one is suspect.
        let declares_some =
            pod::containers(spec).any(|container| !container["ports"].items().is_empty());
        let mentioned = pod::numbers_in(spec).contains(&port);
        (declares_some && !mentioned).then(|| wrong(format!("{port}, which no container declares")))
    }

    fn mounts(&self, found: &mut Vec<Finding>) {
        let name = &self.spec.secret;
        let secret = self.secret.as_ref().and_then(Option::as_ref);
        if secret.is_some_and(|secret| secret.immutable) {
            let fix = "delete it and have it made again without `immutable`, then restart the Pods";
            found.push(Finding::new(
                "MountNeverUpdates",
                format!("Secret {name} is immutable"),
                fix,
            ));
        }
        for spec in self.templates.iter().map(|template| &template["spec"]) {
            if self.spec.restart_after.is_some()
                && pod::containers(spec).all(|it| it["lifecycle"]["preStop"].is_null())
            {
                let cause = "certkeel restarts this webhook if it does not reload, and no container has a preStop delay";
                let fix =
                    "add one of a few seconds, so that the Service forgets a Pod before it stops";
                found.push(Finding::new("NoStopDelay", cause, fix).warning());
            }
            for container in pod::containers(spec) {
                let (who, mut mounts) =
                    (container["name"].text(), tls_files::mounts(spec, container));
                mounts.retain(|mount| mount.secret == *name);
                if mounts.iter().any(|mount| mount.frozen) {
                    let cause = format!(
                        "container {who} mounts Secret {name} by subPath, which the kubelet never updates"
                    );
                    found.push(Finding::new(
                        "MountNeverUpdates",
                        cause,
                        "mount the whole volume as a directory",
                    ));
                }
                if self.uses_certkeel
                    && !self.spec.signer.is_other_issuer()
                    && mounts.iter().any(|mount| !mount.optional)
                {
                    let cause = format!(
                        "no Pod can start without Secret {name}, and only a running Pod can make it"
                    );
                    let finding = Finding::new(
                        "MountNotOptional",
                        cause,
                        "set `optional: true` on the volume",
                    );
                    found.extend(
                        (!self.flags.is_empty()).then(|| finding.warning_if(secret.is_some())),
                    );
                }
                let given =
                    pod::certkeel_flags(container, self.spec.owner.name()).unwrap_or_default();
                if let Some(directory) = given.text(flags::CERT_DIR.name)
                    && !matches!(flags::DELIVERY.read(&given), Ok(Some(Delivery::Direct)))
                    && !mounts
                        .iter()
                        .any(|mount| mount.frozen || mount.holds(directory))
                {
                    let cause = format!(
                        "container {who} expects Secret {name} in {directory}, where it is not mounted"
                    );
                    found.push(Finding::new(
                        "MountNeverUpdates",
                        cause,
                        "mount it there, or use --delivery direct",
                    ));
                }
            }
        }
    }

    fn certificate(&self, found: &mut Vec<Finding>) {
        let (name, Some(secret)) = (&self.spec.secret, &self.secret) else {
            return;
        };
        let renew = match self.uses_certkeel && !self.spec.signer.is_other_issuer() {
            true => "see `certkeel status`; a stranger's certificate is replaced only with --adopt",
            false => "have its issuer make a new one, or move to certkeel with `certkeel inject`",
        };
        let Some(secret) = secret
            .as_ref()
            .map(|secret| secret.as_serving_secret(&self.spec.keys))
        else {
            let fix = if self.uses_certkeel {
                "read the log of a replica"
            } else {
                "name the webhook's Secret with --secret"
            };
            return found.push(Finding::new(
                "NoCertificate",
                format!("Secret {name} does not exist"),
                fix,
            ));
        };
        let Some(pair) = &secret.pair else {
            let code = if secret.parse_error == Some(PkiError::Mismatch) {
                "KeyMismatch"
            } else {
                "NoCertificate"
            };
            let flaw = secret
                .parse_error
                .map_or(format!("{} is empty", self.spec.keys.cert), |flaw| {
                    flaw.to_string()
                });
            return found.push(Finding::new(
                code,
                format!("in Secret {name}, {flaw}"),
                renew,
            ));
        };
        let leaf = pair.cert();
        if !leaf.is_valid_at(self.now) {
            let (from, to) = (rfc3339(leaf.not_before), rfc3339(leaf.not_after));
            found.push(Finding::new(
                "CertificateExpired",
                format!("the certificate in Secret {name} is valid only from {from} to {to}"),
                renew,
            ));
        }
        let hosts: Vec<Name> = self
            .entries()
            .map(|(_, entry)| entry.destination.host())
            .collect();
        for host in if hosts.is_empty() {
            vec![Name::Dns(self.spec.host())]
        } else {
            hosts
        } {
            let cause = format!("the certificate in Secret {name} lacks the name {host}");
            found.extend((!leaf.covers(&host)).then(|| Finding::new("WrongNames", cause, renew)));
        }
        self.trust(pair, found);
    }

    fn trust(&self, pair: &Pair, found: &mut Vec<Finding>) {
        for (id, entry) in self.entries().filter(|(_, entry)| !entry.insecure) {
            // The leaf's own dates and names have their own findings.
            let moment = self.now.clamp(
                pair.cert().not_before,
                pair.cert().not_after.max(pair.cert().not_before + 1) - 1,
            );
            if let Some(rejection) = verify(pair.chain(), None, &entry.cas, moment).rejection() {
                let cause =
                    format!("the caBundle of {id} does not make the certificate work: {rejection}");
                let fix = if self.uses_certkeel {
                    "see `certkeel status`"
                } else {
                    "put the issuer's CA into the caBundle"
                };
                found.push(Finding::new("NotTrusted", cause, fix));
            }
        }
    }

    fn targets(&self, found: &mut Vec<Finding>) {
        let webhook = self.spec;
        if self.targets.is_empty() {
            let cause = format!(
                "no webhook, CRD or APIService points at Service {}",
                webhook.owner.name()
            );
            found.push(
                Finding::new(
                    "NoEntries",
                    cause,
                    "check the name and namespace in each clientConfig",
                )
                .warning(),
            );
        }
        let templates: Vec<&Value> = self.templates.iter().collect();
        // A Secret that a chart ships keeps the chart's `managed-by`.
        let secret = self.secret.as_ref().and_then(Option::as_ref);
        let secret_labels = secret.map_or(Value::Null, |secret| {
            serde_json::json!(secret.metadata.labels)
        });
        for (id, object) in &self.targets {
            for block in hooks::self_blocks(
                object,
                webhook,
                &self.namespace_labels,
                &secret_labels,
                &templates,
            ) {
                let finding = Finding::new(
                    "BlocksItself",
                    format!("in {id}, {}", block.cause()),
                    block.fix(&webhook.namespace),
                );
                found.push(finding.warning_if(block.conditional));
            }
            if !self.uses_certkeel {
                continue;
            }
            if !webhook.targets.contains(id) && !webhook.runner.is_controller() {
                let cause =
                    format!("{id} points at the webhook and is not one of certkeel's targets");
                found.push(Finding::new(
                    "TargetNotNamed",
                    cause,
                    format!(
                        "add --{} {}, and its RBAC rule",
                        id.kind.flag().name,
                        id.name
                    ),
                ));
            }
            for annotation in hooks::INJECTORS
                .iter()
                .filter(|it| object["metadata"]["annotations"][**it].is_string())
            {
                let cause = format!(
                    "{id} has the annotation {annotation}, so another controller writes its caBundle"
                );
                found.push(Finding::new(
                    "RivalInjector",
                    cause,
                    "remove the annotation",
                ));
            }
        }
    }
}
