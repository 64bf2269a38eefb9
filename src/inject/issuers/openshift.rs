//! OpenShift's service CA, which fills the Secret that an annotation on the Service names.

use crate::inject::{manifests::Manifests, webhook::WebhookService};

const ANNOTATIONS: [&str; 2] = [
    "service.beta.openshift.io/serving-cert-secret-name",
    "service.alpha.openshift.io/serving-cert-secret-name",
];

/// Returns the Secret that the Service asks OpenShift to fill.
pub fn requested_secret<'a>(
    manifests: &'a Manifests<'_>,
    webhook: &WebhookService,
) -> Option<&'a str> {
    let annotations = &manifests[webhook.service_index]["metadata"]["annotations"];
    ANNOTATIONS
        .iter()
        .find_map(|key| annotations[*key].as_str())
}

/// Removes that request from the Service.
pub fn remove_request(manifests: &mut Manifests<'_>, webhook: &WebhookService) {
    for key in ANNOTATIONS {
        manifests.remove_annotation(webhook.service_index, key);
    }
}
