//! Brings a Certificate CRD that an earlier release created up to date.

use super::shared::{CertificatesPhase, Controller};
use crate::{
    cluster::{lookup, write::send_pending},
    model::kind::Kind,
    plan::certificates::crds,
    runtime::channel::wait_until,
};

/// Tries once, when this process first leads and serves Certificates.
///
/// The admission policy of release `3704765` refuses the write. Nothing depends on it, so it is not
/// tried again.
pub async fn run(controller: &Controller) {
    let api = &controller.api;
    controller.candidate.elected(api).await;
    let mut phases = controller.certificates_phase.subscribe();
    wait_until(&mut phases, |phase| {
        *phase == Some(CertificatesPhase::Serving)
    })
    .await;

    let crd = lookup::crd(api, &crds::id_of(Kind::CERTIFICATE)).await;
    if let Some(write) = crd
        .ok()
        .flatten()
        .as_ref()
        .and_then(crds::add_duration_check)
        && let Err(error) = send_pending(api, &write).await
    {
        tracing::info!(
            "the Certificate CRD goes on accepting durations that cert-manager cannot read, until \
             the controller's manifests are applied again and it restarts: {error}"
        );
    }
}
