//! What a discovery finds out about a webhook.

use std::sync::Arc;

use crate::{
    model::{
        problem::{Cause, Problem},
        service::MANAGED,
    },
    settings::{Flags, WebhookSpec},
    verdict::assessment::SpecSource,
};

/// A webhook, as far as the cluster's objects describe it.
pub struct DiscoveredWebhook {
    pub spec: Arc<WebhookSpec>,
    pub source: SpecSource,
    /// The flags in its Lease or on its Service.
    pub(super) published_flags: Option<Flags>,
    /// Whether its Service has the controller's label.
    pub(super) is_labelled: bool,
}

impl DiscoveredWebhook {
    /// Whether the spec comes from certkeel's own flags. Otherwise it is a guess.
    pub fn uses_certkeel(&self) -> bool {
        self.source == SpecSource::Certkeel
    }

    /// The problem to report if the Service has the controller's label and no controller serves it.
    pub fn missing_controller(&self) -> Option<Problem> {
        if !self.is_labelled || self.uses_certkeel() {
            return None;
        }
        let message = format!(
            "Service {} has the label {MANAGED}, and no controller has taken it up: install one with `certkeel manifests`, \
             or add this namespace to its --namespaces",
            self.spec.owner.name()
        );
        Some(Problem::new(Cause::LeaseNotRenewed, "controller", message))
    }
}
