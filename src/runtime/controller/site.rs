//! The controller's health port. Only the leader shows the webhooks, so that no series counts twice.

use std::sync::Arc;

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::{Value, json};

use super::{Controller, Key, certificates::State};
use crate::runtime::health::{Health, register_process, server::HealthEndpoints};

impl Controller {
    fn is_leading(&self) -> bool {
        self.candidate.is_leading(&self.api)
    }

    /// Each with the kind of object that it is kept for, as a metric's label.
    fn led(&self) -> Vec<(&'static str, Key, Arc<Health>)> {
        if !self.is_leading() {
            return Vec::new();
        }
        let services = self
            .webhooks
            .borrow()
            .clone()
            .into_iter()
            .flatten()
            .map(|(key, it)| ("service", key, it));
        let certificates = self
            .certificates
            .borrow()
            .clone()
            .into_iter()
            .map(|(key, it)| ("certificate", key, it));
        services.chain(certificates).collect()
    }
}

impl HealthEndpoints for Controller {
    /// The process ends when one of its tasks does.
    fn live(&self) -> Result<(), String> {
        Ok(())
    }

    fn ready(&self) -> Result<(), String> {
        if self.webhooks.borrow().is_none() {
            return Err(
                "waiting for our permissions to be confirmed, and for the list of targets".into(),
            );
        }
        if *self.certificates_state.borrow() == Some(State::Starting) {
            return Err("waiting for the CRDs of cert-manager.io to be served".into());
        }
        Ok(())
    }

    async fn started(&self) -> Result<(), String> {
        self.ready()
    }

    fn metrics(&self) -> Vec<Registry> {
        let (mut own, leader) = (Registry::default(), Gauge::default());
        leader.set(self.is_leading().into());
        register_process(&mut own, leader, self.api.errors.clone());
        let mut registries = vec![own];
        for (kind, (namespace, name), health) in self.led() {
            let labels = [
                ("namespace".into(), namespace.into()),
                (kind.into(), name.into()),
            ];
            let mut registry = Registry::with_labels(labels.into_iter());
            health.metrics.register_webhook(&mut registry);
            registries.push(registry);
        }
        registries
    }

    fn status(&self) -> Value {
        let webhook = |(kind, (namespace, name), health): (&str, Key, Arc<Health>)| {
            let (report, stage) = (
                health.report.borrow().clone(),
                health.lead.borrow().as_ref().map(|lead| lead.stage()),
            );
            json!({"namespace": namespace, kind: name, "stage": stage, "conditions": report.conditions, "problems": report.problems})
        };
        let webhooks: Vec<Value> = self.led().into_iter().map(webhook).collect();
        let certificates = self
            .certificates_state
            .borrow()
            .clone()
            .map(|state| match state {
                State::Starting => "starting".into(),
                State::StandingBack(why) => format!("standing back, since {why}"),
                State::Serving => "serving".into(),
            });
        json!({"identity": self.candidate.identity, "leading": self.is_leading(), "webhooks": webhooks, "certificates": certificates})
    }
}
