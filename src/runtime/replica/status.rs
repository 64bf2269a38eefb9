//! Publishes a replica's state for the other tasks, and logs each change of it once.

use crate::{
    api_error::ApiError,
    model::counted_pod::Outage,
    pki::{Cert, Pair},
    plan::delivery::{hold::Hold, replica::Replica},
    runtime::{channel::publish, context::Context, state::DeliveryState},
    settings::ReplicaOptions,
};

/// Remembers what was published last.
pub struct StatusPublisher<'a> {
    context: &'a Context,
    has_verify_port: bool,
    state: DeliveryState,
    hold: Option<Hold>,
}

impl<'a> StatusPublisher<'a> {
    pub fn new(context: &'a Context, options: &ReplicaOptions) -> Self {
        Self {
            context,
            has_verify_port: options.verify_port.is_some(),
            state: DeliveryState::default(),
            hold: None,
        }
    }

    /// Records how the last annotation of this replica's Pod went.
    pub fn set_pod_error(&mut self, error: Option<ApiError>) {
        if let Some(error) = &error
            && self.state.pod_error.is_none()
        {
            tracing::warn!(
                "this Pod cannot be annotated, so a new certificate takes up to 90 s to reach it, \
                 and old CAs stay trusted: {error}"
            );
        }
        self.state.pod_error = error;
    }

    /// Publishes the replica's state, and why it does not load a new pair.
    pub fn publish(&mut self, replica: &Replica, hold: Option<Hold>) {
        let chain = if self.has_verify_port {
            replica.probed.latest.as_ref()
        } else {
            replica.loaded.as_ref().map(Pair::chain)
        };
        let served = chain.map(|chain| chain.leaf().clone());
        if served != self.state.served {
            self.served_changed(replica, served.as_ref());
        }
        if let Some(hold) = &hold
            && self.hold.as_ref() != Some(hold)
        {
            self.hold_began(hold);
        }
        if let Some(outage) = replica.outage
            && self.state.outage != Some(outage)
        {
            self.outage_began(outage);
        }

        self.state.started = replica.loaded.is_some();
        self.state.served = served;
        self.state.outage = replica.outage;
        self.state.waiting_for = hold.as_ref().map(Hold::to_string);
        self.hold = hold;
        publish(&self.context.state.delivery, self.state.clone());
    }

    fn served_changed(&self, replica: &Replica, served: Option<&Cert>) {
        // The time until the first leaf is served is the webhook's startup, and no delivery.
        if self.state.served.is_some()
            && let Some(leaf) = served
            && let Some(seen_at) = replica.secret_leaf.first_seen(leaf)
        {
            let duration = self.context.api.now().mono.saturating_sub(seen_at);
            self.context.metrics.observe_delivery(duration);
        }
        if !self.has_verify_port {
            return;
        }
        match served {
            Some(leaf) => tracing::info!("the webhook serves leaf {leaf}"),
            None => tracing::warn!("the webhook answers no handshake on --verify-port"),
        }
    }

    fn hold_began(&self, hold: &Hold) {
        if matches!(hold, Hold::Unwritable { .. }) {
            self.context.metrics.count_error("write_files");
        }
        // A first read takes a moment at every start, and the monitor logs one that fails.
        if !matches!(hold, Hold::FirstRead(_)) {
            tracing::info!("waiting for {hold}");
        }
    }

    fn outage_began(&self, outage: Outage) {
        // `served_changed` logs a webhook that has stopped answering.
        let is_logged = outage == Outage::NoHandshake && self.state.served.is_some();
        if !is_logged {
            tracing::info!("this Pod {}", outage.explain());
        }
    }
}
