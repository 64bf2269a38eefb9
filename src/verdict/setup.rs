//! Mistakes in a webhook's manifests that fail no call yet, or that explain why one fails.

use serde_json::Value;

use super::{
    codes::Code,
    finding::{Finding, add_new},
    hooks,
};
use crate::{
    model::{
        json::{
            Json, pod,
            tls_files::{self, Mount},
        },
        rbac::RbacRule,
        secret::Secret,
    },
    settings::{Delivery, Flags, TargetId, WebhookSpec, flags},
};

/// The objects of one webhook, with all their fields.
pub struct WebhookManifests<'a> {
    pub spec: &'a WebhookSpec,
    pub uses_certkeel: bool,
    pub namespace_labels: Value,
    /// The Pod templates behind the Service.
    pub templates: Vec<Value>,
    pub secret: Option<&'a Secret>,
    /// Every target with an entry that calls the webhook.
    pub targets: Vec<(TargetId, Value)>,
}

/// The finding for a rule that a service account lacks.
pub fn missing_permission(account: &str, rule: &RbacRule, fix: &str) -> Finding {
    let verbs = rule.verbs.join(", ");
    let message = format!(
        "service account {account} cannot {verbs} {}",
        rule.kind.plural
    );
    Finding::new(Code::MissingPermission, message)
        .with_fix(fix)
        .warning_if(!rule.is_required)
}

