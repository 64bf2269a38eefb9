//! What a replica's health port shows.

use std::time::Duration;

use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::server::HealthEndpoints;
use crate::{
    clock::rfc3339,
    model::counted_pod::Outage,
    runtime::{channel::wait_until, context::Context},
};

/// How long `/startupz` waits for a start before it answers. An answer that comes just after the
/// start saves the Pod a whole probe period. This is just under the kubelet's default timeout.
const STARTUP_WAIT: Duration = Duration::from_millis(800);

impl Context {
    /// Whether a first pair has been loaded, and otherwise what is awaited.
    pub fn check_started(&self) -> Result<(), String> {
        let delivery = self.state.delivery.borrow();
        if delivery.started {
            return Ok(());
        }
        match &delivery.waiting_for {
            Some(awaited) => Err(format!("waiting for {awaited}")),
            None => Err("waiting for the API server to confirm our permissions".into()),
        }
    }

    /// Whether the tasks still run, and otherwise what stopped them.
    pub fn check_live(&self) -> Result<(), String> {
        match &*self.state.ended.borrow() {
            Some(Err(error)) => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    /// Whether this Pod should get calls, and otherwise why not.
    pub fn check_ready(&self) -> Result<(), String> {
        self.check_started()?;
        let delivery = self.state.delivery.borrow();
        if delivery.outage == Some(Outage::NotListening) {
            return Err(format!("this Pod {}", Outage::NotListening.explain()));
        }
        let Some(leaf) = &delivery.served else {
            return Err("the webhook answers no handshake on --verify-port".into());
        };
        if leaf.not_after <= self.api.now().wall {
            let expiry = rfc3339(leaf.not_after);
            return Err(format!("leaf {leaf} expired at {expiry}"));
        }
        Ok(())
    }
}

impl HealthEndpoints for Context {
    fn live(&self) -> Result<(), String> {
        self.check_live()
    }

    fn ready(&self) -> Result<(), String> {
        self.check_ready()
    }

    async fn started(&self) -> Result<(), String> {
        let mut deliveries = self.state.delivery.subscribe();
        let start = wait_until(&mut deliveries, |delivery| delivery.started);
        // After a timeout, the check below says what is still awaited.
        let _ = timeout(STARTUP_WAIT, start).await;
        self.check_started()
    }

    fn metrics(&self) -> Vec<Registry> {
        let mut registry = Registry::default();
        self.metrics.register(&mut registry);
        vec![registry]
    }

    fn status(&self) -> Value {
        let delivery = self.state.delivery.borrow().clone();
        let report = self.state.report.borrow().clone();
        let stage = self.state.stage();
        let served = delivery.served.map(|leaf| {
            json!({
                "fingerprint": leaf.fingerprint.to_string(),
                "notAfter": rfc3339(leaf.not_after),
            })
        });
        json!({
            "conditions": report.conditions,
            "problems": report.problems,
            "identity": self.candidate.identity,
            "leading": stage.is_some(),
            "stage": stage,
            "started": delivery.started,
            "waitingFor": delivery.waiting_for,
            "served": served,
        })
    }
}
