//! A command's own look at each endpoint: a dial by the API server, and a handshake through a
//! port-forward.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use futures::future::join_all;

use crate::{
    cluster::{
        api::Api,
        forward,
        proxy::{self, ProxyTarget},
    },
    model::{call::Call, kind::Kind, name::NamespacedName},
    verdict::{
        evidence::{Evidence, Observation},
        route::{self, RoutedCall},
    },
};

/// How many endpoints of one webhook are probed at a time.
const CONCURRENT_PROBES: usize = 8;
/// The proxy for a Service picks endpoints at random. With this many dials for each endpoint, it
/// misses a given one less than once in 20,000 times.
const DIALS_PER_ENDPOINT: usize = 10;
/// With more endpoints than this, so many dials would take too long.
const MAX_ENDPOINTS_BY_CHANCE: usize = 20;
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Adds observations on every call that gets requests.
pub async fn probe_all(api: &Api, evidence: &mut Evidence) {
    let mut calls = route::all_calls(evidence);
    calls.retain(|routed| routed.takes_calls);

    for batch in calls.chunks(CONCURRENT_PROBES) {
        let results = join_all(batch.iter().map(|routed| probe(api, routed))).await;
        let mut has_failed_dial = false;
        for (routed, observations) in batch.iter().zip(results) {
            for observation in observations {
                has_failed_dial |= matches!(observation, Observation::NotConnected(_));
                evidence.observe(routed.call.clone(), observation);
            }
        }
        // Behind a firewall each batch takes 15 s, and one failure decides the verdict.
        if has_failed_dial {
            return;
        }
    }

    let mut by_service_port = BTreeMap::<(&NamespacedName, &str), Vec<&RoutedCall>>::new();
    for routed in calls.iter().filter(|routed| routed.is_direct) {
        let group = by_service_port.entry((&routed.service, &routed.service_port));
        group.or_default().push(routed);
    }
    for ((service, port), group) in by_service_port {
        if group.iter().all(|routed| is_on_first_address(routed)) {
            continue;
        }
        let target = ProxyTarget {
            kind: Kind::SERVICE,
            namespace: &service.namespace,
            name: &service.name,
            port,
        };
        let observation = dial_service(api, &target, group.len()).await;
        for call in calls_concerned(&observation, &group) {
            evidence.observe(call.clone(), observation.clone());
        }
    }
}

async fn probe(api: &Api, routed: &RoutedCall) -> Vec<Observation> {
    let namespace = &routed.service.namespace;
    let handshake = Box::pin(forward::handshake(api, namespace, &routed.call));
    if !routed.is_direct || !is_on_first_address(routed) {
        return vec![handshake.await];
    }
    let target = ProxyTarget {
        kind: Kind::POD,
        namespace,
        name: &routed.call.pod,
        port: &routed.call.to.port.to_string(),
    };
    let (dialled, served) = tokio::join!(proxy::dial(api, &target), handshake);
    vec![dialled, served]
}

/// Whether the proxy for the Pod would dial the address that the calls go to.
fn is_on_first_address(routed: &RoutedCall) -> bool {
    let first = routed.pod.as_ref().and_then(|pod| pod.addresses.first());
    first == Some(&routed.call.address)
}

/// Dials often enough to have reached every endpoint. Returns the worst observation.
async fn dial_service(api: &Api, target: &ProxyTarget<'_>, endpoints: usize) -> Observation {
    let wanted = match endpoints {
        1 => 1,
        _ => DIALS_PER_ENDPOINT * endpoints.min(MAX_ENDPOINTS_BY_CHANCE),
    };
    let mut worst = Observation::Connected;
    let mut has_failed_once = false;
    let mut successes = 0;
    while successes < wanted {
        match proxy::dial_once(api, target, DIAL_TIMEOUT).await {
            Observation::Connected => successes += 1,
            observation @ Observation::AskedForClientCertificate => {
                worst = observation;
                successes += 1;
            }
            // The count starts again, so that the endpoint that failed gets its second try.
            Observation::NotConnected(_) if !has_failed_once => {
                has_failed_once = true;
                successes = 0;
            }
            Observation::NotConnected(error) if endpoints > 1 && !error.starts_with("dial") => {
                return Observation::NotConnected(format!("{error}, for this or another endpoint"));
            }
            observation => return observation,
        }
    }
    if endpoints > MAX_ENDPOINTS_BY_CHANCE {
        let why = "the Service has too many endpoints to reach them all through its proxy";
        return Observation::ProxyFailed(why.into());
    }
    worst
}

/// A dial error names the address that failed. Any other observation is taken to be about them all.
fn calls_concerned<'a>(observation: &Observation, group: &[&'a RoutedCall]) -> Vec<&'a Call> {
    let all = group.iter().map(|routed| &routed.call);
    if let Observation::NotConnected(error) = observation {
        let is_named =
            |call: &&Call| error.contains(&SocketAddr::new(call.address, call.to.port).to_string());
        if let Some(call) = all.clone().find(is_named) {
            return vec![call];
        }
    }
    all.collect()
}