impl WebhookManifests<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        findings.extend(self.immutable_secret());
        for template in &self.templates {
            let pod_spec = &template["spec"];
            add_new(&mut findings, self.missing_stop_delay(pod_spec));
            for container in pod::containers(pod_spec) {
                add_new(&mut findings, self.wrong_mounts(pod_spec, container));
            }
        }
        for (id, target) in &self.targets {
            add_new(&mut findings, self.blocks_itself(id, target));
            if self.uses_certkeel {
                findings.extend(self.unnamed_target(id));
                findings.extend(rival_injectors(id, target));
            }
        }
        findings
    }

    /// Explains failing calls by certkeel's own flags, if none of the `called_ports` is the one
    /// that they name.
    pub fn wrong_target_port(&self, called_ports: &[u16]) -> Option<Finding> {
        let given = self.certkeel_flags()?;
        let address = given
            .text(flags::VERIFY_PORT.name)
            .or(given.text(flags::LISTEN.name))?;
        let tls_port: u16 = address.rsplit(':').next()?.parse().ok()?;
        let called = called_ports.first()?;
        if called_ports.contains(&tls_port) {
            return None;
        }
        let service = self.spec.owner.name();
        let message = format!(
            "Service {service} sends calls to port {called}, but TLS is served on {tls_port}"
        );
        Some(Finding::new(Code::WrongTargetPort, message))
    }

    /// A failing webhook that is called for the controller's Lease or Pods keeps the controller
    /// from repairing it.
    pub fn blocks_controller(&self, controller_namespace: &str, labels: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (id, target) in &self.targets {
            for block in hooks::controller_blocks(target, self.spec, controller_namespace, labels) {
                let objects = block.objects.join(" and ");
                let message = format!(
                    "in {id}, hook {} fails closed on the controller's {objects}",
                    block.hook
                );
                let finding = Finding::new(Code::BlocksController, message)
                    .with_fix(hooks::exempt_namespace(controller_namespace))
                    .warning_if(block.conditional);
                findings.push(finding);
            }
        }
        findings
    }

    /// The flags of the certkeel container in the Pod templates.
    fn certkeel_flags(&self) -> Option<Flags> {
        let templates = self.templates.iter();
        let mut containers = templates.flat_map(|template| pod::containers(&template["spec"]));
        containers.find_map(|container| pod::certkeel_flags(container, self.spec.owner.name()))
    }

    fn immutable_secret(&self) -> Option<Finding> {
        if !self.secret?.immutable {
            return None;
        }
        let message = format!("Secret {} is immutable", self.spec.secret);
        let fix = "delete it and have it made again without `immutable`, then restart the Pods";
        Some(Finding::new(Code::MountNeverUpdates, message).with_fix(fix))
    }

    fn missing_stop_delay(&self, pod_spec: &Value) -> Option<Finding> {
        let has_delay =
            pod::containers(pod_spec).any(|container| !container["lifecycle"]["preStop"].is_null());
        if has_delay || self.spec.restart_after.is_none() {
            return None;
        }
        let message = "certkeel restarts this webhook if it does not reload, and no container has a preStop delay";
        Some(Finding::new(Code::NoStopDelay, message))
    }

    fn wrong_mounts(&self, pod_spec: &Value, container: &Value) -> Vec<Finding> {
        let secret = &self.spec.secret;
        let name = container["name"].text();
        let mut mounts = tls_files::mounts(pod_spec, container);
        mounts.retain(|mount| mount.secret == *secret);

        let mut findings = Vec::new();
        if mounts.iter().any(|mount| mount.frozen) {
            let message = format!(
                "container {name} mounts Secret {secret} by subPath, which the kubelet never updates"
            );
            findings.push(Finding::new(Code::MountNeverUpdates, message));
        }
        let is_made_in_pod = self.certkeel_flags().is_some() && !self.spec.signer.is_other_issuer();
        if is_made_in_pod && mounts.iter().any(|mount| !mount.optional) {
            let message = format!(
                "no Pod can start without Secret {secret}, and only a running Pod can make it"
            );
            findings.push(
                Finding::new(Code::MountNotOptional, message).warning_if(self.secret.is_some()),
            );
        }
        findings.extend(self.unmounted_cert_dir(container, &mounts));
        findings
    }

    fn unmounted_cert_dir(&self, container: &Value, mounts: &[Mount]) -> Option<Finding> {
        let given = pod::certkeel_flags(container, self.spec.owner.name())?;
        let directory = given.text(flags::CERT_DIR.name)?;
        let is_direct = matches!(flags::DELIVERY.read(&given), Ok(Some(Delivery::Direct)));
        if is_direct
            || mounts
                .iter()
                .any(|mount| mount.frozen || mount.holds(directory))
        {
            return None;
        }
        let message = format!(
            "container {} expects Secret {} in {directory}, where it is not mounted",
            container["name"].text(),
            self.spec.secret
        );
        let fix = "mount it there, or use --delivery direct";
        Some(Finding::new(Code::MountNeverUpdates, message).with_fix(fix))
    }

    fn blocks_itself(&self, id: &TargetId, target: &Value) -> Vec<Finding> {
        let templates: Vec<&Value> = self.templates.iter().collect();
        // A Secret that a chart ships keeps the chart's `managed-by`.
        let secret_labels = serde_json::json!(self.secret.map(|secret| &secret.metadata.labels));
        let blocks = hooks::self_blocks(
            target,
            self.spec,
            &self.namespace_labels,
            &secret_labels,
            &templates,
        );
        let mut findings = Vec::new();
        for block in blocks {
            let finding = Finding::new(Code::BlocksItself, format!("in {id}, {}", block.cause()))
                .with_fix(block.fix(&self.spec.namespace))
                .warning_if(block.conditional);
            findings.push(finding);
        }
        findings
    }

    /// Its calls may work today. The verdict says whether they do.
    fn unnamed_target(&self, id: &TargetId) -> Option<Finding> {
        if self.spec.targets.contains(id) || self.spec.runner.is_controller() {
            return None;
        }
        let message = format!("{id} points at the webhook and is not one of certkeel's targets");
        let fix = format!(
            "add --{} {}, and its RBAC rule",
            id.kind.flag().name,
            id.name
        );
        Some(Finding::new(Code::TargetNotNamed, message).with_fix(fix))
    }
}

fn rival_injectors(id: &TargetId, target: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    for annotation in hooks::INJECTORS {
        if target["metadata"]["annotations"][annotation].is_string() {
            let message = format!(
                "{id} has the annotation {annotation}, so another controller writes its caBundle"
            );
            findings.push(Finding::new(Code::RivalInjector, message));
        }
    }
    findings
}
