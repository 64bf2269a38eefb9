//! Storing the controller's reports.
//!
//! The controller has one Lease for all webhooks, so each report goes on another object.

use serde_json::json;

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

/// Stores the settings and the report in a Service's annotations, unless they are there already.
pub async fn store_on_service(
    api: &Api,
    service: &Service,
    settings: &str,
    report: &str,
) -> Result<(), ApiError> {
    annotate_service(api, service, Some(settings), Some(report)).await
}

/// Removes the settings and the report from a Service's annotations, if they are there.
pub async fn remove_from_service(api: &Api, service: &Service) -> Result<(), ApiError> {
    annotate_service(api, service, None, None).await
}

/// Stores a Certificate's report in an annotation of its CA Secret, if that exists.
pub async fn store_on_ca_secret(api: &Api, view: &View, report: &str) -> Result<(), ApiError> {
    let Some(ca_secret) = view.ca_secret.get() else {
        return Ok(());
    };
    let metadata = &ca_secret.metadata;
    let secret = Kind::SECRET.named(&metadata.namespace, &metadata.name);
    let patch = json!({"metadata": {"annotations": {REPORT: report}}});
    api.patch(&secret, patch).await?;
    Ok(())
}

/// `None` removes an annotation.
async fn annotate_service(
    api: &Api,
    service: &Service,
    settings: Option<&str>,
    report: Option<&str>,
) -> Result<(), ApiError> {
    let metadata = &service.metadata;
    let is_stored =
        metadata.annotation(SETTINGS) == settings && metadata.annotation(REPORT) == report;
    if is_stored || service.is_costly_to_write {
        return Ok(());
    }
    let object = Kind::SERVICE.named(&metadata.namespace, &metadata.name);
    let patch = json!({"metadata": {"annotations": {SETTINGS: settings, REPORT: report}}});
    api.patch(&object, patch).await?;
    Ok(())
}
