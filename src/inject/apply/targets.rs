//! Edits the targets so that only certkeel writes the webhook's bundles, and neither another
//! injector nor a later `kubectl apply` does.

use serde_json::Value;

use crate::{
    inject::{
        conversion::ConversionPlan,
        manifests::Manifests,
        notes::Notes,
        options::Options,
        webhook::{WebhookService, called_service},
    },
    model::{
        entry::{Destination, Entry},
        json::Json,
    },
    verdict::hooks,
};

/// Removes the injectors' annotations from the webhook's targets, and the bundles from its entries.
pub fn release_bundles(
    manifests: &mut Manifests<'_>,
    plan: &ConversionPlan,
    all_plans: &[ConversionPlan],
    options: &Options,
    notes: &mut Notes,
) {
    let webhook = &plan.setup.webhook;
    let is_converted = |entry: &Entry| {
        all_plans
            .iter()
            .any(|other| calls(entry, &other.setup.webhook))
    };
    for target in &webhook.targets {
        let entries = hooks::entries(&manifests[target.index]);
        let had_injector = remove_injector_annotations(manifests, target.index);
        if had_injector && let Some(entry) = entries.iter().find(|entry| !is_converted(entry)) {
            let id = &target.id;
            let host = entry.destination.host();
            notes.refuse(format!(
                "{id} also calls {host}, whose caBundle would no longer be injected: convert both, or split it"
            ));
        }

        let object = &mut manifests[target.index];
        for entry in entries.iter().filter(|entry| calls(entry, webhook)) {
            remove_trust_settings(object, entry, notes);
            // The controller finds a target by its Service reference, which a URL entry lacks.
            if options.controller && matches!(entry.destination, Destination::Url { .. }) {
                let annotations = object.at("metadata").at("annotations");
                let service = format!("{}/{}", webhook.namespace, webhook.service);
                *annotations.at("certkeel.io/service") = service.into();
            }
        }
    }
}

/// Returns whether the target had any.
fn remove_injector_annotations(manifests: &mut Manifests<'_>, index: usize) -> bool {
    let mut had_any = false;
    for key in hooks::INJECTORS {
        had_any |= manifests.remove_annotation(index, key);
    }
    had_any
}

/// Removes an entry's `caBundle` and `insecureSkipTLSVerify`.
fn remove_trust_settings(target: &mut Value, entry: &Entry, notes: &mut Notes) {
    // These are the entries of a webhook configuration, a CRD and an APIService.
    let pointers = [
        &format!("/webhooks/{}/clientConfig", entry.index),
        "/spec/conversion/webhook/clientConfig",
        "/spec",
    ];
    let bundle = pointers
        .iter()
        .find_map(|pointer| target.take_out(pointer, "caBundle"));
    let skip_verify = target.take_out("/spec", "insecureSkipTLSVerify");

    // `kubectl apply` deletes a field that has left the manifests, even if it was a placeholder.
    if bundle.is_some() || skip_verify == Some(Value::Bool(true)) {
        notes.run_before_apply(
            "pipe this output to `kubectl apply set-last-applied -f -`, or the apply removes the trust that the old manifests set, and calls fail until certkeel has started"
                .into(),
        );
    }
}

/// Whether the entry calls one of the webhook's Services.
fn calls(entry: &Entry, webhook: &WebhookService) -> bool {
    let Some(called) = called_service(&entry.destination) else {
        return false;
    };
    let is_in_namespace = called.namespace.is_empty() || called.namespace == webhook.namespace;
    is_in_namespace && webhook.services().any(|name| *name == called.name)
}
