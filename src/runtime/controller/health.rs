//! What the controller's health port shows.

use prometheus_client::{
    metrics::gauge::{ConstGauge, Gauge},
    registry::Registry,
};
use serde_json::{Value, json};

use super::shared::{CertificatesPhase, Controller, WebhookOutputs};
use crate::{
    model::name::NamespacedName,
    plan::certificates::health::CertificateHealth,
    runtime::{health::server::HealthEndpoints, metrics::register_process},
    verdict::monitoring::{WebhookHealth, WebhookId},
};

/// One webhook on the health port.
struct ListedWebhook {
    /// The label or JSON field that holds its name: `service` or `certificate`.
    name_label: &'static str,
    name: NamespacedName,
    outputs: WebhookOutputs,
}

impl HealthEndpoints for Controller {
    /// The process ends when one of its tasks does, so a process that answers is live.
    fn live(&self) -> Result<(), String> {
        Ok(())
    }

    fn ready(&self) -> Result<(), String> {
        if self.services.borrow().is_none() {
            return Err(
                "waiting for our permissions to be confirmed, and for the list of targets".into(),
            );
        }
        if *self.certificates_phase.borrow() == Some(CertificatesPhase::Starting) {
            return Err("waiting for the CRDs of cert-manager.io to be served".into());
        }
        Ok(())
    }

    async fn started(&self) -> Result<(), String> {
        self.ready()
    }

    fn metrics(&self) -> Vec<Registry> {
        let leader = Gauge::default();
        leader.set(self.is_leading().into());
        let mut process = Registry::default();
        register_process(&mut process, leader, self.api.errors.clone());

        let mut registries = vec![process];
        if let Some(phase) = &*self.certificates_phase.borrow()
            && self.is_leading()
        {
            registries.push(standing_back_metric(phase));
            for (name, health) in self.certificate_health.borrow().iter() {
                registries.push(certificate_metrics(name, health));
            }
        }
        for (id, health) in self.webhook_health.borrow().iter() {
            registries.extend(webhook_metrics(id, health));
        }
        for webhook in listed_webhooks(self) {
            let labels = [
                ("namespace".into(), webhook.name.namespace.into()),
                (webhook.name_label.into(), webhook.name.name.into()),
            ];
            let mut registry = Registry::with_labels(labels.into_iter());
            webhook.outputs.metrics.register_webhook(&mut registry);
            registries.push(registry);
        }
        registries
    }

    fn status(&self) -> Value {
        let webhooks: Vec<Value> = listed_webhooks(self).iter().map(webhook_status).collect();
        let certificates = self.certificates_phase.borrow().as_ref().map(describe);
        json!({
            "identity": self.candidate.identity,
            "leading": self.is_leading(),
            "webhooks": webhooks,
            "certificates": certificates,
        })
    }
}

/// Only the leader lists the webhooks, so that a sum over all replicas counts none twice.
fn listed_webhooks(controller: &Controller) -> Vec<ListedWebhook> {
    if !controller.is_leading() {
        return Vec::new();
    }
    let services = controller.services.borrow().clone().unwrap_or_default();
    let certificates = controller.certificates.borrow().clone();
    let mut webhooks = Vec::new();
    for (name_label, by_name) in [("service", services), ("certificate", certificates)] {
        for (name, outputs) in by_name {
            webhooks.push(ListedWebhook {
                name_label,
                name,
                outputs,
            });
        }
    }
    webhooks
}

fn standing_back_metric(phase: &CertificatesPhase) -> Registry {
    let is_standing_back = matches!(phase, CertificatesPhase::StandingBack(_));
    let mut registry = Registry::default();
    registry.register(
        "certkeel_certificates_standing_back",
        "1 while certkeel leaves all Certificates to cert-manager",
        ConstGauge::new(i64::from(is_standing_back)),
    );
    registry
}

fn certificate_metrics(name: &NamespacedName, health: &CertificateHealth) -> Registry {
    let labels = [
        ("namespace".into(), name.namespace.clone().into()),
        ("certificate".into(), name.name.clone().into()),
    ];
    let mut registry = Registry::with_prefix_and_labels("certkeel_certificate", labels.into_iter());
    for (metric, help, value) in [
        (
            "ready",
            "1 if the Certificate is Ready and its leaf has not expired",
            i64::from(health.is_ready),
        ),
        (
            "refused",
            "1 if certkeel will not renew the Certificate",
            i64::from(health.is_refused),
        ),
        (
            "expiry_timestamp_seconds",
            "When the leaf in the Secret ends, or 0",
            health.expiry,
        ),
        (
            "renewal_timestamp_seconds",
            "When the leaf in the Secret is due, or 0",
            health.renewal,
        ),
    ] {
        registry.register(metric, help, ConstGauge::new(value));
    }
    registry
}

fn webhook_metrics(id: &WebhookId, health: &WebhookHealth) -> [Registry; 2] {
    let mut labels = match id {
        WebhookId::Service(name) => vec![
            ("namespace", name.namespace.clone()),
            ("service", name.name.clone()),
        ],
        WebhookId::Url(url) => vec![("url", url.to_string())],
    };
    let with_labels = |labels: &[(&'static str, String)]| {
        // The encoder does not escape a label's value, and a target's text can be anything.
        let labels = labels
            .iter()
            .map(|(key, value)| ((*key).into(), value.replace(['\\', '"', '\n'], "_").into()));
        Registry::with_prefix_and_labels("certkeel_webhook", labels)
    };
    let mut facts = with_labels(&labels);
    facts.register(
        "fails_closed",
        "1 if a failed call rejects the request",
        ConstGauge::new(i64::from(health.fails_closed)),
    );
    if let Some(expiry) = health.expiry {
        let help = "When the first certificate that a call depends on expires";
        facts.register("expiry_timestamp_seconds", help, ConstGauge::new(expiry));
    }
    labels.push(("state", health.state.name().to_owned()));
    let mut state = with_labels(&labels);
    state.register(
        "state",
        "1 for the present state of the webhook",
        ConstGauge::new(1_i64),
    );
    [facts, state]
}

fn webhook_status(webhook: &ListedWebhook) -> Value {
    let state = &webhook.outputs.state;
    let report = state.report.borrow().clone();
    json!({
        "namespace": webhook.name.namespace,
        webhook.name_label: webhook.name.name,
        "stage": state.stage(),
        "conditions": report.conditions,
        "problems": report.problems,
    })
}

fn describe(phase: &CertificatesPhase) -> String {
    match phase {
        CertificatesPhase::Starting => "starting".into(),
        CertificatesPhase::StandingBack(reason) => format!("standing back, since {reason}"),
        CertificatesPhase::Serving => "serving".into(),
    }
}
