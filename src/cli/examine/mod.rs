//! Gathers the evidence on one webhook for `status` and `doctor`. It only reads, and
//! `verdict::assessment` draws the conclusions.
//!
//! A read that the user may not make leaves a gap in the evidence, and is no error.

pub mod calls;
mod probes;
pub mod renewal;

use std::sync::Arc;

use super::discover::{DiscoveredWebhook, Discovery, RunningWatcher};
use crate::{
    cluster::secrets,
    error::Error,
    model::{entry::Destination, kind::Kind, known::Known},
    verdict::{
        assessment::{Gathered, SpecSource},
        renewers::Renewers,
    },
};

/// The evidence, and the watcher that its view came from.
pub struct Examination {
    pub gathered: Gathered,
    pub watcher: RunningWatcher,
}

/// With `only`, just the entries for that destination are followed.
pub async fn examine(
    discovery: &Discovery,
    webhook: &DiscoveredWebhook,
    renewers: &Arc<Renewers>,
    only: Option<&Destination>,
) -> Result<Examination, Error> {
    let api = &discovery.api;
    let secret = secrets::get(api, &webhook.spec.namespace, &webhook.spec.secret).await;
    let secret = secret.map_or(Known::Unread, Known::from);
    let found = renewal::find_certificate(discovery, webhook, secret, renewers).await;

    let mut source = webhook.source;
    let watcher = match found.served {
        Some((spec, certificate)) => {
            source = SpecSource::Certkeel;
            discovery.start_watcher_for_certificate(spec, certificate)
        }
        None => discovery.start_watcher(webhook),
    };
    let view = watcher.complete_view().await;
    let spec = watcher.spec().clone();

    let mut evidence = calls::entries_of_webhook(discovery, &view, &spec, source, only);
    // With nothing at all to go by, even "unknown" would say too much.
    if evidence.entries.is_empty()
        && source != SpecSource::Certkeel
        && let Some(error) = view.watch_error(Kind::SERVICE, spec.owner.name())
    {
        return Err(error.clone().into());
    }
    calls::gather(discovery, &mut evidence).await;

    let mut renewal = found.evidence;
    renewal.injection_sources = renewal::injection_sources(discovery, &evidence).await;
    let gathered = Gathered {
        view,
        spec,
        source,
        calls: evidence,
        renewal,
        problems: webhook.missing_controller().into_iter().collect(),
    };
    Ok(Examination { gathered, watcher })
}
