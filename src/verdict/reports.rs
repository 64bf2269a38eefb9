//! Turns the reports on the Pods, and the controller's own probes, into evidence.

use std::collections::BTreeMap;

use super::{
    evidence::{Evidence, Observation},
    route,
};
use crate::{
    model::{
        call::Call,
        called_port::CalledPort,
        counted_pod::{Outage, ReportDetails},
        view::View,
    },
    pki::Chain,
    plan::delivery::handshakes::ProbeResult,
    settings::WebhookSpec,
};

/// Whether the controller still keeps its reports current. A replica in a ready Pod always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub enum ControllerReports {
    Current,
    /// Its Lease cannot be read. Its reports cannot pass a step, and can fail one only where no
    /// handshake says otherwise.
    Unconfirmed,
    /// It does not run, so its reports count for nothing.
    Abandoned,
}

/// Adds what the Pods' reports say about each call.
pub fn add_reports(
    evidence: &mut Evidence,
    view: &View,
    spec: &WebhookSpec,
    controller: ControllerReports,
) {
    for planned in route::all_calls(evidence) {
        let Some(pod) = &planned.pod else {
            continue;
        };
        if planned.service.namespace != spec.namespace {
            continue;
        }
        let is_port_of_named_target = view.ports_of(pod).contains(&planned.call.to.port);
        let mut own = evidence
            .observations
            .get(&planned.call)
            .into_iter()
            .flatten();
        let has_handshake = own.any(|observation| matches!(observation, Observation::Served(_)));
        for counted in pod.counted_for(spec) {
            let details = counted.details.unwrap_or_default();
            let is_current = !details.by_controller || controller == ControllerReports::Current;
            if !is_current && (has_handshake || controller == ControllerReports::Abandoned) {
                continue;
            }
            // A report that names no port is taken to be about those that certkeel's targets call.
            let to = &planned.call.to;
            let concerns_port = match details.ports.as_slice() {
                [] => is_port_of_named_target,
                ports => ports.iter().any(|reported| reported.port == to.port),
            };
            if !concerns_port {
                continue;
            }
            let chain = counted
                .serves
                .and_then(|chain| reported_chain(chain, &details, to, is_current));
            for observation in chain.into_iter().chain(reported_outage(&details)) {
                evidence.observe(planned.call.clone(), observation);
            }
        }
    }
}

/// Adds the controller's latest probes, which also cover the Pods that get no report.
pub fn add_probes(evidence: &mut Evidence, probes: &BTreeMap<Call, ProbeResult>) {
    for (call, result) in probes {
        if let Some(chain) = &result.served.latest {
            evidence.observe(call.clone(), Observation::Served(chain.clone()));
        }
        if let Some(outage) = result.outage() {
            evidence.observe(call.clone(), Observation::Outage(outage));
        }
    }
}

fn reported_chain(
    chain: Chain,
    details: &ReportDetails,
    to: &CalledPort,
    is_current: bool,
) -> Option<Observation> {
    let is_for_host = details.ports.contains(to);
    if is_for_host && is_current {
        return Some(Observation::Served(chain));
    }
    // The controller has probed every host name, and the others get other certificates. A replica
    // has probed one, and its leaf is probably served for every name that it covers.
    let may_be_for_host = is_for_host
        || details.ports.is_empty()
        || (!details.by_controller && chain.leaf().covers(&to.host));
    may_be_for_host.then_some(Observation::MayBeServed(chain))
}

fn reported_outage(details: &ReportDetails) -> Option<Observation> {
    let outage = details.outage?;
    // Release 3704765's controller also reports this when a NetworkPolicy rejects only itself.
    let is_doubtful =
        details.by_controller && details.ports.is_empty() && outage == Outage::NoHandshake;
    (!is_doubtful).then_some(Observation::Outage(outage))
}
