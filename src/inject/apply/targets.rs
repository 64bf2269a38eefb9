//! Frees the targets: nothing else may write our entries' bundles, no injector and no later apply.

use super::{Notes, Options, locate::Webhook, manifests::Manifests, plan::Conversion};
use crate::{
    model::{
        entry::{Destination, Entry},
        json::Json,
    },
    verdict::hooks,
};

pub fn free(
    manifests: &mut Manifests<'_>,
    conversion: &Conversion,
    all: &[Conversion],
    options: &Options,
    notes: &mut Notes,
) {
    let webhook = &conversion.source.webhook;
    for (id, index) in &webhook.targets {
        let entries = hooks::entries(&manifests[*index]);
        let was_injected = hooks::INJECTORS
            .iter()
            .filter(|key| manifests.unannotate(*index, key))
            .count()
            > 0;
        let stranger = entries
            .iter()
            .find(|entry| all.iter().all(|other| !calls(entry, &other.source.webhook)));
        if let (Some(entry), true) = (stranger, was_injected) {
            let host = entry.destination.host();
            notes.refuse(format!(
                "{id} also calls {host}, whose caBundle would no longer be injected: convert both, or split it"
            ));
        }
        let target = &mut manifests[*index];
        for entry in entries.iter().filter(|entry| calls(entry, webhook)) {
            let places = [
                &format!("/webhooks/{}/clientConfig", entry.index),
                "/spec/conversion/webhook/clientConfig",
                "/spec",
            ];
            // Removing a mere placeholder also makes an apply remove the live bundle.
            let had_bundle = places
                .iter()
                .any(|pointer| target.take_out(pointer, "caBundle").is_some());
            if target
                .take_out("/spec", "insecureSkipTLSVerify")
                .is_some_and(|it| it == true)
                || had_bundle
            {
                notes.run_first(
                    "pipe this output to `kubectl apply set-last-applied -f -`, or the apply removes the trust that the \
                     old manifests set, and calls fail until certkeel has started"
                        .into(),
                );
            }
            if options.controller && matches!(entry.destination, Destination::Url { .. }) {
                let service = format!("{}/{}", webhook.namespace, webhook.service);
                *target
                    .at("metadata")
                    .at("annotations")
                    .at("certkeel.io/service") = service.into();
            }
        }
    }
}

fn calls(entry: &Entry, webhook: &Webhook) -> bool {
    super::calls::called(&entry.destination).is_some_and(|(service, namespace, _)| {
        webhook.services().any(|name| *name == service)
            && ["", &webhook.namespace].contains(&namespace.as_str())
    })
}
