//! The controller's health port. Only the leader shows the webhooks, so that no series counts twice.

use std::sync::Arc;

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::{Value, json};

use super::{Controller, Key};
use crate::health::{Health, register_process, server::Site};

impl Controller {
    fn is_leading(&self) -> bool {
        self.candidate.standing.borrow().tenure.is_some_and(|tenure| self.api.now().mono < tenure.until)
    }

    fn led_webhooks(&self) -> Vec<(Key, Arc<Health>)> {
        self.webhooks.borrow().clone().filter(|_| self.is_leading()).into_iter().flatten().collect()
    }
}

impl Site for Controller {
    /// The process ends when one of its tasks does.
    fn live(&self) -> Result<(), String> {
        Ok(())
    }

    fn ready(&self) -> Result<(), String> {
        let has_read = self.webhooks.borrow().is_some();
        if has_read {
            Ok(())
        } else {
            Err("waiting for our permissions to be confirmed, and for the list of targets".into())
        }
    }

    async fn started(&self) -> Result<(), String> {
        self.ready()
    }

    fn metrics(&self) -> Vec<Registry> {
        let (mut own, leader) = (Registry::default(), Gauge::default());
        leader.set(self.is_leading().into());
        register_process(&mut own, leader, self.api.errors.clone());
        let mut registries = vec![own];
        for ((namespace, service), health) in self.led_webhooks() {
            let labels = [("namespace".into(), namespace.into()), ("service".into(), service.into())];
            let mut registry = Registry::with_labels(labels.into_iter());
            health.metrics.register_webhook(&mut registry);
            registries.push(registry);
        }
        registries
    }

    fn status(&self) -> Value {
        let webhook = |((namespace, service), health): (Key, Arc<Health>)| {
            let (report, stage) =
                (health.report.borrow().clone(), health.lead.borrow().as_ref().map(|lead| lead.stage()));
            json!({"namespace": namespace, "service": service, "stage": stage, "conditions": report.conditions, "problems": report.problems})
        };
        let webhooks: Vec<Value> = self.led_webhooks().into_iter().map(webhook).collect();
        json!({"identity": self.candidate.identity, "leading": self.is_leading(), "webhooks": webhooks})
    }
}
