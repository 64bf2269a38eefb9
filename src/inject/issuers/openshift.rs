//! OpenShift's service CA, which an annotation on the Service asks for.

use crate::inject::{locate::Webhook, manifests::Manifests};

const ANNOTATIONS: [&str; 2] = [
    "service.beta.openshift.io/serving-cert-secret-name",
    "service.alpha.openshift.io/serving-cert-secret-name",
];

pub fn secret_of<'a>(manifests: &'a Manifests<'_>, webhook: &Webhook) -> Option<&'a str> {
    ANNOTATIONS
        .iter()
        .find_map(|key| manifests[webhook.service_index]["metadata"]["annotations"][*key].as_str())
}

pub fn unannotate(manifests: &mut Manifests<'_>, webhook: &Webhook) {
    for key in ANNOTATIONS {
        manifests.unannotate(webhook.service_index, key);
    }
}
