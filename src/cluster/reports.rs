//! Storing the controller's reports.

use super::api::Api;
use crate::{
    api_error::ApiError,
    model::{
        kind::Kind,
        lease::{REPORT, SETTINGS},
        service::Service,
        view::View,
    },
};
use serde_json::json;

impl Service {
    /// Puts on the Service what a sidecar puts in its Lease, unless it is there already. `None` removes it.
    pub async fn post(
        &self,
        api: &Api,
        settings: Option<&str>,
        report: Option<&str>,
    ) -> Result<(), ApiError> {
        let present = &self.metadata;
        if present.annotation(SETTINGS) == settings && present.annotation(REPORT) == report {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": {SETTINGS: settings, REPORT: report}}});
        api.patch(
            &Kind::SERVICE.named(&present.namespace, &present.name),
            patch,
        )
        .await
        .map(drop)
    }
}

impl View {
    pub async fn post_on_store(&self, api: &Api, report: &str) -> Result<(), ApiError> {
        let Some(store) = self.ca_secret.get().map(|secret| &secret.metadata) else {
            return Ok(());
        };
        let patch = serde_json::json!({"metadata": {"annotations": {REPORT: report}}});
        api.patch(&Kind::SECRET.named(&store.namespace, &store.name), patch)
            .await
            .map(drop)
    }
}
