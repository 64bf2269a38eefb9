//! The findings, each with its cause and its fix. No I/O.

use serde_json::Value;

use crate::{
    Settings,
    cli::objects::{Json, hooks, pod, tls_files},
    clock::{Unix, rfc3339},
    cluster::{permissions::Rule, secrets::RawSecret, targets::ClientConfig},
    health::Report,
    pki::{Name, Pair, PkiError},
    plan::Cause,
    settings::{Flags, TargetId},
};

pub struct Evidence<'a> {
    pub settings: &'a Settings,
    pub uses_certkeel: bool,
    /// certkeel's flags in the Pod template.
    pub flags: Flags,
    pub service: Option<Value>,
    pub slices: Option<Vec<Value>>,
    pub namespace_labels: Value,
    pub templates: Vec<Value>,
    /// `None` if it could not be read.
    pub secret: Option<Option<RawSecret>>,
    /// Every object with an entry that points at the webhook.
    pub targets: Vec<(TargetId, Value)>,
    pub report: Report,
    pub now: Unix,
}

pub struct Finding {
    pub error: bool,
    pub code: &'static str,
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

pub fn missing_permission(account: &str, rule: &Rule, namespace: &str) -> Finding {
    let cause = format!("service account {account} cannot {} {}", rule.verbs.join(", "), rule.kind.plural);
    Finding::new("MissingPermission", cause, rule.how_to_grant(namespace)).warning_if(!rule.vital)
}

impl Finding {
    pub fn new(code: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { error: true, code, cause: cause.into(), fix: fix.into() }
    }

    pub fn warning_if(self, mild: bool) -> Self {
        Self { error: !mild, ..self }
    }
}

impl Evidence<'_> {
    fn entries(&self) -> impl Iterator<Item = (&TargetId, ClientConfig)> {
        let all = self
            .targets
            .iter()
            .flat_map(|(id, object)| hooks::entries(object).into_iter().map(move |entry| (id, entry)));
        all.filter(|(_, entry)| entry.points_at(self.settings))
    }

