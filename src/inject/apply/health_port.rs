//! Chooses the port on which the sidecar answers the kubelet's probes.

use std::{collections::BTreeSet, net::SocketAddr, ops::Range};

use crate::{
    error::Error,
    inject::{
        conversion::ConversionPlan, manifests::Manifests, options::Options,
        webhook::BackingWorkload,
    },
    model::json::pod,
    pki::Fingerprint,
    settings::flags,
};

/// These are above the ports of Kubernetes' own components, and below the node ports.
const HOST_PORTS: Range<u16> = 11_000..20_000;

/// Returns the port of `--health-addr`, or else one that the Pod does not seem to use.
pub fn choose(
    manifests: &Manifests<'_>,
    workload: &BackingWorkload,
    plan: &ConversionPlan,
    options: &Options,
) -> Result<u16, Error> {
    let address = flags::HEALTH_ADDR.read(&options.run)?;
    if options.run.contains(flags::HEALTH_ADDR.name) {
        check_given_address(address, workload.port)?;
        return Ok(address.port());
    }

    let pod_spec = workload.pod_spec(manifests);
    let mut preferred = address.port();
    let mut taken = pod::numbers_in(pod_spec);
    taken.insert(workload.port);
    if pod_spec["hostNetwork"] == true {
        preferred = host_port_for(&plan.spec.host());
        taken.extend(ports_on_host_network(manifests));
    }
    let free = (preferred..=u16::MAX).find(|port| !taken.contains(port));
    Ok(free.unwrap_or(preferred))
}

fn check_given_address(address: SocketAddr, webhook_port: u16) -> Result<(), Error> {
    if address.ip().is_unspecified() && address.port() != 0 && address.port() != webhook_port {
        return Ok(());
    }
    let fix = "the kubelet must reach it: use a free port, as in :9797";
    Err(Error::flag(
        flags::HEALTH_ADDR.name,
        &address.to_string(),
        fix,
    ))
}

/// Derives a port from the webhook's host name, so that webhooks which are converted in separate
/// runs are unlikely to clash on a node.
fn host_port_for(host: &str) -> u16 {
    let digest = Fingerprint::of(host.as_bytes()).short();
    let hash = u16::from_str_radix(&digest[..4], 16).unwrap_or(0);
    HOST_PORTS.start + hash % (HOST_PORTS.end - HOST_PORTS.start)
}

/// Returns every number that may be a port of a Pod on the host's network.
fn ports_on_host_network(manifests: &Manifests<'_>) -> BTreeSet<u16> {
    manifests
        .all()
        .filter_map(|(_, object)| pod::template(object))
        .filter(|template| template["spec"]["hostNetwork"] == true)
        .flat_map(|template| pod::numbers_in(&template["spec"]))
        .collect()
}