    fn service(&self, found: &mut Vec<Finding>) {
        let name = &self.settings.service;
        let by_url_alone = self.entries().next().is_some() && self.entries().all(|(_, entry)| entry.service.is_none());
        let Some(service) = self.service.as_ref().filter(|_| !by_url_alone) else {
            let cause = format!("Service {name} does not exist in namespace {}", self.settings.namespace);
            return found.extend(
                (!by_url_alone).then(|| Finding::new("NoService", cause, "create it, or check --service and -n")),
            );
        };
        let mut endpoints = self.slices.iter().flatten().flat_map(|slice| slice["endpoints"].items());
        let external = service["spec"]["type"] == "ExternalName";
        if self.slices.is_some() && !external && !endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false) {
            let fix = if self.templates.is_empty() {
                "make its selector match the webhook's Pods"
            } else {
                "see why its Pods are not ready: kubectl describe pods"
            };
            found.push(Finding::new("NoReadyEndpoint", format!("Service {name} has no ready endpoint"), fix));
        }
        for (id, called) in self.entries().filter_map(|(id, entry)| Some((id, entry.service?.port))) {
            match pod::service_port(service, called) {
                Some(port) => {
                    found.extend(self.templates.iter().filter_map(|it| self.wrong_target_port(port, &it["spec"])))
                }
                None => {
                    let cause =
                        format!("{id} calls port {}, which Service {name} does not have", called.unwrap_or(443));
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
            let cause = format!("Service {} sends port {} to {why}", self.settings.service, service_port["port"]);
            Finding::new("WrongPort", cause, "set its targetPort to the port on which the webhook serves TLS")
        };
        let port = match pod::target_port(service_port, spec) {
            Ok(port) => port,
            Err(name) => return Some(wrong(format!("'{name}', which no container names"))),
        };
        let known = self.flags.get("verify-port").or(self.flags.get("listen"));
        if let Some(serving) = known.and_then(|text| text.rsplit(':').next()?.parse::<u16>().ok()) {
            return (serving != port).then(|| wrong(format!("{port}, but TLS is served on {serving}")));
        }
        // Declaring ports is optional, so only a Pod that declares others and never mentions this one is suspect.
        let declares_some = pod::containers(spec).any(|container| !container["ports"].items().is_empty());
        let text = spec.to_string();
        let mentioned =
            text.split(|character: char| !character.is_ascii_digit()).any(|number| number == port.to_string());
        (declares_some && !mentioned).then(|| wrong(format!("{port}, which no container declares")))
    }

    fn mounts(&self, found: &mut Vec<Finding>) {
        let name = &self.settings.secret;
        let secret = self.secret.as_ref().and_then(Option::as_ref);
        if secret.is_some_and(|secret| secret.immutable) {
            let fix = "delete it and have it made again without `immutable`, then restart the Pods";
            found.push(Finding::new("MountNeverUpdates", format!("Secret {name} is immutable"), fix));
        }
        for spec in self.templates.iter().map(|template| &template["spec"]) {
            for container in pod::containers(spec) {
                let (who, mut mounts) = (container["name"].text(), tls_files::mounts(spec, container));
                mounts.retain(|mount| mount.secret == *name);
                if mounts.iter().any(|mount| mount.frozen) {
                    let cause =
                        format!("container {who} mounts Secret {name} by subPath, which the kubelet never updates");
                    found.push(Finding::new("MountNeverUpdates", cause, "mount the whole volume as a directory"));
                }
                if self.uses_certkeel && !self.settings.inject_only && mounts.iter().any(|mount| !mount.optional) {
                    let cause = format!("no Pod can start without Secret {name}, and only a running Pod can make it");
                    let finding = Finding::new("MountNotOptional", cause, "set `optional: true` on the volume");
                    found.extend((!self.flags.is_empty()).then(|| finding.warning_if(secret.is_some())));
                }
                let flags = pod::certkeel_flags(container, &self.settings.service).unwrap_or_default();
                let directory =
                    flags.get("cert-dir").filter(|_| flags.get("delivery").is_none_or(|how| how == "mount"));
                if let Some(directory) =
                    directory.filter(|it| !mounts.iter().any(|mount| mount.frozen || mount.holds(it)))
                {
                    let cause =
                        format!("container {who} expects Secret {name} in {directory}, where it is not mounted");
                    found.push(Finding::new("MountNeverUpdates", cause, "mount it there, or use --delivery direct"));
                }
            }
        }
    }

    fn certificate(&self, found: &mut Vec<Finding>) {
        let (name, Some(secret)) = (&self.settings.secret, &self.secret) else { return };
        let renew = match self.uses_certkeel && !self.settings.inject_only {
            true => "see `certkeel status`; a stranger's certificate is replaced only with --adopt",
            false => "have its issuer make a new one, or move to certkeel with `certkeel inject`",
        };
        let Some(secret) = secret.as_ref().map(|secret| secret.serving(&self.settings.keys)) else {
            let fix = if self.uses_certkeel {
                "read the log of a replica"
            } else {
                "name the webhook's Secret with --secret"
            };
            return found.push(Finding::new("NoCertificate", format!("Secret {name} does not exist"), fix));
        };
        let Some(pair) = &secret.pair else {
            let flaw = secret.flaw.unwrap_or_else(|| format!("{} is empty", self.settings.keys.cert));
            let code = if flaw == PkiError::Mismatch.to_string() { "KeyMismatch" } else { "NoCertificate" };
            return found.push(Finding::new(code, format!("in Secret {name}, {flaw}"), renew));
        };
        let leaf = pair.cert();
        if !leaf.valid_at(self.now) {
            let (from, to) = (rfc3339(leaf.not_before), rfc3339(leaf.not_after));
            found.push(Finding::new(
                "CertificateExpired",
                format!("the certificate in Secret {name} is valid only from {from} to {to}"),
                renew,
            ));
        }
        let hosts: Vec<Name> = self.entries().filter_map(|(_, entry)| entry.host()).collect();
        for host in if hosts.is_empty() { vec![Name::Dns(self.settings.host())] } else { hosts } {
            let cause = format!("the certificate in Secret {name} lacks the name {host}");
            found.extend((!leaf.covers(&host)).then(|| Finding::new("WrongNames", cause, renew)));
        }
        self.trust(pair, found);
    }

    fn trust(&self, pair: &Pair, found: &mut Vec<Finding>) {
        for (id, entry) in self.entries().filter(|(_, entry)| !entry.insecure) {
            if !entry.cas().iter().any(|ca| ca.valid_at(self.now) && pair.chain().anchored_by(ca)) {
                let cause = format!("the caBundle of {id} has no valid CA that signed the certificate");
                let fix =
                    if self.uses_certkeel { "see `certkeel status`" } else { "put the issuer's CA into the caBundle" };
                found.push(Finding::new("NotTrusted", cause, fix));
            }
        }
    }

    fn targets(&self, found: &mut Vec<Finding>) {
        let settings = self.settings;
        if self.targets.is_empty() {
            let cause = format!("no webhook, CRD or APIService points at Service {}", settings.service);
            found.push(
                Finding::new("NoEntries", cause, "check the name and namespace in each clientConfig").warning_if(true),
            );
        }
        let templates: Vec<&Value> = self.templates.iter().collect();
        for (id, object) in &self.targets {
            for block in hooks::self_blocks(object, settings, &self.namespace_labels, &templates) {
                let finding =
                    Finding::new("BlocksItself", format!("in {id}, {}", block.cause()), block.fix(&settings.namespace));
                found.push(finding.warning_if(block.conditional));
            }
            if !self.uses_certkeel {
                continue;
            }
            if !settings.targets.contains(id) {
                let cause = format!("{id} points at the webhook and is not one of certkeel's targets");
                found.push(Finding::new(
                    "TargetNotNamed",
                    cause,
                    format!("add --{} {}, and its RBAC rule", id.kind.flag(), id.name),
                ));
            }
            for annotation in hooks::INJECTORS.iter().filter(|it| object["metadata"]["annotations"][**it].is_string()) {
                let cause = format!("{id} has the annotation {annotation}, so another controller writes its caBundle");
                found.push(Finding::new("RivalInjector", cause, "remove the annotation"));
            }
        }
        for problem in self.report.problems.iter().filter(|problem| problem.is(Cause::RivalInjector)) {
            found.push(Finding::new(
                "RivalInjector",
                &problem.message,
                "take caBundle out of that tool's manifests, or stop it",
            ));
        }
    }
}
